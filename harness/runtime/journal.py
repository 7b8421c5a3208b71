"""Where a live run writes its events: the ledger, a cluster's driver, or a test's list."""

from typing import Protocol

from harness.ledger.run_events import RunEvent


class Journal(Protocol):
    """Where a run's events go."""

    def append(self, event: RunEvent) -> None: ...

    async def durable(self) -> None: ...


class AttemptJournal(Journal, Protocol):
    """The journal of one attempt at a run, as the ledger opened it."""

    @property
    def attempt(self) -> int:
        """The attempt's number, from 1."""
