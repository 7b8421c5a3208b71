"""Knows which files of a large commit are still as git wrote them. Every function here blocks.

Such a file need not be hashed for the index, and the starting files of another commit can take it over.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.checkout.recycling.inventory import (
    CTIME,
    MTIME,
    ONE_WALK,
    TICK_SECONDS,
    Status,
    opened,
    statuses_of,
)

_STEP_NS = 1000


@dataclass
class WrittenCommit:
    """A folder that a commit was written to. Its files' dates all differ, so a date tells which file it is."""

    root: Path
    entries: Mapping[str, str]
    """The mode and blob ID of each file, by path."""
    dates: Mapping[str, int]
    last_ctime: int

    @classmethod
    def date(cls, root: Path, entries: Mapping[str, str], age_seconds: int) -> "WrittenCommit":
        """Date the files in the order of a clone, which also hides which of them were taken over."""
        first = time.time_ns() // _STEP_NS * _STEP_NS - age_seconds * 10**9 - len(entries) * _STEP_NS
        dates = {path: first + rank * _STEP_NS for rank, path in enumerate(entries)}
        with ONE_WALK, opened(root) as folder:
            for path, date in dates.items():
                os.utime(path, ns=(date, date), dir_fd=folder, follow_symlinks=False)
        last_ctime = os.lstat(root / next(reversed(dates))).st_ctime_ns if dates else 0
        time.sleep(TICK_SECONDS)  # A later write must not get the same `ctime`.
        return cls(root, entries, dates, last_ctime)

    def is_as_written(self, path: str, status: Status | None) -> bool:
        return (
            status is not None and status[MTIME] == self.dates.get(path) and status[CTIME] <= self.last_ctime
        )

    def give(self, wanted: Mapping[str, str], target: Path) -> set[str]:
        """Move to the empty folder `target` each file that has the wanted entry, and return their paths."""
        same = [path for path, entry in wanted.items() if self.entries.get(path) == entry]
        for folder in {path.rpartition("/")[0] for path in same}:
            (target / folder).mkdir(parents=True, exist_ok=True)
        moved = set()
        with ONE_WALK, opened(self.root) as old, opened(target) as new:
            for path, status in zip(same, statuses_of(same, old), strict=True):
                if self.is_as_written(path, status):
                    with contextlib.suppress(PermissionError):  # A set-up may have locked its folder.
                        os.rename(path, path, src_dir_fd=old, dst_dir_fd=new)
                        moved.add(path)
        return moved
