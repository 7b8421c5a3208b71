"""Merges two versions of one text file line by line, even where they conflict."""

import tempfile
from pathlib import Path

from harness.checkout.git import GitFailed, git

_CONFLICT_COUNTS = tuple(range(128))
"""`git merge-file` exits with the number of conflicts, or with more than 127 if it cannot merge."""


def merge_lines(base: bytes, ours: bytes, theirs: bytes, *, markers: bool, home: Path) -> bytes | None:
    """Return a text with both sides' changes to `base`, or None if a version is not text.

    Lines that conflict stand between conflict markers. Without `markers`, their lines replace ours.
    """
    with tempfile.TemporaryDirectory(dir=home) as name:
        folder = Path(name)
        versions = {"current": ours, "base": base, "incoming": theirs}
        for label, content in versions.items():
            (folder / label).write_bytes(content)
        flags = ["--stdout"] if markers else ["--stdout", "--theirs"]
        no_repository = {"GIT_CEILING_DIRECTORIES": str(home)}
        try:
            return git(
                "merge-file", *flags, *versions, cwd=folder, variables=no_repository, accept=_CONFLICT_COUNTS
            )
        except GitFailed:
            return None
