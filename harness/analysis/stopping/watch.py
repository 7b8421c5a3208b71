"""Takes a trial's looks as its grades come in. Tasks are read in their frozen order, not as they finish."""

from collections.abc import Callable

from harness.analysis.comparison import Evidence
from harness.analysis.runs import RunSummary, attach_grades, summarise_attempt
from harness.analysis.stopping.extent import Extent
from harness.analysis.stopping.look import Look, Stop, StoppingRule
from harness.ledger.reader import Ledger
from harness.ledger.trial_events import ArmStopped, ClaimEnded, Looked, StoppedEarly, TrialClosed, TrialEvent


def last_look(ledger: Ledger) -> int:
    """Return the number of tasks that the latest look read, or 0 before the first."""
    return max((look.tasks for look in ledger.all(Looked)), default=0)


class Watch:
    """Asks the rules at each of their looks, and records what they decide. It reads each run's file once.

    A look is taken once only, so a grade that is filled in or changed later cannot move a stop.
    """

    def __init__(
        self, ledger: Ledger, append: Callable[[TrialEvent], object], rules: list[StoppingRule]
    ) -> None:
        self._ledger = ledger
        self._append = append
        self._rules = rules
        self._summaries: dict[str, RunSummary] = {}
        later = range(last_look(ledger) + 1, len(ledger.protocol.tasks_to_run))
        self._looks_left = [tasks for tasks in later if any(tasks in rule.looks for rule in rules)]
        if ledger.all(TrialClosed):
            self._looks_left = []

    @property
    def active(self) -> bool:
        """Whether any look is still to come."""
        return bool(self._looks_left) and not self._ledger.all(StoppedEarly)

    def catch_up(self) -> None:
        """Take every look whose tasks are all graded."""
        ledger = self._ledger
        while self.active and self._looks_left[0] <= Extent.of(ledger).graded_prefix(ledger.grades()):
            self._take(self._look(self._looks_left.pop(0)))

    def _look(self, tasks: int) -> Look:
        ledger = self._ledger
        protocol = ledger.protocol
        # A crash may have left some of this very look's stops in the ledger. The rules decide them anew.
        earlier = {arm: place for arm, place in Extent.of(ledger).stops.items() if place < tasks}
        extent = Extent(protocol, earlier)
        finished = ledger.finished()
        attempts = [
            finished[key] for task in protocol.tasks_to_run[:tasks] for key in extent.runs_of(task.id)
        ]
        for attempt in attempts:
            if attempt.file not in self._summaries:
                self._summaries[attempt.file] = summarise_attempt(ledger, attempt)
        runs = [self._summaries[attempt.file] for attempt in attempts]
        attach_grades(ledger, runs, ledger.grades())
        endings = {ending.claim: ending for ending in ledger.all(ClaimEnded) if ending.tasks < tasks}
        return Look(
            tasks=tasks,
            running=[arm for arm in protocol.arms if arm not in earlier],
            evidence=Evidence(
                protocol, runs, interim=True, prefix=tasks, stops=earlier, endings=endings, looked=tasks
            ),
        )

    def _take(self, look: Look) -> None:
        for rule in self._rules:
            if look.tasks in rule.looks:
                for stop in rule.stops(look):
                    self._record(stop)
        if len(self._ledger.protocol.arms) - len(Extent.of(self._ledger).stops) < 2:
            self._record(StoppedEarly(tasks=look.tasks))
        if self._ledger.protocol.format >= 2:
            self._append(Looked(tasks=look.tasks))

    def _record(self, stop: Stop) -> None:
        """Append a stop, unless what it stops has stopped already."""
        ledger = self._ledger
        if isinstance(stop, ArmStopped) and stop.arm in Extent.of(ledger).stops:
            return
        if isinstance(stop, ClaimEnded) and any(
            ending.claim == stop.claim for ending in ledger.all(ClaimEnded)
        ):
            return
        if not ledger.all(StoppedEarly):
            self._append(stop)
