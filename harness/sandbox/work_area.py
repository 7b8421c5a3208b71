"""The temporary folder in which a launch keeps its starting files and checkouts."""

import contextlib
import fcntl
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from harness.checkout.dates import date_back
from harness.checkout.git import commit_everything, tag_head
from harness.checkout.recycling.spares import FEWEST_FILES, Spares
from harness.checkout.recycling.written_commit import WrittenCommit
from harness.checkout.source import AGE_SECONDS, all_paths, repository_of, strip_history, tag_of
from harness.checkout.source import copy_starting_files as copy_starting_files
from harness.checkout.starting_files import StartingFiles
from harness.config.tables import Budget
from harness.config.task import Task
from harness.host import SandboxFault, remove_large_tree, remove_tree, require_room
from harness.sandbox.base import DEFAULT_PROVISIONS, Mounts, Provisions, RunSandbox, Sandbox
from harness.sandbox.cgroups import remove_orphan_groups
from harness.sandbox.cpus import usable_cpus
from harness.sandbox.install.installer import Installed, Installer
from harness.sandbox.install.layer import Layer
from harness.sandbox.install.layer_probe import LayerProbe
from harness.sandbox.shell import Shell
from harness.sandbox.toolchain_digests import ToolchainDigests
from harness.sandbox.toolchains import find_toolchain

_PREFIX = "pairtrial-work-"
# A set-up that makes its own repository would find nothing to commit in ours.
_GIT_INIT = re.compile(r"\bgit\b[^;&|\n]*\sinit\b")
_CLASH_WITH_OUR_GIT = re.compile(
    r"nothing (added )?to commit|fatal: (a branch named|tag) .* already exists", re.I
)


class _RepositoryInTheWay(Exception):
    """A set-up has failed to make a repository of its own, since it was given one."""


