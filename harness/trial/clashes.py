"""Finds the paths in an arm's `files` that cannot be laid among a task's starting files, before any spend."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.checkout.laid_files import obstacle_in
from harness.config.task import Task
from harness.errors import BadInput
from harness.host import SandboxFault
from harness.runtime.supplies import Supplies
from harness.sandbox.work_area import WorkArea
from harness.text import listed, printable
from harness.trial.changes import MAX_LINES_SHOWN


async def find_clashes(work_area: WorkArea, task: Task, supplies: Mapping[str, Supplies]) -> list[str]:
    """Return a line for each obstacle that this task has for an arm's files. `supplies` is by the arm's name."""
    if not any(each.files for each in supplies.values()):
        return []
    try:
        starting_files = await work_area.starting_files(task)
    except SandboxFault:  # Nothing is ever laid in a task that cannot be set up.
        return []
    lines: dict[tuple[str, str], str] = {}
    for arm, each in supplies.items():
        for path in each.files:
            if cause := obstacle_in(starting_files.files, path):
                lines.setdefault((arm, cause), f"[arms.{arm}] cannot lay {path} in task {task.id}: {cause}")
    return list(lines.values())


def refuse_clashes(clashes: Sequence[str], trial_file: Path) -> None:
    """Raise BadInput if there are any."""
    if clashes:
        shown = listed([printable(line) for line in sorted(clashes)], MAX_LINES_SHOWN, "\n  ")
        raise BadInput(
            f"{trial_file}: an arm's `files` clash with a task's starting files.\n  {shown}\n"
            "Choose another path in `files`, or leave the task out."
        )
