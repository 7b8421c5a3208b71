"""Lists the files of a checkout, except `.git`, litter and what the starting files' own ignore rules match."""

import contextlib
import errno
import math
import os
import stat
import tempfile
import time
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.checkout.git import git, join_paths, split_paths
from harness.checkout.litter import Kind, kind_of_file, kind_of_folder
from harness.checkout.shed import folders_above
from harness.host import read_plain_file, run_program

MAX_WALKED_ENTRIES = 500_000
"""A new folder with more entries than this, at all its depths, is left out without being walked further."""
MAX_PATH_BYTES = 2000


class PatchTooLarge(Exception):
    """The changes to a checkout are past a limit, which the message names."""


class FileStatus(NamedTuple):
    """The parts of `stat` that reveal a change. No process can set `ctime`, so an edit cannot be hidden."""

    mode: int
    size: int
    inode: int
    mtime: int
    ctime: int


@dataclass
class Listing:
    """What a scan found. A folder's path ends in a slash."""

    files: dict[str, FileStatus] = field(default_factory=dict)
    left_out: dict[str, Kind] = field(default_factory=dict)
    other_ctimes: dict[str, int] = field(default_factory=dict)
    """The `ctime` of each folder that was entered, and of each file that was left out."""
    began_ns: int = field(default_factory=time.time_ns)


class FileScanner:
    """Lists checkouts under the starting files' ignore rules, which an agent's edits cannot change."""

    def __init__(self, files: Path, store: Path, tracked: Iterable[str]) -> None:
        """Take the ignore rules from the folder `files`. As in git, they do not apply to `tracked` paths."""
        self._files = files
        self._store = store
        self._ignored: dict[str, bool] = {}
        """Whether each path seen so far is ignored. A folder's path ends in a slash."""
        self._rules: dict[str, bytes | None] = {}
        tracked = list(tracked)
        self._ignored.update(dict.fromkeys([*tracked, *_folders_holding(tracked)], False))
        self.old_paths: set[str] = set()
        """The starting files and the folders that hold them. None of these is ever left out."""
        starting = self._scan(files, None, skip_litter=False)
        self.starting_statuses = starting.files
        self.starting_folders = [folder[:-1] for folder in starting.other_ctimes if folder.endswith("/")][1:]
        """The folders that are not ignored, even if they hold no starting file. These end in no slash."""
        self.old_paths.update(starting.files, _folders_holding(starting.files))

    def scan(self, root: Path, skip_litter: bool, only: Container[str] | None = None) -> Listing:
        """Return the status of each file and link that counts. Ignored folders and litter are not entered.

        Nor is any old folder that is not in `only`, if that is given. Its paths end in no slash.
        """
        return self._scan(root, MAX_WALKED_ENTRIES, skip_litter, only)

    def _scan(
        self, root: Path, most: int | None, skip_litter: bool, only: Container[str] | None = None
    ) -> Listing:
        try:
            return self._walk(str(root), most, skip_litter, only, strict=True)
        except PermissionError:
            run_program("chmod", "-R", "u+rX", root)
            return self._walk(str(root), most, skip_litter, only, strict=False)

    def _walk(
        self, root: str, most: int | None, skip_litter: bool, only: Container[str] | None, strict: bool
    ) -> Listing:
        """Walk the tree one level at a time, so that git is asked about ignore rules once for each level."""
        listing = Listing()
        entries_under: Counter[str] = Counter()
        folders = [""]
        while folders:
            level: dict[str, FileStatus | None] = {}
            for folder in folders:
                top = self._outermost_new_folder(folder)
                if top in listing.left_out:
                    continue
                room = math.inf if most is None else most + len(self.old_paths) - entries_under[top]
                with contextlib.suppress(OSError):
                    listing.other_ctimes[folder or "./"] = os.lstat(f"{root}/{folder}").st_ctime_ns
                entries = _scan_folder(f"{root}/{folder}", folder, room, strict)
                if len(entries) <= room:
                    level |= entries
                    entries_under[top] += len(entries) if top else 0
                elif top:
                    listing.left_out[top] = "too_large"
                else:
                    raise PatchTooLarge(f"./{folder} has more new entries than the limit of {most:,}")
            self._check_ignored([path for path in level if path not in self._ignored])
            folders = []
            for path, status in level.items():
                if self._ignored[path]:
                    continue
                if path not in self.old_paths and (kind := _why_left_out(root, path, status, skip_litter)):
                    listing.left_out[path] = kind
                    if status:
                        listing.other_ctimes[path] = status.ctime
                elif status:
                    listing.files[path] = status
                elif only is None or path[:-1] in only or path not in self.old_paths:
                    folders.append(path)
        if abandoned := tuple(top for top in entries_under if top in listing.left_out):
            listing.files = {
                path: status for path, status in listing.files.items() if not path.startswith(abandoned)
            }
        return listing

    def _outermost_new_folder(self, folder: str) -> str:
        """Return the outermost new folder that is or holds `folder`, or "" if `folder` is an old one."""
        if not folder or folder in self.old_paths:
            return ""
        return next((above for above in folders_above(folder) if above not in self.old_paths), folder)

    def _check_ignored(self, paths: list[str]) -> None:
        """Record whether each of these paths is ignored."""
        parents = {"", *_folders_holding(paths)} if paths else set()
        rules = {}
        for folder in parents:
            if text := self._rules_in(folder):
                rules[folder] = text
        matched = self._match_rules(rules, paths) if rules else set()
        self._ignored.update({path: path.rstrip("/") in matched for path in paths})

    def _match_rules(self, rules: dict[str, bytes], paths: list[str]) -> set[str]:
        """Ask git which paths are ignored, in a mock tree that holds only the rules and the folders."""
        with tempfile.TemporaryDirectory(dir=self._store.parent) as mock:
            for folder, text in rules.items():
                os.makedirs(f"{mock}/{folder}", exist_ok=True)
                Path(mock, folder, ".gitignore").write_bytes(text)
            for path in paths:
                if path.endswith("/"):
                    with contextlib.suppress(FileExistsError, NotADirectoryError):
                        os.makedirs(f"{mock}/{path}")
            answer = git(
                f"--git-dir={self._store}",
                "--work-tree=.",
                "check-ignore",
                "--no-index",
                "-z",
                "--stdin",
                cwd=Path(mock),
                stdin=join_paths([f"./{path.rstrip('/')}" for path in paths]),
                accept=(0, 1),
            )
        return {path.removeprefix("./") for path in split_paths(answer)}

    def _rules_in(self, folder: str) -> bytes | None:
        if folder not in self._rules:
            path = f"{self._files}/{folder}.gitignore"
            present = os.path.lexists(path) and os.path.realpath(path) == path
            self._rules[folder] = read_plain_file(path, 2**20) if present else None
        return self._rules[folder]


