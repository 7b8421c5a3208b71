"""Finds the paths in an arm's `files` that cannot be laid among a task's starting files, before any spend."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from anyio.to_thread import run_sync

from harness.checkout.laid_files import is_laid, obstacle_among, obstacle_in
from harness.checkout.recycling.spares import FEWEST_FILES
from harness.checkout.source import all_paths, list_commit
from harness.config.task import Task
from harness.errors import BadInput
from harness.host import SandboxFault
from harness.runtime.supplies import Supplies
from harness.sandbox.work_area import WorkArea
from harness.text import listed, printable
from harness.trial.changes import MAX_LINES_SHOWN

FindObstacle = Callable[[str], str | None]


async def find_clashes(work_area: WorkArea, task: Task, supplies: Mapping[str, Supplies]) -> list[str]:
    """Return a line for each obstacle that this task has for an arm's files. `supplies` is by the arm's name."""
    paths = {path for each in supplies.values() for path in each.files}
    if not paths:
        return []
    try:
        obstacle = await _obstacle_finder(work_area, task, paths)
    except SandboxFault:  # Nothing is ever laid in a task that cannot be set up.
        return []
    lines: dict[tuple[str, str], str] = {}
    for arm, each in supplies.items():
        for path in each.files:
            if cause := obstacle(path):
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


async def _obstacle_finder(work_area: WorkArea, task: Task, paths: Collection[str]) -> FindObstacle:
    """Return the means to check a path: in the starting files if they are built, or else in their source.

    A cached calibration builds nothing. If a large task's set-up or image alone makes an obstacle, it is then
    missed, because finding it would take a checkout of every such task.
    """
    if not work_area.has_built(task):
        obstacle, is_large = await run_sync(_read_source, task)
        installed = await work_area.installed(task)
        in_packages = installed and any(is_laid(path, installed.record.folders) for path in paths)
        # A set-up can add an obstacle, and can remove one.
        depends_on_setup = task.setup and (not is_large or any(map(obstacle, paths)))
        if not (in_packages or depends_on_setup):
            return obstacle
    return partial(obstacle_in, (await work_area.starting_files(task)).files)


def _read_source(task: Task) -> tuple[FindObstacle, bool]:
    """Return the means to check a path in a task's folder or commit, and whether that is large. This blocks."""
    if task.files:
        return partial(obstacle_in, task.files), len(all_paths(task.files)) >= FEWEST_FILES
    listing = list_commit(task) if task.repo and task.commit else {}
    comes_from_image = bool(task.image and not task.repo)
    return partial(obstacle_among, listing), comes_from_image or len(listing) >= FEWEST_FILES
