"""Lists the usual reasons why an arm loses a pair, how to detect each, and which setting may help."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from harness.analysis.mechanism import changes
from harness.analysis.mechanism.record import APPROVALS
from harness.analysis.runs import RunSummary
from harness.ledger.outcomes import AGENT_CAPS, NOTHING_DELIVERED, Outcome

Detector = Callable[[RunSummary], bool | None]
"""Says whether a run shows a cause, or returns None if the run's record cannot tell."""
Remedy = Callable[[Mapping[str, Any]], str | None]
"""Suggests a change to the arm's settings, or returns None if it has no suggestion."""


@dataclass(frozen=True)
class Cause:
    """One possible reason for losing a pair, with the words in which the report describes it."""

    name: str
    title: str
    event: str
    """What happened in a run, to go after "in 5 of the 6 pairs"."""
    detect: Detector
    remedy: Remedy = lambda settings: None
    change: changes.Change = changes.no_change
    """The remedy as a change that `why` can test."""
    follows: tuple[str, ...] = ()
    """Earlier causes that can lead to this one. It is tested only on the lost pairs that they do not
    explain.
    """
    heuristic: bool = False
    needs_failure: bool = False
    """Set if the cause can appear only in a failed run, which makes successful runs a poor control."""


def _count_above_zero(field: str) -> Detector:
    def detect(run: RunSummary) -> bool | None:
        count = getattr(run.mechanism, field)
        return None if count is None else count > 0

    return detect


def _ended_with(*outcomes: str) -> Detector:
    return lambda run: None if run.outcome is None else run.outcome in outcomes


def dropped_clauses(run: RunSummary) -> bool | None:
    clauses = run.mechanism.dropped_clauses
    return None if clauses is None else bool(clauses)


def _approved_failure(run: RunSummary) -> bool:
    return run.review in APPROVALS and run.resolved is False


def _retry_storm(run: RunSummary) -> bool | None:
    """Say whether retries at least doubled the attempts at briefs or at calls."""
    record = run.mechanism
    tries = (record.briefs, record.retries), (record.calls, record.call_retries)
    storms = [again >= max(first, 2) for first, again in tries if first is not None and again is not None]
    return any(storms) if storms else None


def _no_tests(run: RunSummary) -> bool | None:
    written = run.mechanism.tests_written
    return None if written is None else not written


def _turn_on(setting: str) -> Remedy:
    return lambda settings: f"{setting} = true" if settings.get(setting) is False else None


def adjust(how: str, *names: str) -> Remedy:
    """Make a remedy that suggests a "higher" or "lower" value for the first of `names` that allows one."""

    def remedy(settings: Mapping[str, Any]) -> str | None:
        for name in names:
            value = settings.get(name)
            if isinstance(value, int | float) and (how == "higher" or value > 1):
                return f"a {how} {name} (now {value:g})"
        return None

    return remedy


def _stop_cause(outcome: Outcome, title: str, event: str, remedy: str | None = None) -> Cause:
    return Cause(
        name=outcome.value,
        title=title,
        event=event,
        detect=_ended_with(outcome),
        remedy=lambda settings: remedy,
        change=changes.higher_limit if remedy else changes.no_change,
    )


def _with_nothing_delivered(cause: Cause) -> Cause:
    """Narrow a cause to runs that delivered nothing, because winning runs also recover from such problems."""
    return replace(
        cause,
        event=f"{cause.event} and nothing was delivered",
        detect=lambda run: cause.detect(run) and run.mechanism.delivery == "none",
    )


def _out_of_steps(run: RunSummary) -> bool | None:
    return _ended_with(*AGENT_CAPS)(run) or _count_above_zero("capped_agents")(run)


