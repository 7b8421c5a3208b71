"""Freezing a trial, or checking that the one in a folder is still the same."""

from pathlib import Path

from harness.concurrency import together
from harness.config.protocol import FrozenTask, FrozenTrial
from harness.errors import BadInput
from harness.grading.calibration import calibrate
from harness.ledger.reader import read_ledger
from harness.ledger.writer import create_ledger, holds_trial
from harness.progress import Progress
from harness.sandbox.work_area import WorkArea
from harness.text import listed
from harness.trial.load import LoadedTrial

MAX_LINES_SHOWN = 20


async def freeze(loaded: LoadedTrial, out: Path, work_area: WorkArea, progress: Progress) -> FrozenTrial:
    """Return the protocol in `out`, which the caller has locked.

    If there is none yet, calibrate the tasks and write it. If there is one, it must match the trial file.
    """
    if holds_trial(out):
        frozen = read_ledger(out).protocol
        refuse_changes(frozen.changes_to(loaded.protocol), loaded.path, out)
        return frozen
    slots = work_area.test_slots

    async def calibrated(frozen: FrozenTask) -> FrozenTask:
        task = loaded.tasks[frozen.id]
        async with slots:
            calibration = await calibrate(work_area, task)
            await work_area.release(task)
        progress.advance()
        return frozen.model_copy(update={"calibration": calibration})

    progress.begin("calibrating", len(loaded.tasks), "tasks")
    tasks = await together(map(calibrated, loaded.protocol.tasks))
    protocol = loaded.protocol.model_copy(update={"tasks": tasks})
    ungradeable = [
        f"{task.id} is ungradeable: {task.calibration.reason}" for task in tasks if not task.gradeable
    ]
    if not protocol.tasks_to_run:
        reasons = listed(ungradeable, MAX_LINES_SHOWN, "\n  ")
        raise BadInput(f"{loaded.path}: no task can be graded, so nothing was frozen.\n  {reasons}")
    for line in ungradeable:
        progress.warn(line)
    create_ledger(out, protocol, loaded.plugins)
    return protocol


def refuse_changes(changes: list[str], trial_file: Path, out: Path) -> None:
    """Raise BadInput if there are any changes between the trial file and the frozen protocol."""
    if changes:
        lines = listed(changes, MAX_LINES_SHOWN, "\n  ")
        raise BadInput(
            f"{trial_file}: is no longer the trial that is frozen in {out}:\n  {lines}\n"
            "A changed protocol is a new trial: undo the change, or choose a new output folder (--out)."
        )
