"""A checkout or a fork, and what has changed in it.

The harness lists and reads files itself, so nothing that an agent does to `.git`, `.gitignore` or
`.gitattributes` changes what is seen. Git runs only when something has changed. Every function here blocks.
"""

import contextlib
import os
import stat
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from harness.checkout.applying.folders import leftovers_in_the_way
from harness.checkout.copying import copy_folder
from harness.checkout.dates import date_layers, is_compiled
from harness.checkout.git import GitFailed
from harness.checkout.laid_files import LaidFile, is_laid, lay
from harness.checkout.litter import Kind
from harness.checkout.patch import parse_patch
from harness.checkout.recycling.inventory import Inventory, Touched, with_parents
from harness.checkout.recycling.refill import refill
from harness.checkout.recycling.watch import Watch
from harness.checkout.scan import FileStatus, Listing, PatchTooLarge
from harness.checkout.shed import folders_above, outermost, shed
from harness.checkout.starting_files import ABSENT, PatchRejected, StartingFiles, Tree
from harness.host import SandboxFault, read_plain_file, remove_tree

MAX_PATCH_BYTES = 16 * 2**20
MAX_CHANGED_BYTES = 64 * 2**20
"""The limit on the total size of the files that a patch adds or changes."""
MAX_NEW_FILES = 100_000

_HEADER_BYTES = 150
"""About how much of a patch each file takes, beside its content and its path, which appears three times."""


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


