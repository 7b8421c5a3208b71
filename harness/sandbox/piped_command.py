"""A long-lived command in a shell, whose standard input and output the harness holds."""

import math
import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from harness.sandbox.shell import CommandResult, Shell

MAX_LINE_BYTES = 32 * 2**20
ERROR_BYTES = 1000


class LineTooLong(Exception):
    """The command wrote a line of more than MAX_LINE_BYTES."""


@dataclass
class PipedCommand:
    """A command that is joined to the harness by two named pipes, which work alike in every sandbox."""

    _shell: Shell
    _script: str
    _input: int
    _output: int
    _unread: bytes = b""

    async def run(self) -> CommandResult:
        """Run the command until it exits or its shell is closed. The result holds its standard error."""
        return await self._shell.run(self._script, math.inf, ERROR_BYTES)

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            await anyio.wait_writable(self._input)
            rest = rest[os.write(self._input, rest) :]

    async def read_line(self) -> bytes:
        """Return the next line of output. There is no end of file: only `run` shows that the command has ended."""
        chunks = [self._unread]
        size = 0
        while b"\n" not in chunks[-1]:
            await anyio.wait_readable(self._output)
            try:
                chunks.append(os.read(self._output, 65536))
            except BlockingIOError:  # A process in the sandbox can read from the pipe too.
                continue
            size += len(chunks[-1])
            if size > MAX_LINE_BYTES:
                raise LineTooLong(f"it wrote a message of over {MAX_LINE_BYTES:,} bytes")
        line, _, self._unread = b"".join(chunks).partition(b"\n")
        return line


@contextmanager
def piped(command: str, shell: Shell, scratch: Path) -> Iterator[PipedCommand]:
    """Make a command's pipes in `scratch`, the shell's scratch folder on the host. The shell must be closed."""
    with ExitStack() as stack:
        scratch.chmod(scratch.stat().st_mode | 0o700)
        descriptors = []
        inside = []
        for _ in ("input", "output"):
            pipe = scratch / f".pipe-{secrets.token_hex(8)}"
            os.mkfifo(pipe)
            stack.callback(_remove, pipe)
            # Opening both ends never waits for the other side.
            descriptors.append(os.open(pipe, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW))
            stack.callback(os.close, descriptors[-1])
            inside.append(shlex.quote(f"{shell.scratch}/{pipe.name}"))
        yield PipedCommand(
            shell, f"exec <{inside[0]} >{inside[1]}\n{command}", descriptors[0], descriptors[1]
        )


def _remove(pipe: Path) -> None:
    with suppress(OSError):
        pipe.unlink()
