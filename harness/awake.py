"""The clock of this process. It stands still while the process is suspended, as by Ctrl-Z or a frozen machine.

A heartbeat reads the clock ten times a second, so a long gap between two readings means that the process did not
run. Whichever thread reads first after the gap finds it, so no timer ever sees the jump.
"""

import asyncio
import math
import os
import threading
import time

BEAT_SECONDS = 0.1
SHORTEST_SUSPENSION_SECONDS = 1.0


class _AwakeClock:
    def __init__(self) -> None:
        self.suspensions = 0
        self._last_reading = 0.0
        self._cpu_seconds = 0.0
        self._calendar_offset = 0.0
        self._checked = (-math.inf, 0.0)
        """When the last check was, and the seconds suspended until then. One tuple, so that no lock is needed."""
        self.forget_heartbeat()

    def forget_heartbeat(self) -> None:
        """Have the next reading start a heartbeat. A forked process needs its own."""
        self._lock = threading.RLock()
        self._beating = False
        self._checked = (-math.inf, self._checked[1])

    def read(self) -> float:
        """Return the time. Only a reading that comes long after a check has to look for a gap."""
        checked_at, suspended_seconds = self._checked
        now = time.monotonic()
        if now - checked_at > SHORTEST_SUSPENSION_SECONDS:
            return self.check()
        self._last_reading = now
        return now - suspended_seconds

    def check(self) -> float:
        """Look for a suspension since the last reading, and return the time."""
        with self._lock:
            now = time.monotonic()
            checked_at, suspended_seconds = self._checked
            if not self._beating:
                self._beating = True
                self._mark(now)
                threading.Thread(target=self._beat, name="pairtrial-heartbeat", daemon=True).start()
            gap = now - max(self._last_reading, checked_at)
            if gap > SHORTEST_SUSPENSION_SECONDS:
                # A busy thread can hold the heartbeat up too, so the time that the process computed counts.
                idle = gap - (time.process_time() - self._cpu_seconds)
                if idle > SHORTEST_SUSPENSION_SECONDS:
                    suspended_seconds += idle
                    self.suspensions += 1
                self._mark(now)
            elif time.time() - now - self._calendar_offset > SHORTEST_SUSPENSION_SECONDS:
                # The machine slept, which the system's monotonic clock left out by itself.
                self.suspensions += 1
                self._mark(now)
            self._checked = (now, suspended_seconds)
            return now - suspended_seconds

    def _mark(self, now: float) -> None:
        self._last_reading = now
        self._cpu_seconds = time.process_time()
        self._calendar_offset = time.time() - now

    def _beat(self) -> None:
        while True:
            time.sleep(BEAT_SECONDS)
            with self._lock:
                self.check()
                self._mark(self._checked[0])


_clock = _AwakeClock()
os.register_at_fork(after_in_child=_clock.forget_heartbeat)


now = _clock.read
"""Returns the seconds of `time.monotonic`, less those for which this process has been suspended."""


def suspensions() -> int:
    """Return how often this process has been suspended, or its machine has slept."""
    _clock.check()
    return _clock.suspensions


def time_this_loop() -> None:
    """Make every timer of the running event loop follow this clock. Call it before any timer is set."""
    asyncio.get_running_loop().time = now  # type: ignore[method-assign]
