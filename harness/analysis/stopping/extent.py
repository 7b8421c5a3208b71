"""Which runs a trial consists of, given the stops that its ledger records."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property

from harness.config.protocol import FrozenTrial
from harness.ledger.reader import Ledger
from harness.ledger.trial_events import ArmStopped, RunKey, StoppedEarly


@dataclass(frozen=True)
class Extent:
    """How far along the frozen order each arm runs. A run past its arm's stop is in no comparison."""

    protocol: FrozenTrial
    stops: dict[str, int]
    """The number of tasks of each arm that stopped early, by itself or with the whole trial."""

    @classmethod
    def of(cls, ledger: Ledger) -> "Extent":
        stops: dict[str, int] = {}
        for stop in ledger.all(ArmStopped):
            stops.setdefault(stop.arm, stop.tasks)
        for end in ledger.all(StoppedEarly):
            stops = dict.fromkeys(ledger.protocol.arms, end.tasks) | stops
        return cls(ledger.protocol, stops)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {task.id: place for place, task in enumerate(self.protocol.tasks_to_run)}

    def tasks_of(self, arm: str) -> int:
        """Return the number of tasks that an arm runs."""
        return self.stops.get(arm, len(self._places))

    def includes(self, key: RunKey) -> bool:
        """Say whether a run is part of the trial, and not past its arm's stop."""
        if self.protocol.why and key not in self.protocol.why.branches:
            return False
        return key.task in self._places and self._places[key.task] < self.tasks_of(key.arm)

    def runs_of(self, task: str) -> list[RunKey]:
        """Return the runs of one task."""
        repeats = range(1, self.protocol.repeats + 1)
        keys = (RunKey(task, arm, repeat) for arm in self.protocol.arms for repeat in repeats)
        return [key for key in keys if self.includes(key)]

    def runs(self) -> Iterator[RunKey]:
        """Yield all runs, in the frozen order."""
        for task in self._places:
            yield from self.runs_of(task)

    def graded_prefix(self, graded: Container[RunKey]) -> int:
        """Count the tasks, from the start of the frozen order, that have a grade for each of their runs."""
        for task, place in self._places.items():
            has_ended = all(self.tasks_of(arm) <= place for arm in self.protocol.arms)
            if has_ended or any(key not in graded for key in self.runs_of(task)):
                return place
        return len(self._places)
