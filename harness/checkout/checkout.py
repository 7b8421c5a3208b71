"""Checkouts, forks and patches.

The harness keeps its own git store and indexes outside every checkout, and lists and reads files itself,
so nothing that an agent does to `.git`, `.gitignore` or `.gitattributes` changes what is seen. Git runs
only when something has changed. Every function here blocks, so call it from a worker thread.
"""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import stat
import threading
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.checkout.copying import copy_folder
from harness.checkout.git import (
    NO_CONVERSION_ATTRIBUTES,
    GitFailed,
    git,
    git_with_output_cap,
    join_paths,
    make_repository,
    split_paths,
)
from harness.checkout.laid_files import LaidFile, is_laid, lay
from harness.checkout.line_merge import merge_lines
from harness.checkout.litter import Kind, is_log
from harness.checkout.patch import without_files
from harness.checkout.recycling.inventory import Inventory, Touched, with_parents
from harness.checkout.recycling.refill import refill
from harness.checkout.recycling.spares import Spares
from harness.checkout.repositories import objects_of
from harness.checkout.scan import FileScanner, FileStatus, Listing
from harness.checkout.scan import PatchTooLarge as PatchTooLarge
from harness.checkout.shed import folders_above, outermost, shed
from harness.host import SandboxFault, read_plain_file
from harness.host import remove_tree as remove_tree

MAX_PATCH_BYTES = 16 * 2**20
MAX_CHANGED_BYTES = 64 * 2**20
"""The limit on the total size of the files that a patch adds or changes."""
MAX_NEW_FILES = 100_000

_HEADER_BYTES = 150
"""About how much of a patch each file takes, beside its content and its path, which appears three times."""
_ABSENT = f"0 {'0' * 40}"
"""The index entry that tells git to remove a path."""
_PLAIN_FILE = "100"
"""The start of the index entry of a file that is not a link."""
_SPACED_HEADER = re.compile(rb"^diff --git (a/.* /.*)$", re.MULTILINE)


class PatchRejected(Exception):
    """A patch does not apply."""


@dataclass(frozen=True)
class Patch:
    """A diff in git's binary format, and the paths that it changes."""

    content: bytes
    paths: list[str]
    left_out: Mapping[str, Kind] = field(default_factory=dict)
    """The new files and folders that are no part of it, with the reason. A folder's path ends in a slash."""


@dataclass
class _Changes:
    """How a checkout differs from its origin."""

    entries: dict[str, str]
    """The new index entry of each path."""
    left_out: dict[str, Kind]
    new_bytes: int = 0
    """About how much of a patch the new files take."""


@dataclass(frozen=True)
class Tree:
    """A state of the files, held in the store."""

    id: str
    index: Path
    entries: Mapping[str, str]
    """The mode and blob ID of each file, by path."""


@dataclass(frozen=True)
class Unmerged:
    """The files of a fork that conflicted. They are in the store, so they outlast the fork."""

    base: Tree
    theirs: Tree
    paths: list[str]


