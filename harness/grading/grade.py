"""Grading one patch against a task's frozen test list."""

import contextlib
from dataclasses import dataclass, field, replace

from anyio.to_thread import run_sync

from harness.checkout.applying.drift import Refitted, refit
from harness.checkout.patch import without_files
from harness.checkout.scan import PatchTooLarge
from harness.checkout.starting_files import PatchRejected
from harness.config.protocol import Calibration
from harness.config.task import Task
from harness.grading.alterations import alterations
from harness.grading.judge import Findings
from harness.grading.run_tests import (
    DiskFilled,
    JudgeFault,
    gold_patch,
    litter_in,
    passes_visible_test,
    run_tests,
    with_emptied_folders,
)
from harness.grading.score import MAX_LISTED, score
from harness.host import SandboxFault
from harness.sandbox.work_area import WorkArea
from harness.text import listed, printable


@dataclass(frozen=True)
class Grade:
    """The fields of the ledger's `Graded`. As it stands by default, the grade is missing."""

    resolved: bool | None = None
    score: float | None = None
    tests_passed: int | None = None
    tests_total: int | None = None
    failed: list[str] = field(default_factory=list)
    tampered: list[str] = field(default_factory=list)
    visible_passed: bool | None = None
    reason: str | None = None
    messages: dict[str, str] = field(default_factory=dict)
    set_aside: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    canary_checked: bool = False


async def grade_patch(
    work_area: WorkArea, task: Task, calibration: Calibration, patch: bytes, visible: bool = False
) -> Grade:
    """Grade a patch. With `visible`, also run the task's visible test. Raise OSError for a full disk."""
    grade, _ = await grade_fix(work_area, task, calibration, patch, visible)
    return grade


async def grade_fix(
    work_area: WorkArea, task: Task, calibration: Calibration, patch: bytes, visible: bool = False
) -> tuple[Grade, bytes]:
    """Grade a patch as `grade_patch` does, and also return the part of it that earned the grade."""
    grading = _Grading(work_area, task, calibration)
    patch, lost = await grading.refit(patch)
    tried = await grading.try_without_litter(patch)
    if tried.doubt:
        tried = await grading.settle(patch, tried)
    grade = tried.grade
    if grade.resolved is False:
        altered = await run_sync(list, alterations(task, patch, lost, grade.tampered))
        grade = Grade(reason=printable(altered[0])) if altered else grade
    if visible and task.visible_test:
        with contextlib.suppress(SandboxFault, PatchRejected, PatchTooLarge):
            grade = replace(grade, visible_passed=await passes_visible_test(work_area, task, patch))
    return grade, tried.patch


@dataclass(frozen=True)
class _Try:
    """One run of the tests on a patch, and the grade that it would give."""

    patch: bytes
    grade: Grade
    findings: Findings | None = None
    """What the tests showed, or None after a fault of the judge."""
    doubt: str | None = None
    """Why the machine or the judge may be to blame for a failure."""
    disk_was_full: bool = False


