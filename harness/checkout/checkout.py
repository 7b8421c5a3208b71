"""Checkouts, forks and patches.

The harness keeps its own git store and indexes outside every checkout, and lists and reads files itself,
so nothing that an agent does to `.git`, `.gitignore` or `.gitattributes` changes what is seen. Git runs
only when something has changed. Every function here blocks, so call it from a worker thread.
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
"""The limit on the total size of the files that a patch adds or changes."""

_ABSENT = f"0 {'0' * 40}"
"""The index entry that tells git to remove a path."""
_SPACED_HEADER = re.compile(rb"^diff --git (a/.* /.*)$", re.MULTILINE)


class PatchRejected(Exception):
    """A patch does not apply."""


@dataclass(frozen=True)
class Patch:
    """A diff in git's binary format, and the paths that it changes."""

    content: bytes
    paths: list[str]


@dataclass(frozen=True)
class Tree:
    """A state of the files, held in the store."""

    id: str
    index: Path
    entries: Mapping[str, str]
    """The mode and blob ID of each file, by path."""


class StartingFiles:
    """A task's starting files, after set-up, with one fresh commit and no other history."""

    def __init__(self, files: Path, home: Path, tracked: Iterable[str] = ()) -> None:
        """Take over the folder `files`. `home` is for the store and the checkouts; the caller removes it.

        Paths in `tracked` count even if an ignore rule matches them.
        """
        self.files = files.resolve()
        self.home = home
        self.store = home / "store"
        make_repository(self.store, "bare = true\nlooseCompression = 0\n")
        (self.store / "info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)
        self.scanner = FileScanner(self.files, self.store, tracked)
        index = self.new_path()
        paths = list(self.scanner.scan(self.files, math.inf))
        self.git("update-index", "--add", "-z", "--stdin", index=index, at=files, stdin=join_paths(paths))
        rows = [row.split("\t", 1) for row in split_paths(self.git("ls-files", "-sz", index=index))]
        entries = {path: entry.removesuffix(" 0") for entry, path in rows}
        self.tree = Tree(self.write_tree(index), index, entries)
        self._commit_for_agents()

    def checkout(self) -> "Checkout":
        return Checkout(self, self.files, self.tree)

    def new_path(self) -> Path:
        return self.home / secrets.token_hex(8)

    def git(self, *arguments: str | Path, index: Path, at: Path | None = None, stdin: bytes = b"") -> bytes:
        """Run git on the store, with `at` as its work tree."""
        variables = {"GIT_DIR": str(self.store), "GIT_INDEX_FILE": str(index)}
        if at:
            variables["GIT_WORK_TREE"] = str(at)
        return git(*arguments, cwd=at or self.store, variables=variables, stdin=stdin)

    def write_tree(self, index: Path) -> str:
        """Store the tree that an index describes, and return its ID."""
        return self.git("write-tree", index=index).decode().strip()

    def copy_index(self, tree: Tree) -> Path:
        index = self.new_path()
        os.link(tree.index, index)  # A link is enough: git replaces an index and never writes into it.
        return index

    def store_object(self, kind: bytes, content: bytes) -> str:
        """Put an object in the store, as `git hash-object -w` would, and return its ID."""
        # The object is written by hand to avoid starting a process for each changed file, and so that git
        # never opens a path that an agent could swap for a link or a pipe.
        whole = b"%b %d\0%b" % (kind, len(content), content)
        id = hashlib.sha1(whole).hexdigest()
        target = self.store / "objects" / id[:2] / id[2:]
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            draft = self.new_path()
            draft.write_bytes(zlib.compress(whole, 1))
            draft.replace(target)
        return id

    def diff(self, old: str, new: str) -> bytes:
        """Return the patch from one tree ID to another, or raise PatchTooLarge."""
        flags = ("-r", "-p", "--binary", "--full-index", "--no-renames")
        content = git_with_output_cap(MAX_PATCH_BYTES, "diff-tree", *flags, old, new, store=self.store)
        if content is None:
            raise PatchTooLarge(f"the patch is larger than the limit of {MAX_PATCH_BYTES:,} bytes")
        return _SPACED_HEADER.sub(_quote_header, content) if b" /" in content else content

    def _commit_for_agents(self) -> None:
        """Give the files a `.git` with one commit, so that agents can use git. The harness never reads it."""
        repository = self.files / ".git"
        remove_tree(repository)
        make_repository(repository, "checkStat = minimal\ntrustctime = false\n")
        signature = "Pairtrial <pairtrial@localhost> 946684800 +0000"
        commit = f"tree {self.tree.id}\nauthor {signature}\ncommitter {signature}\n\nStarting files\n"
        commit_id = self.store_object(b"commit", commit.encode())
        head = f"{commit_id}\n".encode()
        flags = ("--quiet", "--revs", "--window=0", "--compression=1")
        self.git("pack-objects", *flags, repository / "objects/pack/pack", index=self.tree.index, stdin=head)
        (repository / "refs/heads/main").write_bytes(head)
        shutil.copy2(self.tree.index, repository / "index")


class Checkout:
    """A folder that agents work in, and the tree that it began as."""

    def __init__(self, starting_files: StartingFiles, source: Path, origin: Tree) -> None:
        self.starting_files = starting_files
        self.origin = origin
        self.path = starting_files.new_path() / "files"
        self.path.mkdir(parents=True)
        errors = _copy(source, self.path, len(origin.entries))
        # A fork tolerates errors, since its parent's processes may remove files during the copy.
        # A file that was not copied does not count as changed.
        if errors and source == starting_files.files:
            raise SandboxFault(f"a checkout could not be copied: {errors}")
        self._first_scan = self._scan()
        self._latest: tuple[dict[str, str], Tree] = {}, origin
        """The changes at the last snapshot, and the tree that they made."""
        self._patches = {origin.id: b""}

    def changed(self) -> list[str]:
        """Return the paths that have changed since this checkout was made."""
        return sorted(self._changes())

    def snapshot(self) -> Tree:
        """Store the files as they are now, and return their tree."""
        changes = self._changes()
        if changes != self._latest[0]:
            index = self.starting_files.copy_index(self.origin)
            rows = sorted(f"{entry}\t{path}" for path, entry in changes.items())  # removals come first
            self.starting_files.git("update-index", "-z", "--index-info", index=index, stdin=join_paths(rows))
            updated = {**self.origin.entries, **changes}
            entries = {path: entry for path, entry in updated.items() if entry != _ABSENT}
            self._latest = changes, Tree(self.starting_files.write_tree(index), index, entries)
        return self._latest[1]

    def patch(self) -> Patch:
        """Return what has changed since this checkout was made, or raise PatchTooLarge."""
        id = self.snapshot().id
        if id not in self._patches:
            self._patches = {self.origin.id: b"", id: self.starting_files.diff(self.origin.id, id)}
        return Patch(self._patches[id], sorted(self._latest[0]))

    def apply(self, patch: bytes) -> None:
        """Apply the whole patch, or change nothing and raise PatchRejected."""
        if not patch:
            return
        try:
            self.starting_files.git(
                "apply", "--whitespace=nowarn", index=self.origin.index, at=self.path, stdin=patch
            )
        except GitFailed as error:
            raise PatchRejected(str(error)) from None

    def fork(self) -> "Checkout":
        """Return a copy whose changes are counted from the present state of this checkout."""
        return Checkout(self.starting_files, self.path, self.snapshot())

    def merge(self, forks: Sequence["Checkout"]) -> list[str]:
        """Bring in the changes of all the forks. If any conflict, change nothing and return their paths."""
        patches = [fork.patch() for fork in forks]
        patches = [patch for patch in patches if patch.content]
        if not patches:
            return []
        starting_files = self.starting_files
        before = self.snapshot()
        merged = starting_files.copy_index(before)
        scratch = self.path.with_name("scratch")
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
            self.apply(starting_files.diff(before.id, starting_files.write_tree(merged)))
        except PatchRejected:
            return sorted({path for patch in patches for path in patch.paths})
        return []

    def remove(self) -> None:
        remove_tree(self.path.parent)

    def _scan(self) -> dict[str, FileStatus]:
        return self.starting_files.scanner.scan(self.path, len(self.starting_files.tree.entries))

    def _changes(self) -> dict[str, str]:
        """Return the new index entry of each path that differs from the origin."""
        now = self._scan()
        known = self.origin.entries
        bytes_left = MAX_CHANGED_BYTES
        changes = {path: _ABSENT for path in self._first_scan if path not in now and path in known}
        for path, status in now.items():
            first = self._first_scan.get(path)
            # A second write within the same clock tick leaves the status unchanged, so such a file is read.
            if status == first and status.mtime != status.ctime:
                continue
            if status.size > bytes_left:
                if first and first.size == status.size and self._large_entry(path, status) == known.get(path):
                    continue
                raise PatchTooLarge(f"changed files pass the limit of {MAX_CHANGED_BYTES:,} bytes at {path}")
            entry = self._entry(path, status)
            if entry != known.get(path, _ABSENT):
                changes[path] = entry
                bytes_left -= status.size
        return changes

    def _entry(self, path: str, status: FileStatus) -> str:
        """Store a file or link, and return its index entry. One that cannot be read counts as absent."""
        content = None
        if stat.S_ISLNK(status.mode):
            with contextlib.suppress(OSError):
                content = os.fsencode(os.readlink(self.path / path))
        else:
            content = read_plain_file(self.path / path, MAX_CHANGED_BYTES)
        if content is None:
            return _ABSENT
        blob = self.starting_files.store_object(b"blob", content)
        return f"{_git_mode(status)} {blob}"

    def _large_entry(self, path: str, status: FileStatus) -> str:
        """Return the index entry of a large file, without loading it into memory or storing it."""
        id = self.starting_files.git("hash-object", "--no-filters", self.path / path, index=self.origin.index)
        return f"{_git_mode(status)} {id.decode().strip()}"


def _copy(source: Path, target: Path, files: int) -> str:
    """Copy a folder's contents, in parallel if it has many files, and return any error messages."""

    def copy(paths: list[str]) -> str:
        done = run_program("cp", "-a", *paths, target, env={"PATH": os.environ["PATH"], "LC_ALL": "C"})
        if not done.returncode:
            return ""
        return stderr_tail(done) or f"cp exited with {done.returncode}"

    if files < 1000:
        return copy([f"{source}/."])
    paths = [entry.path for entry in os.scandir(source)]
    parts = max(min(len(paths), 4), len(paths) // 500)
    with ThreadPoolExecutor(4) as pool:
        return "".join(pool.map(copy, [paths[part::parts] for part in range(parts)]))


def _quote_header(header: re.Match[bytes]) -> bytes:
    """Quote both names, or `git apply` cannot read git's own header for a folder whose name ends in a space."""
    half = len(header[1]) // 2
    return b'diff --git "%b" "%b"' % (header[1][:half], header[1][half + 1 :])


def _git_mode(status: FileStatus) -> str:
    if stat.S_ISLNK(status.mode):
        return "120000"
    return "100755" if status.mode & stat.S_IXUSR else "100644"
