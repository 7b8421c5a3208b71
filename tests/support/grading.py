"""Calibrates a small task and grades what a script does to it, as a trial would."""

import difflib
import shlex

import pytest

from harness.grading.calibration import calibrate
from harness.grading.grade import grade_patch
from support.workbench import patch_by, task_in, work_area_for


def diff(path, before, after):
    lines = before.splitlines(True), after.splitlines(True)
    return "".join(difflib.unified_diff(*lines, f"a/{path}" if before else "/dev/null", f"b/{path}"))


def put(path, text):
    return f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} >{path}"


def project(folder, files, **fields):
    """A task with these files, and none of the tiny task's."""
    return task_in(folder, {"repo/answer.txt": None, "hidden/check.sh": None} | files, **fields)


def pytest_project(folder, files, options="--junitxml={junit}"):
    requirements = [f"pytest=={pytest.__version__}"]
    return project(folder, files, test=f"python -m pytest -q {options}", requirements=requirements)


async def grades_of(task, *scripts, calibration=None, sandbox="bubblewrap"):
    """Return the grade of each script's patch. The task is calibrated first, unless a calibration is given."""
    with work_area_for(task, sandbox=sandbox) as work_area:
        calibration = calibration or await calibrate(work_area, task)
        assert calibration.status != "ungradeable", calibration.reason
        patches = [await patch_by(work_area, task, script) for script in scripts]
        return [await grade_patch(work_area, task, calibration, patch) for patch in patches]


async def resolved(task, *scripts, **options):
    return [grade.resolved for grade in await grades_of(task, *scripts, **options)]
