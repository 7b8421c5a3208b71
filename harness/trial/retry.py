"""Chooses the runs that `run --retry` takes up. None of them has a grade, so no result is drawn twice."""

from collections import deque

from harness.analysis.stopping.extent import Extent
from harness.ledger.outcomes import Outcome
from harness.ledger.reader import Attempt, Ledger
from harness.ledger.run_events import RunEnded
from harness.ledger.trial_events import Graded, RunKey


def is_missing(grade: Graded) -> bool:
    return grade.resolved is None and grade.score is None


def runs_to_retry(ledger: Ledger) -> list[RunKey]:
    """Return the finished runs that the endpoint failed, apart from those that could not count anyway."""
    graded = {grade.key for grade in ledger.all(Graded) if not is_missing(grade)}
    gradeable = {task.id for task in ledger.protocol.tasks if task.gradeable}
    extent = Extent.of(ledger)
    return [
        key
        for key, attempt in ledger.finished().items()
        if key not in graded and key.task in gradeable and extent.includes(key)
        if ending_of(ledger, attempt).outcome == Outcome.ENDPOINT_FAILED
    ]


def ending_of(ledger: Ledger, attempt: Attempt) -> RunEnded:
    """Return a finished attempt's last event. Reading to the end also checks the events against their seal."""
    (ending,) = deque(ledger.events_of(attempt), maxlen=1)
    assert isinstance(ending, RunEnded)
    return ending