@dataclass(frozen=True)
class PartialMerge:
    """The result of a merge by file."""

    merged: list[str]
    unmerged: Unmerged
    diff: bytes
    """The fork's changes to the files that conflicted."""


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
    ) -> None:
        """Take over the folder `files`. `home` is for the store and the checkouts; the caller removes it.

        Paths in `tracked` count even if an ignore rule matches them. With `keeps_litter`, patches hold
        new environments, caches and logs too, because making one may be the task. With `spares`, the checkouts
        of a large repository are recycled. `lender` is a repository that has most of the files already.
        """
        self.files = files.resolve()
        self.home = home
        self.keeps_litter = keeps_litter
        self.store = home / "store"
        make_repository(self.store, "bare = true\nlooseCompression = 0\n")
        (self.store / "info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)
        self.scanner = FileScanner(self.files, self.store, tracked)
        index = self.new_path()
        paths = self.scanner.starting_paths
        self._add(paths, index, store=not lender)
        self.tree = self.tree_in(index, "--missing-ok")
        if lender:
            self._commit_by_borrowing(lender)
        else:
            self._commit_for_agents()
        self.spares = spares if spares and spares.serve(len(paths)) else None
        self.counted = [*self.scanner.starting_folders, *paths]
        """The files and folders in which a change counts."""
        self._inventory: Inventory | None = None
        self._listing = threading.Lock()

    def inventory(self) -> Inventory:
        """Return all that the starting files hold. They must not change after their first checkout."""
        with self._listing:
            self._inventory = self._inventory or Inventory.of_starting_files(self.files, self.tree.entries)
        return self._inventory

    def checkout(self, laid: Mapping[str, LaidFile] | None = None, for_agents: bool = False) -> "Checkout":
        """Return a new checkout. The files in `laid` are put in it, and are no change there or in a fork.

        One that is `for_agents` must never be given gold or hidden tests, and is not made from one that was.
        """
        checkout = Checkout(self, None, self.tree, frozenset(laid or ()), for_agents)
        if laid:
            lay(laid, checkout.path, self.tree.entries)
        return checkout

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

    def tree_in(self, index: Path, *flags: str) -> Tree:
        """Store the tree that an index describes, and return it."""
        rows = [row.split("\t", 1) for row in split_paths(self.git("ls-files", "-sz", index=index))]
        entries = {path: entry.removesuffix(" 0") for entry, path in rows}
        return Tree(self.write_tree(index, *flags), index, entries)

    def tree_after(self, patches: Iterable[bytes]) -> Tree:
        """Return the tree that these patches, one after another, make of the files, or raise PatchRejected."""
        index = self.copy_index(self.tree)
        try:
            for patch in patches:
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

    def _add(self, paths: list[str], index: Path, store: bool) -> None:
        flags = ["--add"] if store else ["--add", "--info-only"]
        self.git("update-index", *flags, "-z", "--stdin", index=index, at=self.files, stdin=join_paths(paths))

    def _commit_by_borrowing(self, lender: Path) -> None:
        """Make the agents' commit from the lender's compressed files, which is far quicker than compressing them.

        Only the objects of the starting files are taken, and the lender is neither written to nor needed again.
        """
        alternates = self.store / "objects/info/alternates"
        alternates.parent.mkdir(exist_ok=True)
        alternates.write_bytes(objects_of(lender))
        entries = self.tree.entries
        ids = "".join(f"{entry.split()[1]}\n" for entry in entries.values()).encode()
        answers = self.git(
            "cat-file", "--batch-check=%(objectname)", "--buffer", index=self.tree.index, stdin=ids
        )
        answered = zip(entries, answers.splitlines(), strict=True)
        if missing := [path for path, answer in answered if answer.endswith(b" missing")]:
            self._add(missing, self.new_path(), store=True)
        self._commit_for_agents()
        shutil.copytree(self.files / ".git/objects/pack", self.store / "objects/pack", dirs_exist_ok=True)
        alternates.unlink()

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

    def __init__(
        self,
        starting_files: StartingFiles,
        parent: "Checkout | None",
        origin: Tree,
        laid: frozenset[str],
        for_agents: bool,
        touched: Collection[str] = (),
    ) -> None:
        """Copy the starting files, or else `parent`, in which the paths `touched` have changed."""
        self.starting_files = starting_files
        self.origin = origin
        self._laid = laid
        self.path = starting_files.new_path() / "files"
        self.path.mkdir(parents=True)
        self._for_agents = for_agents
        self._inventory: Inventory | None = None
        """What the folder held at first, if it is to be recycled. Scans then pass over untouched folders."""
        if starting_files.spares:
            source = (parent and parent._inventory) or starting_files.inventory()
            spare = starting_files.spares.take(source, for_agents)
            self._inventory, errors = refill(self.path, source, touched, spare, for_agents)
        else:
            errors = copy_folder(
                parent.path if parent else starting_files.files, self.path, len(origin.entries)
            )
        # A fork tolerates errors, since its parent's processes may remove files during the copy.
        # A file that was not copied does not count as changed.
        if errors and not parent:
            raise SandboxFault(f"a checkout could not be copied: {errors}")
        self._always_scanned = self._unlike_starting_files()
        self._first_scan = self._scan(skip_litter=True, touched={} if self._inventory else None)
        self.last_scan = self._first_scan
        self._latest: tuple[dict[str, str], Tree] = {}, origin
        """The changes at the last snapshot, and the tree that they made."""
        self._patches = {origin.id: b""}
        self._left_in_forks: dict[str, Kind] = {}
        """What the merged forks left out."""

    def changed(self) -> list[str]:
        """Return the paths that have changed since this checkout was made, litter included."""
        return sorted(self._changes(skip_litter=False).entries)

    def touched(self) -> Touched | None:
        """Return the starting files and folders that may have changed, or None if only a scan can tell."""
        return self._inventory.touched(self.starting_files.counted) if self._inventory else None

    def snapshot(self, allowance: int = MAX_CHANGED_BYTES, touched: Touched | None = None) -> Tree:
        """Store the files as they are now, and return their tree, whose index lasts until the next is made.

        Litter is left out, and so are new files until the rest take at most `allowance` bytes. A caller
        that has just asked what is `touched` can pass that in.
        """
        return self._tree_with(self._changes(allowance, touched=touched).entries)

    def move_to(self, tree: Tree, allowance: int = MAX_CHANGED_BYTES) -> None:
        """Change the files that `snapshot` would hold to those of `tree`, or raise PatchRejected."""
        now = self.snapshot(allowance)
        if now.id != tree.id:
            self.apply(self.starting_files.diff(now.id, tree.id, 4 * MAX_CHANGED_BYTES))

    def patch(self, without: Collection[str] = ()) -> Patch:
        """Return what has changed since this checkout was made, apart from litter and the paths in `without`.

        New files are left out until the patch fits. Raise PatchTooLarge if it does not fit without them.
        """
        allowance = MAX_CHANGED_BYTES
        while True:
            changes = self._changes(allowance)
            entries = {path: entry for path, entry in changes.entries.items() if path not in without}
            try:
                content = self._diff_to(self._tree_with(entries))
            except PatchTooLarge:
                if not changes.new_bytes:
                    raise
                allowance = min(changes.new_bytes, MAX_PATCH_BYTES) * 3 // 4
            else:
                from_forks = {path: kind for path, kind in self._left_in_forks.items() if path not in entries}
                return Patch(content, sorted(entries), from_forks | changes.left_out)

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
        touched = self._inventory.touched() if self._inventory else None
        now = self.snapshot(touched=touched)
        origin = replace(now, index=self.starting_files.copy_index(now))
        return Checkout(self.starting_files, self, origin, self._laid, self._for_agents, touched or ())

    def merge(self, forks: Sequence["Checkout"]) -> list[str]:
        """Bring in the changes of all the forks. If any conflict, change nothing and return their paths."""
        patches = [fork.patch() for fork in forks]
        if any(patch.content for patch in patches):
            own = self._changes()
            before = self._tree_with(own.entries)
            patches = self._without_contested_logs(before, forks, patches)
            if conflicts := self._merge(before, [patch for patch in patches if patch.content], own.left_out):
                return conflicts
        for patch in patches:
            self._left_in_forks |= patch.left_out
        return []

    def merge_by_file(self, fork: "Checkout") -> PartialMerge:
        """Bring in each of the fork's files that does not conflict, and leave the others as they are."""
        [patch] = self._without_contested_logs(self.snapshot(), [fork], [fork.patch()])
        conflicts = sorted(self._merge_groups(patch, _groups(patch.paths))) if patch.content else []
        self._left_in_forks |= patch.left_out
        merged = sorted(set(patch.paths) - set(conflicts))
        theirs = fork.snapshot() if conflicts else fork.origin
        diff = without_files(patch.content, set(merged)) if conflicts else b""
        return PartialMerge(merged, Unmerged(fork.origin, theirs, conflicts), diff)

    def take(self, unmerged: Unmerged, markers: bool) -> list[str]:
        """Write the files that conflicted, and return the paths that were written. See `Workspace.take`."""
        written = []
        for group in _groups(unmerged.paths):
            before = self.snapshot()
            entries = {path: self._taken_entry(path, before, unmerged, markers) for path in group}
            if None in entries.values():
                continue
            index = self.starting_files.copy_index(before)
            rows = sorted(f"{entry}\t{path}" for path, entry in entries.items())  # removals come first
            self.starting_files.git("update-index", "-z", "--index-info", index=index, stdin=join_paths(rows))
            after = self.starting_files.write_tree(index)
            with contextlib.suppress(PatchRejected):
                self.apply(self.starting_files.diff(before.id, after, MAX_CHANGED_BYTES))
                written += group
        return sorted(written)

    def remove(self) -> None:
        if self._inventory and self.starting_files.spares and self.path.exists():
            self.starting_files.spares.keep(self._inventory, self._for_agents)
        remove_tree(self.path.parent)

    def _merge_groups(self, patch: Patch, groups: list[list[str]]) -> list[str]:
        """Merge what the patch does to each group of paths, and return the paths of the groups that conflict.

        If git does not say which files conflict, the groups are halved until each such file is alone.
        """
        paths = [path for group in groups for path in group]
        others = set(patch.paths) - set(paths)
        part = Patch(without_files(patch.content, others) if others else patch.content, paths)
        own = self._changes()
        suspects = set(self._merge(self._tree_with(own.entries), [part], own.left_out))
        if not suspects:
            return []
        if len(groups) == 1:
            return paths
        clean = [group for group in groups if suspects.isdisjoint(group)]
        if 0 < len(clean) < len(groups):  # Git has named the files that conflict.
            named = [path for group in groups if not suspects.isdisjoint(group) for path in group]
            return named + self._merge_groups(part, clean)
        half = len(groups) // 2
        return self._merge_groups(part, groups[:half]) + self._merge_groups(part, groups[half:])

    def _taken_entry(self, path: str, own: Tree, unmerged: Unmerged, markers: bool) -> str | None:
        """Return the index entry that taking a path gives it, or None if its conflict cannot be marked."""
        base, ours, theirs = (tree.entries.get(path) for tree in (unmerged.base, own, unmerged.theirs))
        if ours and theirs and ours.startswith(_PLAIN_FILE) and theirs.startswith(_PLAIN_FILE):
            versions = [self._content(entry) if entry else b"" for entry in (base, ours, theirs)]
            content = merge_lines(*versions, markers=markers, home=self.starting_files.home)
            if content is not None:
                mode = (ours if base and base.split()[0] == theirs.split()[0] else theirs).split()[0]
                return f"{mode} {self.starting_files.store_object(b'blob', content)}"
        return None if markers else theirs or _ABSENT

    def _content(self, entry: str) -> bytes:
        return self.starting_files.git("cat-file", "blob", entry.split()[1], index=self.origin.index)

    def _without_contested_logs(
        self, own: Tree, forks: Sequence["Checkout"], patches: list[Patch]
    ) -> list[Patch]:
        """Take from each fork's patch the new logs that another side wrote too, so that they cause no conflict."""
        if self.starting_files.keeps_litter:
            return patches
        old_paths = self.starting_files.scanner.old_paths
        written: set[str] = set()
        result = []
        for fork, patch in zip(forks, patches, strict=True):
            logs = {path for path in patch.paths if path not in old_paths and is_log(path)}
            contested: dict[str, Kind] = {
                path: "log"
                for path in logs
                if path in written or own.entries.get(path) != fork.origin.entries.get(path)
            }
            written |= logs
            if contested:
                patch = fork.patch(without=contested)
            result.append(Patch(patch.content, patch.paths, {**patch.left_out, **contested}))
        return result

    def _merge(self, before: Tree, patches: list[Patch], left_out: Collection[str]) -> list[str]:
        """Apply the patches to these files, whose tree is `before`, and return the paths that conflict."""
        starting_files = self.starting_files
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
        paths = {path for patch in patches for path in patch.paths}
        # The forks may pass the limit together. What does not fit is left out of this checkout's own patch.
        most = MAX_CHANGED_BYTES * len(patches)
        content = starting_files.diff(before.id, starting_files.write_tree(merged), most)
        for path in paths:
            if path in left_out and path not in before.entries:  # Git would refuse to write over it.
                remove_tree(self.path / path)
        try:
            self.apply(content)
        except PatchRejected:
            return sorted(paths)
        return []

    def _tree_with(self, changes: dict[str, str]) -> Tree:
        """Store the origin with these changes, and return the tree."""
        if changes != self._latest[0]:
            index = self.starting_files.copy_index(self.origin)
            rows = sorted(f"{entry}\t{path}" for path, entry in changes.items())  # removals come first
            self.starting_files.git("update-index", "-z", "--index-info", index=index, stdin=join_paths(rows))
            updated = {**self.origin.entries, **changes}
            entries = {path: entry for path, entry in updated.items() if entry != _ABSENT}
            outdated = self._latest[1]
            self._latest = changes, Tree(self.starting_files.write_tree(index), index, entries)
            if outdated is not self.origin:  # An index lists every file, and there is one for each edit.
                outdated.index.unlink(missing_ok=True)
        return self._latest[1]

    def _diff_to(self, tree: Tree) -> bytes:
        if tree.id not in self._patches:
            content = self.starting_files.diff(self.origin.id, tree.id, MAX_PATCH_BYTES)
            self._patches = {self.origin.id: b"", tree.id: content}
        return self._patches[tree.id]

    def _unlike_starting_files(self) -> set[str]:
        """Return the paths at or under which the folder began with more or less than starting files."""
        if not self._inventory:
            return set()
        old_paths = self.starting_files.scanner.old_paths
        empty = [
            folder for folder in self.starting_files.scanner.starting_folders if f"{folder}/" not in old_paths
        ]
        every_path = self._inventory.statuses.keys() | self.starting_files.inventory().statuses.keys()
        return with_parents([*empty, *(every_path - self._inventory.contents.keys())])

    def _first_status(self, path: str) -> FileStatus | None:
        """Return the status that a file had when this checkout was made, if it counted then."""
        if path in self._first_scan.files or not self._inventory or path in self._always_scanned:
            return self._first_scan.files.get(path)
        is_old = path in self.starting_files.tree.entries and path not in self._laid
        return FileStatus(*self._inventory.statuses[path]) if is_old else None

    def _scan(self, skip_litter: bool, touched: Touched | None) -> Listing:
        """List the files, without those that the arm has laid in, or the folders in which nothing is `touched`."""
        only = None if touched is None else self._always_scanned | with_parents(touched)
        listing = self.starting_files.scanner.scan(
            self.path, skip_litter and not self.starting_files.keeps_litter, only
        )
        if self._laid:
            listing.files = {
                path: status for path, status in listing.files.items() if not is_laid(path, self._laid)
            }
        return listing

    def _changes(
        self, allowance: int = MAX_CHANGED_BYTES, skip_litter: bool = True, touched: Touched | None = None
    ) -> _Changes:
        """Compare the files with the origin. New files are left out until they take at most `allowance` bytes."""
        scanner = self.starting_files.scanner
        touched = self.touched() if touched is None else touched
        now = self.last_scan = self._scan(skip_litter, touched)
        known = self.origin.entries
        changes = _Changes(dict.fromkeys(self._removed(now, touched or {}), _ABSENT), now.left_out)
        bytes_left = MAX_CHANGED_BYTES
        new_files = {}
        for path, status in now.files.items():
            first = self._first_status(path)
            # A second write within the same clock tick leaves the status unchanged, so such a file is read.
            if status == first and status.mtime != status.ctime:
                continue
            if path not in scanner.old_paths:
                new_files[path] = status
            elif status.size <= bytes_left:
                if (entry := self._entry(path, status)) != known.get(path, _ABSENT):
                    changes.entries[path] = entry
                    bytes_left -= status.size
            elif not (
                first and first.size == status.size and self._large_entry(path, status) == known.get(path)
            ):
                raise PatchTooLarge(f"changed files pass the limit of {MAX_CHANGED_BYTES:,} bytes at {path}")
        self._add_what_fits(changes, new_files, min(allowance, bytes_left), now)
        return changes

    def _removed(self, now: Listing, touched: Touched) -> list[str]:
        """Return the origin's files that are gone. One that has only become litter stays as it was."""
        return [
            path
            for path in {**self._first_scan.files, **touched}
            if path not in now.files
            and self._first_status(path)
            and path in self.origin.entries
            and now.left_out.keys().isdisjoint([path, *folders_above(path)])
        ]

    def _add_what_fits(
        self, changes: _Changes, new_files: dict[str, FileStatus], allowance: int, now: Listing
    ) -> None:
        """Add the new files to `changes`, except for those that must go for the rest to be within the limits."""
        old_paths = self.starting_files.scanner.old_paths
        given_up = shed(dict.fromkeys(new_files, 1), MAX_NEW_FILES, old_paths)
        sizes = {
            path: status.size + _HEADER_BYTES + 3 * len(path)
            for path, status in new_files.items()
            if path not in given_up
        }
        given_up |= shed(sizes, allowance, old_paths)
        if given_up:
            changes.left_out |= dict.fromkeys(outermost(given_up, now.files, old_paths), "too_large")
        for path, status in new_files.items():
            if path in given_up:
                continue
            if (entry := self._entry(path, status)) != self.origin.entries.get(path, _ABSENT):
                changes.entries[path] = entry
                changes.new_bytes += sizes[path]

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


def _groups(paths: list[str]) -> list[list[str]]:
    """Group the paths that can only change together: a file, and the files of a folder that has its name."""
    known = set(paths)
    groups: dict[str, list[str]] = {}
    for path in paths:
        names = [folder.rstrip("/") for folder in folders_above(path)]
        groups.setdefault(next((name for name in names if name in known), path), []).append(path)
    return list(groups.values())


def _quote_header(header: re.Match[bytes]) -> bytes:
    """Quote both names, or `git apply` cannot read git's own header for a folder whose name ends in a space."""
    half = len(header[1]) // 2
    return b'diff --git "%b" "%b"' % (header[1][:half], header[1][half + 1 :])


def _git_mode(status: FileStatus) -> str:
    if stat.S_ISLNK(status.mode):
        return "120000"
    return "100755" if status.mode & stat.S_IXUSR else "100644"
