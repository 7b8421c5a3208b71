"""Checkouts, forks and patches.

The harness keeps its own git store and indexes outside every checkout, and lists and reads files itself,
so nothing that an agent does to `.git`, `.gitignore` or `.gitattributes` changes what is seen. Git runs
only when something has changed. All of this blocks: call it from a worker thread.
"""

import contextlib
import hashlib
import math
import os
import re
import secrets
import shutil
import stat
import zlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness.checkout.git import (
    NO_CONVERSION_ATTRIBUTES,
    GitFailed,
    git,
    git_with_output_cap,
    join_paths,
    make_repository,
    split_paths,
)
from harness.checkout.scan import FileScanner, FileStatus
from harness.checkout.scan import PatchTooLarge as PatchTooLarge
from harness.host import SandboxFault, read_plain_file, run_program, stderr_tail
from harness.host import remove_tree as remove_tree

MAX_PATCH_BYTES = 16 * 2**20
MAX_CHANGED_BYTES = 64 * 2**20
"""Of all the files that a patch adds or changes, whole."""

_ABSENT = f"0 {'0' * 40}"
_SPACED_HEADER = re.compile(rb"^diff --git (a/.* /.*)$", re.MULTILINE)


class PatchRejected(Exception):
    """A patch does not apply."""


@dataclass(frozen=True)
class Patch:
    content: bytes
    paths: list[str]


@dataclass(frozen=True)
class Tree:
    """A state of the files, held in the store."""

    id: str
    index: Path
    entries: Mapping[str, str]
    """By path, the mode and the blob's ID."""


