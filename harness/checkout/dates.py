"""Sets the dates of files, by which make and its kind decide what to rebuild. Every function here blocks.

A checkout that is graded has these dates, oldest first: compiled files that the patch carries, the starting
files, what set-up built, and then the layers that `date_layers` is given.
"""

import os
import stat
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.host import read_plain_file

_SECOND = 10**9
_LAYER_GAP = 2 * 10**6
_LONG_AGO = 347_155_200 * _SECOND
"""The start of 1981. A zip file cannot hold a date before 1980."""
# ELF, static libraries, Java classes, WebAssembly, LLVM bitcode, and GCC's and Clang's precompiled headers.
_COMPILED_STARTS = (b"\x7fELF", b"!<arch>\n", b"\xca\xfe\xba\xbe", b"\0asm", b"BC\xc0\xde", b"gpch", b"CPCH")


def date_back(folder: Path, paths: Iterable[str], seconds: int) -> None:
    """Make these files of a folder at least this old, and keep their order."""
    limit = time.time_ns() - seconds * _SECOND
    dates = {path: os.lstat(f"{folder}/{path}").st_mtime_ns for path in paths}
    too_new = sorted({date for date in dates.values() if date > limit}, reverse=True)
    moved = {date: limit - rank * 1000 for rank, date in enumerate(too_new)}
    for path, date in dates.items():
        if date in moved:
            os.utime(f"{folder}/{path}", ns=(moved[date], moved[date]), follow_symlinks=False)


def date_layers(root: Path, layers: Sequence[Iterable[str]]) -> None:
    """Date each layer of paths after the one before it, and the last at the present."""
    now = time.time_ns()
    for number, layer in enumerate(layers, 1):
        for path in layer:
            set_date(root, path, now - (len(layers) - number) * _LAYER_GAP)


def date_long_ago(root: Path, paths: Iterable[str]) -> None:
    """Make these files older than their sources, so that each is built again if there is a rule for it."""
    for path in paths:
        set_date(root, path, _LONG_AGO)


def is_compiled(root: Path, path: str) -> bool:
    return is_inside(root, path) and (read_plain_file(root / path, 8) or b"").startswith(_COMPILED_STARTS)


def is_folder_inside(root: Path, path: str) -> bool:
    return is_inside(root, path) and stat.S_ISDIR(os.lstat(root / path).st_mode)


def is_inside(root: Path, path: str) -> bool:
    """Return whether the path exists, and no folder on the way to it is a link that could lead elsewhere."""
    file = root.resolve() / path
    return os.path.lexists(file) and os.path.realpath(file.parent) == str(file.parent)


def set_date(root: Path, path: str, nanoseconds: int) -> None:
    if is_inside(root, path):
        os.utime(root / path, ns=(nanoseconds, nanoseconds), follow_symlinks=False)
