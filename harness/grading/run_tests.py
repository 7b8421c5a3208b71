"""Running a task's tests on a patch, in a fresh sandboxed checkout."""

import posixpath
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
from anyio.to_thread import run_sync

from harness.checkout.applying.folders import placeholders
from harness.checkout.checkout import Checkout, check_out
from harness.checkout.dates import is_compiled
from harness.checkout.patch import parse_patch
from harness.checkout.recycling.inventory import with_parents
from harness.checkout.saved_patch import gold_paths, read_gold
from harness.config.task import Task
from harness.grading.judge import Findings, Judge, judge_for
from harness.grading.own_files import AddedFiles
from harness.grading.rebuild import force_rebuild
from harness.grading.restore import hidden_files, restore
from harness.grading.trouble import trouble_in, watch_disk
from harness.host import SandboxFault, free_bytes, is_full_disk
from harness.sandbox.shell import Shell
from harness.sandbox.work_area import WorkArea

_SOLVE = '"$(command -v bash || echo sh)" /solution/solve.sh'
AMPLE_DISK_BYTES = 2**30
"""A disk that had this much room before the tests was most likely filled by them."""


class JudgeFault(Exception):
    """The judge or its sandbox failed, so there are no findings."""


class DiskFilled(JudgeFault):
    """The tests themselves seem to have filled the disk."""


@dataclass(frozen=True)
class TestRun:
    """The result of running a task's tests once on one patch."""

    findings: Findings
    restored: list[str]
    """The paths that the patch touched and that were put back."""
    trouble: str | None
    """A time-out, a lack of memory or the like, if there was one. The machine may be to blame for it."""
    disk_was_full: bool


async def run_tests(
    work_area: WorkArea,
    task: Task,
    patch: bytes,
    prepare: Callable[[Checkout], None] | None = None,
    *,
    id_version: int = Judge.id_version,
) -> TestRun:
    """Apply a patch to a fresh checkout, restore the tests and run the judge.

    `prepare` may change the checkout just before the tests run. `id_version` is that of the task's calibration.
    Raise JudgeFault, PatchRejected or PatchTooLarge if there are no findings, and OSError for a full disk.
    """
    judge = judge_for(task)
    judge.id_version = id_version
    room = 0
    try:
        async with _patched(work_area, task, patch) as checkout:
            restored = await run_sync(_lay_tests_over, work_area, task, checkout, patch)
            if prepare:
                await run_sync(prepare, checkout)
            room = free_bytes(work_area.folder)
            async with _judges_shell(work_area, task, checkout) as shell:
                with watch_disk(work_area.folder) as disk:
                    findings = await _ask(judge, task, shell)
                trouble = trouble_in(shell, findings, task, work_area.budget)
                return TestRun(findings, restored, trouble, disk.was_full(findings))
    except SandboxFault as error:
        raise JudgeFault(str(error)) from error
    except OSError as error:
        if is_full_disk(error) and min(room, free_bytes(work_area.folder)) > AMPLE_DISK_BYTES:
            raise DiskFilled("the tests filled the disk") from error
        raise


async def _ask(judge: Judge, task: Task, shell: Shell) -> Findings:
    try:
        found = await judge.test(task, shell)
        return Findings(
            dict(found.passed), found.note, {test: str(text) for test, text in found.messages.items()}
        )
    except Exception as error:
        if isinstance(error, SandboxFault) or is_full_disk(error):
            raise
        raise JudgeFault(f"the judge failed: {type(error).__name__}: {error}") from error


def _lay_tests_over(work_area: WorkArea, task: Task, checkout: Checkout, patch: bytes) -> list[str]:
    """Make a patched checkout ready for its tests, and return the paths that were restored."""
    changed = checkout.changed() if patch else []
    restored = restore(task, checkout, changed)
    hidden = hidden_files(task)
    sources = work_area.sources(task)
    # An image without git does not say which of its files are sources, so none is known to be built.
    starting = checkout.origin.entries if sources else {}
    put_back = {path for path in restored if path in starting}.difference(sources, hidden)
    laid_over = [path for path in (*restored, *hidden) if path not in put_back]
    force_rebuild(checkout.path, changed, laid_over, sources, gold_paths(task), put_back)
    return [path for path in restored if not (path in put_back and is_compiled(checkout.path, path))]


