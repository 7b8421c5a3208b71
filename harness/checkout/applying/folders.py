"""Deals with folders, of which a patch says nothing: one that is in its way, and one that it empties. It blocks."""

import contextlib
import os
import posixpath
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from harness.checkout.dates import is_folder_inside
from harness.checkout.patch import FileDiff
from harness.checkout.recycling.inventory import with_parents
from harness.checkout.starting_files import StartingFiles

_MAX_PLACEHOLDER_BYTES = 2**26
_NEW_FILE_OR_LINK = re.compile(rb"^new file mode 1[02]0", re.MULTILINE)


def leftovers_in_the_way(root: Path, files: list[FileDiff], known: Collection[str]) -> list[Path]:
    """List what would be left in the folders that become files or links. Git deletes the `known` paths itself."""
    added = [file.path for file in files if file.path and _NEW_FILE_OR_LINK.search(file.header)]
    folders = [path for path in added if is_folder_inside(root, path)]
    if not folders:
        return []
    spared = with_parents([*known, *(file.path for file in files)])
    leftovers = []
    for folder in folders:  # The list grows as it is read.
        for name in os.listdir(root / folder):
            path = f"{folder}/{name}"
            if path not in spared:
                leftovers.append(root / path)
            elif is_folder_inside(root, path):
                folders.append(path)
    return leftovers


def placeholders(starting_files: StartingFiles, folders: Iterable[str]) -> bytes:
    """Return a patch that keeps each of these folders, by adding an empty file to it."""
    empty = f"100644 {starting_files.store_object(b'blob', b'')}"
    kept = starting_files.tree_of({f"{folder}/.gitkeep": empty for folder in folders})
    return starting_files.diff(starting_files.tree_of({}).id, kept.id, _MAX_PLACEHOLDER_BYTES)


def make_folders(root: Path, folders: Iterable[str]) -> None:
    """Make each of these folders unless its name is taken, or a link or a file stands above it."""
    for folder in sorted(folders):
        parent = posixpath.dirname(folder)
        if not parent or is_folder_inside(root, parent):
            with contextlib.suppress(OSError):
                (root / folder).mkdir()
