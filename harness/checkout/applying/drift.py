"""Fits a recorded patch to starting files that were built again. Every function here blocks.

A task's set-up can write other bytes each time, as a generator with a time stamp does. If an agent then rebuilds
such a file, its patch begins from a version that no later build has. The patch names the blob that each file began
and ended as, so it shows which files have drifted, and whether their new content has been recovered exactly.
"""

import contextlib
import re
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from harness.checkout.checkout import MAX_CHANGED_BYTES
from harness.checkout.patch import FileDiff, parse_patch, split_lines, without_files
from harness.checkout.starting_files import ABSENT, PatchRejected, StartingFiles, Tree
from harness.config.task import BYTECODE_FOLDER

_BLOBS = re.compile(rb"^index (?P<old>\w{40})\.\.(?P<new>\w{40})", re.MULTILINE)
_NEW_MODE = re.compile(rb"^(?:new file mode|new mode|index \S+) (\d{6})$", re.MULTILINE)
_OLD_RANGE = re.compile(rb"@@ -(\d+)(?:,(\d+))?")
_HUNK_LINE = re.compile(rb"^([ +-])(.*)(?:\n\\.*|(\n))", re.MULTILINE)


class Refitted(NamedTuple):
    """A patch for the present files."""

    patch: bytes
    lost: list[str]
    """The files whose changes could not be recovered. The patch leaves them as set-up made them."""


def refit(starting_files: StartingFiles, base: Tree, patch: bytes) -> Refitted:
    """Return a patch that leaves the files of `base` as this one left its own. May raise PatchRejected."""
    files = parse_patch(patch)
    # A file that became a link is deleted and then added, so its first diff says how it began.
    first_diffs = {file.path: file for file in reversed(files)}
    drifted = {path for path, file in first_diffs.items() if _has_drifted(file, base)}
    if not drifted:
        return Refitted(patch, [])
    entries = {file.path: _entry_after(starting_files, base, file) for file in files if file.path in drifted}
    recovered = {path: entry for path, entry in entries.items() if entry}
    halfway = starting_files.tree_in(starting_files.index_with(base, recovered))
    result = starting_files.tree_after(halfway, without_files(patch, drifted))
    for tree in (halfway, result):  # An index lists every file, and a record has a patch for every step.
        tree.index.unlink()
    content = starting_files.diff(base.id, result.id, 4 * MAX_CHANGED_BYTES)
    return Refitted(content, sorted(drifted - recovered.keys()))


def recorded_tree(starting_files: StartingFiles, patches: Iterable[bytes]) -> Tree:
    """Return the tree that these patches, one after another, make of the starting files, or raise PatchRejected."""
    patches = list(patches)
    with contextlib.suppress(PatchRejected):
        return starting_files.tree_after(starting_files.tree, *patches)
    tree = starting_files.tree
    for patch in patches:
        refitted = refit(starting_files, tree, patch)
        if refitted.lost:
            raise PatchRejected(f"set-up has made {refitted.lost[0]} differently this time")
        outdated = tree
        tree = starting_files.tree_after(tree, refitted.patch)
        if outdated is not starting_files.tree:
            outdated.index.unlink()
    return tree


def _has_drifted(file: FileDiff, base: Tree) -> bool:
    blobs = _BLOBS.search(file.header)
    return bool(blobs and blobs["old"].decode() != _blob_of(base.entries.get(file.path, ABSENT)))


def _entry_after(starting_files: StartingFiles, base: Tree, file: FileDiff) -> str | None:
    """Return the index entry that a diff gives a file that has drifted, or None if that cannot be known."""
    if file.deleted:
        return ABSENT
    blobs = _BLOBS.search(file.header)
    mode = _NEW_MODE.search(file.header)
    assert blobs and mode, "git states both for any change of content"
    is_new = blobs["old"].decode() == _blob_of(ABSENT)
    present = ABSENT if is_new else base.entries.get(file.path, ABSENT)
    if file.hunks:
        content = b"" if present == ABSENT else starting_files.content_of(present)
        store = partial(starting_files.store_object, b"blob")
        # If the agent's version comes out, each hunk is in its right place. What it left alone is this build's.
        if store(_overwritten(content, file, keep_context=False)) == blobs["new"].decode():
            return f"{mode[1].decode()} {store(_overwritten(content, file, keep_context=True))}"
    # Hunks may lie clear of all that varies. Binary data is checked by git against the blob that it should give.
    header = file.header.replace(blobs["old"], _blob_of(present).encode())
    diff = header + b"".join(hunk.raw for hunk in file.hunks)
    with contextlib.suppress(PatchRejected):
        alone = starting_files.tree_of({file.path: present})
        return starting_files.tree_after(alone, diff).entries[file.path]
    return ABSENT if BYTECODE_FOLDER in file.path.split("/") else None  # Python makes its bytecode again.


def _overwritten(content: bytes, file: FileDiff, keep_context: bool) -> bytes:
    """Put each hunk's new lines in the place of its old ones, whatever that place holds now."""
    lines = split_lines(content)
    for hunk in reversed(file.hunks):
        if old_range := _OLD_RANGE.match(hunk.raw):
            start = max(int(old_range[1]) - 1, 0)
            end = start + int(old_range[2] or 1)
            signed = [(sign, text + ending) for sign, text, ending in _HUNK_LINE.findall(hunk.raw)]
            edited = _edited(lines[start:end], signed) if keep_context else None
            lines[start:end] = [line for sign, line in signed if sign != b"-"] if edited is None else edited
    return b"".join(lines)


def _edited(present: list[bytes], hunk: list[tuple[bytes, bytes]]) -> list[bytes] | None:
    """Make a hunk's edits among other context, or return None if a line that it removes is not in its place."""
    remaining = iter(present)
    edited = []
    for sign, line in hunk:
        found = line if sign == b"+" else next(remaining, None)
        if found is None or (sign == b"-" and found != line):
            return None
        if sign != b"-":
            edited.append(found)
    return edited


def _blob_of(entry: str) -> str:
    return entry.split()[1]
