"""Knows which files of a large commit are still as git wrote them. Every function here blocks.

Such a file need not be hashed for the index, and the starting files of another commit can take it over.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.checkout.recycling.inventory import ONE_WALK, TICK_SECONDS, Status, opened, statuses_of


@dataclass
class WrittenCommit:
    """A folder that a commit was written to."""

    root: Path
    entries: Mapping[str, str]
    """The mode and blob ID of each file, by path."""
    statuses: Mapping[str, Status | None]

    @classmethod
    def date(cls, root: Path, entries: Mapping[str, str], age_seconds: int) -> "WrittenCommit":
        """Give all files one date, which hides which of them were taken over.

        Neighbours in a clone share a date too. If parser.y were newer than a committed parser.c, make would
        need bison.
        """
        date = time.time_ns() - age_seconds * 10**9
        paths = list(entries)
        with ONE_WALK, opened(root) as folder:
            for path in paths:
                os.utime(path, ns=(date, date), dir_fd=folder, follow_symlinks=False)
            statuses = dict(zip(paths, statuses_of(paths, folder), strict=True))
        time.sleep(TICK_SECONDS)  # A later write must not get the same `ctime`.
        return cls(root, entries, statuses)

    def is_as_written(self, path: str, status: Status | None) -> bool:
        return status is not None and status == self.statuses.get(path)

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
