"""Works out from a sample's spans which agent made each model call and each tool call."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from harness.importers.inspect_logs.log import ModelEvent, Sample, Span, ToolEvent, convert

MAIN = "main"
SCORER = "scorer"


@dataclass(frozen=True)
class Agent:
    id: str
    role: str
    parent: "Agent | None" = None


Action = tuple[Agent, ModelEvent | ToolEvent]


def actions_in(sample: Sample) -> list[Action]:
    """Return the sample's model calls and tool calls in the log's order, each with its agent."""
    main = Agent(MAIN, MAIN)
    scorer = Agent(SCORER, SCORER)
    agents: dict[str | None, Agent] = {}
    seen: Counter[str] = Counter()
    actions: list[Action] = []
    for event in _flattened(sample.events):
        if event.get("event") == "span_begin":
            span = convert(event, Span)
            outer = agents.get(span.parent_id, main)
            if span.type in ("scorers", "scorer") or outer is scorer:
                agents[span.id] = scorer
            elif span.type == "agent":
                # An agent is a sub-agent if another agent began it, or if the solver had been at work itself.
                parent = outer if outer is not main or any(agent is main for agent, _ in actions) else None
                id = f"{parent.id}/{span.name}" if parent else span.name
                seen[id] += 1
                agents[span.id] = Agent(f"{id}.{seen[id]}", span.name, parent)
            else:
                agents[span.id] = outer
        elif event.get("event") == "model":
            call = convert(event, ModelEvent)
            actions.append((agents.get(call.span_id, main), call))
        elif event.get("event") == "tool":
            use = convert(event, ToolEvent)
            actions.append((agents.get(use.span_id, main), use))
    return actions


def _flattened(events: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield the events, and those that older logs keep inside the event of a tool or a subtask."""
    for event in events:
        yield event
        yield from _flattened(convert(event.get("events") or [], list[dict[str, Any]]))
