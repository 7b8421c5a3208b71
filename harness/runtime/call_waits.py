"""The time that each agent has lost to the endpoint and the budget, which a worker's time-out leaves out."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.runtime.clock import Clock


@dataclass
class CallWait:
    """All of a call's time before its latest attempt: queues, failed attempts, probes and pauses."""

    began: float
    sent: float | None = None
    """When the attempt that is in flight was sent. Both times are the run's counted seconds."""


class CallWaits:
    """The run's clock stops only while all its agents wait. This counts what one waited while others worked."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._past: defaultdict[str, float] = defaultdict(float)
        self._present: dict[str, CallWait] = {}

    @contextmanager
    def during_call(self, agent: str) -> Iterator[CallWait]:
        wait = self._present[agent] = CallWait(self._clock.counted_seconds)
        try:
            yield wait
        finally:
            self._past[agent] += self._seconds_in(wait)
            self._present.pop(agent, None)

    def seconds_of(self, agent: str) -> float:
        wait = self._present.get(agent)
        return self._past[agent] + (self._seconds_in(wait) if wait else 0.0)

    def _seconds_in(self, wait: CallWait) -> float:
        until = self._clock.counted_seconds if wait.sent is None else wait.sent
        return max(until - wait.began, 0.0)
