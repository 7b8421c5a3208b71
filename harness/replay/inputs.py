"""Comparing what an agent's model is sent in a replay with what it was sent in the recorded run."""

from collections import deque
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from harness.endpoint.apis.base import ToolSpec
from harness.ledger.run_events import AgentStarted, Asked, Notified, ToolUsed

InputEvent = AgentStarted | Asked | Notified | ToolUsed


class ModelInput(NamedTuple):
    """One thing that a model is sent. `label` is what an error message calls it."""

    label: str
    content: object


class _RecordedCall(NamedTuple):
    number: int
    inputs_before: int


@dataclass
class InputHistory:
    """One agent's inputs in the recorded run and in the replay, which are compared call by call."""

    recorded: list[ModelInput] = field(default_factory=list)
    replayed: list[ModelInput] = field(default_factory=list)
    _calls: deque[_RecordedCall] = field(default_factory=deque)
    _compared: int = 0
    _warnings: dict[tuple[int, str], int | None] = field(default_factory=dict)

    def add_recorded_input(self, event: InputEvent) -> None:
        """Note what an event of the record added to the agent's next request."""
        if isinstance(event, Notified):
            self._warnings[len(self.recorded), event.kind] = event.left
        self.recorded += model_inputs(event)

    def left_if_low(self, kind: str) -> int | None:
        """Return what was left of a limit, if the recorded agent was warned of it at this point."""
        return self._warnings.get((len(self.replayed), kind))

    def add_recorded_call(self, number: int) -> None:
        """Note a call that sent all the inputs recorded so far, unless it only repeats the last call."""
        if not self._calls or self._calls[-1].inputs_before != len(self.recorded):
            self._calls.append(_RecordedCall(number, len(self.recorded)))

    def compare_next_call(
        self, recorded_tools: Sequence[ToolSpec], tools: Sequence[ToolSpec]
    ) -> tuple[int, str] | None:
        """Return the next recorded call's number and first difference, or None if there is no difference."""
        if not self._calls:
            return None  # either the run is stopped before this call, or `play` reports it as unanswered
        call = self._calls.popleft()
        start = self._compared
        self._compared = call.inputs_before
        for old, new in zip_longest(self.recorded[start : call.inputs_before], self.replayed[start:]):
            if old != new:
                return call.number, _describe_difference(old, new)
        for old_tool, new_tool in zip(recorded_tools, tools, strict=False):
            if old_tool != new_tool:
                return call.number, _describe_difference(_tool_input(old_tool), _tool_input(new_tool))
        return None


def model_inputs(event: InputEvent) -> list[ModelInput]:
    """Return what an event adds to its agent's next request."""
    if isinstance(event, AgentStarted):
        access = "read-only" if event.read_only else "writable"
        return [
            ModelInput("system prompt", event.system),
            ModelInput("tools", event.tools),
            ModelInput("workspace", f"{event.workspace} ({access})"),
        ]
    if isinstance(event, Asked):
        return [ModelInput("message", event.text)]
    if isinstance(event, Notified):
        return [ModelInput("notice", event.text)]
    return [ModelInput("tool result", event.output)]


def _tool_input(tool: ToolSpec) -> ModelInput:
    return ModelInput(f"tool {tool.name}", astuple(tool))


def _describe_difference(old: ModelInput | None, new: ModelInput | None) -> str:
    if old is None or new is None or old.label != new.label:
        return f"it had {_name(old)}, and now has {_name(new)}"
    old_text = str(old.content)
    new_text = str(new.content)
    characters = enumerate(zip_longest(old_text, new_text))
    first_difference = next(index for index, (before, after) in characters if before != after)
    start = max(0, first_difference - 20)
    return f"its {old.label} was {_excerpt(old_text, start)!r} and is now {_excerpt(new_text, start)!r}"


def _name(model_input: ModelInput | None) -> str:
    return f"a {model_input.label}" if model_input else "nothing more"


def _excerpt(text: str, start: int) -> str:
    excerpt = text[start : start + 80]
    return f"…{excerpt}" if start else excerpt
