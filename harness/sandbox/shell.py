"""A shell that stays open, and runs each command in a subshell with a time-out and an output cap."""

import contextlib
import os
import re
import secrets
import shlex
import signal
import subprocess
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
"""Ends its process group when its input does, even in mid-command, as when the harness is killed."""


class UnreadableFile(Exception):
    """A path is no plain file, or the file is too large."""


@dataclass(frozen=True)
class CommandResult:
    """What a command did."""

    output: str
    """Standard output and error together. Past the cap, their head and tail."""
    exit_code: int | None
    """None if the command was ended; `output` then says why."""
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


class _Capture:
    """The head and tail of a stream, in bounded memory."""

    def __init__(self, max_bytes: int) -> None:
        self.data, self.dropped, self._max_bytes = bytearray(), 0, max_bytes

    def trim(self, spare: int = 0) -> None:
        if (excess := len(self.data) - self._max_bytes - spare) > 0:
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
    """They are sent to the shell, so no process list shows them."""
    preamble: str = ":"
    """Runs once, after the variables are set."""
    stop: Callable[["subprocess.Popen[bytes]"], Awaitable[None]] | None = None
    """For a program that is only an engine's client: it gets the user's environment, and this ends its work."""
    at_caps: Callable[[], bool] = bool
    """Whether the run has met its caps, which makes a failed start its own doing."""


class Shell:
    """A shell in a sandbox. Commands start in the checkout, and only files and processes outlast them."""

    def __init__(self, launch: Launch) -> None:
        self.scratch = launch.scratch_inside
        """A private folder outside the checkout, as commands see it."""
        self.cut_output = ""
        """What the last cancelled command had printed."""
        self.interrupted = False
        """Whether any command has been ended before it was done."""
        self._launch = launch
        self._process: subprocess.Popen[bytes] | None = None
        self._command: anyio.CancelScope | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    async def run(self, command: str, seconds: float, max_bytes: int = 100_000) -> CommandResult:
        """Run a command. At its time-out it is ended with every process that this shell started.

        Raises SandboxFault if the sandbox cannot start.
        """
        capture = _Capture(max_bytes)
        try:
            exit_code, timed_out = await self._execute(command, seconds, capture)
        except anyio.get_cancelled_exc_class():
            self.cut_output = capture.text()
            raise
        output = capture.text()
        if timed_out:
            output += f"\n[ended at its time-out of {seconds:g} s, with all background processes]"
        elif exit_code is None and capture.dropped > MAX_OUTPUT_BYTES:
            output += f"\n[ended for printing more than {MAX_OUTPUT_BYTES:,} bytes]"
        elif exit_code is None:
            output += "\n[the shell died; the next command gets a new one]"
        return CommandResult(output, exit_code, timed_out)

    async def read(self, path: str, max_bytes: int) -> bytes:
        """A file as commands see it. Raises UnreadableFile."""
        # By way of a copy, since background processes print into the shell's output whenever they like.
        copy, quoted = self._launch.scratch / f".read-{secrets.token_hex(8)}", shlex.quote(path)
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

    async def _end(self) -> None:
        if (process := self._process) is None:
            return
        self._process = None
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
        launch = self._launch
        for folder in (launch.checkout, launch.scratch):  # an earlier command may have locked itself out
            folder.chmod(folder.stat().st_mode | 0o700)
        try:
            process = self._process = subprocess.Popen(
                launch.argv,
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
        if launch.at_caps():
            capture.data += b"[the run is at its cap on memory or processes]"
            return False
        require_room(launch.scratch)
        raise SandboxFault(f"the sandbox did not start: {startup_output.text().strip() or 'it said nothing'}")

    async def _execute(self, command: str, seconds: float, capture: _Capture) -> tuple[int | None, bool]:
        exit_code, timed_out = None, False
        async with self._lock:
            self._command = anyio.CancelScope()
            try:
                with self._command:
                    if self._process or await self._start(capture):
                        with anyio.move_on_after(seconds) as deadline:
                            script = f"(eval {shlex.quote(command)}) </dev/null 2>&1"
                            exit_code = await self._exchange(script, capture)
                        timed_out = deadline.cancelled_caught
            finally:
                self._command = None
                if exit_code is None:
                    self.interrupted = True
                    await self._end()
        return exit_code, timed_out

    async def _exchange(self, script: str, capture: _Capture) -> int | None:
        process, token = self._process, secrets.token_hex(8)
        assert process and process.stdin and process.stdout
        line = _UNSENDABLE.sub("", f"{script}; printf '%s %d\\n' {token} $?\n")
        await _write_all(process.stdin, line.encode(errors="surrogateescape"))
        return await _read_until(process.stdout, token.encode(), capture)


async def drain(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    """Wait for the end of a process's output, which comes when its last holder is gone."""
    assert process.stdout
    with anyio.move_on_after(seconds):
        while await _read_some(process.stdout):
            pass
        return True
    return False


_UNSENDABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # NUL, and surrogates that stand for no byte
_STATUS = re.compile(rb" (\d+)\n")


async def _read_until(pipe: IO[bytes], token: bytes, capture: _Capture) -> int | None:
    """Capture output up to the token, and return the exit code that follows it."""
    overlap = len(token) + 8
    while capture.dropped <= MAX_OUTPUT_BYTES and (chunk := await _read_some(pipe)):
        capture.data += chunk
        found = capture.data.find(token, -len(chunk) - overlap)
        if found >= 0 and (status := _STATUS.match(capture.data, found + len(token))):
            exit_code = int(status[1])
            del capture.data[found:]
            return exit_code
        capture.trim(spare=overlap)
    return None


async def _read_some(pipe: IO[bytes]) -> bytes:
    await anyio.wait_readable(pipe.fileno())
    return os.read(pipe.fileno(), 65536)


async def _write_all(pipe: IO[bytes], data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(pipe.fileno(), rest) :]
        except BlockingIOError:
            await anyio.wait_writable(pipe.fileno())
        except BrokenPipeError:
            return  # the read that follows finds the shell gone, and whatever it last said
