"""The tools that one agent has, and how they are described to its model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from harness.agents.backend import RunState, ToolResult
from harness.agents.builtin_tools import SHELL_TOOLS, shell_tool_spec
from harness.agents.tools import (
    BadArguments,
    Tool,
    ToolError,
    parse_arguments,
    parse_json_arguments,
    tool_spec,
)
from harness.ledger.run_events import ToolCall
from harness.text import suggest


class Toolbox:
    """An agent's built-in and MCP tools, which run in the sandbox, and the extra ones that the arm's code runs."""

    def __init__(
        self, state: RunState, role: str, builtin: Sequence[str], extra: Sequence[Tool[Any]], with_mcp: bool
    ) -> None:
        unknown = [name for name in builtin if name not in SHELL_TOOLS]
        if unknown:
            raise ValueError(f'there is no tool "{unknown[0]}". {suggest(unknown[0], SHELL_TOOLS)}')
        self._state = state
        self._extra = {tool.name: tool for tool in extra}
        # Servers refuse a request that names a tool twice, so an extra tool replaces a built-in of its name.
        self.builtin = [name for name in dict.fromkeys(builtin) if name not in self._extra]
        self.specs = [shell_tool_spec(name, state.plan, role) for name in self.builtin]
        self.sandboxed = list(self.builtin)
        for name, listed in state.plan.arm.mcp_tools.items():
            if with_mcp and name not in self._extra:
                self.sandboxed.append(name)
                self.specs.append(tool_spec(name, listed.description, listed.parameters))
        for tool in self._extra.values():
            self.specs.append(tool_spec(tool.name, tool.description, tool.arguments))
        self.names = [spec.name for spec in self.specs]

    async def use_extra(self, agent: str, name: str, calls: list[ToolCall]) -> dict[str, ToolResult]:
        """Run all of a reply's calls of the extra tool `name`, and return their results by call ID.

        The tool gets the calls together so that it can run them in parallel.
        """
        tool = self._extra[name]
        own_calls = [call for call in calls if call.name == name]
        if tool.recorded:
            use = partial(_outputs_of, tool, own_calls)
            outputs = await self._state.backend.use_recorded(agent, own_calls, use)
        else:
            outputs = await _outputs_of(tool, own_calls)
        return {
            id: ToolResult(self._state.within_limit(output), recorded=tool.recorded)
            for id, output in outputs.items()
        }

    def unknown_tool_error(self, name: str) -> ToolResult:
        """Return what the model is told when it calls a tool that it does not have."""
        return ToolResult(f'Error: there is no tool "{name}". {suggest(name, self.names)}')


async def _outputs_of(tool: Tool[Any], calls: list[ToolCall]) -> dict[str, str]:
    """Give a tool its valid calls, and return what the model is told of each call, by its ID."""
    outputs: dict[str, object] = {}
    arguments = {}
    for call in calls:
        try:
            if isinstance(tool.arguments, Mapping):
                arguments[call.id] = parse_json_arguments(tool.arguments, call)
            else:
                arguments[call.id] = parse_arguments(tool.arguments, call)
        except BadArguments as error:
            outputs[call.id] = f"Error: {error}"
    if arguments:
        try:
            returned = await tool.use(list(arguments.values()))
        except ToolError as error:
            returned = [error] * len(arguments)
        if isinstance(returned, str) or len(returned) != len(arguments):
            raise TypeError(f'the tool "{tool.name}" must return a list with one output for each call')
        outputs.update(zip(arguments, returned, strict=True))
    return {
        id: f"Error: {output}" if isinstance(output, ToolError) else str(output)
        for id, output in outputs.items()
    }
