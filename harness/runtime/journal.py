"""Where a live run writes its events: the ledger, a cluster's driver, or a test's list."""

from collections.abc import Callable
from typing import Protocol

from harness.ledger.run_events import RunEvent


class Journal(Protocol):
    def append(self, event: RunEvent) -> None:
        """Write an event."""

    async def durable(self) -> None:
        """Return once every event so far is on disk."""


class AttemptJournal(Journal, Protocol):
    """The journal of one attempt at a run, as the ledger opened it."""

    @property
    def attempt(self) -> int:
        """The attempt's number, from 1."""


class GuardedJournal:
    """A journal that reports a failed write to `on_error`, so that an arm's code can never catch it."""

    def __init__(self, journal: Journal, on_error: Callable[[OSError], None]) -> None:
        self._journal = journal
        self._on_error = on_error
        self._closed = False

    def append(self, event: RunEvent) -> None:
        try:
            if not self._closed:
                self._journal.append(event)
        except OSError as error:
            self._on_error(error)

    async def durable(self) -> None:
        try:
            if not self._closed:
                await self._journal.durable()
        except OSError as error:
            self._on_error(error)

    def close(self) -> None:
        """Drop all later events, so that a task which the arm left running cannot write past the run's end."""
        self._closed = True