async def litter_in(work_area: WorkArea, task: Task, patch: bytes, findings: Findings) -> list[list[str]]:
    """Return the sets of added files without which a patch that gave these findings should be tried again."""
    starting = (await work_area.starting_files(task)).tree.entries
    if all(file.path in starting for file in await run_sync(parse_patch, patch)):
        return []
    output = "\n".join([findings.note, *list(findings.messages.values())[:50]])
    async with _patched(work_area, task, patch) as checkout:
        return await run_sync(
            lambda: AddedFiles(task, checkout, checkout.changed(), hidden_files(task)).litter(output)
        )


async def with_emptied_folders(work_area: WorkArea, task: Task, patch: bytes) -> bytes | None:
    """Return the patch with a placeholder in each folder of set-up's that it empties, or None if there is none.

    Git deletes such a folder, and no patch says whether the agent kept it, as `make clean` may.
    """
    starting_files = await work_area.starting_files(task)
    sources = work_area.sources(task)
    if not (sources and task.setup and task.protected):
        return None
    files = await run_sync(parse_patch, patch)
    deleted = {file.path for file in files if file.deleted}
    if not deleted:
        return None
    remaining = with_parents({*starting_files.tree.entries, *(file.path for file in files)} - deleted)
    folders = {posixpath.dirname(path) for path in deleted - sources} - remaining - {""}
    # Python would import the empty folder of a package.
    folders -= {posixpath.dirname(path) for path in deleted if path.endswith(".py")}
    if not folders:
        return None
    return patch + await run_sync(placeholders, starting_files, folders)


async def passes_visible_test(work_area: WorkArea, task: Task, patch: bytes) -> bool:
    """Run the visible test as an agent would: on the patched files, with nothing restored or added."""
    assert task.visible_test
    async with _patched(work_area, task, patch) as checkout:
        changed = await run_sync(checkout.changed)
        await run_sync(force_rebuild, checkout.path, changed, [], work_area.sources(task), gold_paths(task))
        async with work_area.shell(task, checkout.path) as shell:
            return (await shell.run(task.visible_test, task.timeout_seconds, max_bytes=200)).ok


async def gold_patch(work_area: WorkArea, task: Task) -> bytes | None:
    """Return the reference fix as an agent would deliver it, without ignored files, or None if there is none.

    Raises PatchRejected, PatchTooLarge, and SandboxFault if a solution script fails.
    """
    if task.gold_patch is None and not task.solution:
        return None
    gold = await run_sync(read_gold, task, (await work_area.starting_files(task)).files)
    async with _patched(work_area, task, gold) as checkout:
        if task.gold_patch is None and task.solution:
            async with work_area.shell(task, checkout.path, {"/solution": task.solution}) as shell:
                result = await shell.run(_SOLVE, task.timeout_seconds, 600)
            if not result.ok:
                raise SandboxFault(f"its solution script failed: {result.output.strip()}")
        return (await run_sync(checkout.patch)).content


@asynccontextmanager
async def _patched(work_area: WorkArea, task: Task, patch: bytes) -> AsyncIterator[Checkout]:
    starting_files = await work_area.starting_files(task)
    checkout = await run_sync(check_out, starting_files)
    try:
        await run_sync(checkout.apply, patch)
        yield checkout
    finally:
        with anyio.CancelScope(shield=True):
            await run_sync(checkout.remove)


@asynccontextmanager
async def _judges_shell(work_area: WorkArea, task: Task, checkout: Checkout) -> AsyncIterator[Shell]:
    shown = {"/judge-files": task.judge_files} if task.judge_files else {}
    network = task.test_network if task.image else "none"
    async with work_area.shell(task, checkout.path, shown, ("/tests", "/logs"), network) as shell:
        if shown:
            # The files are copied, since test scripts expect to write beside themselves.
            copied = await shell.run("cp -R /judge-files/. /tests", 300, 300)
            if not copied.ok:
                raise SandboxFault(f"its judge's files cannot be put in /tests: {copied.output.strip()}")
        yield shell
