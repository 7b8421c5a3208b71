"""Finds which tests a fix must pass, by running them without and with the gold patch."""

import contextlib
import functools
import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anyio.to_thread import run_sync

from harness import awake
from harness.checkout.patch import parse_patch
from harness.checkout.repositories import COMMIT_ID
from harness.checkout.saved_patch import read_gold
from harness.checkout.scan import PatchTooLarge
from harness.checkout.starting_files import PatchRejected
from harness.config.protocol import Calibration
from harness.config.task import Task
from harness.grading.judge import Judge, judge_for
from harness.grading.run_tests import JudgeFault, TestRun, gold_patch, run_tests
from harness.grading.unstable_ids import golds_own, unnamed_new_files, varying_families, with_numbers
from harness.host import SandboxFault, cache_folder, full_disk_error
from harness.plugin_code import code_of
from harness.sandbox.install.manifests import changed_dependencies
from harness.sandbox.work_area import WorkArea
from harness.text import printable, some

GOLD_RUNS = 3

Required = tuple[Sequence[str], Sequence[str]] | None
"""The tests that a task lists as targets, and those that it lists as having to keep passing."""


async def calibrate(work_area: WorkArea, task: Task) -> Calibration:
    """Return the task's calibration, from the cache if possible.

    A task that cannot be set up or tested comes back as ungradeable. A full disk raises OSError instead,
    because it is no fault of the task.
    """
    try:
        caps = work_area.budget.memory_mb, work_area.budget.processes
        file = await run_sync(_cache_file, f"{await work_area.fingerprint(task)} {caps}", task)
        with contextlib.suppress(OSError, ValueError):
            return Calibration.model_validate_json(file.read_bytes())
        calibration, may_be_cached = await _measure(work_area, task)
    except PatchRejected as error:
        return _ungradeable(f"the gold patch does not apply: {error}")
    except (SandboxFault, JudgeFault, PatchTooLarge) as error:
        return _ungradeable(str(error))
    # A failure or a single time-out may not happen again, and a branch may move, so none of those is cached.
    pinned = not task.repo or COMMIT_ID.fullmatch(task.commit or "")
    if calibration.status == "calibrated" and may_be_cached and pinned:
        with contextlib.suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_suffix(f".{secrets.token_hex(4)}")
            draft.write_text(calibration.model_dump_json())
            draft.replace(file)
    return calibration


async def _measure(work_area: WorkArea, task: Task) -> tuple[Calibration, bool]:
    """Run the tests, and return the calibration and whether it may be cached."""
    required = judge_for(task).required(task)
    patch = await gold_patch(work_area, task)
    if patch is None:
        # Build the files and the environment now, so that a broken task is found before any money is spent.
        async with work_area.run_sandbox(task, work_area.budget):
            pass
        targets, kept = required or ((), ())
        listed = Calibration(
            status="uncalibrated", targets=sorted(targets), kept=sorted(kept), id_version=Judge.id_version
        )
        return listed, False
    golds = [await _run(work_area, task, patch)]
    hint = _ignored_files_hint(task, patch) + _dependencies_hint(task)
    if not _passing(golds[0]):
        return _ungradeable(f"no test passes with the gold patch{hint}{_failure_details(golds[0])}"), False
    start = await _run(work_area, task, b"")
    began = awake.now()
    while len(golds) < GOLD_RUNS:
        golds.append(await _run(work_area, task, patch))
    gold_seconds = (awake.now() - began) / (GOLD_RUNS - 1)
    golds_ran_well = not any(run.trouble for run in golds)
    if start.trouble:
        start = await _run(work_area, task, b"")
    # The bug itself may hang the tests or exhaust memory. But if the machine did, no test is known to fail.
    if start.trouble and not (golds_ran_well and 2 * gold_seconds < task.timeout_seconds):
        return _ungradeable(f"twice on the starting files, and perhaps by chance, {start.trouble}"), False
    numbered = [] if required else varying_families([run.findings for run in golds])
    start, *golds = (replace(run, findings=with_numbers(run.findings, numbered)) for run in (start, *golds))
    calibration = _compare(start, golds, required)
    own = set() if required else golds_own(task, patch, start.findings, calibration.targets)
    targets = [test for test in calibration.targets if test not in own] or calibration.targets
    calibration = calibration.model_copy(update={"targets": targets, "numbered": numbered})
    if calibration.reason:
        calibration = _ungradeable(calibration.reason + hint)
    return calibration, golds_ran_well


