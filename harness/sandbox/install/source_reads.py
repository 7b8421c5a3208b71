"""Finds the starting files from which an installation may have been derived. Every function here blocks.

A file that the install command wrote can depend on whatever was read before it. The file system records both
moments: under Linux's usual `relatime`, an old access time moves at the first read and then stays.
"""

import contextlib
import math
import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from hashlib import file_digest, sha256
from pathlib import Path

from harness.checkout.source import all_paths
from harness.sandbox.install.installation import CHECKOUT_FOLDERS
from harness.sandbox.install.own_code import installed_files

READ_PROBES = "sleep 0.02 2>/dev/null; read -r _ <.git/HEAD; : .git/refs/*"
"""Runs in the sandbox just before the install command, to show when that began and whether reads are recorded."""

_PROBES = (".git/HEAD", ".git/refs")
_ROOT = "."
_LONG_AGO_NS = 10**9
_CLOCK_TICK_SECONDS = 0.02
# Package managers write these, whenever they please, from manifests and downloads alone.
_NOT_DERIVED = re.compile(
    r"""^(cargo/(?!bin/)|go-modules/|corepack/|\.lock$)
    | /__pycache__/[^/]+\.pyc$ | \.dist-info/ | /_checkout_[^/]+\.pth$
    | node_modules/\.(package-lock\.json|modules\.yaml|pnpm/lock\.yaml|pnpm-workspace-state[^/]*|yarn-[^/]+)$""",
    re.VERBOSE,
)


def digest_of(files: Path, paths: Iterable[str]) -> str:
    """Return one digest of the content of these files, and of the names in these folders."""
    return _combined(_digest(files / path) for path in paths)


class SourceReads:
    """Watches one run of an install command. Make it just before, on files that are a git repository."""

    def __init__(self, files: Path, paths: Collection[str], manifests: Collection[str]) -> None:
        self._files = files
        self._digests = {path: _digest(files / path) for path in {*paths, *_folders_of(paths)} - {*manifests}}
        self._package_folders = {_ROOT, *_folders_of(manifests)}
        self._objects = [f".git/objects/{path}" for path in all_paths(files / ".git/objects")]
        self._marked_ns = {path: _mark(files / path) for path in (*self._digests, *self._objects, *_PROBES)}
        self._read_ns: dict[str, float] = {}
        self._written_ns: dict[str, float] = {}
        # A read in the same tick as the mark would not stay the recorded one.
        time.sleep(_CLOCK_TICK_SECONDS)

    def stop(self, environment: Path) -> None:
        """Note when files were read and written. Call this as soon as the command ends."""
        if self._records_first_reads():
            through_git = min(map(self._first_read_ns, self._objects), default=math.inf)
            began_ns = self._first_read_ns(_PROBES[0])
            self._read_ns = {
                path: max(began_ns, min(self._first_read_ns(path), through_git)) for path in self._digests
            }
        else:
            self._read_ns = dict.fromkeys(self._digests, 0)
        self._written_ns = dict(_write_times(environment, ""))
        self._written_ns |= _write_times(self._files, f"{CHECKOUT_FOLDERS}/")

    def sources_of(self, environment: Path) -> tuple[list[str], str]:
        """Return the paths that were read before some file of the harvested environment was written.

        With them comes what `digest_of` gave for them before the command ran.
        """
        kept = [
            self._written_ns.get(path, time.time_ns())
            for path in all_paths(environment)
            if not (_NOT_DERIVED.search(path) or (environment / path).is_symlink())
        ]
        last_write_ns = max(kept, default=-math.inf)
        read = sorted(path for path, read_ns in self._read_ns.items() if read_ns <= last_write_ns)
        if self._package_folders.issuperset(read):
            read = []  # Every package manager lists these folders, in search of manifests.
        return read, _combined(self._digests[path] for path in read)

    def _first_read_ns(self, path: str) -> float:
        """Return infinity for a path that was never read, and 0 if a change has spoilt the record."""
        with contextlib.suppress(OSError):
            status = os.lstat(self._files / path)
            is_unread = status.st_atime_ns == _LONG_AGO_NS
            # A file can be linked elsewhere without being read, but a folder cannot.
            if status.st_ctime_ns == self._marked_ns[path] or (is_unread and stat.S_ISDIR(status.st_mode)):
                return math.inf if is_unread else status.st_atime_ns
        return 0

    def _records_first_reads(self) -> bool:
        """Return False under `noatime` and `nodiratime`, and under `strictatime`, which records the last read."""
        before = [self._first_read_ns(path) for path in _PROBES]
        time.sleep(_CLOCK_TICK_SECONDS)
        digest_of(self._files, _PROBES)
        return math.inf not in before and before == [self._first_read_ns(path) for path in _PROBES]


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {str(folder) for path in paths for folder in Path(path).parents}


def _mark(place: Path) -> int:
    """Make a path look unread, and return the time of that change."""
    os.utime(place, ns=(_LONG_AGO_NS, place.lstat().st_mtime_ns), follow_symlinks=False)
    return place.lstat().st_ctime_ns


def _write_times(folder: Path, prefix: str) -> Iterator[tuple[str, float]]:
    """Yield when each file last changed. One that is as its wheel left it counts as older than any read."""
    times: dict[str, float] = {}
    for path in all_paths(folder):
        with contextlib.suppress(OSError):
            times[path] = os.lstat(f"{folder}/{path}").st_ctime_ns
    # An installer writes a wheel's record after its files.
    for record, record_ns in [each for each in times.items() if each[0].endswith(".dist-info/RECORD")]:
        for file in installed_files((folder / record).parent, folder):
            if times.get(path := str(file.relative_to(folder)), math.inf) <= record_ns:
                times[path] = -math.inf
    return ((prefix + path, written_ns) for path, written_ns in times.items())


def _digest(place: Path) -> bytes:
    with contextlib.suppress(OSError):
        mode = place.lstat().st_mode
        if stat.S_ISREG(mode):
            with place.open("rb") as file:
                return b"file " + file_digest(file, "sha256").digest()
        if stat.S_ISLNK(mode):
            return b"link " + os.fsencode(os.readlink(place))
        return b"folder " + os.fsencode("/".join(sorted({*os.listdir(place)} - {".git"})))
    return b"absent"


def _combined(digests: Iterable[bytes]) -> str:
    return sha256(b"".join(sha256(digest).digest() for digest in digests)).hexdigest()
