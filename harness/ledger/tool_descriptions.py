"""Writes and reads the descriptions of agents' tools. A record holds each of them once."""

from collections.abc import Sequence

from harness.ledger.run_events import RunEvent, ToolDescription, ToolsDescribed


class ToolDescriber:
    """Makes the `tools_described` events of one run."""

    def __init__(self) -> None:
        self._last: dict[str, ToolDescription] = {}

    def event_for(self, agent: str, tools: Sequence[ToolDescription]) -> ToolsDescribed:
        event = ToolsDescribed(
            agent=agent, tools=[tool.name if self._last.get(tool.name) == tool else tool for tool in tools]
        )
        self._last |= {tool.name: tool for tool in tools}
        return event


def tools_by_agent(record: Sequence[RunEvent]) -> dict[str, list[ToolDescription]]:
    """Return each agent's tools in full. A record from before format 2 has none."""
    last: dict[str, ToolDescription] = {}
    tools = {}
    for event in record:
        if isinstance(event, ToolsDescribed):
            last |= {tool.name: tool for tool in event.tools if not isinstance(tool, str)}
            names = [tool if isinstance(tool, str) else tool.name for tool in event.tools]
            tools[event.agent] = [last[name] for name in names if name in last]
    return tools
