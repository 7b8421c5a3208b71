"""Calibration: which tests a fix must pass, found by running them without and with the gold patch."""

import contextlib
import functools
import hashlib
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from anyio.to_thread import run_sync

from harness.checkout.checkout import PatchRejected, PatchTooLarge
from harness.checkout.source import COMMIT_ID
from harness.config.protocol import Calibration
from harness.config.tables import Budget
from harness.config.task import Task
from harness.grading.judge import Judge, judge_for
from harness.grading.run_tests import JudgeFault, TestRun, gold_patch, run_tests
from harness.host import SandboxFault, cache_folder
from harness.plugins import source_file
from harness.sandbox.base import Sandbox
from harness.sandbox.work_area import WorkArea

GOLD_RUNS = 3

Required = tuple[Sequence[str], Sequence[str]] | None


async def calibrate(work_area: WorkArea, task: Task) -> Calibration:
    """Raises OSError for a full disk, which is no fault of the task."""
    try:
        file = await run_sync(_cache_file, work_area.sandbox, task)
        with contextlib.suppress(OSError, ValueError):
            return Calibration.model_validate_json(file.read_bytes())
        calibration, uninterrupted = await _measure(work_area, task)
    except PatchRejected as error:
        return _ungradeable(f"the gold patch does not apply: {error}")
    except (SandboxFault, JudgeFault, PatchTooLarge) as error:
        return _ungradeable(str(error))
    # A failure may be this machine's, and pass. So may a time-out, and a branch may move.
    if (
        calibration.status == "calibrated"
        and uninterrupted
        and (not task.repo or COMMIT_ID.fullmatch(task.commit or ""))
    ):
        with contextlib.suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            (draft := file.with_suffix(f".{secrets.token_hex(4)}")).write_text(calibration.model_dump_json())
            draft.replace(file)
    return calibration


async def _measure(work_area: WorkArea, task: Task) -> tuple[Calibration, bool]:
    """The calibration, and whether every command ran to its end."""
    required = judge_for(task).required(task)
    if (patch := await gold_patch(work_area, task)) is None:
        await work_area.starting_files(task)
        async with work_area.sandbox.for_run(
            task, Budget()
        ):  # what cannot be set up is found before any spend
            pass
        targets, kept = required or ((), ())
        return Calibration(status="uncalibrated", targets=sorted(targets), kept=sorted(kept)), False
    golds, ignored = [await run_tests(work_area, task, patch)], _ignored_files_hint(task, patch)
    if not any(golds[0].findings.passed.values()):
        return _ungradeable(f"no test passes with the gold patch{ignored}{_failure_details(golds[0])}"), False
    start = await run_tests(work_area, task, b"")
    while len(golds) < GOLD_RUNS:
        golds.append(await run_tests(work_area, task, patch))
    if (found := _compare(start, golds, required)).reason:
        found = _ungradeable(found.reason + ignored)
    return found, not any(run.interrupted for run in (start, *golds))


def _compare(start: TestRun, golds: list[TestRun], required: Required) -> Calibration:
    passing = [{test for test, passed in run.findings.passed.items() if passed} for run in (start, *golds)]
    at_start, always, ever = passing[0], set.intersection(*passing[1:]), set.union(*passing[1:])
    if required:
        listed = {*required[0], *required[1]}
        always, ever = always & listed, ever & listed
        if failing := listed - ever:
            return _ungradeable(
                f"the gold patch fails {_name_tests(failing)} that the task lists{_failure_details(golds[0])}"
            )
    elif broken := _broken(start, golds[0], at_start - ever):
        return _ungradeable(
            f"the gold patch breaks {_name_tests(broken)} that passed before{_failure_details(golds[0])}"
        )
    flaky, targets = ever - always, always - at_start
    if required:
        targets &= set(required[0])
    if not targets and flaky - at_start:
        return _ungradeable(
            f"it is flaky: with the gold patch, {_name_tests(flaky - at_start)} passed only at times"
        )
    if not targets:
        return _ungradeable(
            f"no test goes from failing to passing with the gold patch{_restored_hint(golds[0])}"
        )
    return Calibration(
        status="calibrated", targets=sorted(targets), kept=sorted(always - targets), flaky=sorted(flaky)
    )


def _broken(start: TestRun, gold: TestRun, lost: set[str]) -> set[str]:
    """A test that is merely gone was renamed, unless a new failure, such as a failed import, took its place."""
    failing = {test for test, passed in gold.findings.passed.items() if passed is False}
    return (
        lost
        if failing - start.findings.passed.keys() and lost - gold.findings.passed.keys()
        else lost & failing
    )


def _name_tests(tests: set[str]) -> str:
    return f"{len(tests)} test{'s' * (len(tests) > 1)} ({', '.join(sorted(tests)[:3])}{', …' * (len(tests) > 3)})"


def _failure_details(gold: TestRun) -> str:
    note = gold.findings.note.strip()[-300:]
    return _restored_hint(gold) + (f": {note}" if note else "")


def _restored_hint(gold: TestRun) -> str:
    paths = ", ".join(gold.restored[:3])
    return f" (its change to {paths} is undone before grading: see `protected`)" if paths else ""


def _ignored_files_hint(task: Task, delivered: bytes) -> str:
    paths = re.findall(rb"^\+\+\+ b/([!-~]+)$", task.gold_patch or b"", re.MULTILINE)
    lost = ", ".join([path.decode() for path in paths if b" b/%b\n" % path not in delivered][:3])
    return f" (no patch can hold {lost}: see the starting files' ignore rules)" if lost else ""


def _ungradeable(reason: str) -> Calibration:
    return Calibration(status="ungradeable", reason=reason)


def _cache_file(sandbox: Sandbox, task: Task) -> Path:
    judges = [kind for kind in type(judge_for(task)).__mro__ if issubclass(kind, Judge)]
    parts = [
        task.digest().encode(),
        sandbox.name.encode(),
        sandbox.fingerprint(task).encode(),
        _grading_code_digest(),
    ]
    key = hashlib.sha256(b"\0".join(parts + [source_file(judge).read_bytes() for judge in judges]))
    return cache_folder() / "calibrations" / f"{key.hexdigest()}.json"


@functools.cache
def _grading_code_digest() -> bytes:
    core = Path(__file__).parents[1]
    patterns = ("grading/*.py", "sandbox/*.py", "checkout/*.py", "host.py", "config/task.py")
    files = sorted(file for pattern in patterns for file in core.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
