"""A run's time: what counts towards its deadline, and what is held apart."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from harness.agents.stop import RunStopper

TICK_SECONDS, IDLE_TICKS_TO_STALL = 0.25, 4


class Clock:
    """Time is held while something waits on the harness or the endpoint and nothing else is at work."""

    def __init__(self) -> None:
        self.at_work = self._waiting = self._changes = 0
        self._began = self._last_change = time.monotonic()
        self._held = 0.0

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def held_seconds(self) -> float:
        holding = self._waiting and not self.at_work
        return self._held + (time.monotonic() - self._last_change if holding else 0.0)

    @property
    def counted_seconds(self) -> float:
        return self.wall_seconds - self.held_seconds

    @contextmanager
    def working(self) -> Iterator[None]:
        self._change(1, 0)
        try:
            yield
        finally:
            self._change(-1, 0)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._change(0, 1)
        try:
            yield
        finally:
            self._change(0, -1)

    def excuse(self, counted_seconds: float) -> None:
        """Hold apart all the time since the count stood at this: it went to an outage."""
        self._held += max(0.0, self.counted_seconds - counted_seconds)

    async def sleep(self, seconds: float) -> None:
        """Sleep for counted seconds."""
        until = self.counted_seconds + seconds
        while (left := until - self.counted_seconds) > 0:
            await anyio.sleep(max(left, 0.01))

    async def watch(self, stopper: RunStopper, deadline_seconds: float) -> None:
        """Stop the run at its deadline, or as soon as nothing is in flight and nothing happens."""
        idle_ticks, seen = 0, -1
        while (left := deadline_seconds - self.counted_seconds) > 0:
            idle = not (self.at_work or self._waiting) and seen == self._changes
            idle_ticks, seen = idle_ticks + 1 if idle else 0, self._changes
            if idle_ticks >= IDLE_TICKS_TO_STALL:
                return stopper.stop("stalled", "nothing was in flight and nothing happened")
            await anyio.sleep(min(max(left, 0.01), TICK_SECONDS))
        return stopper.stop("timed_out", f"the run used its {deadline_seconds:g} s")

    def _change(self, at_work: int, waiting: int) -> None:
        self._held, self._last_change = self.held_seconds, time.monotonic()
        self.at_work += at_work
        self._waiting += waiting
        self._changes += 1
