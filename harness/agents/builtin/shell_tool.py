"""The base class of the built-in tools, and the steps that their versions share."""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import BaseModel

from harness.agents.backend import ToolResult
from harness.agents.tools import BadArguments
from harness.config.tables import Budget
from harness.sandbox.shell import CommandResult, Shell

MAX_FILE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ToolLimits:
    """What one use of a tool may take."""

    budget: Budget
    seconds_left: float
    """The time until the run's deadline."""


# A subclass must not have a docstring: pydantic would put it in the schema that is sent to the model.
class ShellTool(BaseModel, ABC, defer_build=True):
    @abstractmethod
    async def use(self, shell: Shell, limits: ToolLimits) -> ToolResult:
        """Run the tool with this instance's fields as its arguments."""


def command_output(result: CommandResult, notice: str = "") -> ToolResult:
    """Return a command's output and exit code as the model sees them."""
    status = f"\n[exit code {result.exit_code}]" if result.exit_code else ""
    return ToolResult((result.output + status + notice).lstrip("\n") or "[no output]", result.exit_code)


async def read_text(shell: Shell, path: str) -> str:
    """Return a file's text, in which each byte that is not UTF-8 is a surrogate."""
    return (await shell.read(path, MAX_FILE_BYTES)).decode(errors="surrogateescape")


async def write_text(shell: Shell, limits: ToolLimits, path: str, content: str) -> None:
    """Write a file and any missing folders, or raise BadArguments."""
    if "\0" in content:
        raise BadArguments(f"{path} would hold NUL bytes. Write binary files with bash.")
    folder = shlex.quote(str(PurePosixPath(path).parent))
    command = f"mkdir -p -- {folder} && printf %s {shlex.quote(content)} >{shlex.quote(path)}"
    result = await shell.run(command, limits.budget.command_seconds, 1000)
    if not result.ok:
        raise BadArguments(result.output)
