"""The built-in tools of `tools_version = 1`. Trials are frozen with them, so they must not change."""

import re

from harness.agents.backend import ToolResult
from harness.agents.builtin.shell_tool import (
    MAX_FILE_BYTES,
    ShellTool,
    ToolLimits,
    command_output,
    read_text,
    write_text,
)
from harness.agents.tools import BadArguments
from harness.sandbox.shell import Shell


class Bash(ShellTool):
    command: str

    async def use(self, shell: Shell, limits: ToolLimits) -> ToolResult:
        result = await shell.run(self.command, limits.budget.command_seconds, limits.budget.output_bytes)
        return command_output(result)


class ViewFile(ShellTool):
    path: str
    start_line: int = 1
    end_line: int | None = None

    async def use(self, shell: Shell, limits: ToolLimits) -> ToolResult:
        lines = (await shell.read(self.path, MAX_FILE_BYTES)).splitlines()
        first = max(self.start_line, 1)
        last = self.end_line if self.end_line and self.end_line > 0 else len(lines)
        shown = []
        room = limits.budget.output_bytes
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

    async def use(self, shell: Shell, limits: ToolLimits) -> ToolResult:
        content = await read_text(shell, self.path)
        old = self.old_text
        new = self.new_text
        if content.count("\r\n") == content.count("\n") > 0:  # the model sees and writes plain newlines
            old = _with_crlf(old)
            new = _with_crlf(new)
        found = _count_occurrences(old, content)
        if found != 1:
            cure = "Add the lines around it" if found else "View the file and copy the text exactly"
            raise BadArguments(f"old_text occurs {found} times in {self.path}. {cure}.")
        await write_text(shell, limits, self.path, content.replace(old, new))
        return ToolResult(f"Wrote {self.path}.")


def _with_crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _count_occurrences(text: str, content: str) -> int:
    """Count overlapping occurrences too, which `str.count` misses: two equal lines occur twice in three."""
    if not text:
        return 0
    return len(re.findall(f"(?={re.escape(text)})", content))
