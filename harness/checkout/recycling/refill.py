"""Copies a folder, taking from a spare checkout whatever is known to be the same. Every function here blocks.

The copy is a new folder. Nothing enters it from the spare but files, and whole folders, that nobody has touched
and that the source has too. All else is copied from the source, and the rest of the spare is deleted.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from harness.checkout.copying import copy_folder, copy_paths
from harness.checkout.recycling.inventory import (
    MODE,
    MTIME,
    ONE_WALK,
    TICK_SECONDS,
    Inventory,
    Status,
    opened,
    parents_of,
    paths_under,
    statuses_of,
    with_parents,
)
from harness.host import remove_tree


def refill(
    target: Path,
    source: Inventory,
    touched: Collection[str] | None,
    spare: Inventory | None,
    for_agents: bool,
) -> tuple[Inventory, str]:
    """Fill an empty folder as `cp -a` would, and return its inventory and any error messages.

    `touched` holds the paths that have changed in the source, or is None if it never changes. The spare is
    used up. For agents, all files are dated anew in one order, so that no `atime` or `ctime` tells what the
    spare's last user read or changed.
    """
    contents = dict(source.contents)
    for path in touched or ():
        contents.pop(path, None)
    if spare is None:
        errors = copy_folder(source.root, target)
        made = copied = [""]
        moved: list[str] = []
    else:
        try:
            made, moved, copied = _move_what_is_same(source, contents, spare, target)
        finally:
            remove_tree(spare.root)
        errors = copy_paths(source.root, copied, target)
    for folder in reversed(made):
        _copy_attributes(source.root / folder, target / folder)
    if spare is None and touched is None and not errors:
        new = set(source.statuses)
    else:
        new = {*made, *copied, *(path for folder in copied for path in paths_under(target, folder))} - {""}
    if errors:
        unsure = new
    elif touched is None:
        unsure = set()
    else:  # A fork's parent may have changed a file while it was being copied.
        unsure = set(source.touched([path for path in with_parents(new) if path in source.statuses]))
    for path in unsure:
        contents.pop(path, None)
    kept = {}
    if spare and not for_agents:
        renewed = {*new, *moved}
        kept = {
            path: status
            for path, status in spare.statuses.items()
            if path in contents and path not in renewed and status[MTIME] == source.statuses[path][MTIME]
        }
    paths = [*source.statuses, *(new - source.statuses.keys())]
    if touched is not None:
        paths = _outside_links(target, paths, new.intersection(source.folders))
    if spare:  # A whole copy has its dates from `cp -a`.
        _give_dates(target, [path for path in paths if path not in kept], source, contents)
    statuses = _note_statuses(target, paths, kept)
    for path in contents.keys() - statuses.keys():
        del contents[path]
    folders = [
        path for path in {*source.folders, *new} if path in statuses and stat.S_ISDIR(statuses[path][MODE])
    ]
    return Inventory(target, statuses, contents, folders, source.linked), errors


def _move_what_is_same(
    source: Inventory, contents: dict[str, str], spare: Inventory, target: Path
) -> tuple[list[str], list[str], list[str]]:
    """Move all that the spare can give. Return the paths that were made, moved and are still missing."""
    differing = with_parents(
        {path for path, _ in contents.items() ^ spare.contents.items()}
        | (source.statuses.keys() - contents.keys())
        | (spare.statuses.keys() - spare.contents.keys())
    )
    made = [""]
    moved = []
    missing = []
    for folder in made:  # The list grows as it is read.
        try:
            names = os.listdir(source.root / folder)
        except OSError:  # A fork's parent has just removed it.
            continue
        for name in names:
            path = f"{folder}/{name}" if folder else name
            if path in contents and path not in differing:
                try:
                    os.rename(f"{spare.root}/{path}", f"{target}/{path}")
                    moved.append(path)
                except OSError:  # It is in a folder that may not be written, for example.
                    missing.append(path)
            elif path in spare.statuses and _is_folder(source.root / path) and _is_folder(spare.root / path):
                os.mkdir(target / path)
                made.append(path)
            else:
                missing.append(path)
    return made, moved, missing


def _is_folder(path: Path) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def _copy_attributes(source: Path, target: Path) -> None:
    with contextlib.suppress(OSError):
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode):
            with contextlib.suppress(OSError):  # As for `cp -a`, only root can give a folder away.
                os.chown(target, status.st_uid, status.st_gid)
            shutil.copystat(source, target)


def _outside_links(target: Path, paths: list[str], copied_folders: set[str]) -> list[str]:
    """Leave out what lay in a folder that a fork's parent has replaced with a link, which must not be followed."""
    links = {path for path in copied_folders if not _is_folder(target / path)}
    return [path for path in paths if links.isdisjoint(parents_of(path))] if links else paths


def _give_dates(target: Path, paths: list[str], source: Inventory, contents: dict[str, str]) -> None:
    """Give each of the task's own files the source's date. One that cannot take it leaves `contents`."""
    with ONE_WALK, opened(target) as root:
        for path in paths:
            if path in contents:
                date = source.statuses[path][MTIME]
                try:
                    os.utime(path, ns=(date, date), dir_fd=root, follow_symlinks=False)
                except OSError:
                    del contents[path]


def _note_statuses(target: Path, paths: list[str], kept: Mapping[str, Status]) -> dict[str, Status]:
    """Return the status of each path that exists. Those of `kept` are known already."""
    others = [path for path in paths if path not in kept]
    with ONE_WALK, opened(target) as root:
        found = {**kept, **dict(zip(others, statuses_of(others, root), strict=True))}
    time.sleep(TICK_SECONDS)  # A later write must not get the same `ctime`.
    return {path: status for path in paths if (status := found[path])}
