"""Tells what has been touched in a large checkout, by asking the kernel where to look. Its methods block.

A notification only says which statuses to read. Whenever the notifications could have missed a write, all are read.
The one write that they report late is through a memory map: it shows when its process lets go of the file.
"""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from weakref import WeakSet

from inotify_simple import Event, INotify, flags

from harness.checkout.recycling.inventory import Inventory, Touched, with_parents

_GONE = flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_EVENTS = _GONE | flags.CREATE | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE
_SHARE_OF_LIMITS = 4
"""The kernel's limits hold for all of a user's processes, agents' tests included, so a quarter is used."""


_open_watches: "WeakSet[Watch]" = WeakSet()
_open_lock = threading.Lock()


class Watch:
    """Follows a checkout, from a time at which none was touched."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._suspects = with_parents(inventory.linked)
        self._must_read_all = False
        self._lock = threading.Lock()
        self._folders: dict[int, str] = {}
        """The path of each watched folder, by the kernel's number for it. Each but the root ends in a slash."""
        self._inotify: INotify | None = None
        with contextlib.suppress(OSError), _open_lock:
            if len(_open_watches) < _allowance("max_user_instances"):
                self._inotify = INotify()
                _open_watches.add(self)
        self._watch(["", *(f"{path}/" for path in inventory.folders)])

    def touched(self) -> Touched:
        """Return what `Inventory.touched` would."""
        with self._lock:
            named = self._named_paths()
            among = None
            if named is not None and not self._must_read_all:
                self._suspects |= with_parents(named)
                among = [path for path in self._suspects if path in self._inventory.statuses]
            self._must_read_all = False
            touched = self._inventory.touched(among)
            self._suspects |= with_parents(touched)
            return touched

    def read_all_next(self) -> None:
        self._must_read_all = True

    def close(self) -> None:
        """Stop watching. From now on, every status is read."""
        with _open_lock:
            _open_watches.discard(self)
        if self._inotify:
            self._inotify.close()
            self._inotify = None

    def _named_paths(self) -> set[str] | None:
        """Return the paths that notifications have named since the last call, or None if there may be others."""
        if not self._inotify:
            return None
        events: list[Event] = self._inotify.read(timeout=0)
        # An overflow of the kernel's queue comes with no folder's number.
        if any(event.mask & flags.ISDIR or event.wd not in self._folders for event in events):
            self._watch(_folders_in(self._inventory.root))
            return None
        # A write through a hard link is reported under the link's name alone, so a new name must prove to be none.
        named = set()
        created = set()
        for event in events:
            path = self._folders[event.wd] + event.name
            if event.mask & _GONE and path in created:
                return None
            if event.mask & flags.CREATE:
                created.add(path)
            named.add(path)
        return named if all(map(self._has_one_name, created)) else None

    def _has_one_name(self, path: str) -> bool:
        try:
            return os.lstat(f"{self._inventory.root}/{path}").st_nlink == 1
        except OSError:
            return False

    def _watch(self, folders: Iterable[str]) -> None:
        """Watch these folders, which must be all. If one cannot be watched, stop watching altogether."""
        if not self._inotify:
            return
        self._folders = {}
        try:
            allowance = _allowance("max_user_watches")
            for folder in folders:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    place = f"{self._inventory.root}/{folder}".removesuffix("/")
                    number = self._inotify.add_watch(place, _EVENTS | flags.ONLYDIR | flags.DONT_FOLLOW)
                    self._folders[number] = folder
                if len(self._folders) % 64 == 1 and self._folders_watched() > allowance:
                    self.close()
                    return
        except OSError:
            self.close()

    def _folders_watched(self) -> int:
        with _open_lock:
            return sum(len(watch._folders) for watch in _open_watches)


def _allowance(limit: str) -> int:
    return int(Path("/proc/sys/fs/inotify", limit).read_text()) // _SHARE_OF_LIMITS


def _folders_in(root: Path) -> Iterator[str]:
    """Yield every folder before it is listed, so that one which is made meanwhile is found or reported."""
    folders = [""]
    while folders:
        yield (folder := folders.pop())
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(root / folder) as entries:
            folders += [f"{folder}{entry.name}/" for entry in entries if entry.is_dir(follow_symlinks=False)]
