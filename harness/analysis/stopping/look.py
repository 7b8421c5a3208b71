"""What a stopping rule is, and what it is shown. `rules.py` lists the rules of a trial."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Protocol

from harness.analysis.comparison import Evidence
from harness.ledger.trial_events import ArmStopped, ClaimEnded, StoppedEarly

Stop = ClaimEnded | ArmStopped | StoppedEarly


@dataclass(frozen=True)
class Look:
    """A trial as it stood after its first `tasks` tasks, however many more have finished since."""

    tasks: int
    running: list[str]
    """The arms that had not stopped before this look."""
    evidence: Evidence
    """The graded runs on those tasks."""


class StoppingRule(Protocol):
    """Decides from a `Look` alone, so that neither timing nor a crash can change what it decides."""

    @property
    def looks(self) -> Container[int]:
        """The numbers of tasks after which the rule is asked."""

    def stops(self, look: Look) -> Iterable[Stop]:
        """Return the events that record what stops at this look. The trial ends once one arm is left."""
