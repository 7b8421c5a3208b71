"""A shell that stays open, and runs each command in a subshell with a time-out and an output cap."""

import asyncio
import contextlib
import os
import re
import secrets
import shlex
import signal
import subprocess
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import anyio

from harness.host import SandboxFault, read_plain_file, require_room

MAX_OUTPUT_BYTES = 256 * 2**20
"""A command that prints more is ended."""

START_SECONDS = 300.0

SHELL = "command -v bash >/dev/null && exec bash --noprofile --norc; exec sh"
WATCHED_SHELL = f"{{ cat; kill -9 0; }} | {{ ({SHELL}); kill -9 0; }}"
"""This shell kills its process group as soon as its input closes, as happens when the harness is killed."""


class UnreadableFile(Exception):
    """`Shell.read` was given a path that is not a regular file, or a file that is too large."""


@dataclass(frozen=True)
class CommandResult:
    """The result of one shell command.

    Attributes:
        output: Standard output and error together. If they pass the cap, only the head and tail are kept.
        exit_code: The exit status, or None if the command was ended early. `output` then says why.
        timed_out: Whether the command was ended at its time-out.
    """

    output: str
    exit_code: int | None
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        """Whether the command exited with status 0."""
        return self.exit_code == 0


class _Capture:
    """The head and tail of a stream, in bounded memory."""

    def __init__(self, max_bytes: int) -> None:
        self.data = bytearray()
        self.dropped = 0
        self._max_bytes = max_bytes

    def trim(self, spare: int = 0) -> None:
        """Drop bytes from the middle until at most `spare` more than the cap are left."""
        excess = len(self.data) - self._max_bytes - spare
        if excess > 0:
            del self.data[self._max_bytes // 2 : self._max_bytes // 2 + excess]
            self.dropped += excess

    def text(self) -> str:
        self.trim()
        if self.dropped:
            half = self._max_bytes // 2
            self.data[half:half] = f"\n[{self.dropped:,} bytes left out]\n".encode()
        return self.data.decode(errors="replace")


@dataclass(frozen=True)
class Launch:
    """How a sandbox starts a shell."""

    argv: Sequence[str]
    checkout: Path
    scratch: Path
    scratch_inside: str = "/tmp"
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables. They are sent through the shell's input, so no process list shows them."""
    preamble: str = ":"
    """A command that runs once, after the variables are set."""
    epilogue: str | None = None
    """A silent command that runs after each of the others, outside its time-out."""
    stop: Callable[["subprocess.Popen[bytes]"], Awaitable[None]] | None = None
    """Stops the container, if `argv` is an engine's client. Such a client also gets the user's environment."""
    at_caps: Callable[[], bool] = bool
    """Says whether the run has hit its caps. If so, a failed start is blamed on the run, not the sandbox."""
    starting: Callable[[], contextlib.AbstractAsyncContextManager[Sequence[str] | None]] = (
        contextlib.nullcontext
    )
    """Is held during each start of the shell, and may give words to put before `argv`."""


class Shell:
    """A shell in a sandbox. The harness makes it and passes it to `Judge.test`.

    Each command starts in the checkout. Files and background processes outlast a command, but variables and
    the working directory do not.

    Attributes:
        scratch: The path, as commands see it, of a private folder outside the checkout.
        cut_output: What the last cancelled command had printed.
        interrupted: Whether any command has been ended before it was done.
        timed_out: Whether any command has been ended at its time-out.
    """

    def __init__(self, launch: Launch) -> None:
        self.scratch = launch.scratch_inside
        self.cut_output = ""
        self.interrupted = False
        self.timed_out = False
        self._saw_sigkill = False
        self._launch = launch
        self._process: subprocess.Popen[bytes] | None = None
        self._command: anyio.CancelScope | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        self._killed = False
        self._ending = threading.Lock()
        """This keeps `kill`, in another thread, from acting on a process that `_end` has let go."""

    async def run(self, command: str, seconds: float, max_bytes: int = 100_000) -> CommandResult:
        """Run a command and wait for it to end.

        Args:
            command: The shell command. It gets no input.
            seconds: The time-out, at which the command is ended with every process that this shell started.
            max_bytes: How much output to keep. Beyond that, the middle is left out.

        Returns:
            The output and exit code. A command that fails or times out raises nothing.

        Raises:
            SandboxFault: The sandbox cannot start.
            OSError: The disk is full.
        """
        capture = _Capture(max_bytes)
        try:
            exit_code, timed_out = await self._execute(command, seconds, capture)
        except anyio.get_cancelled_exc_class():
            self.cut_output = capture.text()
            raise
        self.timed_out |= timed_out
        self._saw_sigkill |= exit_code == 128 + signal.SIGKILL
        output = capture.text()
        if timed_out:
            output += f"\n[ended at its time-out of {seconds:g} s, with all background processes]"
        elif exit_code is None and capture.dropped > MAX_OUTPUT_BYTES:
            output += f"\n[ended for printing more than {MAX_OUTPUT_BYTES:,} bytes]"
        elif exit_code is None and not self._killed:
            output += "\n[the shell died; the next command gets a new one]"
        return CommandResult(output, exit_code, timed_out)

    async def read(self, path: str, max_bytes: int) -> bytes:
        """Read a file in the sandbox.

        Args:
            path: The path as commands see it, either absolute or relative to the checkout.
            max_bytes: The largest size to accept.

        Returns:
            The file's exact content.

        Raises:
            UnreadableFile: The path is not a readable regular file, or it is larger than `max_bytes`.
            SandboxFault: The sandbox cannot start.
            OSError: The disk is full.
        """
        # The file is copied out, since background processes may print into the shell's output at any time.
        copy = self._launch.scratch / f".read-{secrets.token_hex(8)}"
        quoted = shlex.quote(path)
        inside = shlex.quote(f"{self.scratch}/{copy.name}")
        try:
            done = await self.run(f"test -f {quoted} && head -c {max_bytes + 1} <{quoted} >{inside}", 60, 200)
            content = read_plain_file(copy, max_bytes + 1) if done.ok else None
            if content is None:
                require_room(self._launch.scratch)
                raise UnreadableFile(f"{path} is not a file that can be read")
        finally:
            with contextlib.suppress(OSError):
                copy.unlink()
        if len(content) > max_bytes:
            raise UnreadableFile(f"{path} is larger than {max_bytes:,} bytes")
        return content

    async def aclose(self) -> None:
        """End the shell and all that it started, a command under way included."""
        if self._command:
            self._command.cancel()
        with anyio.CancelScope(shield=True):
            async with self._lock:
                await self._end()

    def _kill(self) -> None:
        """End the shell and all that it started, from any thread. The next command gets a new shell."""
        with self._ending:
            process = self._process
            if process is None:
                return
            assert process.stdin
            self._killed = True
            if (
                self._launch.stop
            ):  # A container ends when its input closes, but not when its client is killed.
                with open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), process.stdin.fileno(), inheritable=False)
            else:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)

    async def _end(self) -> None:
        with self._ending:
            process = self._process
            self._process = None
        if process is None:
            return
        assert process.stdin and process.stdout
        process.stdin.close()
        with anyio.CancelScope(shield=True):
            if self._launch.stop:
                await self._launch.stop(process)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await drain(process, seconds=2)
        process.stdout.close()
        process.wait()

    async def _start(self, capture: _Capture) -> bool:
        """Start the shell's process. Return False if the run's caps prevent that, and raise for other causes."""
        async with self._launch.starting() as before:
            return await self._start_with([*(before or ()), *self._launch.argv], capture)

    async def _start_with(self, argv: list[str], capture: _Capture) -> bool:
        launch = self._launch
        for folder in (launch.checkout, launch.scratch):  # an earlier command may have locked itself out
            if (mode := folder.stat().st_mode) & 0o700 != 0o700:
                folder.chmod(mode | 0o700)
        try:
            process = self._process = subprocess.Popen(
                argv,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=None if launch.stop else {},
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxFault(f"the sandbox did not start: {error}") from None
        assert process.stdin and process.stdout
        os.set_blocking(process.stdin.fileno(), False)
        os.set_blocking(process.stdout.fileno(), False)
        exports = "".join(f"export {shlex.quote(f'{k}={v}')}; " for k, v in launch.variables.items())
        startup_output = _Capture(600)
        with anyio.move_on_after(START_SECONDS):
            if await self._exchange(exports + launch.preamble, startup_output) == 0:
                return True
        if self._killed:
            return False
        if launch.at_caps():
            capture.data += b"[the run is at its cap on memory or processes]"
            return False
        require_room(launch.scratch)
        raise SandboxFault(f"the sandbox did not start: {startup_output.text().strip() or 'it said nothing'}")

    async def _execute(self, command: str, seconds: float, capture: _Capture) -> tuple[int | None, bool]:
        """Return a command's exit code, or None if it was ended early, and whether it timed out."""
        exit_code = None
        timed_out = False
        async with self._lock:
            self._command = anyio.CancelScope()
            try:
                with self._command:
                    if self._killed:
                        await self._end()
                        self._killed = False
                    if self._process or await self._start(capture):
                        with anyio.move_on_after(seconds) as deadline:
                            script = f"(eval {shlex.quote(command)}) </dev/null 2>&1"
                            exit_code = await self._exchange(script, capture)
                        timed_out = deadline.cancelled_caught
                        if exit_code is not None and self._launch.epilogue:
                            exit_code = exit_code if await self._tidy(capture) else None
            finally:
                self._command = None
                if exit_code is None:
                    self.interrupted = True
                    await self._end()
        return exit_code, timed_out

    async def _tidy(self, capture: _Capture) -> bool:
        """Run the epilogue, and return whether the shell is still there."""
        with anyio.move_on_after(START_SECONDS):
            return await self._exchange(str(self._launch.epilogue), capture) is not None
        return False

    async def _exchange(self, script: str, capture: _Capture) -> int | None:
        """Send a script and return its exit code. A random token marks where its output ends."""
        process = self._process
        token = secrets.token_hex(8)
        assert process and process.stdin and process.stdout
        line = _UNSENDABLE.sub("", f"{script}; printf '%s %d\\n' {token} $?\n")
        await _write_all(process.stdin, line.encode(errors="surrogateescape"))
        return await _read_until(process.stdout, token.encode(), capture)


def head_and_tail(text: str, max_bytes: int) -> str:
    """Cut a text as a command's output is cut."""
    capture = _Capture(max_bytes)
    capture.data += text.encode(errors="replace")
    return capture.text()


def kill(shell: Shell) -> None:
    """End a shell's processes from any thread. This is no method, because `Shell` is part of the public API."""
    shell._kill()


def was_starved(shell: Shell) -> bool:
    """Return whether one of a shell's commands was killed, as for memory, or its sandbox has met a cap."""
    return shell._saw_sigkill or shell._launch.at_caps()


def process_id(shell: Shell) -> int | None:
    """Return the ID of the process that runs a shell, if it has one now."""
    process = shell._process
    return process.pid if process else None


async def drain(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    """Discard a process's output until all its writers have gone. Return False if that takes too long."""
    assert process.stdout
    with anyio.move_on_after(seconds):
        while True:
            await anyio.wait_readable(process.stdout.fileno())
            if not os.read(process.stdout.fileno(), 65536):
                return True
    return False


_UNSENDABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # NUL, and surrogates that stand for no byte
_STATUS = re.compile(rb" (\d+)\n")


async def _read_until(pipe: IO[bytes], token: bytes, capture: _Capture) -> int | None:
    """Capture output up to the token, and return the exit code that follows it."""
    loop = asyncio.get_running_loop()
    exit_code: asyncio.Future[int | None] = loop.create_future()
    overlap = len(token) + 8

    # The loop calls this itself, since waking the whole run for each piece of output would cost far more.
    def read() -> None:
        if exit_code.done():
            return
        chunk = os.read(pipe.fileno(), 65536)
        capture.data += chunk
        found = capture.data.find(token, -len(chunk) - overlap)
        if found >= 0 and (status := _STATUS.match(capture.data, found + len(token))):
            exit_code.set_result(int(status[1]))
            del capture.data[found:]
            return
        capture.trim(spare=overlap)
        if not chunk or capture.dropped > MAX_OUTPUT_BYTES:
            exit_code.set_result(None)

    loop.add_reader(pipe.fileno(), read)
    try:
        return await exit_code
    finally:
        loop.remove_reader(pipe.fileno())


async def _write_all(pipe: IO[bytes], data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(pipe.fileno(), rest) :]
        except BlockingIOError:
            await anyio.wait_writable(pipe.fileno())
        except BrokenPipeError:
            return  # the read that follows finds the shell gone, and whatever it last said
