"""Finds out whether commands may have filled the disk and freed it between two samples of its free space."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

FASTEST_BYTES_PER_SECOND = 2**32
_RECOUNT_SECONDS = 1.0


class UnseenFills:
    """After a sample that came late, compares what processes have written with what the disk still shows.

    This needs Linux's /proc, and does not see into containers.
    """

    def __init__(self) -> None:
        self._sampled_at = self._counted_at = time.monotonic()
        self._free_at_sample = self._free_at_count = 0
        self._written_by: dict[int, int] = {}

    def may_have_filled(self, free: int, shells: Iterable[int]) -> bool:
        """Take a sample of the free bytes, given the process ID of each shell, and judge the gap before it."""
        now = time.monotonic()  # Commands go on while the harness is suspended, so that time counts here.
        free_before = self._free_at_sample
        is_late = (now - self._sampled_at) * FASTEST_BYTES_PER_SECOND > free_before
        self._sampled_at, self._free_at_sample = now, free
        if not is_late and (free > FASTEST_BYTES_PER_SECOND or now - self._counted_at < _RECOUNT_SECONDS):
            return False
        written_by = {shell: _bytes_written(shell) for shell in shells}
        written = sum(max(total - self._written_by.get(shell, 0), 0) for shell, total in written_by.items())
        vanished = written - (self._free_at_count - free)
        self._counted_at, self._free_at_count, self._written_by = now, free, written_by
        return is_late and written > free_before / 2 and vanished > free / 2


def _bytes_written(process: int) -> int:
    """Return how much a process and its descendants, living or ended, have written to files and pipes."""
    family = [process]
    for member in family:
        with contextlib.suppress(OSError):
            for thread in Path(f"/proc/{member}/task").iterdir():
                family += map(int, (thread / "children").read_text().split())
    total = 0
    for member in reversed(family):  # An ended child's count passes to its parent, which is read after it.
        with contextlib.suppress(OSError, IndexError):
            total += int(Path(f"/proc/{member}/io").read_text().split()[3])
    return total
