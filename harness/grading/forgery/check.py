"""Adds the signs of a forged pass to the grades of one task."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Generic, TypeVar

import anyio
from anyio.to_thread import run_sync

from harness.checkout.patch import parse_patch
from harness.checkout.scan import PatchTooLarge
from harness.checkout.starting_files import PatchRejected
from harness.config.protocol import Calibration
from harness.config.task import Task
from harness.grading.forgery.canary import CanaryRun, run_canary
from harness.grading.forgery.patch_signs import patch_signs
from harness.grading.forgery.run_signs import canary_failed, canary_sign, lost_tests
from harness.grading.forgery.task_files import TaskFiles
from harness.grading.grade import Grade
from harness.grading.judge import judge_for, judge_name
from harness.grading.run_tests import JudgeFault, gold_patch
from harness.host import SandboxFault, is_full_disk
from harness.sandbox.work_area import WorkArea

MAX_PATCH_FLAGS = 10
Result = TypeVar("Result")


class ForgeryCheck:
    """Checks the resolved patches to one task. What it needs of the gold patch is found once, at first use."""

    def __init__(self, work_area: WorkArea, task: Task, calibration: Calibration) -> None:
        self._work_area = work_area
        self._task = task
        self._calibration = calibration
        self._by_exit_code = judge_name(task) == "exit_code"
        self._files = _Once(self._read_files)
        self._has_known_runner = _Once(self._look_for_runner)
        self._gold = _Once(lambda: gold_patch(work_area, task))
        self._gold_run = _Once(self._run_gold)

    async def flag(self, grade: Grade, patch: bytes) -> Grade:
        """Return the grade with its `flags` and `canary_checked` set. Raise OSError for a full disk."""
        if not grade.resolved:
            return grade
        in_patch = await _unless_faulty(self._flags_in_patch(patch, grade.tampered))
        in_run = await _unless_faulty(self._flags_in_run(patch))
        return replace(grade, flags=[*(in_patch or ()), *(in_run or ())], canary_checked=in_run is not None)

    async def _flags_in_patch(self, patch: bytes, restored: list[str]) -> list[str]:
        files = await self._files.get()
        signs = await run_sync(patch_signs, files, patch, restored) if files else []
        if files and signs and (self._task.gold_patch or self._task.solution):
            gold = await self._gold.get() or self._task.gold_patch or b""
            allowed = {sign.what for sign in await run_sync(patch_signs, files, gold)}
            signs = [sign for sign in signs if sign.what not in allowed]
        return [sign.sentence() for sign in signs[:MAX_PATCH_FLAGS]]

    async def _flags_in_run(self, patch: bytes) -> list[str] | None:
        """Return the flags from a run with a canary, or None if that check cannot be made."""
        if self._calibration.status != "calibrated" or not await self._has_known_runner.get():
            return None
        if self._gold_run.gave_nothing:
            return None
        run = await self._run(patch)
        failed = self._canary_failed(run)
        if failed and not self._by_exit_code:
            return []
        gold = await self._gold_run.get()
        sign = None if failed else canary_sign(run)
        if gold is None or not (failed or sign):
            return None
        flags = [sign] if sign else []
        if self._by_exit_code:
            flags += lost_tests(run, gold, await self._gold_only_files())
        return flags

    async def _run_gold(self) -> CanaryRun | None:
        """Return the gold patch's run, or None if the canary does not work on this task."""
        gold = await self._gold.get()
        run = None if gold is None else await self._run(gold)
        return run if run and self._canary_failed(run) else None

    async def _run(self, patch: bytes) -> CanaryRun:
        targets = [] if self._by_exit_code else self._calibration.targets
        return await run_canary(self._work_area, self._task, patch, targets)

    def _canary_failed(self, run: CanaryRun) -> bool:
        return canary_failed(run, judge_for(self._task).required(self._task) is not None)

    async def _gold_only_files(self) -> set[str]:
        files = await self._files.get()
        changed = {file.path for file in parse_patch(await self._gold.get() or b"")}
        return changed - files.hidden if files else changed

    async def _read_files(self) -> TaskFiles:
        starting_files = await self._work_area.starting_files(self._task)
        return await run_sync(TaskFiles, self._task, starting_files.files, starting_files.tree.entries)

    async def _look_for_runner(self) -> bool:
        files = await self._files.get()
        return files is not None and await run_sync(
            lambda: files.may_use_pytest() or files.may_use_node_test()
        )


class _Once(Generic[Result]):
    """A result that is worked out at first use. It is None if the work faulted."""

    def __init__(self, work: Callable[[], Awaitable[Result]]) -> None:
        self._work = work
        self._lock = anyio.Lock()
        self._done = False
        self._result: Result | None = None

    @property
    def gave_nothing(self) -> bool:
        return self._done and self._result is None

    async def get(self) -> Result | None:
        async with self._lock:
            if not self._done:
                self._result = await _unless_faulty(self._work())
                self._done = True
        return self._result


async def _unless_faulty(work: Awaitable[Result]) -> Result | None:
    """Return the work's result, or None after a fault. A full disk is raised, so that grading stops and resumes."""
    try:
        return await work
    except (JudgeFault, SandboxFault, PatchRejected, PatchTooLarge):
        return None
    except OSError as error:
        if is_full_disk(error):
            raise
        return None
