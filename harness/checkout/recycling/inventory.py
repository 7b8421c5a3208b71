"""Knows everything in a folder, `.git` and ignored files included, and tells what has been touched since.

Any write, and any change of mode, owner, date, name or attributes, moves a file's `ctime`, which no process can
set. Every function here blocks.
"""

import contextlib
import os
import secrets
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

Status = tuple[int, int, int, int, int]
"""The fields of a `FileStatus`, as a plain tuple, which is quicker to make."""
MODE, SIZE, INODE, MTIME, CTIME = range(5)
Touched = dict[str, Status | None]
"""The status that each touched path has now, or None if it is gone."""

TICK_SECONDS = 0.01
"""The coarsest step in which a file system's clock is taken to move."""
ONE_WALK = threading.RLock()
"""Threads that walk at the same time hand the interpreter's lock over at each file, which doubles their cost."""

_status = attrgetter("st_mode", "st_size", "st_ino", "st_mtime_ns", "st_ctime_ns")
_BATCH = 128


@dataclass
class Inventory:
    """A folder as it was before anyone worked in it. No path here ends in a slash."""

    root: Path
    statuses: dict[str, Status]
    contents: dict[str, str]
    """A name for what each path held, if that was a task's own. Paths with equal names are interchangeable."""
    folders: list[str]
    linked: list[str]
    """The files that have another name, too."""

    @classmethod
    def of_starting_files(cls, root: Path, entries: Mapping[str, str]) -> "Inventory":
        """List a task's starting files. `entries` has the mode and blob ID of those that git tracks."""
        own_name = secrets.token_hex(8)
        statuses = {}
        contents = {}
        folders = []
        linked = []
        with ONE_WALK:
            for path in paths_under(root, ""):
                found = os.lstat(f"{root}/{path}")
                statuses[path] = _status(found)
                if stat.S_ISDIR(found.st_mode):
                    content = "folder"
                    folders.append(path)
                elif found.st_nlink > 1:
                    content = own_name
                    linked.append(path)
                else:  # An untracked file is known only to these starting files.
                    content = entries.get(path, own_name)
                contents[path] = f"{content} {found.st_mode} {found.st_uid} {found.st_gid}"
        return cls(root, statuses, contents, folders, linked)

    def touched(self, among: Sequence[str] | None = None) -> Touched:
        """Return the paths that may have changed. `among` must hold the folders above each of its paths."""
        paths = list(self.statuses) if among is None else among
        touched: Touched = {}
        with ONE_WALK, opened(self.root) as root:
            for start in range(0, len(paths), _BATCH):
                batch = paths[start : start + _BATCH]
                if not self._has_same_ctimes(batch, root):
                    now = zip(batch, statuses_of(batch, root), strict=True)
                    touched |= {path: status for path, status in now if status != self.statuses.get(path)}
        # The files of a folder that has become a link can look untouched through that link.
        replaced = {
            path for path in touched if self.was_folder(path) and not self._is_same_folder(path, touched)
        }
        if replaced:
            touched |= {path: None for path in paths if not replaced.isdisjoint(parents_of(path))}
        return touched

    def _has_same_ctimes(self, paths: Sequence[str], root: int) -> bool:
        try:
            now = [os.lstat(path, dir_fd=root).st_ctime_ns for path in paths]
            return now == [self.statuses[path][CTIME] for path in paths]
        except (OSError, KeyError):
            return False

    def _is_same_folder(self, path: str, touched: Touched) -> bool:
        """Return whether a touched path is still a folder, with the inode that it had."""
        now = touched[path]
        return now is not None and stat.S_ISDIR(now[MODE]) and now[INODE] == self.statuses[path][INODE]

    def was_folder(self, path: str) -> bool:
        return path in self.statuses and stat.S_ISDIR(self.statuses[path][MODE])


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def statuses_of(paths: Sequence[str], root: int) -> list[Status | None]:
    """Return the status of each path in the open folder `root`, or None for one that cannot be reached."""
    look = partial(os.lstat, dir_fd=root)
    try:
        return list(map(_status, map(look, paths)))
    except OSError:
        return [None] if len(paths) == 1 else [statuses_of([path], root)[0] for path in paths]


def paths_under(root: Path, folder: str) -> Iterator[str]:
    """Yield all that a folder holds, each folder before its content. What cannot be listed is passed over."""
    folders = [f"{folder}/" if folder else ""]
    while folders:
        prefix = folders.pop()
        with contextlib.suppress(OSError), os.scandir(f"{root}/{prefix}") as entries:
            for entry in entries:
                yield prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{prefix}{entry.name}/")


def parents_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def with_parents(paths: Iterable[str]) -> set[str]:
    """Return the paths, and the folders above them."""
    found = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found
