"""Freezing a trial, and taking up the frozen tasks of one that is in a folder already."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from anyio.to_thread import run_sync

from harness.concurrency import together
from harness.config.protocol import Calibration, FrozenArm, FrozenTask, FrozenTrial
from harness.config.task import Task
from harness.errors import BadInput
from harness.grading.calibration import calibrate, dependency_changes
from harness.host import SandboxFault
from harness.ledger.reader import Ledger, read_ledger
from harness.ledger.writer import holds_trial
from harness.progress import Progress
from harness.runtime.mcp.launcher import require_sdk
from harness.runtime.mcp.tool_list import changes_in
from harness.sandbox.work_area import WorkArea
from harness.suite.prompt_lint import prompt_flags
from harness.text import listed
from harness.trial.changes import MAX_LINES_SHOWN, part_digests, refuse_changed_trial, refuse_changes
from harness.trial.clashes import find_clashes, refuse_clashes
from harness.trial.equipment import list_mcp_tools
from harness.trial.load import LoadedTrial
from harness.trial.pin import PrivateCopies, pins_of, require_pins, with_pins
from harness.trial.reuse.copying import create_ledger_with_runs
from harness.trial.reuse.plan import plan_reuse
from harness.trial.reuse.sources import read_sources, refuse_new_sources
from harness.trial.scheduler import pending_groups


async def freeze(
    loaded: LoadedTrial, out: Path, work_area: WorkArea, progress: Progress, reuse: Sequence[Path] = ()
) -> LoadedTrial:
    """Return the trial with its tasks as they are frozen in `out`, which the caller has locked.

    If there is no protocol yet, pin and calibrate the tasks and write it, with the matching runs of the trials in
    `reuse`. If there is one, it must match.
    """
    if holds_trial(out):
        ledger = read_ledger(out)
        refuse_changed_trial(ledger, loaded)
        refuse_new_sources(ledger, reuse)
        to_run = {group[0].key.task for group in pending_groups(ledger)}
        loaded = await with_frozen_tasks(loaded, ledger, to_run | tasks_to_grade(ledger, False), work_area)
        if first := next((task.id for task in ledger.protocol.tasks if task.id in to_run), None):
            found = await _arms_with_tools(loaded, loaded.tasks[first], work_area)
            _refuse_changed_tools(ledger.protocol, found, loaded.path, out)
        return loaded

    sources = await run_sync(read_sources, reuse)
    if any(arm.mcp for arm in loaded.protocol.arms.values()):
        await run_sync(require_sdk)
    # All tasks are copied before the first is calibrated, which can take long.
    tasks = await _private_copies(loaded, loaded.protocol.tasks, work_area)
    clashes: list[str] = []

    async def pin_and_calibrate(frozen: FrozenTask) -> FrozenTask:
        task = tasks[frozen.id]
        async with work_area.test_slots:
            parts = await run_sync(part_digests, task)
            try:
                pins = await pins_of(work_area, task)
            except SandboxFault as fault:
                pins = None
                calibration = Calibration(status="ungradeable", reason=str(fault))
            else:
                tasks[task.id] = with_pins(task, pins)
                calibration = await calibrate(work_area, tasks[task.id])
                if calibration.status != "ungradeable" or loaded.protocol.run_ungradeable:
                    clashes.extend(await find_clashes(work_area, tasks[task.id], loaded.supplies))
                await work_area.release(task)
        progress.advance()
        return frozen.model_copy(update={"parts": parts, "pins": pins, "calibration": calibration})

    progress.begin("calibrating", len(tasks), "tasks")
    calibrated = await together(map(pin_and_calibrate, loaded.protocol.tasks))
    refuse_clashes(clashes, loaded.path)
    protocol = loaded.protocol.model_copy(update={"tasks": calibrated})
    ungradeable = [
        f"{task.id} is ungradeable: {task.calibration.reason}" for task in calibrated if not task.gradeable
    ]
    if not protocol.tasks_to_run:
        reasons = listed(ungradeable, MAX_LINES_SHOWN, "\n  ")
        raise BadInput(f"{loaded.path}: no task can be graded, so nothing was frozen.\n  {reasons}")
    for line in ungradeable:
        progress.warn(line)
    for line in await run_sync(_doubts_about, [tasks[task.id] for task in protocol.tasks_to_run]):
        progress.warn(line)
    first_task = tasks[protocol.tasks_to_run[0].id]
    arms = await _arms_with_tools(loaded, first_task, work_area)
    plan = plan_reuse(protocol.model_copy(update={"arms": arms}), sources)
    for line in plan.summary:
        progress.msg(line)
    for line in plan.warnings:
        progress.warn(line)
    await run_sync(create_ledger_with_runs, out, plan, loaded.plugins)
    return replace(loaded, tasks=tasks)


def _doubts_about(tasks: Sequence[Task]) -> list[str]:
    """Return a warning for each thing that may make tasks unsolvable or trivial for every arm. This blocks."""
    flagged = defaultdict(list)
    for task in tasks:
        for flag in prompt_flags(task):
            flagged[flag].append(task.id)
    lines = [f'read the prompt of {listed(ids)}: flagged "{flag}"' for flag, ids in flagged.items()]
    if changing := [task.id for task in tasks if dependency_changes(task)]:
        lines.append(f"agents cannot install packages, but gold changes dependencies in {listed(changing)}")
    return lines


async def _arms_with_tools(loaded: LoadedTrial, task: Task, work_area: WorkArea) -> dict[str, FrozenArm]:
    """Return the arms, each with the tools that its MCP servers list now in this task's sandbox."""
    arms = {}
    for name, arm in loaded.protocol.arms.items():
        where = f"{loaded.path}: [arms.{name}]"
        tools = await list_mcp_tools(arm, loaded.supplies[name], work_area, task, where)
        arms[name] = arm.model_copy(update={"mcp_tools": tools})
    return arms


