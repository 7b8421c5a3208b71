"""A run's checkouts and the shells that are open on them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from harness.agents.workspace import MAIN
from harness.checkout import merging
from harness.checkout.checkout import Checkout, Patch
from harness.checkout.merging import PartialMerge, Unmerged
from harness.concurrency import Result
from harness.host import remove_tree
from harness.runtime.disk.run_disk import RunDisk
from harness.runtime.disk.watch import DiskWatch
from harness.sandbox.base import Mounts, RunSandbox
from harness.sandbox.install.layer import Layer
from harness.sandbox.shell import Shell


class Checkouts:
    """Holds the checkout behind each of a run's workspaces, by the workspace's name."""

    def __init__(
        self,
        run_sandbox: RunSandbox,
        new_main: Callable[[], Checkout],
        new_folder: Callable[[], Path],
        disk: RunDisk,
        disk_watch: DiskWatch,
    ) -> None:
        self.run_sandbox = run_sandbox
        self.new_folder = new_folder
        self.disk = disk
        self.disk_watch = disk_watch
        self._new_main = new_main
        self._checkouts: dict[str, Checkout] = {}
        self.unmerged: dict[str, Unmerged] = {}
        """The files that a merge held back, by the name of their fork."""
        self._shells: defaultdict[str, dict[str, tuple[Shell, Mounts]]] = defaultdict(dict)
        self._had_commands: set[Path] = set()
        """The checkouts in which a shell has been asked for since their processes were last ended."""
        self._busy: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    def __getitem__(self, workspace: str) -> Checkout:
        if workspace not in self._checkouts:
            raise ValueError(f'the workspace "{workspace}" is gone: its delegation has ended')
        return self._checkouts[workspace]

    def __contains__(self, workspace: str) -> bool:
        return workspace in self._checkouts

    async def start_afresh(self) -> None:
        """Leave only a new main checkout."""
        await self.aclose()
        self.unmerged.clear()
        self._add(MAIN, await run_sync(self._new_main))

    def shell(self, workspace: str, user: str, read_only: bool = False) -> Shell:
        """Return the shell that `user` has in a workspace. The user is an agent's ID, or "" for the arm."""
        return self.adapted_shell(workspace, user, read_only, lambda mounts: mounts)[0]

    def adapted_shell(
        self, workspace: str, user: str, read_only: bool, adapt: Callable[[Mounts], Mounts]
    ) -> tuple[Shell, Mounts]:
        """Return the shell that `user` has in a workspace, and its mounts, which `adapt` changes at first use."""
        shells = self._shells[workspace]
        if user not in shells:
            mounts = adapt(Mounts(self[workspace].path, self.new_folder(), read_only))
            shells[user] = self.watched_shell(mounts), mounts
        self._had_commands.add(shells[user][1].checkout)
        return shells[user]

    def watched_shell(self, mounts: Mounts) -> Shell:
        """Return a new shell whose scratch folder counts towards the run's disk cap. The caller must close it."""
        shell = self.run_sandbox.shell(mounts)
        self._had_commands.add(mounts.checkout)
        self.disk.shells[shell] = mounts
        self.disk.folders[mounts.scratch] = None
        return shell

    async def fork(self, workspace: str, name: str) -> None:
        async with self._busy[workspace]:
            if name in self._checkouts:
                raise ValueError(f'the run already has a workspace named "{name}"')
            self._add(name, await run_sync(_fork, self[workspace]))
            self.unmerged.pop(name, None)

    async def patch(self, workspace: str) -> Patch:
        async with self._busy[workspace]:
            return await run_sync(self[workspace].patch)

    async def in_thread(self, workspace: str, work: Callable[[], Result]) -> Result:
        """Do some work on a workspace's files, while no fork, merge or patch is being made of them."""
        async with self._busy[workspace]:
            return await run_sync(work)

    async def merge(self, workspace: str, forks: list[str]) -> list[str]:
        """Merge forks into a workspace, and return the paths that conflict."""
        for fork in forks:
            await self.end_processes(fork)
        async with self._busy[workspace]:
            return await run_sync(merging.merge, self[workspace], [self[fork] for fork in forks])

    async def merge_by_file(self, workspace: str, fork: str) -> PartialMerge:
        """Merge the files of a fork that do not conflict, and keep the others for `take`."""
        await self.end_processes(fork)
        async with self._busy[workspace]:
            result = await run_sync(merging.merge_by_file, self[workspace], self[fork])
        if result.unmerged.paths:
            self.unmerged[fork] = result.unmerged
        return result

    async def take(self, workspace: str, fork: str, markers: bool) -> list[str]:
        """Write the files that a fork's merge held back, each only once, and return their paths."""
        async with self._busy[workspace]:
            checkout = self[workspace]
            unmerged = self.unmerged.get(fork)
            if unmerged is None:
                return []
            written = await run_sync(merging.take, checkout, unmerged, markers)
            left = [path for path in unmerged.paths if path not in written]
            self.unmerged[fork] = replace(unmerged, paths=left)
            return written

    async def end_processes(self, workspace: str) -> None:
        """End every process that could still write to a workspace."""
        for shell, _ in list(self._shells[workspace].values()):
            await shell.aclose()
        # What is delivered, and what is left for the next run, must not rest on the kernel's notifications.
        if workspace in self and self[workspace].path in self._had_commands:
            self._had_commands.remove(self[workspace].path)
            self[workspace].look_at_all_next()

    async def discard(self, workspace: str) -> None:
        """End a workspace's processes and remove its files."""
        with anyio.CancelScope(shield=True):
            await self.end_processes(workspace)
            folders = []
            for shell, mounts in self._shells.pop(workspace).values():
                del self.disk.shells[shell], self.disk.folders[mounts.scratch]
                folders.append(mounts.scratch)
            if checkout := self._checkouts.pop(workspace, None):
                del self.disk.folders[checkout.path], self.disk.folders[Layer.of(checkout.path).writes]
                await self.in_thread(workspace, checkout.remove)
            for folder in folders:
                await run_sync(remove_tree, folder)

    async def aclose(self) -> None:
        for workspace in list(self._checkouts):
            await self.discard(workspace)

    def _add(self, workspace: str, checkout: Checkout) -> None:
        self._checkouts[workspace] = checkout
        self.disk.folders[checkout.path] = checkout.starting_files.files
        self.disk.folders[Layer.of(checkout.path).writes] = None


def _fork(parent: Checkout) -> Checkout:
    fork = parent.fork()
    Layer.of(fork.path).inherit(Layer.of(parent.path))
    return fork