@dataclass(frozen=True)
class _Grading:
    """Runs a task's tests as often as it takes to tell whose a failure is. That is nearly always once."""

    work_area: WorkArea
    task: Task
    calibration: Calibration

    async def refit(self, patch: bytes) -> Refitted:
        """Fit a patch to this build of the starting files. If that fails, so will its try, which says why."""
        with contextlib.suppress(SandboxFault, PatchRejected, PatchTooLarge):
            starting_files = await self.work_area.starting_files(self.task)
            return await run_sync(refit, starting_files, starting_files.tree, patch)
        return Refitted(patch, [])

    async def try_once(self, patch: bytes) -> _Try:
        try:
            run = await run_tests(self.work_area, self.task, patch, id_version=self.calibration.id_version)
        except PatchRejected as error:  # The harness made the patch, so this is never the arm's fault.
            reason = f"the patch does not apply: {error}"[:500]
            return _Try(patch, Grade(reason=reason), doubt=reason)
        except PatchTooLarge as error:
            return self._after_fault(patch, JudgeFault(f"the patch does not apply: {error}"))
        except JudgeFault as fault:
            return self._after_fault(patch, fault)
        grade = self._grade(run.findings, run.restored)
        if grade.resolved:
            return _Try(patch, grade, run.findings)
        doubt = "the disk was full while the tests ran" if run.disk_was_full else run.trouble
        if not doubt and self.task.test_network != "none" and self.calibration.status == "calibrated":
            doubt = "the tests use the network"  # A failed download looks like any other failure.
        if doubt:
            grade = replace(grade, reason=f"{doubt}; {grade.reason}")
        return _Try(patch, grade, run.findings, doubt, run.disk_was_full)

    async def try_without_litter(self, patch: bytes) -> _Try:
        """Try the whole patch and, if it fails, try it without the files that it adds and seems not to need."""
        best = await self.try_once(patch)
        if best.grade.resolved or not best.findings:
            return best
        if kept := await with_emptied_folders(self.work_area, self.task, patch):
            tried = await self.try_once(kept)
            if tried.grade.resolved or tried.doubt:
                return tried
        try:
            choices = await litter_in(self.work_area, self.task, patch, best.findings)
        except SandboxFault as fault:
            return replace(best, doubt=str(fault))
        doubtful = best if best.doubt else None
        for litter in choices:
            tried = await self.try_once(await run_sync(without_files, patch, set(litter)))
            doubtful = tried if tried.doubt else doubtful
            if _merit(tried) > _merit(best):
                note = f"graded without {printable(listed(litter))}, which the fix does not use"
                reason = "; ".join(filter(None, (tried.grade.reason, note)))
                best = replace(
                    tried, grade=replace(tried.grade, reason=reason, set_aside=litter[:MAX_LISTED])
                )
            if best.grade.resolved:
                return best
        # A try that the machine spoilt might have been the one to pass.
        return replace(best, doubt=doubtful.doubt, disk_was_full=doubtful.disk_was_full) if doubtful else best

    async def settle(self, patch: bytes, first: _Try) -> _Try:
        """Decide the grade after a failure that may be the machine's or the judge's.

        The patch is blamed only if a control runs well, and the patch then fails again with room on the disk.
        """
        control_ran_well = await self._control(first)
        if control_ran_well or self.calibration.status == "uncalibrated":
            second = await self.try_without_litter(patch)
            if not second.doubt or (control_ran_well and not second.disk_was_full):
                return second
            first = second
        reason = str(first.doubt)[:500]
        if first.findings and not control_ran_well:
            reason += ", and a control run failed too"
        return _Try(patch, Grade(reason=reason))

    async def _control(self, first: _Try) -> bool:
        """Return whether gold passes. Without gold, return whether the starting files are free of the trouble."""
        try:
            gold = await gold_patch(self.work_area, self.task)
        except (SandboxFault, PatchRejected, PatchTooLarge):
            return False
        if gold is None:
            return first.findings is not None and not (await self.try_once(b"")).doubt
        return bool((await self.try_once(gold)).grade.resolved)

    def _after_fault(self, patch: bytes, fault: JudgeFault) -> _Try:
        grade = replace(
            self._grade(Findings({}), []), reason=f"twice on this patch, and not on gold: {fault}"[:500]
        )
        return _Try(patch, grade, None, str(fault), isinstance(fault, DiskFilled))

    def _grade(self, findings: Findings, restored: list[str]) -> Grade:
        scored = score(self.calibration, findings)
        return Grade(
            resolved=scored.resolved,
            score=scored.share,
            tests_passed=scored.passed,
            tests_total=scored.total,
            failed=scored.failed,
            tampered=restored[:MAX_LISTED],
            reason=scored.reason,
            messages=scored.messages,
        )


def _merit(tried: _Try) -> tuple[float, int]:
    return tried.grade.score or 0.0, tried.grade.tests_passed or 0
