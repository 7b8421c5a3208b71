"""Grading one patch against a task's frozen test list."""

import contextlib
from dataclasses import dataclass, field, replace

from harness.checkout.checkout import PatchRejected, PatchTooLarge
from harness.config.protocol import Calibration
from harness.config.task import Task
from harness.grading.judge import Findings
from harness.grading.run_tests import JudgeFault, gold_patch, passes_visible_test, run_tests
from harness.host import SandboxFault
from harness.sandbox.work_area import WorkArea

MAX_LISTED = 50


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
    flags: list[str] = field(default_factory=list)
    canary_checked: bool = False


async def grade_patch(
    work_area: WorkArea, task: Task, calibration: Calibration, patch: bytes, visible: bool = False
) -> Grade:
    """Grade a patch. With `visible`, also run the task's visible test. Raise OSError for a full disk."""
    try:
        grade = await _grade(work_area, task, calibration, patch)
    except JudgeFault as fault:
        grade = await _after_fault(work_area, task, calibration, patch, fault)
    if visible and task.visible_test:
        with contextlib.suppress(SandboxFault, PatchRejected):
            grade = replace(grade, visible_passed=await passes_visible_test(work_area, task, patch))
    return grade


async def _grade(work_area: WorkArea, task: Task, calibration: Calibration, patch: bytes) -> Grade:
    try:
        tested = await run_tests(work_area, task, patch)
    except (PatchRejected, PatchTooLarge) as error:
        raise JudgeFault(f"the patch does not apply: {error}") from error
    return _score(calibration, tested.findings, tested.restored)


async def _after_fault(
    work_area: WorkArea, task: Task, calibration: Calibration, patch: bytes, fault: JudgeFault
) -> Grade:
    """Decide the grade after the judge failed on a patch.

    The patch is blamed only if the judge still passes the gold patch and then fails on this one again.
    If the judge itself seems broken, the grade is left missing.
    """
    try:
        gold = await gold_patch(work_area, task)
        gold_passes = gold is not None and (await _grade(work_area, task, calibration, gold)).resolved
    except (JudgeFault, SandboxFault, PatchRejected, PatchTooLarge):
        gold_passes = False
    try:
        if gold_passes or (calibration.status == "uncalibrated"):
            return await _grade(work_area, task, calibration, patch)
    except JudgeFault as again:
        if gold_passes:
            return _score(calibration, Findings({}, f"twice on this patch, and not on gold: {again}"), [])
    return Grade(reason=str(fault)[:500])


def _score(calibration: Calibration, findings: Findings, tampered: list[str]) -> Grade:
    """Score the share of targets that pass, or zero if a kept test broke. With no targets, every test is one."""
    targets = calibration.targets or sorted(findings.passed)
    missed = [test for test in targets if not findings.passed.get(test)]
    broken = [test for test in calibration.kept if not findings.passed.get(test)]
    passed = len(targets) - len(missed)
    reason = None if findings.passed else findings.note[-500:] or "no test ran"
    if missed and not calibration.targets and False not in findings.passed.values():
        reason = "no test failed, but without a gold patch a skipped test is no pass"
    return Grade(
        resolved=bool(targets) and not missed and not broken,
        score=0.0 if broken or not targets else passed / len(targets),
        tests_passed=passed,
        tests_total=len(targets),
        failed=(broken + missed)[:MAX_LISTED],
        tampered=tampered[:MAX_LISTED],
        reason=reason,
    )