class WorkArea:
    """A sandbox and a temporary folder. Each task's starting files are built once, at first use."""

    def __init__(self, sandbox: Sandbox, folder: Path, budget: Budget, test_suites: int) -> None:
        self.sandbox = sandbox
        self.folder = folder
        self.budget = budget
        """The caps on a task's set-up and on its tests."""
        self.test_slots = anyio.Semaphore(test_suites)
        """A slot is held for each task whose tests are running. More would slow them, and they could time out."""
        self._built: dict[str, StartingFiles] = {}
        self._sources: dict[str, frozenset[str]] = {}
        self._provisions: dict[str, Provisions] = {}
        self._installer = Installer(sandbox, self._shell_with, folder / "downloads")
        self._installed: dict[str, Installed] = {}
        self._digests = ToolchainDigests()
        self._layer_probe = LayerProbe(sandbox, folder / "probe")
        self._installing: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        # Without a sandbox, a process could outlive its run and write to the next one's files.
        self._spares = None if sandbox.name == "none" else Spares(folder / "spares")
        self._released: tuple[Task, StartingFiles, frozenset[str]] | None = None
        """Only a pinned task is kept, since nothing else says that its files would be the same again."""
        self._building: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    async def starting_files(self, task: Task) -> StartingFiles:
        async with self._building[task.id]:
            if self._released and self._released[0] == task and task.id not in self._built:
                (_, self._built[task.id], self._sources[task.id]), self._released = self._released, None
            if task.id not in self._built:
                home = self.new_folder()
                try:
                    self._built[task.id] = await self._build(task, home)
                except BaseException:
                    remove_tree(home)
                    raise
            return self._built[task.id]

    def sources(self, task: Task) -> frozenset[str]:
        """Return the paths that a task's starting files had before its set-up added any build products."""
        return self._sources[task.id]

    async def release(self, task: Task) -> None:
        """Delete a task's starting files and checkouts. None of them may be in use.

        A large repository's stay until the next is released, since a task is often graded right after its runs.
        """
        starting_files = self._built.pop(task.id, None)
        if starting_files is None:
            return
        sources = self._sources.pop(task.id)
        if starting_files.spares and starting_files.spares.has_room() and task.pins:
            earlier, self._released = self._released, (task, starting_files, sources)
            starting_files = earlier[1] if earlier else None
        if starting_files:
            await run_sync(starting_files.remove)

    @asynccontextmanager
    async def run_sandbox(self, task: Task, budget: Budget) -> AsyncIterator[RunSandbox]:
        """Open the sandbox of one run, building the task's starting files first. May raise SandboxFault."""
        await self.starting_files(task)
        await self.toolchains(task)  # One may be upgraded while a launch is under way.
        async with self.sandbox.for_run(task, budget, self._provisions[task.id]) as run_sandbox:
            yield run_sandbox

    @asynccontextmanager
    async def shell(
        self,
        task: Task,
        checkout: Path,
        shown: Mapping[str, Path] | None = None,
        blank: tuple[str, ...] = (),
        container_network: str = "none",
    ) -> AsyncIterator[Shell]:
        """Open one shell in a RunSandbox of its own, for set-up or judging. Raise OSError if the disk filled."""
        await self.toolchains(task)
        mounts = Mounts(
            checkout, self.new_folder(), shown=shown or {}, blank=blank, container_network=container_network
        )
        async with self._shell_with(task, mounts, self._provisions.get(task.id, DEFAULT_PROVISIONS)) as shell:
            yield shell

    async def toolchains(self, task: Task) -> Provisions:
        """Return provisions with only the task's toolchains. Raise SandboxFault if one is gone or not as pinned."""
        found = {name: await run_sync(find_toolchain, name) for name in task.toolchains}
        digests = {name: await run_sync(self._digests.of, toolchain) for name, toolchain in found.items()}
        for name, pinned in task.pins.toolchains.items() if task.pins else ():
            if digests[name] != pinned:
                raise SandboxFault(
                    f'its toolchain "{name}", now at {found[name].shown}, has changed since the freeze. '
                    "Put the frozen version back, or first on PATH"
                )
        return Provisions(toolchains=tuple(found.values()), digests=digests)

    async def installed(self, task: Task) -> Installed | None:
        """Return the result of the task's install command, from the cache if possible. May raise SandboxFault."""
        if not task.install:
            return None
        pinned = task.pins.installed if task.pins else None
        async with self._installing[task.id]:
            known = self._installed.get(task.id)
            if not known or pinned not in (None, known.record.contents):
                files = self.new_folder() / "files"
                try:
                    _, written = await run_sync(self._fill, task, files)
                    provisions = await self.toolchains(task)
                    self._installed[task.id] = await self._installer.install(task, files, provisions)
                    if self._spares and written:
                        await run_sync(self._spares.keep_commit, written)
                finally:
                    with anyio.CancelScope(shield=True):
                        await run_sync(remove_tree, files.parent)
            return self._installed[task.id]

    async def installed_is_writable(self, task: Task) -> bool:
        """Return whether checkouts may write inside the task's installation, as pinned, or raise SandboxFault."""
        if not task.install or (task.pins and not task.pins.installed_is_writable):
            return False
        problem = await self._layer_probe.problem(task)
        if problem and task.pins:
            raise SandboxFault(f"it was frozen with writable packages, but here {problem}")
        return not problem

    async def fingerprint(self, task: Task) -> str:
        """Return a text that changes whenever the programs available to the task may have changed."""
        installed = await self.installed(task)
        system = await run_sync(self.sandbox.fingerprint, task)
        provisions = await self.toolchains(task)
        writable = await self.installed_is_writable(task)
        return f"{self.sandbox.name} {system} {provisions.stamp} {installed and installed.stamp} {writable}"

    @asynccontextmanager
    async def _shell_with(self, task: Task, mounts: Mounts, provisions: Provisions) -> AsyncIterator[Shell]:
        try:
            async with (
                self.sandbox.for_run(task, self.budget, provisions) as run_sandbox,
                aclosing(run_sandbox.shell(mounts)) as shell,
            ):
                yield shell
                require_room(self.folder)
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(remove_tree, mounts.scratch)

    async def _build(self, task: Task, home: Path) -> StartingFiles:
        """Build the starting files. Set-up finds a repository there, unless it turns out to make its own."""
        if not task.setup or task.frozen_in_format_1 or _GIT_INIT.search(task.setup):
            return await self._build_once(task, home, with_git=False)
        try:
            return await self._build_once(task, home, with_git=True)
        except _RepositoryInTheWay as clash:
            await run_sync(remove_tree, home)
            home.mkdir()
            try:
                return await self._build_once(task, home, with_git=False)
            except SandboxFault as fault:
                raise SandboxFault(f"{fault}. That was without a repository. With one: {clash}") from None

    async def _build_once(self, task: Task, home: Path, with_git: bool) -> StartingFiles:
        files = home / "files"
        installed = await self.installed(task)
        tracked, written = await run_sync(self._fill, task, files)
        self._sources[task.id] = frozenset(tracked)
        provisions = await self.toolchains(task)
        provisions = replace(
            provisions, imports_src=task.frozen_in_format_1 or "src/__init__.py" not in tracked
        )
        if installed:
            provisions = installed.provide(provisions, await self.installed_is_writable(task))
        self._provisions[task.id] = provisions
        tag = await run_sync(tag_of, task)
        undated = (
            self._sources[task.id] - written.entries.keys() if written else await run_sync(all_paths, files)
        )
        await run_sync(date_back, files, undated, AGE_SECONDS)
        if with_git:
            await run_sync(commit_everything, files)
            await run_sync(tag_head, files, tag)
        if installed:
            await run_sync(installed.link_into, files, task)
        if task.setup:
            async with self.shell(task, files) as shell:
                result = await shell.run(task.setup, task.timeout_seconds, max_bytes=600)
            if with_git and not result.ok and _CLASH_WITH_OUR_GIT.search(result.output):
                raise _RepositoryInTheWay(result.output.strip())
            if not result.ok:
                raise SandboxFault(f"its setup command failed: {result.output.strip()}")
            await run_sync(date_back, files, await run_sync(all_paths, files), 0)
            if (set_up := Layer.of(files)).has_writes:
                self._provisions[task.id] = replace(provisions, layers=(set_up.writes, *provisions.layers))
        lender = await run_sync(repository_of, task) if len(tracked) >= FEWEST_FILES else None
        built = await run_sync(
            lambda: StartingFiles(files, home, tracked, not task.protected, self._spares, lender, written)
        )
        await run_sync(tag_head, built.files, tag)
        return built

    def _fill(self, task: Task, files: Path) -> tuple[list[str], WrittenCommit | None]:
        """Put the starting files in place. Return those that no ignore rule affects, and a large commit."""
        written = copy_starting_files(task, files, self._spares)
        if task.files or task.repo or not task.image:
            return all_paths(files), written
        self.sandbox.copy_from_image(task, files)
        return strip_history(files), None


@contextmanager
def open_work_area(
    sandbox: Sandbox, budgets: Iterable[Budget] = (), test_suites: int | None = None
) -> Iterator[WorkArea]:
    """Open a work area that is deleted on exit, after removing what any killed harness left behind.

    Set-up and tests get as much memory and as many processes as the most generous of the arms' `budgets`, and
    never less than the default. By default, one test suite runs for each CPU that the process may use.
    """
    candidates = [Budget(), *budgets]
    budget = Budget(
        memory_mb=max(each.memory_mb for each in candidates),
        processes=max(each.processes for each in candidates),
    )
    remove_orphan_groups()
    _remove_orphan_folders()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    with (folder / "new").open("w") as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX)
            (folder / "new").rename(folder / "in-use")  # only now may another launch try the lock
            yield WorkArea(sandbox, folder, budget, test_suites or usable_cpus())
        finally:
            remove_large_tree(folder)


def _remove_orphan_folders() -> None:
    """Remove this user's work areas whose lock no process holds."""
    for lock_file in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/in-use"):
        with contextlib.suppress(OSError), lock_file.open() as held:
            if lock_file.parent.lstat().st_uid == os.getuid():
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_tree(lock_file.parent)
