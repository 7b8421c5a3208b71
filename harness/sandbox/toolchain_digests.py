"""Digests of toolchains' contents, by which a freeze pins them."""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Iterator
from hashlib import file_digest, sha256
from pathlib import Path

from harness.config.task import BYTECODE_FOLDER
from harness.host import cached
from harness.sandbox.toolchains import Toolchain

SYSTEM = "system"
"""This stands for a toolchain that is all of /usr or /usr/local, which no freeze pins."""

_MANUALS = ("share/doc", "share/man")
_CONDA_RECORDS = ("conda-meta", "pkgs", "envs")
"""These change when conda works on another environment, or makes the same one again."""
_REST_PER_SECOND = 20
"""A digest is trusted for this many times as long as its toolchain took to list, which keeps checks cheap."""


class ToolchainDigests:
    """Gives the present digest of a toolchain. Its files are read only when their sizes or dates are new."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[str, float]] = {}
        self._lock = threading.Lock()

    def of(self, toolchain: Toolchain) -> str:
        """Return a digest that does not depend on where the toolchain is, or when it was installed. This blocks."""
        root = toolchain.shown
        if str(root) in ("/usr", "/usr/local"):
            return SYSTEM
        with self._lock:
            if root not in self._known or time.monotonic() >= self._known[root][1]:
                began = time.thread_time()
                files = dict(sorted(_files_in(root.resolve())))
                seconds = time.thread_time() - began
                digest = _cached_digest(root.resolve(), files)
                self._known[root] = digest, time.monotonic() + _REST_PER_SECOND * seconds
            return self._known[root][0]


def _files_in(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of each file and link. A lone program has the empty path."""
    if root.is_file():
        yield "", root.stat()
    left_out = {*_MANUALS, *(_CONDA_RECORDS if (root / "conda-meta").is_dir() else ())}
    folders = [""]
    while folders:
        folder = folders.pop()
        with contextlib.suppress(OSError), os.scandir(root / folder) as entries:
            for entry in entries:
                path = folder + entry.name
                if path in left_out or entry.name == BYTECODE_FOLDER:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{path}/")
                elif entry.is_symlink() or entry.is_file():
                    yield path, entry.stat(follow_symlinks=False)


def _cached_digest(root: Path, files: dict[str, os.stat_result]) -> str:
    def write(entry: Path) -> None:
        digest = sha256()
        for path, status in files.items():
            digest.update(os.fsencode(path) + b"\0" + _content(root / path, status) + b"\0")
        (entry / "digest").write_text(f"sha256:{digest.hexdigest()[:16]}")

    dates = [(path, each.st_size, each.st_ino, each.st_ctime_ns) for path, each in files.items()]
    return (cached("toolchains", [str(root), dates], write) / "digest").read_text()


def _content(file: Path, status: os.stat_result) -> bytes:
    try:
        if stat.S_ISLNK(status.st_mode):
            return b"link " + os.fsencode(os.readlink(file))
        kind = b"program " if status.st_mode & stat.S_IXUSR else b"file "
        with file.open("rb") as content:
            return kind + file_digest(content, "sha256").digest()
    except (PermissionError, FileNotFoundError):
        return b"unreadable"