async def _run(work_area: WorkArea, task: Task, patch: bytes) -> TestRun:
    """Run the tests. Raise OSError if the disk was full meanwhile, since any result could then be wrong."""
    run = await run_tests(work_area, task, patch)
    if run.disk_was_full:
        raise full_disk_error(work_area.folder)
    return run


def _compare(start: TestRun, golds: list[TestRun], required: Required) -> Calibration:
    """Sort the tests into targets, kept and flaky, from one run without the gold patch and several with it."""
    at_start = _passing(start)
    with_gold = [_passing(run) for run in golds]
    always = set.intersection(*with_gold)
    ever = set.union(*with_gold)
    details = _failure_details(golds[0])
    if required:
        listed = {*required[0], *required[1]}
        always &= listed
        ever &= listed
        if failing := listed - ever:
            return _ungradeable(f"the gold patch fails {_name_tests(failing)} that the task lists{details}")
    elif broken := _broken(start, golds[0], at_start - ever):
        return _ungradeable(f"the gold patch breaks {_name_tests(broken)} that passed before{details}")
    flaky = ever - always
    targets = always - at_start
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
    if any(Judge.UNNAMED_TEST in run.findings.passed for run in golds):
        flaky.add(Judge.UNNAMED_TEST)
    return Calibration(
        status="calibrated",
        targets=sorted(targets),
        kept=sorted(always - targets),
        flaky=sorted(flaky),
        id_version=Judge.id_version,
    )


def _passing(run: TestRun) -> set[str]:
    return {test for test, passed in run.findings.passed.items() if passed}


def _broken(start: TestRun, gold: TestRun, lost: set[str]) -> set[str]:
    """Return which of the tests that stopped passing were broken by the gold patch.

    A test that vanished is taken as renamed, unless a new failure, such as a failed import, took its place.
    """
    failing = {test for test, passed in gold.findings.passed.items() if passed is False}
    new_failures = failing - start.findings.passed.keys()
    vanished = lost - gold.findings.passed.keys()
    if new_failures and vanished:
        return lost
    return lost & failing


def _name_tests(tests: set[str]) -> str:
    names = sorted(tests)[:3]
    if len(tests) > 3:
        names.append("…")
    return f"{some(len(tests), 'test')} ({', '.join(names)})"


def _failure_details(gold: TestRun) -> str:
    note = gold.findings.note.strip()[-300:]
    return _restored_hint(gold) + "".join(f": {part}" for part in (gold.trouble, note) if part)


def _restored_hint(gold: TestRun) -> str:
    paths = ", ".join(gold.restored[:3])
    return f" (its change to {paths} is undone before grading: see `protected`)" if paths else ""


def _ignored_files_hint(task: Task, delivered: bytes) -> str:
    """Name the files that the gold patch writes but that the ignore rules keep out of any agent's patch."""
    written = [file.path for file in parse_patch(read_gold(task)) if file.hunks and not file.deleted]
    delivered_paths = {file.path for file in parse_patch(delivered)}
    lost = [path for path in written if path not in delivered_paths]
    if not lost:
        return ""
    return f" (no patch can hold {printable(', '.join(lost[:3]))}: see the starting files' ignore rules)"


def dependency_changes(task: Task) -> list[str]:
    """Return the files in which the gold patch changes dependencies that were installed without it."""
    return changed_dependencies(read_gold(task)) if task.install else []


def _dependencies_hint(task: Task) -> str:
    paths = printable(", ".join(dependency_changes(task)[:3]))
    return f" (it changes dependencies in {paths}, and only the start's are installed)" if paths else ""


def _ungradeable(reason: str) -> Calibration:
    return Calibration(status="ungradeable", reason=reason)


def _cache_file(environment: str, task: Task) -> Path:
    """Return the cache entry, whose name changes with the task, the sandbox, the judge and the grading code."""
    if not task.judge and task.gold_patch:
        # This is all that the usual judges take from a prompt, so completing or editing one seldom costs a run.
        task = task.model_copy(update={"prompt": str(unnamed_new_files(task, read_gold(task)))})
    parts = [task.digest().encode(), environment.encode(), _grading_code_digest()]
    parts += [digest.encode() for digest in code_of(type(judge_for(task)), Judge).values()]
    key = hashlib.sha256(b"\0".join(parts)).hexdigest()
    return cache_folder() / "calibrations" / f"{key}.json"


@functools.cache
def _grading_code_digest() -> bytes:
    core = Path(__file__).parents[1]
    patterns = (
        "grading/*.py",
        "judges/*.py",
        "sandbox/**/*.py",
        "checkout/**/*.py",
        "host.py",
        "config/task.py",
    )
    files = sorted(file for pattern in patterns for file in core.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
