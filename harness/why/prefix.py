"""Cuts a lost run's record where a change first matters, as the first attempt of both of its branches."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness.ledger.records import is_resumable
from harness.ledger.run_events import (
    AgentStarted,
    Branched,
    CallEnded,
    CallStarted,
    RunEvent,
    RunStarted,
    ToolDescription,
    ToolsDescribed,
)
from harness.ledger.tool_descriptions import ToolDescriber
from harness.why.lockstep import Trace


def prefix_of(record: Sequence[RunEvent], events: int) -> list[RunEvent]:
    """Return the record's first events, or none if a branch could not go on from them or would save nothing.

    A call that was in flight there keeps its reply, since both branches would send the very same request.
    """
    before = record[:events]
    started = {event.call for event in before if isinstance(event, CallStarted)}
    if not (started and is_resumable(record)):
        return []
    cut_at = before[-1].t
    late_ends: list[RunEvent] = [
        replace(event, t=cut_at)
        for event in record[events:]
        if isinstance(event, CallEnded) and event.call in started and event.reply and not event.late
    ]
    ended = {event.call for event in (*before, *late_ends) if isinstance(event, CallEnded)}
    kept = [event for event in before if not isinstance(event, CallStarted) or event.call in ended]
    return [*kept, Branched(t=cut_at), *late_ends] if ended else []


def as_run_of(arm: str, trace: Trace, prefix: Sequence[RunEvent]) -> list[RunEvent]:
    """Return a prefix as this arm's first attempt. An agent that has made no call may be set up differently."""
    describer = ToolDescriber()
    own: list[RunEvent] = []
    for event in prefix:
        match event:
            case RunStarted():
                own.append(replace(event, arm=arm, attempt=1))
            case AgentStarted() if event.agent in trace.starts:
                own.append(replace(trace.starts[event.agent], t=event.t))
            case ToolsDescribed() if event.agent in trace.tools:
                tools = [ToolDescription(**vars(tool)) for tool in trace.tools[event.agent]]
                own.append(replace(describer.event_for(event.agent, tools), t=event.t))
            case _:
                own.append(event)
    return own
