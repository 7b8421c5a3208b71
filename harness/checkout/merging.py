"""Brings the changes of forks back into a checkout. Every function here blocks."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import cast

from harness.checkout.applying.folders import make_folders
from harness.checkout.checkout import MAX_CHANGED_BYTES, Checkout, Patch
from harness.checkout.dates import is_compiled, is_folder_inside, set_date
from harness.checkout.git import (
    GitFailed,
    split_paths,
)
from harness.checkout.line_merge import merge_lines
from harness.checkout.litter import Kind, is_log
from harness.checkout.patch import without_files
from harness.checkout.shed import folders_above
from harness.checkout.starting_files import ABSENT, PatchRejected, Tree
from harness.host import remove_tree

_PLAIN_FILE = "100"
"""The start of the index entry of a file that is not a link."""


@dataclass(frozen=True)
class Unmerged:
    """The files of a fork that conflicted. They are in the store, so they outlast the fork."""

    base: Tree
    theirs: Tree
    paths: list[str]


@dataclass(frozen=True)
class PartialMerge:
    """The result of a merge by file."""

    merged: list[str]
    unmerged: Unmerged
    diff: bytes
    """The fork's changes to the files that conflicted."""


def merge(checkout: Checkout, forks: Sequence[Checkout]) -> list[str]:
    """Bring in the changes of all the forks. If any conflict, change nothing and return their paths."""
    patches = [fork.patch() for fork in forks]
    if any(patch.content for patch in patches):
        before, left_out = checkout.snapshot_and_rest()
        patches = _without_contested_logs(checkout, before, forks, patches)
        if conflicts := _merge(checkout, before, [patch for patch in patches if patch.content], left_out):
            return conflicts
    for fork, patch in zip(forks, patches, strict=True):
        checkout.left_in_forks |= patch.left_out
        _carry_over_the_rest(checkout, fork, patch.paths)
    return []


def merge_by_file(checkout: Checkout, fork: Checkout) -> PartialMerge:
    """Bring in each of the fork's files that does not conflict, and leave the others as they are."""
    [patch] = _without_contested_logs(checkout, checkout.snapshot(), [fork], [fork.patch()])
    conflicts = sorted(_merge_groups(checkout, patch, _groups(patch.paths))) if patch.content else []
    checkout.left_in_forks |= patch.left_out
    merged = sorted(set(patch.paths) - set(conflicts))
    _carry_over_the_rest(checkout, fork, merged)
    theirs = fork.snapshot() if conflicts else fork.origin
    diff = without_files(patch.content, set(merged)) if conflicts else b""
    return PartialMerge(merged, Unmerged(fork.origin, theirs, conflicts), diff)


def take(checkout: Checkout, unmerged: Unmerged, markers: bool) -> list[str]:
    """Write the files that conflicted, and return the paths that were written. See `Workspace.take`."""
    written = []
    for group in _groups(unmerged.paths):
        before = checkout.snapshot()
        entries = {path: _taken_entry(checkout, path, before, unmerged, markers) for path in group}
        if None in entries.values():
            continue
        after = checkout.starting_files.write_tree(
            checkout.starting_files.index_with(before, cast(dict[str, str], entries))
        )
        if _apply_or_undo(
            checkout, before, checkout.starting_files.diff(before.id, after, MAX_CHANGED_BYTES)
        ):
            written += group
    return sorted(written)


def _carry_over_the_rest(checkout: Checkout, fork: Checkout, merged: list[str]) -> None:
    """Bring in what a patch cannot say: that the fork kept a folder that it emptied, and how old its builds are.

    Those are dated from the fork's start, since they know nothing of what has been merged meanwhile.
    """
    folders = {folder[:-1] for path in merged for folder in folders_above(path)}
    make_folders(checkout.path, [folder for folder in folders if is_folder_inside(fork.path, folder)])
    for path in merged:
        if is_compiled(checkout.path, path):
            set_date(checkout.path, path, fork.made_ns)


