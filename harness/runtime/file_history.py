"""Writes each change to a run's workspaces to the ledger, so that a later attempt can have the same files."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from harness.checkout.change_log import ChangeLog
from harness.checkout.checkout import MAX_PATCH_BYTES
from harness.checkout.scan import PatchTooLarge
from harness.checkout.starting_files import PatchRejected, Tree
from harness.host import SandboxFault
from harness.ledger.run_events import Acted, FilesChanged, RunEvent
from harness.runtime.checkouts import Checkouts
from harness.runtime.clock import Clock

MAX_RECORDED_BYTES = 64 * 2**20
"""An attempt that has changed more than this, in all its steps, goes on without its changes being recorded."""
_FEW_FILES = 300
"""So few files are checked sooner than a thread could be woken."""
_TOO_MUCH = f"its steps changed over {MAX_RECORDED_BYTES // 2**20} MB of files"


class FileHistory:
    """Records a workspace's changes just before the event of the step that made them, off the run's clock.

    A failure to record never harms the run. It is noted, and only keeps the run from being resumed there.
    """

    def __init__(self, checkouts: Checkouts, clock: Clock, record: Callable[[RunEvent], None]) -> None:
        self._checkouts = checkouts
        self._clock = clock
        self._record = record
        self._logs: dict[str, ChangeLog] = {}
        self._missing: dict[str, str | None] = {}
        self._locks: defaultdict[str, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))
        self._bytes_left = MAX_RECORDED_BYTES

    def go_on_from(self, workspace: str, tree: Tree) -> None:
        """Note that a workspace has been restored, and that the ledger holds these files for it."""
        self._logs[workspace] = ChangeLog(self._checkouts[workspace], tree)

    async def record_changes(self, workspace: str) -> None:
        """Record what has changed. The caller must record its own event before it awaits anything more."""
        if self._has_nothing_to_record(workspace):
            return
        with anyio.CancelScope(shield=True):
            async with self._locks[workspace]:
                await self._record_changes(workspace)

    @asynccontextmanager
    async def around(self, action: Acted) -> AsyncIterator[None]:
        """Record the changes that bear on an action. The same rule holds for the caller."""
        workspace = action.workspace
        if action.action == "fork":
            async with self._locks[workspace]:
                await self._record_changes(workspace)
                yield
                self._missing[action.arguments[0]] = self._missing.get(workspace)
        elif action.action in ("merge", "take"):
            for fork in action.arguments if action.by_file else ():  # Its files outlast it, if they conflict.
                await self.record_changes(fork)
            async with self._locks[workspace]:
                yield
                await self._record_changes(workspace)
        else:
            yield
            if action.action == "run":
                await self.record_changes(workspace)

    async def undo(self, workspace: str) -> None:
        """Take back what has changed since the last record, as far as that can be done."""
        async with self._locks[workspace]:
            with self._clock.waiting(), suppress(PatchRejected, PatchTooLarge, SandboxFault, OSError):
                await self._checkouts.in_thread(workspace, self._log_of(workspace).undo)

    def forget(self, workspace: str) -> None:
        self._logs.pop(workspace, None)

    def _log_of(self, workspace: str) -> ChangeLog:
        if workspace not in self._logs:
            self.go_on_from(workspace, self._checkouts[workspace].origin)
        return self._logs[workspace]

    def _has_nothing_to_record(self, workspace: str) -> bool:
        """Most steps change no file, and in a small checkout that can be seen without waiting for anything."""
        log = self._logs.get(workspace)
        if log is None or log.size > _FEW_FILES or self._locks[workspace].locked():
            return False
        if self._missing.get(workspace) or self._bytes_left <= 0 or self._checkouts.disk.crowded_out:
            return False
        try:
            return log.is_unchanged() and not log.holds_a_stash()
        except OSError:
            return False

    async def _record_changes(self, workspace: str) -> None:
        if workspace not in self._checkouts:
            return
        with self._clock.waiting():
            patch, missing = await self._changes(workspace)
        if self._checkouts.disk.crowded_out:
            missing = "some of its files were deleted to make room on the disk"
        if patch or missing != self._missing.get(workspace):
            self._missing[workspace] = missing
            self._record(FilesChanged(workspace=workspace, patch=patch, missing=missing))

    async def _changes(self, workspace: str) -> tuple[bytes, str | None]:
        """Return a workspace's changes, and why they are not all of its work, if they are not."""
        if self._bytes_left <= 0:
            return b"", _TOO_MUCH
        log = self._log_of(workspace)
        patch = b""
        try:
            if log.size > _FEW_FILES or not log.is_unchanged():
                with anyio.CancelScope(shield=True):
                    patch = await self._checkouts.in_thread(workspace, log.next_patch)
        except PatchTooLarge:
            self._bytes_left -= MAX_PATCH_BYTES
            return b"", "one step changed more than a patch can hold"
        except (SandboxFault, OSError) as error:
            return b"", f"its files could not be read: {error}"
        self._bytes_left -= len(patch)
        return patch, "it had work in a git stash" if log.holds_a_stash() else None
