"""Rebuilds a run's workspaces from the changes in its record."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from anyio.to_thread import run_sync

from harness.agents.workspace import MAIN
from harness.checkout.applying.drift import recorded_tree
from harness.checkout.merging import Unmerged
from harness.checkout.scan import PatchTooLarge
from harness.checkout.starting_files import PatchRejected, StartingFiles, Tree
from harness.ledger.run_events import Acted, FilesChanged, RunEvent
from harness.runtime.checkouts import Checkouts
from harness.runtime.file_history import FileHistory


class CannotRestore(Exception):
    """The record lacks some of a workspace's files. The message says why."""


@dataclass(frozen=True)
class RecordedFiles:
    """A workspace's files, as the patches that make them from the starting files."""

    origin: tuple[bytes, ...] = ()
    now: tuple[bytes, ...] = ()
    missing: str | None = None

    def trees(self, starting_files: StartingFiles) -> tuple[Tree, Tree]:
        """Return the workspace as it was made, and as it is. This blocks."""
        if self.missing:
            raise CannotRestore(self.missing)
        return recorded_tree(starting_files, self.origin), recorded_tree(starting_files, self.now)


@dataclass
class RecordedWorkspaces:
    """Every workspace of a run after some of its events, whether or not it has been deleted."""

    files: dict[str, RecordedFiles] = field(default_factory=lambda: {MAIN: RecordedFiles()})
    unmerged: dict[str, tuple[RecordedFiles, list[str]]] = field(default_factory=dict)
    """For each fork whose merge held files back, the fork as it then was, and those not taken since."""

    @classmethod
    def after(cls, record: Sequence[RunEvent]) -> "RecordedWorkspaces":
        workspaces = cls()
        for event in record:
            workspaces._take(event)
        return workspaces

    def _take(self, event: RunEvent) -> None:
        match event:
            case FilesChanged(workspace=name):
                before = self.files[name]
                now = (*before.now, event.patch) if event.patch else before.now
                self.files[name] = replace(before, now=now, missing=event.missing)
            case Acted(action="fork", arguments=[name]):
                parent = self.files[event.workspace]
                self.files[name] = replace(parent, origin=parent.now)
                self.unmerged.pop(name, None)
            case Acted(action="merge", by_file=True, arguments=[name]) if event.paths:
                self.unmerged[name] = self.files[name], event.paths
            case Acted(action="take", arguments=[name, _]) if name in self.unmerged:
                files, paths = self.unmerged[name]
                self.unmerged[name] = files, [path for path in paths if path not in event.merged]


async def restore(
    record: Sequence[RunEvent], forks: Collection[str], checkouts: Checkouts, history: FileHistory
) -> None:
    """Turn a new main checkout into the record's, and make these forks again. Raise CannotRestore."""
    recorded = RecordedWorkspaces.after(record)
    main = checkouts[MAIN]
    try:
        for name, (files, paths) in recorded.unmerged.items():
            if paths:
                base, theirs = await run_sync(files.trees, main.starting_files)
                checkouts.unmerged[name] = Unmerged(base, theirs, paths)
        for name in (*forks, MAIN):
            origin, now = await run_sync(recorded.files[name].trees, main.starting_files)
            if name != MAIN:
                await run_sync(main.move_to, origin)
                await checkouts.fork(MAIN, name)
            await run_sync(checkouts[name].move_to, now)
            history.go_on_from(name, now)
    except (PatchRejected, PatchTooLarge) as error:
        raise CannotRestore(f"its recorded changes do not apply: {error}") from None
