"""Finding the events of a record that were results for the arm, such as replies and command output.

Each result has a key, such as `("call", "solo.1")`. In a replay, the arm waits on that key to get the result.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from harness.ledger import run_events as events
from harness.ledger.run_events import Acted, RunEvent, Turn

FindResults = Callable[[Sequence[RunEvent], dict[int, str]], Iterator[tuple[Hashable, RunEvent]]]


def recorded_results(
    record: Sequence[RunEvent], callers: dict[int, str]
) -> Iterator[tuple[Hashable, RunEvent]]:
    """Return the key and event of each result that reached the arm, in order.

    `callers` gives the agent that made each call, by the call's number.
    """
    keys: dict[int, Hashable] = {}
    unanswered: set[str] = set()
    answers: dict[str, int] = {}  # the index of the result with which each agent's turn may have ended
    summaries = {event.call for event in record if isinstance(event, events.CallStarted) and event.compaction}
    for index, event in enumerate(record):
        if isinstance(event, events.CallEnded) and event.call in summaries:
            continue  # a summary never reaches the arm
        key = result_key(event, callers)
        match event:
            case events.CallStarted():
                unanswered.add(event.agent)
            case events.Asked():
                unanswered.discard(event.agent)
            case events.CallEnded(reply=Turn() as reply) if key:
                unanswered.discard(callers[event.call])
                if not reply.tool_calls:
                    answers[callers[event.call]] = index
            case Acted(action="changed", arguments=[agent]):
                answers[agent] = index
            case events.Notified():
                answers.pop(event.agent, None)
            case events.AgentFailed() if event.agent not in unanswered:
                continue  # no call failed: the agent works out a step cap or an injected failure for itself
            case events.WorkEnded(status="timed_out") if event.agent in answers:
                del keys[answers.pop(event.agent)]  # the timeout won the race against this answer
            case events.WorkEnded():
                answers.pop(event.agent, None)  # this answer stands, even if a follow-up times out
        if key:
            keys[index] = key
    return ((key, record[index]) for index, key in keys.items())


def results_with_every_call(
    record: Sequence[RunEvent], callers: dict[int, str]
) -> Iterator[tuple[Hashable, RunEvent]]:
    """Like `recorded_results`, but with the summaries, refusals and failures from which an agent's own come."""
    keys = {id(event): key for key, event in recorded_results(record, callers)}
    summaries = {event.call for event in record if isinstance(event, events.CallStarted) and event.compaction}
    for event in record:
        match event:
            case events.AgentFailed():
                continue
            case events.GaveUp():
                keys[id(event)] = "call", callers[event.call]
            case events.CallEnded(reply=Turn(stop=stop), late=False, error=None):
                if stop == "refused" or event.call in summaries:
                    keys[id(event)] = "call", callers[event.call]
        if id(event) in keys:
            yield keys[id(event)], event


def result_key(event: RunEvent, callers: dict[int, str]) -> Hashable | None:
    """Return the key that an arm waits on to get this event, or None if the event is not a result."""
    match event:
        case events.CallEnded(reply=Turn(stop="done" | "length"), late=False, error=None):
            return "call", callers[event.call]
        case events.AgentFailed():
            return "call", event.agent
        case events.ToolUsed(sandboxed=True) | events.ToolUsed(recorded=True) | events.ToolCrashed():
            return "tool", event.agent
        case events.WorkEnded(status="timed_out"):
            return "timer", event.agent
        case events.Stopped():
            return ("stop",)
        case Acted():
            return action_key(event)
    return None


def action_key(action: Acted) -> Hashable:
    return action.action, action.workspace, *action.arguments


def describe_key(key: Any) -> str:
    """Name a result for an error message, as in "a call of solo.1"."""
    kind, subject, *arguments = key
    if arguments:
        return f"a {kind} of {subject} ({', '.join(arguments):.80})"
    return f"a {kind} of {subject}"
