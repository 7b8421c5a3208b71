"""The usual reasons why an arm loses a pair: how each shows in a run, and the setting that bears on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from harness.analysis.mechanism.record import APPROVALS
from harness.analysis.runs import RunSummary

Detector = Callable[[RunSummary], bool | None]
"""Whether a run shows a cause. None if its record cannot tell."""
Remedy = Callable[[Mapping[str, Any]], str | None]
"""What to try, given the arm's settings."""


@dataclass(frozen=True)
class Cause:
    name: str
    title: str
    event: str
    """What happened in a run, to go after "in 5 of the 6 pairs"."""
    detect: Detector
    remedy: Remedy = lambda settings: None
    follows: tuple[str, ...] = ()
    """Earlier causes that bring this one about. It must stand out among the pairs that they leave."""
    heuristic: bool = False
    needs_failure: Literal["review", "claim"] | None = None
    """It can show only in a run that failed, so the runs that did not fail are no test of it."""


def _count_above_zero(field: str) -> Detector:
    return lambda run: None if (count := getattr(run.mechanism, field)) is None else count > 0


def _ended_with(*outcomes: str) -> Detector:
    return lambda run: None if run.outcome is None else run.outcome in outcomes


def _identifiers_lost_over(share: float) -> Detector:
    def detect(run: RunSummary) -> bool | None:
        if names := run.mechanism.identifiers:
            return names.stated - names.reached > share * names.stated
        return False if run.mechanism.workers == 0 else None

    return detect


def _approved_failure(run: RunSummary) -> bool:
    return run.review in APPROVALS and run.resolved is False


def _false_claim(run: RunSummary) -> bool | None:
    claimed = run.mechanism.claimed_success
    return claimed and run.resolved is False


def _retry_storm(run: RunSummary) -> bool | None:
    record = run.mechanism
    tries = (record.briefs, record.retries), (record.calls, record.call_retries)
    storms = [again >= max(first, 2) for first, again in tries if first is not None and again is not None]
    return any(storms) if storms else None


def _no_tests(run: RunSummary) -> bool | None:
    written = run.mechanism.tests_written
    return None if written is None else not written


def _turn_on(setting: str, otherwise: str | None = None) -> Remedy:
    return lambda settings: f"{setting} = true" if settings.get(setting) is False else otherwise


def adjust(how: str, *names: str) -> Remedy:
    """The first of these settings that the arm has, if it can go that way."""

    def remedy(settings: Mapping[str, Any]) -> str | None:
        for name in names:
            value = settings.get(name)
            if isinstance(value, int | float) and (how == "higher" or value > 1):
                return f"a {how} {name} (now {value:g})"
        return None

    return remedy


def _stop_cause(outcome: str, title: str, event: str, remedy: str | None = None) -> Cause:
    return Cause(outcome, title, event, _ended_with(outcome), lambda settings: remedy)


def _with_nothing_delivered(cause: Cause) -> Cause:
    """A mishap that a later brief mends is as common in the pairs that an arm does not lose."""
    return replace(
        cause,
        event=f"{cause.event} and nothing was delivered",
        detect=lambda run: cause.detect(run) and run.mechanism.delivery == "none",
    )


def _out_of_steps(run: RunSummary) -> bool | None:
    return _ended_with("step_limit", "context_overflow")(run) or _count_above_zero("capped_agents")(run)


_STOPS = (
    _stop_cause(
        "budget_exhausted", "Budget cap", "it ran out of budget", "a higher [budget] tokens or cost_usd"
    ),
    _stop_cause("timed_out", "Deadline", "it ran out of time", "a higher [budget] wall_seconds"),
    _stop_cause("limit_exceeded", "Resource cap", "it went over a limit of the harness or the sandbox"),
    _stop_cause("stalled", "Stalls", "it stalled, waiting with nothing in flight"),
    _stop_cause("crashed", "Crashes", "it crashed"),
    _stop_cause("refused", "Refusals", "the model refused"),
    _stop_cause("injected_failure", "Injected failures", "an injected failure ended its run"),
    Cause(
        "step_limit",
        "Step or context cap",
        "an agent ran out of steps or of context",
        _out_of_steps,
        lambda settings: "a higher max_steps, or a model with a longer context",
    ),
)
_WORKER_PROBLEMS = (
    Cause(
        "worker_timeouts",
        "Worker time-outs",
        "a worker timed out at its brief's last attempt",
        _count_above_zero("timed_out_briefs"),
        adjust("higher", "worker_timeout_seconds"),
    ),
    Cause(
        "failed_workers",
        "Failed workers",
        "a worker failed at its brief's last attempt",
        _count_above_zero("failed_briefs"),
        adjust("higher", "max_retries"),
    ),
    Cause(
        "merge_conflicts",
        "Merge conflicts",
        "a worker's change could not be merged",
        _count_above_zero("conflicts"),
        adjust("lower", "max_workers"),
    ),
)
LAX_REVIEW = Cause(
    "lax_review",
    "Lax review",
    "the reviewer approved work that failed the hidden tests",
    _approved_failure,
    _turn_on("write_tests", otherwise="a stronger model for the reviewer"),
    follows=("lost_requirements",),
    needs_failure="review",
)
_BREAKDOWNS = tuple(cause.name for cause in (*_WORKER_PROBLEMS, *_STOPS))
_LOST_SHARES = {0.0: "some", 0.25: "over a quarter", 0.5: "over half"}

CAUSES = (
    # Real briefs nearly always drop some name, so larger losses are tried too.
    *(
        Cause(
            "lost_requirements",
            "Lost requirements",
            f"{amount} of the task's identifiers reached no brief",
            _identifiers_lost_over(share),
            _turn_on("share_task"),
            heuristic=True,
        )
        for share, amount in _LOST_SHARES.items()
    ),
    LAX_REVIEW,
    *_WORKER_PROBLEMS,
    *map(_with_nothing_delivered, _WORKER_PROBLEMS),
    *_STOPS,
    Cause(
        "retry_storms",
        "Retry storms",
        "retries at least doubled its attempts at briefs or at calls",
        _retry_storm,
        adjust("lower", "max_retries"),
        follows=("worker_timeouts", "failed_workers"),
    ),
    Cause(
        "discarded_work",
        "Discarded work",
        "a worker's work was thrown away",
        _count_above_zero("discarded"),
        lambda settings: 'delivery = "merge_each"' if settings.get("delivery") == "all_or_nothing" else None,
        follows=_BREAKDOWNS,
    ),
    Cause(
        "nothing_delivered",
        "Nothing delivered",
        "it ended with an empty patch",
        _ended_with("empty_patch", "no_winner"),
        follows=(*_BREAKDOWNS, "lost_requirements", "discarded_work"),
    ),
    Cause(
        "no_tests",
        "No tests",
        "it wrote no test",
        _no_tests,
        _turn_on("write_tests"),
        follows=(*_BREAKDOWNS, "nothing_delivered"),
        heuristic=True,
    ),
    Cause(
        "false_claims",
        "False claims of success",
        "it claimed success for work that failed the hidden tests",
        _false_claim,
        _turn_on("write_tests"),
        follows=(*_BREAKDOWNS, "lost_requirements", "lax_review", "discarded_work"),
        heuristic=True,
        needs_failure="claim",
    ),
)
"""In the order that settles a tie. Of those that share a name, the one that fits best stands."""