_STOPS = (
    _stop_cause(
        Outcome.BUDGET_EXHAUSTED, "Budget cap", "it ran out of budget", "a higher [budget] tokens or cost_usd"
    ),
    _stop_cause(Outcome.TIMED_OUT, "Deadline", "it ran out of time", "a higher [budget] wall_seconds"),
    _stop_cause(Outcome.LIMIT_EXCEEDED, "Resource cap", "it went over a limit of the harness or the sandbox"),
    _stop_cause(Outcome.STALLED, "Stalls", "it stalled, waiting with nothing in flight"),
    _stop_cause(Outcome.CRASHED, "Crashes", "it crashed"),
    _stop_cause(Outcome.REFUSED, "Refusals", "the model refused"),
    _stop_cause(
        Outcome.MALFORMED_REPLY, "Malformed replies", "the server could not parse the model's replies"
    ),
    _stop_cause(Outcome.INJECTED_FAILURE, "Injected failures", "an injected failure ended its run"),
    Cause(
        name="step_limit",
        title="Step or context cap",
        event="an agent ran out of steps or of context",
        detect=_out_of_steps,
        remedy=lambda settings: "a higher max_steps, or a model with a longer context",
        change=changes.higher_limit,
    ),
)
_WORKER_PROBLEMS = (
    Cause(
        name="worker_timeouts",
        title="Worker time-outs",
        event="a worker timed out at its brief's last attempt",
        detect=_count_above_zero("timed_out_briefs"),
        remedy=adjust("higher", "worker_timeout_seconds"),
        change=changes.longer_worker_timeout,
    ),
    Cause(
        name="failed_workers",
        title="Failed workers",
        event="a worker failed at its brief's last attempt",
        detect=_count_above_zero("failed_briefs"),
        remedy=adjust("higher", "max_retries"),
        change=changes.step("max_retries", 1),
    ),
    Cause(
        name="merge_conflicts",
        title="Merge conflicts",
        event="a worker's change could not be merged",
        detect=_count_above_zero("conflicts"),
        remedy=adjust("lower", "max_workers"),
        change=changes.step("max_workers", -1, least=1),
    ),
)
LAX_REVIEW = Cause(
    name="lax_review",
    title="Wrong approvals",
    event="the reviewer approved work that failed the hidden tests",
    detect=_approved_failure,
    remedy=lambda settings: "a reviewer who tests, or a stronger model for the reviewer",
    change=changes.testing_reviewer,
    needs_failure=True,
)
_BREAKDOWNS = tuple(cause.name for cause in (*_WORKER_PROBLEMS, *_STOPS))

CAUSES = (
    Cause(
        name="lost_requirements",
        title="Lost requirements",
        event="no brief seems to carry some of the task's words",
        detect=dropped_clauses,
        remedy=_turn_on("share_task"),
        change=changes.share_task,
        heuristic=True,
    ),
    LAX_REVIEW,
    *_WORKER_PROBLEMS,
    *map(_with_nothing_delivered, _WORKER_PROBLEMS),
    *_STOPS,
    Cause(
        name="retry_storms",
        title="Retry storms",
        event="retries at least doubled its attempts at briefs or at calls",
        detect=_retry_storm,
        remedy=adjust("lower", "max_retries"),
        change=changes.step("max_retries", -1, least=1),
        follows=("worker_timeouts", "failed_workers"),
    ),
    Cause(
        name="discarded_work",
        title="Discarded work",
        event="a worker's work was thrown away",
        detect=_count_above_zero("discarded"),
        remedy=lambda settings: (
            'delivery = "merge_each"' if settings.get("delivery") == "all_or_nothing" else None
        ),
        change=changes.set_to("delivery", "merge_each", only_from="all_or_nothing"),
        follows=_BREAKDOWNS,
    ),
    Cause(
        name="nothing_delivered",
        title="Nothing delivered",
        event="it ended with an empty patch",
        detect=_ended_with(*NOTHING_DELIVERED),
        follows=(*_BREAKDOWNS, "lost_requirements", "discarded_work"),
    ),
    Cause(
        name="no_tests",
        title="No tests",
        event="it wrote no test",
        detect=_no_tests,
        remedy=_turn_on("write_tests"),
        change=changes.set_to("write_tests", True, only_from=False),
        follows=(*_BREAKDOWNS, "nothing_delivered"),
        heuristic=True,
    ),
)
"""Earlier causes win ties. Among causes with the same name, only the best fit is reported."""