class Checkout:
    """A folder that agents work in, and the tree that it began as."""

    def __init__(
        self,
        starting_files: StartingFiles,
        parent: "Checkout | None",
        origin: Tree,
        laid: frozenset[str],
        for_agents: bool,
        touched: Collection[str] | None = None,
    ) -> None:
        """Copy the starting files, or else `parent`, in which the paths `touched` have changed."""
        self.starting_files = starting_files
        self.origin = origin
        self._laid = laid
        self.path = starting_files.new_path() / "files"
        self.path.mkdir(parents=True)
        self.made_ns = time.time_ns()
        self._for_agents = for_agents
        self._inventory: Inventory | None = None
        """What the folder held at first, if it is to be recycled. Scans then pass over untouched folders."""
        self._watch: Watch | None = None
        if starting_files.spares:
            source = (parent and parent._inventory) or starting_files.inventory()
            spare = starting_files.spares.take(source, for_agents)
            self._inventory, errors = refill(self.path, source, touched, spare, for_agents)
            self._watch = Watch(self._inventory)
        else:
            errors = copy_folder(parent.path if parent else starting_files.files, self.path)
        # A fork tolerates errors, since its parent's processes may remove files during the copy.
        # A file that was not copied does not count as changed.
        if errors and not parent:
            self.remove()
            raise SandboxFault(f"a checkout could not be copied: {errors}")
        self._always_scanned = self._unlike_starting_files()
        self._first_scan = self._scan(skip_litter=True, touched={} if self._inventory else None)
        self.last_scan = self._first_scan
        self._latest: tuple[dict[str, str], Tree] = {}, origin
        """The changes at the last snapshot, and the tree that they made."""
        self._patches = {origin.id: b""}
        self.left_in_forks: dict[str, Kind] = {}
        """What the merged forks left out."""

    def changed(self) -> list[str]:
        """Return the paths that have changed since this checkout was made, litter included."""
        return sorted(self._changes(skip_litter=False).entries)

    def touched(self) -> Touched | None:
        """Return the starting files and folders that may have changed, or None if only a scan can tell."""
        if not self._watch:
            return None
        counted = self.starting_files.counted
        return {path: status for path, status in self._watch.touched().items() if path in counted}

    def look_at_all_next(self) -> None:
        """Make the next search for changes read every file's status, whatever the kernel has reported."""
        if self._watch:
            self._watch.read_all_next()

    def snapshot(self, allowance: int = MAX_CHANGED_BYTES, touched: Touched | None = None) -> Tree:
        """Store the files as they are now, and return their tree, whose index lasts until the next is made.

        Litter is left out, and so are new files until the rest take at most `allowance` bytes. A caller
        that has just asked what is `touched` can pass that in.
        """
        return self._tree_with(self._changes(allowance, touched=touched).entries)

    def snapshot_and_rest(self) -> tuple[Tree, Collection[str]]:
        """Return a snapshot, and the new files and folders that it leaves out."""
        changes = self._changes()
        return self._tree_with(changes.entries), changes.left_out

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
                from_forks = {path: kind for path, kind in self.left_in_forks.items() if path not in entries}
                return Patch(content, sorted(entries), from_forks | changes.left_out)

    def apply(self, patch: bytes) -> None:
        """Apply a patch, or raise PatchRejected.

        One that does not fit changes nothing. One that fits but cannot be written may be applied in part.
        """
        if not patch:
            return
        files = parse_patch(patch)
        if leftovers := leftovers_in_the_way(self.path, files, self.origin.entries):
            self._git_apply(patch, "--check")
            for leftover in leftovers:
                remove_tree(leftover)
        self._git_apply(patch)
        if self._for_agents:
            # A patch has no dates, so a stale build product would look as new as its source.
            paths = {file.path for file in files}
            compiled = {path for path in paths if is_compiled(self.path, path)}
            if compiled:
                date_layers(self.path, [compiled, paths - compiled])

    def fork(self) -> "Checkout":
        """Return a copy whose changes are counted from the present state of this checkout."""
        touched = self._watch.touched() if self._watch else None
        now = self.snapshot(touched=touched)
        origin = replace(now, index=self.starting_files.copy_index(now))
        return Checkout(self.starting_files, self, origin, self._laid, self._for_agents, touched)

    def remove(self) -> None:
        if self._watch and self._inventory and self.starting_files.spares:
            if not self._for_agents:  # A run asks for this itself, once its processes have ended.
                self._watch.read_all_next()
            with contextlib.closing(self._watch):
                self.starting_files.spares.keep(self._inventory, self._watch.touched, self._for_agents)
        remove_tree(self.path.parent)

    def _git_apply(self, patch: bytes, *flags: str) -> None:
        try:
            self.starting_files.git(
                "apply", "--whitespace=nowarn", *flags, index=self.origin.index, at=self.path, stdin=patch
            )
        except GitFailed as error:
            raise PatchRejected(str(error)) from None

    def _tree_with(self, changes: dict[str, str]) -> Tree:
        """Store the origin with these changes, and return the tree."""
        if changes != self._latest[0]:
            index = self.starting_files.index_with(self.origin, changes)
            updated = {**self.origin.entries, **changes}
            entries = {path: entry for path, entry in updated.items() if entry != ABSENT}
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
        changes = _Changes(dict.fromkeys(self._removed(now, touched or {}), ABSENT), now.left_out)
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
                if (entry := self._entry(path, status)) != known.get(path, ABSENT):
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
            if (entry := self._entry(path, status)) != self.origin.entries.get(path, ABSENT):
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
            return ABSENT
        blob = self.starting_files.store_object(b"blob", content)
        return f"{_git_mode(status)} {blob}"

    def _large_entry(self, path: str, status: FileStatus) -> str:
        """Return the index entry of a large file, without loading it into memory or storing it."""
        id = self.starting_files.git("hash-object", "--no-filters", self.path / path, index=self.origin.index)
        return f"{_git_mode(status)} {id.decode().strip()}"


def check_out(
    starting_files: StartingFiles, laid: Mapping[str, LaidFile] | None = None, for_agents: bool = False
) -> Checkout:
    """Return a new checkout. The files in `laid` are put in it, and are no change there or in a fork.

    One that is `for_agents` must never be given gold or hidden tests, and is not made from one that was.
    """
    checkout = Checkout(starting_files, None, starting_files.tree, frozenset(laid or ()), for_agents)
    if laid:
        lay(laid, checkout.path, starting_files.tree.entries)
    return checkout


def _git_mode(status: FileStatus) -> str:
    if stat.S_ISLNK(status.mode):
        return "120000"
    return "100755" if status.mode & stat.S_IXUSR else "100644"
