"""Keeps checkouts and starting files that are no longer in use, for the next to be made from. Its methods block."""

import contextlib
import functools
import mmap
import os
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness.checkout.recycling.inventory import TICK_SECONDS, Inventory, Touched, with_parents
from harness.checkout.recycling.written_commit import WrittenCommit
from harness.host import remove_tree

FEWEST_FILES = 1000
"""A smaller repository is copied sooner than it is compared."""
MOST_SPARES = 16
MOST_SPARE_COMMITS = 4
ROOM_BYTES = 4 * 2**30
ROOM_INODES = 200_000
"""No spare is kept on a disk that has less room than this, or than `ROOM_BYTES`."""
_SAMPLE = 64


class _Spare(NamedTuple):
    inventory: Inventory
    for_agents: bool


class Spares:
    """The spare checkouts of one work area, whatever their task."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._spares: list[_Spare] = []
        self._commits: list[WrittenCommit] = []
        self._lock = threading.Lock()

    def serve(self, files: int) -> bool:
        """Return whether the checkouts of so many files are recycled."""
        return files >= FEWEST_FILES and self._sees_every_write

    def take(self, wanted: Inventory, for_agents: bool) -> Inventory | None:
        """Return the spare that is most like the wanted files, if any has some of them.

        Agents never get one that was graded: a file's time of birth would show where the gold patch went.
        """
        sample = list(islice(wanted.contents.items(), 0, None, len(wanted.contents) // _SAMPLE + 1))

        def likeness(spare: _Spare) -> int:
            return sum(spare.inventory.contents.get(path) == content for path, content in sample)

        with self._lock:
            usable = [spare for spare in self._spares if spare.for_agents or not for_agents]
            usable = [spare for spare in usable if likeness(spare) > len(sample) // 4]
            if not usable:
                return None
            best = max(usable, key=lambda spare: (spare.for_agents == for_agents, likeness(spare)))
            self._spares = [spare for spare in self._spares if spare is not best]
        return best.inventory

    def keep(self, inventory: Inventory, touched: Callable[[], Touched], for_agents: bool) -> None:
        """Take a checkout's folder away, without all that was touched. If that is not safe, leave it."""
        if not self.has_room():
            self._drop_all_but(0)
            return
        if _is_mounted(inventory.root):
            return
        place = self._folder / secrets.token_hex(8)
        with contextlib.suppress(OSError):
            _delete_what_was_touched(inventory, touched())
            inventory.root = inventory.root.rename(place)
            with self._lock:
                self._spares.append(_Spare(inventory, for_agents))
        self._drop_all_but(MOST_SPARES)

    def keep_commit(self, written: WrittenCommit) -> None:
        """Take away starting files that are no longer needed, if there is room and that is safe."""
        if len(self._commits) < MOST_SPARE_COMMITS and self.has_room() and not _is_mounted(written.root):
            with contextlib.suppress(OSError):
                written.root = written.root.rename(self._folder / secrets.token_hex(8))
                with self._lock:
                    self._commits.append(written)

    def fill_from_commit(self, wanted: Mapping[str, str], target: Path) -> set[str]:
        """Use up spare starting files for those of another commit, and return the paths that they gave."""
        with self._lock:
            if not self._commits:
                return set()
            written = self._commits.pop()
        try:
            return written.give(wanted, target)
        finally:
            remove_tree(written.root)

    def _drop_all_but(self, most: int) -> None:
        with self._lock:
            dropped = [spare.inventory.root for spare in self._spares[: -most or None]]
            dropped += [written.root for written in self._commits[: -most or None]]
            del self._spares[: -most or None], self._commits[: -most or None]
        for folder in dropped:
            remove_tree(folder)

    def has_room(self) -> bool:
        disk = os.statvfs(self._folder)
        return disk.f_bavail * disk.f_frsize >= ROOM_BYTES and not (
            disk.f_files and disk.f_ffree < ROOM_INODES
        )

    @functools.cached_property
    def _sees_every_write(self) -> bool:
        """Whether a write through a memory map moves `ctime` here, within a tick. On tmpfs it does not."""
        if not os.path.exists("/proc/self/mountinfo"):
            return False
        self._folder.mkdir(exist_ok=True)
        probe = self._folder / secrets.token_hex(8)
        probe.write_bytes(b"0")
        try:
            for _ in range(2):  # A clock that counts whole seconds may pass one by chance.
                before = probe.stat().st_ctime_ns
                time.sleep(TICK_SECONDS)
                with probe.open("r+b") as file, mmap.mmap(file.fileno(), 1) as mapped:
                    mapped[0] ^= 1
                if probe.stat().st_ctime_ns == before:
                    return False
        except OSError:
            return False
        finally:
            probe.unlink()
        return True


def _is_mounted(checkout: Path) -> bool:
    """Return whether some process of a sandbox, which may be dying, could still write to a checkout."""
    name = os.fsencode(f"/{checkout.parent.name}/{checkout.name}")
    for process in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{process}/mountinfo", "rb", buffering=0) as mounts:
            if name in mounts.read():
                return True
    return False


def _delete_what_was_touched(inventory: Inventory, touched: Touched) -> None:
    """Free the space of all that is not a task's own. `refill` would not take any of it."""
    for path in touched:
        inventory.contents.pop(path, None)
    folders = [""]
    unsure = with_parents(inventory.statuses.keys() - inventory.contents.keys())
    while folders:
        folder = folders.pop()
        with os.scandir(inventory.root / folder) as entries:
            for entry in list(entries):
                path = f"{folder}/{entry.name}" if folder else entry.name
                if path in unsure and entry.is_dir(follow_symlinks=False):
                    folders.append(path)
                elif path not in inventory.contents:
                    remove_tree(Path(entry))
