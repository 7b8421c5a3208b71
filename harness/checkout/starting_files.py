"""A task's starting files, and the git store that holds each state of its checkouts. Every function here blocks.

The store and its indexes are outside every checkout, so nothing that an agent does to `.git` reaches them.
"""

import hashlib
import os
import re
import secrets
import shutil
import threading
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.checkout.git import (
    AGENTS_ATTRIBUTES,
    NO_CONVERSION_ATTRIBUTES,
    GitFailed,
    git,
    git_with_output_cap,
    index_entries,
    join_paths,
    make_repository,
)
from harness.checkout.index_file import write_index
from harness.checkout.recycling.inventory import Inventory
from harness.checkout.recycling.spares import Spares
from harness.checkout.recycling.written_commit import WrittenCommit
from harness.checkout.repositories import objects_of
from harness.checkout.scan import FileScanner, PatchTooLarge
from harness.host import remove_tree

ABSENT = f"0 {'0' * 40}"
"""The index entry that tells git to remove a path."""
_SPACED_HEADER = re.compile(rb"^diff --git (a/.* /.*)$", re.MULTILINE)


class PatchRejected(Exception):
    """A patch does not apply."""


@dataclass(frozen=True)
class Tree:
    """A state of the files, held in the store."""

    id: str
    index: Path
    entries: Mapping[str, str]
    """The mode and blob ID of each file, by path."""


