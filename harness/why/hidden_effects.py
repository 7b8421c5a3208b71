"""Finds where a change first matters if no replay can show it: in a model, a limit or a recorded tool.

In doubt the answer is an earlier point, which costs tokens but cannot bias an experiment.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from harness.agents.backend import LOW_SHARE
from harness.config.tables import Budget, model_of_role
from harness.config.trial_file import ArmTable
from harness.ledger import run_events as events
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import Acted, CallEnded, CallStarted, RunEvent, ToolUsed
from harness.why.lockstep import Parting

Matters = Callable[[RunEvent], bool]

_WARNED_CALLS_AHEAD = 4
"""An agent is warned of its budget when about this many calls are left."""


def hidden_partings(
    record: Sequence[RunEvent],
    before: ArmTable,
    after: ArmTable,
    timeouts_before: Mapping[str, float],
    timeouts_after: Mapping[str, float],
) -> Iterator[Parting]:
    """Yield the first point at which each changed model, setting, key of the budget and time-out matters."""
    if before.model_extra != after.model_extra:
        yield from _first(record, _is_a_recorded_tool, "the first use of a recorded tool")
    for place, event in enumerate(record):
        if isinstance(event, CallStarted) and _has_another_model(event.role, before, after):
            yield Parting(place, f"the {event.role}'s first call")
            break
    for key in Budget.model_fields:
        old, new = (getattr(arm.budget, key) or float("inf") for arm in (before, after))
        if old != new and (matters := _budget_test(record, key, old, new)):
            yield from _first(record, matters, f"the first step that {key} bears on")
    for agent in timeouts_before.keys() | timeouts_after.keys():
        old, new = (timeouts.get(agent, float("inf")) for timeouts in (timeouts_before, timeouts_after))
        if old != new:
            yield from _first(record, _timeout_test(record, agent, old, new), "a worker's time-out")


def _has_another_model(role: str, before: ArmTable, after: ArmTable) -> bool:
    return model_of_role(before.model, before.roles, role) != model_of_role(after.model, after.roles, role)


def _first(record: Sequence[RunEvent], matters: Matters, what: str) -> Iterator[Parting]:
    """Yield the first event that matters. A warning is part of a tool's result, so that step is taken again."""
    for place, event in enumerate(record):
        if matters(event):
            while isinstance(record[place], events.Notified | events.Held):
                place -= 1
            yield Parting(place, what)
            return


def _budget_test(record: Sequence[RunEvent], key: str, old: float, new: float) -> Matters | None:
    """Return the test for an event that a changed key bears on. The loop itself shows the keys that have none."""
    match key:
        case "tokens" | "cost_usd":
            met = _stop_or_warning(Outcome.BUDGET_EXHAUSTED, "low_tokens")
            return met if new > old else _either(met, _nears_the_budget(key, new))
        case "wall_seconds":
            met = _either(_stop_or_warning(Outcome.TIMED_OUT, "low_time"), _was_ended)
            return met if new > old else _either(met, lambda event: event.t >= (1 - LOW_SHARE) * new)
        case "stall_seconds":
            return _stop_or_warning(Outcome.STALLED, None) if new > old else lambda event: event.t >= new
        case "command_seconds":
            return lambda event: _was_ended(event) or (_is_a_command(event) and _seconds(event) >= new)
        case "output_bytes":
            return lambda event: _is_a_command(event) and 2 * len(_output(event).encode()) >= min(old, new)
        case "memory_mb" | "processes" | "disk_mb" if new < old or any(_meets(key, each) for each in record):
            # A cap is recorded only once a command fails, so any earlier command may have met it.
            return _is_a_command
    return None


def _meets(cap: str, event: RunEvent) -> bool:
    if isinstance(event, events.RunEnded):
        return cap in event.caps_met
    return isinstance(event, events.CapMet) and event.cap == cap


def _timeout_test(record: Sequence[RunEvent], agent: str, old: float, new: float) -> Matters:
    ends = [event for event in record if isinstance(event, events.WorkEnded) and event.agent == agent]
    if new < old and any(end.seconds >= (1 - LOW_SHARE) * new for end in ends):
        return lambda event: isinstance(event, events.Asked) and event.agent == agent

    def was_near(event: RunEvent) -> bool:
        if isinstance(event, events.Notified):
            return event.agent == agent and event.kind == "low_time"
        return event in ends and isinstance(event, events.WorkEnded) and event.status == "timed_out"

    return was_near


def _nears_the_budget(key: str, limit: float) -> Matters:
    spent = 0.0

    def is_near(event: RunEvent) -> bool:
        nonlocal spent
        if not isinstance(event, CallEnded):
            return False
        used = event.cost_usd if key == "cost_usd" else event.usage and event.usage.tokens
        if not isinstance(used, int | float):
            return True  # The budget takes the most that such a call can have used.
        spent += used
        return spent + _WARNED_CALLS_AHEAD * used >= (1 - LOW_SHARE) * limit

    return is_near


def _stop_or_warning(outcome: Outcome, notice: str | None) -> Matters:
    def matters(event: RunEvent) -> bool:
        if isinstance(event, events.Notified):
            return event.kind == notice
        return isinstance(event, events.Stopped) and event.outcome == outcome

    return matters


def _either(first: Matters, second: Matters) -> Matters:
    return lambda event: first(event) or second(event)


def _is_a_command(event: RunEvent) -> bool:
    return (isinstance(event, ToolUsed) and event.sandboxed) or (
        isinstance(event, Acted) and event.action == "run"
    )


def _is_a_recorded_tool(event: RunEvent) -> bool:
    """A replay does not run such a tool, which may read any of the arm's settings."""
    return isinstance(event, events.ToolCrashed) or (isinstance(event, ToolUsed) and event.recorded)


def _was_ended(event: RunEvent) -> bool:
    return _is_a_command(event) and "ended at its time-out" in _output(event)


def _seconds(event: RunEvent) -> float:
    return event.seconds if isinstance(event, ToolUsed | Acted) else 0.0


def _output(event: RunEvent) -> str:
    if isinstance(event, ToolUsed):
        return event.output
    return event.text if isinstance(event, Acted) else ""
