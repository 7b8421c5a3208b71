"""Lists the files of a checkout, except `.git` and what the starting files' own ignore rules match."""

import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from harness.checkout.git import git, join_paths, split_paths
from harness.host import read_plain_file, run_program

MAX_NEW_FILES = 100_000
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


class FileScanner:
    """Lists checkouts under the starting files' ignore rules, which an agent's edits cannot change."""

    def __init__(self, files: Path, store: Path, tracked: Iterable[str]) -> None:
        """Take the ignore rules from the folder `files`. As in git, they do not apply to `tracked` paths."""
        self._files = files
        self._store = store
        self._ignored: dict[str, bool] = {}
        """Whether each path seen so far is ignored. A folder's path ends in a slash."""
        self._rules: dict[str, bytes | None] = {}
        for path in tracked:
            self._ignored[path] = False
            self._ignored.update(dict.fromkeys(_folders_above(path), False))

    def scan(self, root: Path, most: float) -> dict[str, FileStatus]:
        """Return the status of each file and link that is not ignored. Ignored folders are not entered.

        Raise PatchTooLarge if there are over `MAX_NEW_FILES` more than `most`, the number of starting files.
        """
        try:
            return self._walk(root, most)
        except PermissionError:
            run_program("chmod", "-R", "u+rX", root)
            return self._walk(root, most, strict=False)

    def _walk(self, root: Path, most: float, strict: bool = True) -> dict[str, FileStatus]:
        """Walk the tree one level at a time, so that git is asked about ignore rules once for each level."""
        files: dict[str, FileStatus] = {}
        folders = [""]
        seen = 0
        while folders:
            level: dict[str, FileStatus | None] = {}
            for folder in folders:
                _scan_folder(f"{root}/{folder}", folder, level, most + 10 * MAX_NEW_FILES - seen, strict)
            seen += len(level)
            self._check_ignored([path for path in level if path not in self._ignored])
            counted = {path: status for path, status in level.items() if not self._ignored[path]}
            files |= {path: status for path, status in counted.items() if status}
            folders = [path for path, status in counted.items() if not status]
            if len(files) > most + MAX_NEW_FILES:
                raise _too_many_files()
        return files

    def _check_ignored(self, paths: list[str]) -> None:
        """Record whether each of these paths is ignored."""
        parents = {folder for path in paths for folder in ("", *_folders_above(path))}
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


def _scan_folder(
    place: str, prefix: str, found: dict[str, FileStatus | None], most: float, strict: bool
) -> None:
    """Add a folder's entries to `found`, with None for each subfolder.

    A process in the sandbox may be changing them meanwhile, so entries that vanish are skipped.
    """
    if len(os.fsencode(prefix)) > MAX_PATH_BYTES:
        raise PatchTooLarge(f"a path is longer than the limit of {MAX_PATH_BYTES:,} bytes")
    try:
        with os.scandir(place) as entries:
            for entry in entries:
                if entry.name.lower() == ".git":
                    continue
                if len(found) > most:
                    raise _too_many_files()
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


def _folders_above(path: str) -> list[str]:
    parts = path.rstrip("/").split("/")
    return ["/".join(parts[:depth]) + "/" for depth in range(1, len(parts))]


def _too_many_files() -> PatchTooLarge:
    return PatchTooLarge(f"the checkout has more new files than the limit of {MAX_NEW_FILES:,}")
