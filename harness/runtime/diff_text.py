"""A patch as a model reads it."""

import re

MAX_DIFF_BYTES = 60_000
_LEAST_BYTES_OF_A_FILE = 2000

_FILE_START = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_NEW_FILE = re.compile(rb".*\nnew file mode ")


def diff_text(patch: bytes) -> str:
    """Return as much of a patch as a model should read.

    If it is too long, the longest files are cut and new files come last, so that they cannot crowd out the fix.
    """
    if len(patch) > MAX_DIFF_BYTES:
        files = sorted(filter(None, _FILE_START.split(patch)), key=lambda file: bool(_NEW_FILE.match(file)))
        share = max(_fair_share([len(file) for file in files]), _LEAST_BYTES_OF_A_FILE)
        patch = b"".join(_cut(file, share) for file in files)
    return _cut(patch, MAX_DIFF_BYTES).decode(errors="replace")


def _fair_share(sizes: list[int]) -> int:
    """Return the size to which the longest files must be cut for all to fit, with a note after each."""
    room = MAX_DIFF_BYTES - 30 * len(sizes)
    for index, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - index)
        if size > share:
            return share
        room -= size
    return MAX_DIFF_BYTES


def _cut(text: bytes, most: int) -> bytes:
    if len(text) <= most:
        return text
    return text[:most] + f"\n[{len(text) - most:,} more bytes]\n".encode()
