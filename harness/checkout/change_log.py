"""Finds what each step does to a checkout, at little cost if that is nothing. Every function here blocks."""

import os
import time

from harness.checkout.checkout import MAX_PATCH_BYTES, Checkout
from harness.checkout.recycling.inventory import TICK_SECONDS, Touched
from harness.checkout.scan import Listing
from harness.checkout.starting_files import Tree

_NEW_FILE_BYTES = MAX_PATCH_BYTES * 3 // 4
"""The most that new files may take. A binary file is a quarter larger in a patch."""


class ChangeLog:
    """Gives a checkout's changes as a series of patches, each from where the last one ended."""

    def __init__(self, checkout: Checkout, logged: Tree) -> None:
        self.checkout = checkout
        self._logged = logged
        self._paths: list[bytes] = []
        self._ctimes: list[int] | None = None
        self._touched: Touched | None = None
        """What was touched at the last patch, in a checkout whose scans leave out all else."""

    @property
    def size(self) -> int:
        """About how many files and folders a check looks at."""
        return max(len(self._paths), len(self.checkout.origin.entries))

    def is_unchanged(self) -> bool:
        """Return whether the files are sure to be as they were logged."""
        return self._ctimes is not None and self._is_unchanged(self.checkout.touched())

    def _is_unchanged(self, touched: Touched | None) -> bool:
        """Any change moves the `ctime` of a file or of its folder, and no process can set that."""
        if self._ctimes is None or touched != self._touched:
            return False
        root = os.open(self.checkout.path, os.O_RDONLY)
        try:
            return [os.lstat(path, dir_fd=root).st_ctime_ns for path in self._paths] == self._ctimes
        except OSError:
            return False
        finally:
            os.close(root)

    def holds_a_stash(self) -> bool:
        """Return whether an agent has put work in a git stash, where no patch can see it."""
        return os.access(f"{self.checkout.path}/.git/refs/stash", os.F_OK)

    def next_patch(self) -> bytes:
        """Return the changes since the last patch. If this raises PatchTooLarge, they go into the next one."""
        touched = self.checkout.touched()
        if self._is_unchanged(touched):
            return b""
        self._ctimes = None
        self._touched = touched
        time.sleep(TICK_SECONDS)  # A later write must not get the same `ctime` as the one just made.
        now = self.checkout.snapshot(_NEW_FILE_BYTES, touched)
        patch = b""
        if now.id != self._logged.id:
            patch = self.checkout.starting_files.diff(self._logged.id, now.id, MAX_PATCH_BYTES)
        self._logged = now
        self._watch(self.checkout.last_scan)
        return patch

    def undo(self) -> None:
        """Put the files back as they were logged, or raise PatchRejected."""
        self.checkout.move_to(self._logged, _NEW_FILE_BYTES)

    def _watch(self, listing: Listing) -> None:
        ctimes = {path: status.ctime for path, status in listing.files.items()} | listing.other_ctimes
        newest = max(ctimes.values(), default=0)
        in_whole_seconds = newest % 10**9 == 0
        self._paths = list(map(os.fsencode, ctimes))
        if newest <= listing.began_ns - (2 * 10**9 if in_whole_seconds else TICK_SECONDS * 1e9):
            self._ctimes = list(ctimes.values())