def _folders_holding(paths: Iterable[str]) -> set[str]:
    """Return the folders above all these paths. Each ends in a slash."""
    nearest = {path.rstrip("/").rpartition("/")[0] for path in paths} - {""}
    return {above for folder in nearest for above in folders_above(f"{folder}/.")}


def _why_left_out(root: str, path: str, status: FileStatus | None, skip_litter: bool) -> Kind | None:
    """Return why a new file or folder is no part of a patch, or None if it counts."""
    if status:
        return kind_of_file(path, status.size) if skip_litter else None
    if len(os.fsencode(path)) > MAX_PATH_BYTES:
        return "too_large"
    return kind_of_folder(root, path) if skip_litter else None


def _scan_folder(place: str, prefix: str, most: float, strict: bool) -> dict[str, FileStatus | None]:
    """Return a folder's entries, with None for each subfolder. Stop once there are more than `most`.

    A process in the sandbox may be changing them meanwhile, so entries that vanish are skipped.
    """
    found: dict[str, FileStatus | None] = {}
    try:
        with os.scandir(place) as entries:
            for entry in entries:
                if entry.name.lower() == ".git":
                    continue
                if len(found) > most:
                    break
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                mode = status.st_mode
                if stat.S_ISDIR(mode):
                    found[f"{prefix}{entry.name}/"] = None
                elif stat.S_ISREG(mode) or (stat.S_ISLNK(mode) and entry.name.lower() != ".gitmodules"):
                    if strict and not mode & stat.S_IRUSR:
                        raise PermissionError(errno.EACCES, entry.name)
                    found[prefix + entry.name] = FileStatus(
                        mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
                    )
                elif entry.name == ".gitattributes":  # git would wait on a pipe for ever
                    os.unlink(entry)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except PermissionError:
        if strict:
            raise
    return found