class StartingFiles:
    """A task's starting files, after set-up, with one fresh commit and no other history."""

    def __init__(self, files: Path, home: Path, tracked: Iterable[str] = ()) -> None:
        """Take over the folder `files`. `home` is for the store and the checkouts; the caller removes it.

        Paths in `tracked` count even if an ignore rule matches them.
        """
        self.files, self.home, self.store = files.resolve(), home, home / "store"
        make_repository(self.store, "bare = true\nlooseCompression = 0\n")
        (self.store / "info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)
        self.scanner = FileScanner(self.files, self.store, tracked)
        index, paths = self.new_path(), list(self.scanner.scan(self.files, math.inf))
        self.git("update-index", "--add", "-z", "--stdin", index=index, at=files, stdin=join_paths(paths))
        rows = [row.split("\t", 1) for row in split_paths(self.git("ls-files", "-sz", index=index))]
        entries = {path: entry.removesuffix(" 0") for entry, path in rows}
        self.tree = Tree(self.git("write-tree", index=index).decode().strip(), index, entries)
        self._commit_for_agents()

    def checkout(self) -> "Checkout":
        return Checkout(self, self.files, self.tree)

    def new_path(self) -> Path:
        return self.home / secrets.token_hex(8)

    def git(self, *arguments: str | Path, index: Path, at: Path | None = None, stdin: bytes = b"") -> bytes:
        """Git on the store, with `at` as its work tree."""
        places = {"GIT_DIR": self.store, "GIT_INDEX_FILE": index} | ({"GIT_WORK_TREE": at} if at else {})
        variables = {name: str(path) for name, path in places.items()}
        return git(*arguments, cwd=at or self.store, variables=variables, stdin=stdin)

    def copy_index(self, tree: Tree) -> Path:
        os.link(tree.index, index := self.new_path())  # git replaces an index, and never writes into it
        return index

    def store_object(self, kind: bytes, content: bytes) -> str:
        """Put an object in the store, as `git hash-object -w` would, and return its ID."""
        whole = b"%b %d\0%b" % (kind, len(content), content)
        id = hashlib.sha1(whole).hexdigest()
        if not (target := self.store / "objects" / id[:2] / id[2:]).exists():
            target.parent.mkdir(exist_ok=True)
            (draft := self.new_path()).write_bytes(zlib.compress(whole, 1))
            draft.replace(target)
        return id

    def diff(self, old: str, new: str) -> bytes:
        flags = ("-r", "-p", "--binary", "--full-index", "--no-renames")
        if (
            content := git_with_output_cap(MAX_PATCH_BYTES, "diff-tree", *flags, old, new, store=self.store)
        ) is None:
            raise PatchTooLarge(f"the patch is larger than the limit of {MAX_PATCH_BYTES:,} bytes")
        return _SPACED_HEADER.sub(_quote_header, content) if b" /" in content else content

    def _commit_for_agents(self) -> None:
        remove_tree(own := self.files / ".git")
        make_repository(own, "checkStat = minimal\ntrustctime = false\n")
        signature = "Pairtrial <pairtrial@localhost> 946684800 +0000"
        commit = f"tree {self.tree.id}\nauthor {signature}\ncommitter {signature}\n\nStarting files\n"
        head, pack = f"{self.store_object(b'commit', commit.encode())}\n".encode(), own / "objects/pack/pack"
        flags = ("--quiet", "--revs", "--window=0", "--compression=1")
        self.git("pack-objects", *flags, pack, index=self.tree.index, stdin=head)
        (own / "refs/heads/main").write_bytes(head)
        shutil.copy2(self.tree.index, own / "index")


class Checkout:
    """A folder that agents work in, and the tree that it began as."""

    def __init__(self, starting_files: StartingFiles, source: Path, origin: Tree) -> None:
        self.starting_files, self.origin, self.path = (
            starting_files,
            origin,
            starting_files.new_path() / "files",
        )
        self.path.mkdir(parents=True)
        # A parent's processes may be removing files as it is copied. What is not copied is not changed.
        if (trouble := _copy(source, self.path, len(origin.entries))) and source == starting_files.files:
            raise SandboxFault(f"a checkout could not be copied: {trouble}")
        self._first_scan = self._list()
        self._latest: tuple[dict[str, str], Tree] = {}, origin
        self._patches = {origin.id: b""}

    def changed(self) -> list[str]:
        """The paths that differ from when this checkout was made."""
        return sorted(self._changes())

    def snapshot(self) -> Tree:
        """The tree as it is now."""
        if (changes := self._changes()) != self._latest[0]:
            index = self.starting_files.copy_index(self.origin)
            rows = sorted(f"{entry}\t{path}" for path, entry in changes.items())  # removals come first
            self.starting_files.git("update-index", "-z", "--index-info", index=index, stdin=join_paths(rows))
            entries = {
                p: entry for p, entry in {**self.origin.entries, **changes}.items() if entry != _ABSENT
            }
            id = self.starting_files.git("write-tree", index=index).decode().strip()
            self._latest = changes, Tree(id, index, entries)
        return self._latest[1]

    def patch(self) -> Patch:
        """What has changed since this checkout was made."""
        if (id := self.snapshot().id) not in self._patches:
            self._patches = {self.origin.id: b"", id: self.starting_files.diff(self.origin.id, id)}
        return Patch(self._patches[id], sorted(self._latest[0]))

    def apply(self, patch: bytes) -> None:
        """Apply all of a patch or none of it."""
        if patch:
            try:
                index = self.origin.index
                self.starting_files.git(
                    "apply", "--whitespace=nowarn", index=index, at=self.path, stdin=patch
                )
            except GitFailed as error:
                raise PatchRejected(str(error)) from None

    def fork(self) -> "Checkout":
        return Checkout(self.starting_files, self.path, self.snapshot())

    def merge(self, forks: Sequence["Checkout"]) -> list[str]:
        """Bring in the changes of all the forks. If any conflict, change nothing and return their paths."""
        if not (patches := [patch for fork in forks if (patch := fork.patch()).content]):
            return []
        starting_files, before = self.starting_files, self.snapshot()
        merged, scratch = starting_files.copy_index(before), self.path.with_name("scratch")
        for patch in patches:
            remove_tree(scratch)
            scratch.mkdir()  # even with --cached, git writes out a file that both sides added
            try:
                flags = ("--cached", "--3way", "--whitespace=nowarn")
                starting_files.git("apply", *flags, index=merged, at=scratch, stdin=patch.content)
            except GitFailed:
                unmerged = split_paths(starting_files.git("ls-files", "--unmerged", "-z", index=merged))
                return sorted({entry.split("\t", 1)[1] for entry in unmerged}) or patch.paths
        try:
            self.apply(
                starting_files.diff(
                    before.id, starting_files.git("write-tree", index=merged).decode().strip()
                )
            )
        except PatchRejected:
            return sorted({path for patch in patches for path in patch.paths})
        return []

    def remove(self) -> None:
        remove_tree(self.path.parent)

    def _list(self) -> dict[str, FileStatus]:
        return self.starting_files.scanner.scan(self.path, len(self.starting_files.tree.entries))

    def _changes(self) -> dict[str, str]:
        """The new entry of each path that differs from the origin."""
        now, known, room = self._list(), self.origin.entries, MAX_CHANGED_BYTES
        changes = {path: _ABSENT for path in self._first_scan if path not in now and path in known}
        for path, status in now.items():
            first = self._first_scan.get(path)
            # If a file was written in the clock tick that stamped it, a second write may not show.
            if status == first and status.mtime != status.ctime:
                continue
            if status.size > room:
                if first and first.size == status.size and self._large_entry(path, status) == known.get(path):
                    continue
                raise PatchTooLarge(f"changed files pass the limit of {MAX_CHANGED_BYTES:,} bytes at {path}")
            if (entry := self._entry(path, status)) != known.get(path, _ABSENT):
                changes[path], room = entry, room - status.size
        return changes

    def _entry(self, path: str, status: FileStatus) -> str:
        content = None
        if stat.S_ISLNK(status.mode):
            with contextlib.suppress(OSError):
                content = os.fsencode(os.readlink(self.path / path))
        else:
            content = read_plain_file(self.path / path, MAX_CHANGED_BYTES)
        return (
            _ABSENT
            if content is None
            else f"{_git_mode(status)} {self.starting_files.store_object(b'blob', content)}"
        )

    def _large_entry(self, path: str, status: FileStatus) -> str:
        """For a large file that may only have been touched. It is neither held in memory nor kept."""
        id = self.starting_files.git("hash-object", "--no-filters", self.path / path, index=self.origin.index)
        return f"{_git_mode(status)} {id.decode().strip()}"


def _copy(source: Path, target: Path, files: int) -> str:
    """Copy a folder's contents, a large one's in parallel, and return any complaints."""

    def copy(paths: list[str]) -> str:
        done = run_program("cp", "-a", *paths, target, env={"PATH": os.environ["PATH"], "LC_ALL": "C"})
        return stderr_tail(done) or f"cp exited with {done.returncode}" if done.returncode else ""

    if files < 1000:
        return copy([f"{source}/."])
    paths = [entry.path for entry in os.scandir(source)]
    parts = max(min(len(paths), 4), len(paths) // 500)
    with ThreadPoolExecutor(4) as pool:
        return "".join(pool.map(copy, [paths[part::parts] for part in range(parts)]))


def _quote_header(header: re.Match[bytes]) -> bytes:
    """`git apply` cannot read git's own header for a folder whose name ends in a space, unless it is quoted."""
    half = len(header[1]) // 2
    return b'diff --git "%b" "%b"' % (header[1][:half], header[1][half + 1 :])


def _git_mode(status: FileStatus) -> str:
    return "120000" if stat.S_ISLNK(status.mode) else "100755" if status.mode & stat.S_IXUSR else "100644"