def _refuse_changed_tools(
    frozen: FrozenTrial, found: dict[str, FrozenArm], trial_file: Path, out: Path
) -> None:
    changes = [
        f"arms.{name}.mcp.{server} lists other tools: {change}"
        for name, arm in frozen.arms.items()
        for server in arm.mcp
        if (change := changes_in(server, arm.mcp_tools.values(), found[name].mcp_tools.values()))
    ]
    refuse_changes(changes, trial_file, out)


async def with_frozen_tasks(
    loaded: LoadedTrial, ledger: Ledger, needed: Set[str], work_area: WorkArea
) -> LoadedTrial:
    """Return the trial with its `needed` tasks copied and pinned. Raise BadInput if one cannot be as frozen."""
    frozen_tasks = [task for task in ledger.protocol.tasks if task.id in needed]
    copies = await _private_copies(loaded, frozen_tasks, work_area)
    if ledger.protocol.format == 1:
        copies = {id: task.model_copy(update={"frozen_in_format_1": True}) for id, task in copies.items()}
    tasks = {frozen.id: with_pins(copies[frozen.id], frozen.pins) for frozen in frozen_tasks}

    async def check(task: Task) -> None:
        async with work_area.test_slots:
            await require_pins(work_area, task)

    await together(map(check, tasks.values()))
    return replace(loaded, tasks=loaded.tasks | tasks)


def tasks_to_grade(ledger: Ledger, again: bool) -> set[str]:
    """Return the tasks whose tests may run to complete the current pass of the judge, or a new one."""
    grades = {} if again else ledger.judgings()[-1]
    waiting = {key.task for key in ledger.finished() if key not in grades or grades[key].resolved is None}
    return {task.id for task in ledger.protocol.tasks if task.gradeable and task.id in waiting}


async def _private_copies(
    loaded: LoadedTrial, frozen_tasks: list[FrozenTask], work_area: WorkArea
) -> dict[str, Task]:
    copies = PrivateCopies(work_area)
    return {frozen.id: await run_sync(copies.of, loaded.tasks[frozen.id], frozen) for frozen in frozen_tasks}