class StartingFiles:
    """A task's starting files, after set-up, with one fresh commit and no other history."""

    def __init__(
        self,
        files: Path,
        home: Path,
        tracked: Iterable[str] = (),
        keeps_litter: bool = False,
        spares: Spares | None = None,
        lender: Path | None = None,
        written: WrittenCommit | None = None,
    ) -> None:
        """Take over the folder `files`. `home` is for the store and the checkouts.

        Paths in `tracked` count even if an ignore rule matches them. With `keeps_litter`, patches hold
        new environments, caches and logs too, because making one may be the task. With `spares`, the checkouts
        of a large repository are recycled. `lender` is a repository that has most of the files already, and
        `written` is its commit that they were made from.
        """
        self.files = files.resolve()
        self.home = home
        self.keeps_litter = keeps_litter
        self.store = home / "store"
        # The store never outlives its launch, so git need not wait for the disk.
        make_repository(self.store, "bare = true\nlooseCompression = 0\nfsync = none\n")
        (self.store / "info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)
        self.scanner = FileScanner(self.files, self.store, tracked)
        index = self.new_path()
        paths = self.scanner.starting_statuses
        known = {}
        if lender and written:
            known = {
                path: written.entries[path] for path in paths if written.is_as_written(path, paths[path])
            }
            write_index(index, known, paths)
        unknown = [path for path in paths if path not in known]
        self._add(unknown, index, store=not lender)
        self.written = written
        self.tree = self.tree_in(index, "--missing-ok")
        if lender:
            self._commit_by_borrowing(lender, unknown)
        else:
            self._commit_for_agents()
        self.spares = spares if spares and spares.serve(len(paths)) else None
        self.counted = frozenset([*self.scanner.starting_folders, *paths])
        """The files and folders in which a change counts."""
        self._inventory: Inventory | None = None
        self._listing = threading.Lock()

    def inventory(self) -> Inventory:
        """Return all that the starting files hold. They must not change after their first checkout."""
        with self._listing:
            self._inventory = self._inventory or Inventory.of_starting_files(self.files, self.tree.entries)
        return self._inventory

    def remove(self) -> None:
        """Delete `home`, after giving the spares what they can use."""
        if self.spares and self.written:
            self.spares.keep_commit(self.written)
        remove_tree(self.home)

    def new_path(self) -> Path:
        return self.home / secrets.token_hex(8)

    def git(self, *arguments: str | Path, index: Path, at: Path | None = None, stdin: bytes = b"") -> bytes:
        """Run git on the store, with `at` as its work tree."""
        variables = {"GIT_DIR": str(self.store), "GIT_INDEX_FILE": str(index)}
        if at:
            variables["GIT_WORK_TREE"] = str(at)
        return git(*arguments, cwd=at or self.store, variables=variables, stdin=stdin)

    def write_tree(self, index: Path, *flags: str) -> str:
        """Store the tree that an index describes, and return its ID."""
        return self.git("write-tree", *flags, index=index).decode().strip()

    def copy_index(self, tree: Tree) -> Path:
        index = self.new_path()
        os.link(tree.index, index)  # A link is enough: git replaces an index and never writes into it.
        return index

    def index_with(self, tree: Tree, changes: Mapping[str, str]) -> Path:
        """Return a new index of a tree, in which each path of `changes` has that entry."""
        index = self.copy_index(tree)
        self._set_entries(index, changes)
        return index

    def tree_in(self, index: Path, *flags: str) -> Tree:
        """Store the tree that an index describes, and return it."""
        entries = index_entries(self.git("ls-files", "-sz", index=index))
        return Tree(self.write_tree(index, *flags), index, entries)

    def tree_of(self, entries: Mapping[str, str]) -> Tree:
        """Store a tree that has only these index entries, and return it."""
        index = self.new_path()
        self.git("read-tree", "--empty", index=index)
        self._set_entries(index, entries)
        return self.tree_in(index)

    def tree_after(self, tree: Tree, *patches: bytes) -> Tree:
        """Return what these patches, one after another, make of a tree, or raise PatchRejected."""
        index = self.copy_index(tree)
        try:
            for patch in filter(None, patches):
                self.git("apply", "--cached", "--whitespace=nowarn", index=index, stdin=patch)
        except GitFailed as error:
            raise PatchRejected(str(error)) from None
        return self.tree_in(index)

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

    def diff(self, old: str, new: str, max_bytes: int) -> bytes:
        """Return the patch from one tree ID to another, or raise PatchTooLarge."""
        flags = ("-r", "-p", "--binary", "--full-index", "--no-renames")
        content = git_with_output_cap(max_bytes, "diff-tree", *flags, old, new, store=self.store)
        if content is None:
            raise PatchTooLarge(f"the patch is larger than the limit of {max_bytes:,} bytes")
        return _SPACED_HEADER.sub(_quote_header, content) if b" /" in content else content

    def content_of(self, entry: str) -> bytes:
        """Return the content of the file that an index entry stands for."""
        return self.git("cat-file", "blob", entry.split()[1], index=self.tree.index)

    def _set_entries(self, index: Path, entries: Mapping[str, str]) -> None:
        rows = sorted(f"{entry}\t{path}" for path, entry in entries.items())  # removals come first
        self.git("update-index", "-z", "--index-info", index=index, stdin=join_paths(rows))

    def _add(self, paths: list[str], index: Path, store: bool) -> None:
        flags = ["--add"] if store else ["--add", "--info-only"]
        self.git("update-index", *flags, "-z", "--stdin", index=index, at=self.files, stdin=join_paths(paths))

    def _commit_by_borrowing(self, lender: Path, unknown: list[str]) -> None:
        """Make the agents' commit from the lender's compressed files, which is far quicker than compressing them.

        Only the objects of the starting files are taken, and the lender is neither written to nor needed again.
        The files in `unknown` are those that it may lack.
        """
        alternates = self.store / "objects/info/alternates"
        alternates.parent.mkdir(exist_ok=True)
        alternates.write_bytes(objects_of(lender))
        entries = {path: self.tree.entries[path] for path in unknown}
        ids = "".join(f"{entry.split()[1]}\n" for entry in entries.values()).encode()
        answers = self.git(
            "cat-file", "--batch-check=%(objectname)", "--buffer", index=self.tree.index, stdin=ids
        )
        answered = zip(entries, answers.splitlines(), strict=True)
        if missing := [path for path, answer in answered if answer.endswith(b" missing")]:
            self._add(missing, self.new_path(), store=True)
        self._commit_for_agents()
        for pack in (self.files / ".git/objects/pack").iterdir():
            os.link(pack, self.store / "objects/pack" / pack.name)  # Agents only ever get copies of it.
        alternates.unlink()

    def _commit_for_agents(self) -> None:
        """Give the files a `.git` with one commit, so that agents can use git. The harness never reads it."""
        repository = self.files / ".git"
        remove_tree(repository)
        make_repository(repository, "checkStat = minimal\ntrustctime = false\n")
        (repository / "info/attributes").write_text(AGENTS_ATTRIBUTES)
        signature = "Pairtrial <pairtrial@localhost> 946684800 +0000"
        commit = f"tree {self.tree.id}\nauthor {signature}\ncommitter {signature}\n\nStarting files\n"
        commit_id = self.store_object(b"commit", commit.encode())
        head = f"{commit_id}\n".encode()
        flags = ("--quiet", "--revs", "--window=0", "--compression=1")
        self.git("pack-objects", *flags, repository / "objects/pack/pack", index=self.tree.index, stdin=head)
        (repository / "refs/heads/main").write_bytes(head)
        shutil.copy2(self.tree.index, repository / "index")


def _quote_header(header: re.Match[bytes]) -> bytes:
    """Quote both names, or `git apply` cannot read git's own header for a folder whose name ends in a space."""
    half = len(header[1]) // 2
    return b'diff --git "%b" "%b"' % (header[1][:half], header[1][half + 1 :])
