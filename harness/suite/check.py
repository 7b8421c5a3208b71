"""Lists and calibrates a suite of tasks outside any trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, StrictInt

from harness.concurrency import block_on, together
from harness.config.base import Count
from harness.config.protocol import Calibration
from harness.config.reader import read_toml, validate
from harness.config.tables import Budget
from harness.config.task import Task
from harness.config.task_source import matching, read_selection, refuse_unsupported
from harness.config.trial_file import SandboxName, TaskSelection
from harness.errors import BadInput
from harness.grading.calibration import calibrate, dependency_changes
from harness.grading.judge import judge_for
from harness.grading.run_tests import JudgeFault, run_tests
from harness.progress import show_progress
from harness.sandbox.select import sandbox_for
from harness.sandbox.work_area import WorkArea, open_work_area
from harness.suite.prompt_lint import prompt_flags


@dataclass(frozen=True)
class TaskSummary:
    """What `list_tasks` and `check_tasks` report about one task.

    Attributes:
        id: The task's ID.
        title: The first line of the prompt.
        has_gold: Whether the task has a gold patch or a solution script.
        flags: Warnings about the prompt or the tests, and any feature that is not supported.
        calibration: Which tests a fix must pass, or None if the task was only listed.
    """

    id: str
    title: str
    has_gold: bool
    flags: list[str]
    calibration: Calibration | None = None


class _Caps(BaseModel):
    """The settings of a budget that reach set-up and the tests."""

    memory_mb: Count | None = None
    processes: Count | None = None


class _Arm(BaseModel):
    budget: _Caps = _Caps()


class _Limits(BaseModel):
    test_suites: Count | None = None


class _Suite(BaseModel):
    """The part of a trial file that decides its tasks and how they are tested. The rest may be unfinished."""

    tasks: TaskSelection
    seed: StrictInt = 1
    sandbox: SandboxName = "auto"
    budget: _Caps = _Caps()
    limits: _Limits = _Limits()
    arms: dict[str, _Arm] = Field(default_factory=dict)

    def budgets(self) -> list[Budget]:
        """Return each arm's caps, or the shared ones if there is no arm yet."""
        shared = self.budget.model_dump(exclude_none=True)
        arms = list(self.arms.values()) or [_Arm()]
        return [Budget(**shared | arm.budget.model_dump(exclude_none=True)) for arm in arms]


def list_tasks(suite: str | Path, *, source: str | None = None, ids: Sequence[str] = ()) -> list[TaskSummary]:
    """List the tasks of a suite without running anything.

    Args:
        suite: A trial file, a folder of tasks, a file of SWE-bench rows, or "starter".
        source: The task source that reads `suite`. By default it is guessed. A trial file names its own.
        ids: IDs or globs of the tasks to list. By default all are listed.

    Returns:
        A summary of each task, sorted by ID.

    Raises:
        BadInput: The suite cannot be read, or `ids` names no task.
    """
    tasks, _ = _load(Path(suite), source, ids)
    return [_summary(task) for task in tasks]


def check_tasks(
    suite: str | Path, *, source: str | None = None, ids: Sequence[str] = (), sandbox: str | None = None
) -> list[TaskSummary]:
    """Calibrate the tasks of a suite, as freezing a trial would. No model is called.

    Args:
        suite: A trial file, a folder of tasks, a file of SWE-bench rows, or "starter".
        source: The task source that reads `suite`. By default it is guessed. A trial file names its own.
        ids: IDs or globs of the tasks to check. By default all are checked.
        sandbox: The sandbox to run the tests in. The default is the trial file's, or else "auto".

    Returns:
        A summary of each task with its calibration, sorted by ID. A task that cannot be graded raises
        nothing: its calibration gives the reason.

    Raises:
        BadInput: The suite cannot be read, a task or its judge is not supported, or no sandbox works.
        OSError: The disk is full.
    """
    tasks, settings = _load(Path(suite), source, ids)
    refuse_unsupported(tasks, str(suite))
    for task in tasks:
        judge_for(task)  # This refuses an unknown judge before any test has run.
    chosen_sandbox = sandbox_for(sandbox or settings.sandbox, tasks)
    with (
        open_work_area(chosen_sandbox, settings.budgets(), settings.limits.test_suites) as work_area,
        show_progress() as progress,
    ):
        slots = work_area.test_slots

        async def check(task: Task) -> TaskSummary:
            async with slots:
                calibration = await calibrate(work_area, task)
                unlisted = calibration.status == "uncalibrated" and not (
                    calibration.targets or calibration.kept
                )
                doubts = await _test_warnings(work_area, task) if unlisted else []
                await work_area.release(task)
            progress.advance()
            return _summary(task, calibration, doubts)

        progress.begin("calibrating", len(tasks), "tasks")
        return block_on(lambda _: together(map(check, tasks)))


async def _test_warnings(work_area: WorkArea, task: Task) -> list[str]:
    """Run the tests of a task that has no gold patch, and warn if every patch or none would resolve it."""
    try:
        passed = (await run_tests(work_area, task, b"")).findings.passed
    except JudgeFault as fault:
        return [str(fault)]
    if skipped := [test for test, outcome in passed.items() if outcome is None]:
        return [f"{len(skipped)} skipped, such as {skipped[0]}: no fix is resolved while any is"]
    return ["an empty patch resolves it"] if passed and all(passed.values()) else []


def _load(path: Path, source: str | None, ids: Sequence[str]) -> tuple[list[Task], _Suite]:
    """Return the tasks sorted by ID, and the suite's settings."""
    if path.name == "task.toml":
        path = path.parent
    if path.suffix == ".toml":
        if source:
            raise BadInput(
                f"{path}: a trial file names its own source, in [tasks]. Leave out the source (--source)."
            )
        suite = validate(_Suite, read_toml(path), path)
        tasks = read_selection(suite.tasks, suite.seed, path)
    else:
        suite = _Suite(tasks=_selection_for(path, source))
        tasks = read_selection(suite.tasks, suite.seed, None)
    tasks = matching(ids, tasks, str(path)) if ids else tasks
    return sorted(tasks, key=lambda task: task.id), suite


def _selection_for(path: Path, source: str | None) -> TaskSelection:
    """Return the [tasks] table that reads this path, guessing the source if none is given."""
    if str(path) == "starter" and not path.exists():
        return TaskSelection(suite="starter")
    if not source and not path.exists():
        raise BadInput(f'{path}: is not there. Name a trial file, a folder or file of tasks, or "starter".')
    if not source and path.is_file():
        source = "swebench"
    if not source and any([*path.glob("instruction.md"), *path.glob("*/instruction.md")]):
        source = "harbor"
    return TaskSelection(path=str(path), source=source)


def _summary(task: Task, calibration: Calibration | None = None, doubts: Sequence[str] = ()) -> TaskSummary:
    flags = [*prompt_flags(task), *task.warnings, *doubts]
    if dependency_changes(task):
        flags.append("gold changes dependencies")
    if task.unsupported:
        flags.append(f"not supported: {task.unsupported}")
    title = task.prompt.strip().partition("\n")[0].strip("# \r")
    return TaskSummary(task.id, title, task.gold_patch is not None or bool(task.solution), flags, calibration)
