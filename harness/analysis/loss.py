"""Every loss has an owner: the arm, a limit that the trial set, or the environment."""

from dataclasses import dataclass
from typing import Literal

from harness.analysis.event_index import EventIndex
from harness.ledger.outcomes import AGENT_CAPS, NOTHING_DELIVERED, Outcome
from harness.ledger.run_events import AgentFailed, RunEnded
from harness.ledger.trial_events import Graded
from harness.text import both_ends, clipped, listed, some

Owner = Literal["arm", "limit", "environment"]

WORKER_TIMEOUT = "worker_timeout"
_MOST_DETAIL = 300


@dataclass(frozen=True, slots=True)
class Loss:
    """Why a run is not resolved."""

    owner: Owner
    cause: str
    reason: str
    """The cause in words, with the details of this run."""


@dataclass(frozen=True)
class Obstacle:
    """Something that can keep a run from showing what its arm can do."""

    owner: Owner
    happened: str
    """What the run did, in words that can follow "solo" or "the run"."""
    cure: str
    setting: str | None = None


def _limit(setting: str) -> Obstacle:
    return Obstacle("limit", f"met {setting}", f"Raise {setting}.", setting)


OBSTACLES: dict[str, Obstacle] = {
    Outcome.STEP_LIMIT: _limit("max_steps"),
    Outcome.TIMED_OUT: _limit("wall_seconds"),
    Outcome.BUDGET_EXHAUSTED: Obstacle(
        "limit", "spent its budget", "Raise [budget] tokens or cost_usd.", "tokens"
    ),
    Outcome.CONTEXT_OVERFLOW: Obstacle(
        "limit", "filled the model's context", "Use a longer context, or lower output_bytes.", "output_bytes"
    ),
    Outcome.LIMIT_EXCEEDED: Obstacle("limit", "passed a stated limit", "See each run's loss for which."),
    Outcome.INJECTED_FAILURE: Obstacle(
        "limit", "met an injected failure", "Lower failure_rate.", "failure_rate"
    ),
    WORKER_TIMEOUT: _limit("worker_timeout_seconds"),
    "memory_cap": _limit("memory_mb"),
    "process_cap": _limit("processes"),
    "disk_cap": Obstacle(
        "limit", "met disk_mb or filled the disk", "Raise disk_mb, or make room.", "disk_mb"
    ),
    "output_cap": Obstacle(
        "limit",
        "met max_output_tokens",
        "Raise max_output_tokens, or use a longer context if the cap was lowered to fit.",
        "max_output_tokens",
    ),
    "patch_too_large": Obstacle("limit", "made files too large for a patch", "See each run's left_out."),
    Outcome.CRASHED: Obstacle("arm", "crashed", "Mend the arm: each run's loss has the error."),
    Outcome.STALLED: Obstacle("arm", "stalled", "Mend the deadlock, or raise stall_seconds for a long wait."),
}
"""By cause. A verdict is worked out again as if the runs that were lost to these had been resolved."""

_CAUSE_OF_CAP = {"disk_mb": "disk_cap", "memory_mb": "memory_cap", "processes": "process_cap"}


def obstacle_in(run: EventIndex, ending: RunEnded, cut_agents: list[str]) -> Loss | None:
    """Return the limit, crash or stall that a run met, if any. It is the run's loss unless the run is resolved.

    A limit counts even if it stopped only one agent of a team, since it would have ended a solo agent's run.
    `cut_agents` are those that did not recover from a reply that was cut at the output cap.
    """
    caps = [cause for cap, cause in _CAUSE_OF_CAP.items() if cap in ending.caps_met]
    if caps and ending.outcome in (Outcome.LIMIT_EXCEEDED, Outcome.CRASHED):  # The cap is the deeper cause.
        return _met(caps[0], ending.detail)
    if ending.outcome in OBSTACLES:
        return _met(ending.outcome, ending.detail)
    for failure in run.all(AgentFailed):
        if failure.outcome in (*AGENT_CAPS, Outcome.LIMIT_EXCEEDED):
            return _met(failure.outcome, failure.detail)
    if caps:
        return _met(caps[0], "")
    if too_large := [item.path for item in ending.left_out if item.kind == "too_large"]:
        return _met("patch_too_large", listed(too_large))
    if cut_agents:
        return _met("output_cap", f"a reply of {cut_agents[0]} was cut, and taken as its answer")
    if late := [ended.agent for ended in run.last_attempts() if ended.status == "timed_out"]:
        return _met(WORKER_TIMEOUT, f"the work of {listed(late)} was dropped")
    return None


def obstacle_named(outcome: str | None) -> Loss | None:
    """Return the limit, crash or stall that an imported run's outcome names, if any."""
    return _met(outcome, "") if outcome is not None and outcome in OBSTACLES else None


def loss_without_grade(outcome: str | None, gradeable: bool, grade: Graded | None) -> Loss | None:
    """Return the loss of a run that has no result, or None if it only awaits the judge."""
    reason = grade.reason if grade else None
    if outcome == Outcome.ENDPOINT_FAILED:
        return Loss("environment", outcome, reason or "the endpoint kept failing for this run")
    if not gradeable:
        return Loss("environment", "ungradeable", reason or "its task cannot be graded")
    if grade is None:
        return None
    return Loss("environment", "no_grade", reason or "the judge gave it no grade")


def loss_with_grade(outcome: str | None, obstacle: Loss | None, grade: Graded | None) -> Loss:
    """Return the loss of a run that was graded and is not resolved."""
    if obstacle:
        return obstacle
    if outcome == Outcome.ENDPOINT_FAILED:  # Only an imported table grades such a run.
        return Loss("environment", outcome, "the endpoint failed")
    if outcome is not None and outcome in NOTHING_DELIVERED:
        return Loss("arm", outcome, "the run changed no file")
    if outcome == Outcome.REFUSED:
        return Loss("arm", outcome, "the model refused")
    if outcome == Outcome.MALFORMED_REPLY:
        return Loss("arm", outcome, "the server could not parse what the model wrote, several times in a row")
    if grade and (grade.reason or grade.failed):
        return Loss("arm", "tests_failed", _failure(grade))
    return Loss("arm", "tests_failed", "its work was graded, and fell short")


def _failure(grade: Graded) -> str:
    """Say which tests failed, and what the first of them said unless the judge's reason already quotes it."""
    reason = grade.reason or f"{some(len(grade.failed), 'test')} failed: {listed(grade.failed, 3)}"
    message = next(iter(grade.messages.values()), "")
    if message.strip()[-_MOST_DETAIL:] in reason:
        return reason
    return f"{reason}. The first message: {both_ends(message, _MOST_DETAIL)}"


def _met(cause: str, detail: str) -> Loss:
    obstacle = OBSTACLES[cause]
    reason = f"the run {obstacle.happened}"
    if lines := detail.strip().splitlines():
        # A traceback ends with its error, and any other detail begins with its cause.
        line = lines[-1] if "Traceback (most recent call last)" in lines[0] else lines[0]
        reason += f": {clipped(line, _MOST_DETAIL)}"
    return Loss(obstacle.owner, str(cause), reason)
