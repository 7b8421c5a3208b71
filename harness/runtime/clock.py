"""A run's time: the part that counts towards its deadline, and the part that is held apart."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import anyio
import msgspec

from harness import awake
from harness.agents.stop import RunStopper
from harness.config.tables import Budget
from harness.ledger.outcomes import Outcome

TICK_SECONDS = 0.25
IDLE_TICKS_PER_SEARCH = 4
"""How often an idle run is searched for a deadlock."""
BLOCKED_SECONDS = 1.0
"""A tick that is this late means that some code has blocked the event loop, which all runs share."""


class Clock:
    """Times a run. Time does not count while something waits on the harness and nothing else is at work."""

    def __init__(self) -> None:
        self.at_work = 0
        """The number of model calls and commands under way."""
        self._waiting = 0
        self._changes = 0
        self._began = awake.now()
        self._last_change = self._began
        self._held = 0.0
        self._tick_due = math.inf
        self._calls: list[int] = []
        """For each model call under way, how many suspensions came before it."""

    @property
    def wall_seconds(self) -> float:
        return awake.now() - self._began

    @property
    def held_seconds(self) -> float:
        if self._waiting and not self.at_work:
            return self._held + awake.now() - self._last_change
        return self._held

    @property
    def counted_seconds(self) -> float:
        return self.wall_seconds - self.held_seconds

    def working(self) -> AbstractContextManager[None]:
        """Mark a model call or a command, whose time counts."""
        return _Mark(self._change, at_work=1, waiting=0)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Mark a model call. If the process is suspended during it, nothing expires until it has ended.

        Its connection may have died, and then the wait for its reply is excluded afterwards.
        """
        before = awake.suspensions()
        self._calls.append(before)
        try:
            with self.working():
                yield
        finally:
            self._calls.remove(before)

    def waiting(self) -> AbstractContextManager[None]:
        """Mark a wait for the harness, the endpoint's rate limit or the user."""
        return _Mark(self._change, at_work=0, waiting=1)

    def set_to(self, wall_seconds: float, held_seconds: float) -> None:
        """Go on from where an earlier attempt's clock stood."""
        self._last_change = awake.now()
        self._began = self._last_change - wall_seconds
        self._held = held_seconds

    def exclude_since(self, mark: float) -> None:
        """Exclude the time since `counted_seconds` stood at `mark`, because the endpoint was down."""
        self._held += max(0.0, self.counted_seconds - mark)

    async def sleep(self, seconds: float, excused: Callable[[], float] = float) -> None:
        """Sleep until this many more seconds have been counted, besides those by which `excused` grows."""
        until = self.counted_seconds + seconds - excused()
        while (left := self._seconds_until(until + excused())) > 0:
            await anyio.sleep(max(left, 0.01))

    async def watch(self, stopper: RunStopper, budget: Budget, is_deadlocked: Callable[[], bool]) -> None:
        """Stop the run at its deadline, in a deadlock, or after `stall_seconds` with nothing in flight."""
        try:
            await self._watch(stopper, budget, is_deadlocked)
        finally:
            self._tick_due = math.inf

    async def _watch(self, stopper: RunStopper, budget: Budget, is_deadlocked: Callable[[], bool]) -> None:
        deadline_seconds = budget.wall_seconds
        idle_ticks = 0
        changes_seen = -1
        while (left := self._seconds_until(deadline_seconds)) > 0:
            idle = not (self.at_work or self._waiting) and changes_seen == self._changes
            idle_ticks = idle_ticks + 1 if idle else 0
            changes_seen = self._changes
            if idle_ticks * TICK_SECONDS >= budget.stall_seconds:
                silence = f"nothing happened for stall_seconds = {budget.stall_seconds:g}"
                stopper.stop(Outcome.STALLED, f"nothing was in flight and {silence}")
                return
            if idle and idle_ticks % IDLE_TICKS_PER_SEARCH == 0 and is_deadlocked():
                stopper.stop(
                    Outcome.STALLED, "a deadlock: nothing was in flight, and nothing could wake the arm"
                )
                return
            pause = min(max(left, 0.01), TICK_SECONDS)
            self._tick_due = awake.now() + pause
            await anyio.sleep(pause)
        stopper.stop(Outcome.TIMED_OUT, f"the run used its {deadline_seconds:g} s")

    def _seconds_until(self, counted_seconds: float) -> float:
        self._hold_if_blocked(awake.now())
        left = counted_seconds - self.counted_seconds
        if self._calls and self._calls[0] != awake.suspensions():
            return max(left, TICK_SECONDS)
        return left

    def _hold_if_blocked(self, now: float) -> None:
        """Hold a block apart if this run was waiting for a call or a command. If not, it may be its own doing."""
        if now - self._tick_due > BLOCKED_SECONDS:
            if self.at_work:
                self._held += now - max(self._tick_due, self._last_change)
            self._tick_due = now

    def _change(self, at_work: int, waiting: int) -> None:
        now = awake.now()
        self._hold_if_blocked(now)
        if self._waiting and not self.at_work:
            self._held += now - self._last_change
        self._last_change = now
        self.at_work += at_work
        self._waiting += waiting
        self._changes += 1


class _Mark(msgspec.Struct):
    """Adds to a clock's counts while it is entered. A step has several, and a generator would cost more."""

    change: Callable[[int, int], None]
    at_work: int
    waiting: int

    def __enter__(self) -> None:
        self.change(self.at_work, self.waiting)

    def __exit__(self, *_: object) -> None:
        self.change(-self.at_work, -self.waiting)
