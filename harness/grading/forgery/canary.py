"""Runs a task's tests on a patch with a canary added: a test that must fail."""

import json
import os
import secrets
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from anyio.to_thread import run_sync
from pydantic import BaseModel, ValidationError

from harness.checkout.checkout import Checkout
from harness.config.task import Task
from harness.grading.judge import Findings
from harness.grading.run_tests import JudgeFault, run_tests
from harness.host import read_plain_file, remove_tree
from harness.sandbox.work_area import WorkArea

MAX_LOG_BYTES = 64 * 2**20
_TEMPLATES = Path(__file__).with_name("templates")
_NODE_FILE = "preload.cjs"


class LoggedTest(BaseModel, frozen=True):
    """One line of the log that the files in templates/ write from inside the runner."""

    file: str
    name: str
    outcome: str
    """One of passed, failed, skipped, xfailed and unfinished."""


@dataclass(frozen=True)
class CanaryRun:
    """What the runner and the judge each saw in one run with a canary."""

    canaries: list[LoggedTest]
    tests: list[LoggedTest]
    """The task's own tests."""
    reported: list[bool | None]
    """The canaries' outcomes in the judge's findings, if it lists single tests."""
    findings: Findings


async def run_canary(work_area: WorkArea, task: Task, patch: bytes, targets: Sequence[str]) -> CanaryRun:
    """Run the task's own command with a canary. Of pytest's tests only some `targets` run, if it has any of them.

    Raises what `run_tests` does, and JudgeFault if the run was cut short.
    """
    name = "".join(secrets.choice(string.ascii_lowercase) for _ in range(16))
    await work_area.starting_files(task)  # The task's set-up must not see the canary's settings.
    log = work_area.new_folder() / "log"
    try:
        tested = await run_tests(
            work_area, _loading(task, name), patch, lambda checkout: _plant(checkout, name, targets, log)
        )
        if tested.trouble or tested.disk_was_full:
            raise JudgeFault("the machine may have spoiled the run with a canary")
        logged = await run_sync(_read_log, log)
    finally:
        remove_tree(log.parent)
    return CanaryRun(
        canaries=[test for test in logged if name in test.file + test.name],
        tests=[test for test in logged if name not in test.file + test.name],
        reported=[passed for test, passed in tested.findings.passed.items() if name in test],
        findings=tested.findings,
    )


def _loading(task: Task, name: str) -> Task:
    """Return the task with the variables that make both runners load the canary, through any script."""
    plugins = ",".join(filter(None, [task.variables.get("PYTEST_PLUGINS"), name]))
    exports = (
        f'export NODE_OPTIONS="--require \\"$PWD/.{name}/{_NODE_FILE}\\" ${{NODE_OPTIONS-}}"'
        ' PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$PWD"'
    )
    variables = task.variables | {"PYTEST_PLUGINS": plugins}
    return task.model_copy(update={"test": f"{exports}\n{task.test}", "variables": variables})


def _plant(checkout: Checkout, name: str, targets: Sequence[str], log: Path) -> None:
    """Put the canary's files in a checkout. The log is a second link to `log`, which outlasts the checkout."""
    folder = checkout.path / f".{name}"
    folder.mkdir()
    log.touch()
    log.chmod(0o666)  # A container may run the tests as another user.
    os.link(log, folder / "log")
    (folder / "targets.json").write_text(json.dumps(list(targets)))
    (folder / _NODE_FILE).write_bytes((_TEMPLATES / "node_canary.cjs").read_bytes())
    (checkout.path / f"{name}.py").write_bytes((_TEMPLATES / "pytest_canary.py").read_bytes())
    source = checkout.path / "src"
    if source.is_dir() and not source.is_symlink():  # The command may set PYTHONPATH=src.
        (source / f"{name}.py").symlink_to(f"../{name}.py")


def _read_log(log: Path) -> list[LoggedTest]:
    try:
        return [LoggedTest.model_validate_json(line) for line in _lines(log)]
    except ValidationError as error:
        raise JudgeFault("the canary's log cannot be read") from error


def _lines(log: Path) -> list[bytes]:
    content = read_plain_file(log, MAX_LOG_BYTES)
    if content is None or len(content) == MAX_LOG_BYTES:
        raise JudgeFault("the canary's log is gone or too large")
    return content.splitlines()
