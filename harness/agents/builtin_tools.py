"""The built-in tools. All go through the agent's shell, so the sandbox's rules hold for each."""

from itertools import islice

from harness.agents.backend import ToolResult
from harness.agents.builtin import version_1
from harness.agents.builtin.file_edit import nearest, occurrences, replacement
from harness.agents.builtin.file_view import line_at, view, view_around
from harness.agents.builtin.shell_tool import ShellTool, ToolLimits, command_output, read_text, write_text
from harness.agents.run_plan import RunPlan
from harness.agents.tools import BadArguments, parse_arguments, tool_spec
from harness.endpoint.apis.base import ToolSpec
from harness.ledger.run_events import ToolCall
from harness.sandbox.shell import Shell, UnreadableFile

_SHARE_OF_TIME_LEFT = 0.9
"""A command that hangs must leave its agent some time to finish in."""
_EXCERPT_BYTES = 3000
_MOST_PLACES = 10


class Bash(ShellTool):
    command: str
    timeout_seconds: float | None = None

    async def use(self, shell: Shell, limits: ToolLimits) -> ToolResult:
        usual = limits.budget.command_seconds
        longest = max(usual, int(limits.seconds_left * _SHARE_OF_TIME_LEFT))
        asked = self.timeout_seconds if self.timeout_seconds and self.timeout_seconds > 0 else usual
        result = await shell.run(self.command, min(asked, longest), limits.budget.output_bytes)
        if not result.timed_out:
            return command_output(result)
        if asked >= longest:
            return command_output(result, "\n[the run has no time for a longer time-out]")
        return command_output(result, "\n[if it needs longer, set timeout_seconds]")


class ViewFile(ShellTool):
    path: str
    start_line: int = 1
    end_line: int | None = None
    start_column: int = 1

    async def use(self, shell: Shell, limits: ToolLimits) -> ToolResult:
        text = await read_text(shell, self.path)
        if "\0" in text:
            raise BadArguments(f"{self.path} holds NUL bytes, so it is not plain text. Read it with bash.")
        first = max(self.start_line, 1)
        last = self.end_line if self.end_line and self.end_line > 0 else None
        if last and last < first:
            raise BadArguments(f"end_line = {last} comes before start_line = {first}.")
        return ToolResult(view(text, first, last, max(self.start_column, 1), limits.budget.output_bytes))


class EditFile(ShellTool):
    path: str
    old_text: str
    new_text: str

    async def use(self, shell: Shell, limits: ToolLimits) -> ToolResult:
        text = await read_text(shell, self.path)
        room = min(limits.budget.output_bytes, _EXCERPT_BYTES)
        start, end = self._only_place(text, room)
        new = replacement(self.new_text, text, (start, end))
        edited = text[:start] + new + text[end:]
        if edited == text:
            raise BadArguments(f"new_text is the same as old_text, so {self.path} is unchanged.")
        await write_text(shell, limits, self.path, edited)
        excerpt = view_around(edited, start, start + len(new), room)
        return ToolResult(f"Edited {self.path}. The lines around the edit now read:\n{excerpt}")

    def _only_place(self, text: str, room: int) -> tuple[int, int]:
        """Return where `old_text` is, or raise BadArguments with what the model needs to try again."""
        if not self.old_text:
            raise BadArguments("old_text is empty. To insert text, replace a line next to the place.")
        places = list(islice(occurrences(self.old_text, text), _MOST_PLACES))
        if len(places) == 1:
            return places[0]
        if places:
            times = f"{len(places)} times" if len(places) < _MOST_PLACES else f"{_MOST_PLACES} times or more"
            lines = ", ".join(str(line_at(text, start)) for start, _ in places)
            raise BadArguments(
                f"old_text occurs {times} in {self.path}, at lines {lines}. Add the lines around it."
            )
        missing = f"old_text does not occur in {self.path}, which is unchanged."
        if near := nearest(self.old_text, text):
            cure = "Copy the text exactly, without the line numbers. The nearest match is here:"
            raise BadArguments(f"{missing} {cure}\n{view_around(text, *near, room)}")
        raise BadArguments(f"{missing} View the file and copy the text exactly.")


class WriteFile(ShellTool):
    path: str
    content: str

    async def use(self, shell: Shell, limits: ToolLimits) -> ToolResult:
        await write_text(shell, limits, self.path, self.content)
        return ToolResult(f"Wrote {self.path}.")


SHELL_TOOLS: dict[str, type[ShellTool]] = {
    "bash": Bash,
    "view_file": ViewFile,
    "edit_file": EditFile,
    "write_file": WriteFile,
}
_BY_VERSION: dict[int, dict[str, type[ShellTool]]] = {
    1: {
        "bash": version_1.Bash,
        "view_file": version_1.ViewFile,
        "edit_file": version_1.EditFile,
        "write_file": WriteFile,
    },
    2: SHELL_TOOLS,
}


def default_tools(read_only: bool) -> list[str]:
    return ["bash", "view_file"] if read_only else list(SHELL_TOOLS)


def shell_tool_spec(name: str, plan: RunPlan, role: str) -> ToolSpec:
    """Describe a built-in tool to the model of a role, in the version that the trial froze."""
    version = plan.model(role).tools_version
    seconds = f"{plan.budget.command_seconds:g}"
    description = plan.prompt(f"agent.{name}", version=version, command_seconds=seconds)
    return tool_spec(name, description, _BY_VERSION[version][name])


async def use_shell_tool(call: ToolCall, version: int, shell: Shell, limits: ToolLimits) -> ToolResult:
    """Run a call of a built-in tool. A mistake by the model comes back as the result, for it to read."""
    try:
        return await parse_arguments(_BY_VERSION[version][call.name], call).use(shell, limits)
    except BadArguments as error:
        return ToolResult(f"Error: {error}")
    except UnreadableFile as error:
        return ToolResult(f"Error: {error}. Paths start at the repository's root.")
