"""Notices when the machine, and not the patch, may be why tests failed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

from harness.config.tables import Budget
from harness.config.task import Task
from harness.grading.judge import Findings
from harness.host import free_bytes
from harness.sandbox.shell import Shell, was_starved

_POLL_SECONDS = 0.02
_FULL_BYTES = 2**20
_LOW_BYTES = 256 * 2**20
"""A disk with less room than this can be filled and freed between two looks at it."""
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|ENOSPC|EDQUOT", re.IGNORECASE)


@dataclass
class LeastRoom:
    """The least room that a disk had while it was watched."""

    least_bytes: int

    def was_full(self, findings: Findings) -> bool:
        """Return whether the disk was seen full, or was seen low while the tests say that it was full."""
        return self.least_bytes < (_LOW_BYTES if _says_no_room(findings) else _FULL_BYTES)


@contextmanager
def watch_disk(folder: Path) -> Iterator[LeastRoom]:
    """Watch the room on a disk, which another suite may fill and free again while this one runs."""
    watch = LeastRoom(free_bytes(folder))
    done = Event()

    def poll() -> None:
        with suppress(OSError):
            while not done.wait(_POLL_SECONDS):
                watch.least_bytes = min(watch.least_bytes, free_bytes(folder))

    Thread(target=poll, daemon=True).start()
    try:
        yield watch
    finally:
        done.set()


def trouble_in(shell: Shell, findings: Findings, task: Task, budget: Budget) -> str | None:
    """Say what, other than their own checks, may have ended the tests. The words name the setting to raise."""
    if shell.timed_out:
        return f"the tests met their time-out (timeout_seconds = {task.timeout_seconds:g} in the task)"
    if was_starved(shell):
        caps = f"memory_mb = {budget.memory_mb}, processes = {budget.processes}"
        return f"the tests were killed or ran short of memory or processes ([budget] {caps})"
    if shell.interrupted:
        return "the tests were ended early"
    return "the tests say that the disk was full" if _says_no_room(findings) else None


def _says_no_room(findings: Findings) -> bool:
    return any(map(_NO_ROOM.search, (findings.note, *findings.messages.values())))
