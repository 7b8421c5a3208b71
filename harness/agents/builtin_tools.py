"""The built-in tools. All go through the agent's shell, so the sandbox's rules hold for each."""

import re
import shlex
from abc import ABC, abstractmethod
from pathlib import PurePosixPath

from pydantic import BaseModel

from harness.agents.backend import ToolResult
from harness.agents.tools import BadArguments, parse_arguments
from harness.config.tables import Budget
from harness.ledger.run_events import ToolCall
from harness.sandbox.shell import Shell, UnreadableFile

MAX_FILE_BYTES = 4 * 2**20


# A subclass must not have a docstring: pydantic would put it in the schema that is sent to the model.
class ShellTool(BaseModel, ABC, defer_build=True):
    @abstractmethod
    async def use(self, shell: Shell, budget: Budget) -> ToolResult:
        """Run the tool with this instance's fields as its arguments."""


class Bash(ShellTool):
    command: str

    async def use(self, shell: Shell, budget: Budget) -> ToolResult:
        result = await shell.run(self.command, budget.command_seconds, budget.output_bytes)
        status = f"\n[exit code {result.exit_code}]" if result.exit_code else ""
        return ToolResult((result.output + status).lstrip("\n") or "[no output]", result.exit_code)


class ViewFile(ShellTool):
    path: str
    start_line: int = 1
    end_line: int | None = None

    async def use(self, shell: Shell, budget: Budget) -> ToolResult:
        lines = (await shell.read(self.path, MAX_FILE_BYTES)).splitlines()
        first = max(self.start_line, 1)
        last = self.end_line if self.end_line and self.end_line > 0 else len(lines)
        shown = []
        room = budget.output_bytes
        for number, line in enumerate(lines[first - 1 : last], first):
            if room <= 0:
                shown.append(f"[the file has {len(lines)} lines; go on with start_line = {number}]")
                break
            shown.append(f"{number}\t{line[:room].decode(errors='replace')}")
            room -= len(line) + 8
        return ToolResult("\n".join(shown) or f"[nothing there: the file has {len(lines)} lines]")


class EditFile(ShellTool):
    path: str
    old_text: str
    new_text: str

    async def use(self, shell: Shell, budget: Budget) -> ToolResult:
        content = (await shell.read(self.path, MAX_FILE_BYTES)).decode(errors="surrogateescape")
        old = self.old_text
        new = self.new_text
        if content.count("\r\n") == content.count("\n") > 0:  # the model sees and writes plain newlines
            old = _with_crlf(old)
            new = _with_crlf(new)
        found = _count_occurrences(old, content)
        if found != 1:
            cure = "Add the lines around it" if found else "View the file and copy the text exactly"
            raise BadArguments(f"old_text occurs {found} times in {self.path}. {cure}.")
        return await _write(shell, budget, self.path, content.replace(old, new))


class WriteFile(ShellTool):
    path: str
    content: str

    async def use(self, shell: Shell, budget: Budget) -> ToolResult:
        return await _write(shell, budget, self.path, self.content)


def _with_crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _count_occurrences(text: str, content: str) -> int:
    """Count overlapping occurrences too, which `str.count` misses: two equal lines occur twice in three."""
    if not text:
        return 0
    return len(re.findall(f"(?={re.escape(text)})", content))


async def _write(shell: Shell, budget: Budget, path: str, content: str) -> ToolResult:
    if "\0" in content:
        raise BadArguments(f"{path} would hold NUL bytes. Write binary files with bash.")
    folder = shlex.quote(str(PurePosixPath(path).parent))
    command = f"mkdir -p -- {folder} && printf %s {shlex.quote(content)} >{shlex.quote(path)}"
    result = await shell.run(command, budget.command_seconds, 1000)
    return ToolResult(f"Wrote {path}." if result.ok else f"Error: {result.output}")


SHELL_TOOLS: dict[str, type[ShellTool]] = {
    "bash": Bash,
    "view_file": ViewFile,
    "edit_file": EditFile,
    "write_file": WriteFile,
}


def default_tools(read_only: bool) -> list[str]:
    return ["bash", "view_file"] if read_only else list(SHELL_TOOLS)


async def use_shell_tool(call: ToolCall, shell: Shell, budget: Budget) -> ToolResult:
    """Run a call of a built-in tool. A mistake by the model comes back as the result, for it to read."""
    try:
        return await parse_arguments(SHELL_TOOLS[call.name], call).use(shell, budget)
    except BadArguments as error:
        return ToolResult(f"Error: {error}")
    except UnreadableFile as error:
        return ToolResult(f"Error: {error}. Paths start at the repository's root.")
