"""Measures what a run's folders hold, and frees it. Processes may be changing the folders meanwhile."""

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from harness.checkout.shed import folders_above, shed


class Space(NamedTuple):
    """An amount of each of the two things that a disk can run out of."""

    bytes: int = 0
    inodes: int = 0

    def plus(self, other: "Space") -> "Space":
        return Space(self.bytes + other.bytes, self.inodes + other.inodes)

    def beyond(self, other: "Space") -> "Space":
        return Space(max(self.bytes - other.bytes, 0), max(self.inodes - other.inodes, 0))


def free_space(folder: Path) -> Space:
    """Return what this user can still fill on a folder's disk."""
    disk = os.statvfs(folder)
    blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    return Space(blocks * disk.f_frsize, disk.f_ffree if disk.f_files else sys.maxsize)


def space_in(folder: Path) -> Space:
    sizes = [size for _, size in _entries(folder)]
    return Space(sum(sizes), len(sizes))


space_in_starting_files = functools.lru_cache(maxsize=1024)(space_in)


def unlinked_bytes(scratch_folders: Collection[Path]) -> dict[Path, int]:
    """Return the size of the deleted files that each shell's processes hold open, by the shell's scratch folder.

    No walk finds such a file, and pytest collects a test's output in one. Without /proc, the result is empty.
    """
    by_identity = {}
    disks = set()  # A disk is known by its size, because an overlay on it has a device number of its own.
    for folder in scratch_folders:
        with contextlib.suppress(OSError):
            status = folder.stat()
            by_identity[status.st_dev, status.st_ino] = folder
            disks.add(os.statvfs(folder).f_blocks)
    by_name = {str(folder): folder for folder in scratch_folders}
    files: dict[int, tuple[Path, int]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            status = (process / "root/tmp").stat()
            scratch = by_identity.get((status.st_dev, status.st_ino))
            is_sandboxed = not os.path.samestat(status, os.stat("/tmp"))
            if is_sandboxed and not scratch:
                continue
            for link in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    target = os.readlink(link)
                    owner = scratch or by_name.get(os.path.dirname(target))
                    if owner and target.endswith(" (deleted)") and os.statvfs(link).f_blocks in disks:
                        status = link.stat()
                        files[status.st_ino] = owner, status.st_blocks * 512
    totals: dict[Path, int] = {}
    for owner, size in files.values():
        totals[owner] = totals.get(owner, 0) + size
    return totals


def delete_heaviest(folders: Mapping[Path, Path | None], allowance: int, by_inodes: bool) -> list[str]:
    """Delete what has grown most until the growth is within `allowance`, and return the deleted files' names.

    Each checkout among `folders` maps to its starting files, and each scratch folder to None.
    """
    weights = {}
    old_folders = set()
    for folder, starting_files in folders.items():
        before = dict(_entries(starting_files)) if starting_files else {}
        old_folders |= {*folders_above(f"{folder}/."), *(f"{folder}/{path}" for path in before)}
        for path, size in _entries(folder):
            growth = int(path not in before) if by_inodes else size - before.get(path, 0)
            if growth > 0:
                weights[f"{folder}/{path}"] = growth
    paths = sorted(shed(weights, allowance, old_folders), reverse=True)  # A folder comes after its content.
    for path in paths:
        with contextlib.suppress(OSError):
            if path.endswith("/"):
                os.rmdir(path)
            elif os.path.realpath(os.path.dirname(path)) == os.path.dirname(path):
                os.unlink(path)
    return [os.path.basename(path) for path in paths if not path.endswith("/")]


def _entries(root: Path) -> Iterator[tuple[str, int]]:
    """Yield the path and the bytes on disk of everything under `root`. A folder's path ends in a slash."""
    linked = set()
    folders = [""]
    while folders:
        folder = folders.pop()
        with contextlib.suppress(OSError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                path = folder + entry.name
                if stat.S_ISDIR(status.st_mode):
                    path += "/"
                    folders.append(path)
                elif status.st_nlink > 1:
                    if status.st_ino in linked:
                        continue
                    linked.add(status.st_ino)
                yield path, status.st_blocks * 512
