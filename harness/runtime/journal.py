"""Where a live run writes its events: the ledger, a cluster's driver, or a test's list."""

from collections.abc import Callable, Sequence
from typing import Protocol

from harness.ledger.run_events import Held, RunEvent
from harness.runtime.clock import Clock

_HELD_STEP_SECONDS = 1.0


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

    @property
    def earlier(self) -> Sequence[RunEvent]:
        """The record that the run's earlier attempts left, if there were any."""


class TimedJournal:
    """A journal that also notes how much of the run's time has been held apart, for a resumed run's clock."""

    def __init__(self, journal: Journal, clock: Clock) -> None:
        self._journal = journal
        self._clock = clock
        self._held_seconds = 0.0

    def append(self, event: RunEvent) -> None:
        held_seconds = self._clock.held_seconds
        if held_seconds >= self._held_seconds + _HELD_STEP_SECONDS:
            self._held_seconds = held_seconds
            self._journal.append(Held(seconds=round(held_seconds, 4)))
        self._journal.append(event)

    async def durable(self) -> None:
        await self._journal.durable()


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