def _merge_groups(checkout: Checkout, patch: Patch, groups: list[list[str]]) -> list[str]:
    """Merge what the patch does to each group of paths, and return the paths of the groups that conflict.

    If git does not say which files conflict, the groups are halved until each such file is alone.
    """
    paths = [path for group in groups for path in group]
    others = set(patch.paths) - set(paths)
    part = Patch(without_files(patch.content, others) if others else patch.content, paths)
    before, left_out = checkout.snapshot_and_rest()
    suspects = set(_merge(checkout, before, [part], left_out))
    if not suspects:
        return []
    if len(groups) == 1:
        return paths
    clean = [group for group in groups if suspects.isdisjoint(group)]
    if 0 < len(clean) < len(groups):  # Git has named the files that conflict.
        named = [path for group in groups if not suspects.isdisjoint(group) for path in group]
        return named + _merge_groups(checkout, part, clean)
    half = len(groups) // 2
    return _merge_groups(checkout, part, groups[:half]) + _merge_groups(checkout, part, groups[half:])


def _taken_entry(checkout: Checkout, path: str, own: Tree, unmerged: Unmerged, markers: bool) -> str | None:
    """Return the index entry that taking a path gives it, or None if its conflict cannot be marked."""
    base, ours, theirs = (tree.entries.get(path) for tree in (unmerged.base, own, unmerged.theirs))
    if ours and theirs and ours.startswith(_PLAIN_FILE) and theirs.startswith(_PLAIN_FILE):
        versions = [
            checkout.starting_files.content_of(entry) if entry else b"" for entry in (base, ours, theirs)
        ]
        content = merge_lines(*versions, markers=markers, home=checkout.starting_files.home)
        if content is not None:
            mode = (ours if base and base.split()[0] == theirs.split()[0] else theirs).split()[0]
            return f"{mode} {checkout.starting_files.store_object(b'blob', content)}"
    return None if markers else theirs or ABSENT


def _without_contested_logs(
    checkout: Checkout, own: Tree, forks: Sequence[Checkout], patches: list[Patch]
) -> list[Patch]:
    """Take from each fork's patch the new logs that another side wrote too, so that they cause no conflict."""
    if checkout.starting_files.keeps_litter:
        return patches
    old_paths = checkout.starting_files.scanner.old_paths
    written: set[str] = set()
    result = []
    for fork, patch in zip(forks, patches, strict=True):
        logs = {path for path in patch.paths if path not in old_paths and is_log(path)}
        contested: dict[str, Kind] = {
            path: "log"
            for path in logs
            if path in written or own.entries.get(path) != fork.origin.entries.get(path)
        }
        written |= logs
        if contested:
            patch = fork.patch(without=contested)
        result.append(Patch(patch.content, patch.paths, {**patch.left_out, **contested}))
    return result


def _merge(checkout: Checkout, before: Tree, patches: list[Patch], left_out: Collection[str]) -> list[str]:
    """Apply the patches to a checkout, whose tree is `before`, and return the paths that conflict."""
    starting_files = checkout.starting_files
    merged = starting_files.copy_index(before)
    scratch = checkout.path.with_name("scratch")
    for patch in patches:
        remove_tree(scratch)
        scratch.mkdir()  # even with --cached, git writes out a file that both sides added
        try:
            flags = ("--cached", "--3way", "--whitespace=nowarn")
            starting_files.git("apply", *flags, index=merged, at=scratch, stdin=patch.content)
        except GitFailed:
            unmerged = split_paths(starting_files.git("ls-files", "--unmerged", "-z", index=merged))
            return sorted({entry.split("\t", 1)[1] for entry in unmerged}) or patch.paths
    paths = {path for patch in patches for path in patch.paths}
    # The forks may pass the limit together. What does not fit is left out of this checkout's own patch.
    most = MAX_CHANGED_BYTES * len(patches)
    content = starting_files.diff(before.id, starting_files.write_tree(merged), most)
    for path in paths:
        if path in left_out and path not in before.entries:  # Git would refuse to write over it.
            remove_tree(checkout.path / path)
    return [] if _apply_or_undo(checkout, before, content) else sorted(paths)


def _apply_or_undo(checkout: Checkout, before: Tree, patch: bytes) -> bool:
    """Return whether a patch was applied. If it was not, the checkout's files are those of `before` again."""
    try:
        checkout.apply(patch)
    except PatchRejected:
        with contextlib.suppress(PatchRejected):
            checkout.move_to(before)
        return False
    return True


def _groups(paths: list[str]) -> list[list[str]]:
    """Group the paths that can only change together: a file, and the files of a folder that has its name."""
    known = set(paths)
    groups: dict[str, list[str]] = {}
    for path in paths:
        names = [folder.rstrip("/") for folder in folders_above(path)]
        groups.setdefault(next((name for name in names if name in known), path), []).append(path)
    return list(groups.values())
