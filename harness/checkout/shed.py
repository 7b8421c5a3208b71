"""Chooses which new files to give up when there are too many or they are too large.

A fix is a few small files. What passes a limit is one huge file, or a swarm in one folder or of one type. So the
heaviest group goes first, and a group is given up whole only if no part of it stands out.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

_SWARM_PARTS = 10
"""A group is a swarm if it weighs more than this many of its heaviest part."""
_DIGITS = re.compile(r"\d+")


class _Group(NamedTuple):
    """The files under one folder, or the files of one type directly in it. The heaviest group sorts first."""

    negative_weight: int
    paths: list[str]
    folder: str
    of_one_type: bool


def shed(weights: Mapping[str, int], allowance: int, old_folders: Container[str]) -> set[str]:
    """Return the paths to give up so that the rest weigh at most `allowance`. No old folder goes as a whole."""
    excess = sum(weights.values()) - max(allowance, 0)
    groups = [_Group(0, list(weights), "", of_one_type=False)]
    given_up: set[str] = set()
    while excess > 0:
        group = heapq.heappop(groups)
        parts = _parts(group, weights)
        may_go_whole = group.of_one_type or (group.folder and group.folder not in old_folders)
        is_swarm = group.negative_weight < _SWARM_PARTS * min(parts).negative_weight
        if len(group.paths) == 1 or (may_go_whole and is_swarm):
            given_up.update(group.paths)
            excess -= sum(weights[path] for path in group.paths)
        else:
            for part in parts:
                heapq.heappush(groups, part)
    return given_up


def outermost(given_up: set[str], all_paths: Iterable[str], old_folders: Container[str]) -> set[str]:
    """Return the paths that were given up, naming a new folder in place of its files if none of them is kept."""
    kept = {folder for path in all_paths if path not in given_up for folder in folders_above(path)}
    return {
        next((above for above in folders_above(path) if above not in kept and above not in old_folders), path)
        for path in given_up
    }


def folders_above(path: str) -> list[str]:
    """Return the folders that hold a path, the outermost first. Each ends in a slash."""
    parts = path.rstrip("/").split("/")
    return ["/".join(parts[:depth]) + "/" for depth in range(1, len(parts))]


def _parts(group: _Group, weights: Mapping[str, int]) -> list[_Group]:
    if group.of_one_type:
        return [_Group(-weights[path], [path], group.folder, of_one_type=True) for path in group.paths]
    by_folder = defaultdict(list)
    by_type = defaultdict(list)
    for path in group.paths:
        name, slash, _ = path[len(group.folder) :].partition("/")
        if slash:
            by_folder[f"{group.folder}{name}/"].append(path)
        else:
            by_type[_DIGITS.sub("0", name.rpartition(".")[2]) if "." in name else ""].append(path)
    parts = [(paths, folder, False) for folder, paths in by_folder.items()]
    parts += [(paths, group.folder, True) for paths in by_type.values()]
    return [
        _Group(-sum(weights[path] for path in paths), paths, folder, of_one_type)
        for paths, folder, of_one_type in parts
    ]
