"""Chooses the sandbox that a trial file names. It never falls back to running unconfined."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import gettempdir
from typing import get_args

from harness.config.task import Task
from harness.config.trial_file import SandboxName
from harness.errors import BadInput
from harness.sandbox.base import Sandbox
from harness.sandbox.bubblewrap import SYSTEM, Bubblewrap
from harness.sandbox.container import Containers
from harness.sandbox.unconfined import Unconfined
from harness.text import suggest

ENGINES = ("podman", "docker")


def choose_sandbox(name: str, tasks: Sequence[Task], secrets: Iterable[Path] = ()) -> Sandbox:
    """Return a working sandbox that hides `secrets` and the tasks' own folders, or raise BadInput."""
    if name == "none":
        return Unconfined()
    masked = [*task_folders(tasks), *secrets]
    imaged = next((task for task in tasks if task.image), None)
    if name != "auto":
        choices = [name]
    elif imaged:
        choices = list(ENGINES)
    else:
        choices = ["bubblewrap", *ENGINES]
    problems = []
    for choice in choices:
        sandbox = Containers(choice, masked) if choice in ENGINES else Bubblewrap(masked)
        problem = sandbox.problem()
        if not problem:
            if isinstance(sandbox, Bubblewrap):
                _refuse_shown_temporary_folder()
            return sandbox
        problems.append(problem)
    if imaged:
        raise BadInput(f"No sandbox: task {imaged.id} runs in an image, but {'; '.join(problems)}.")
    raise BadInput(f'No sandbox: {"; ".join(problems)}. To run agents unconfined, set sandbox = "none".')


def sandbox_for(name: str, tasks: Sequence[Task]) -> Sandbox:
    """Choose a sandbox by a name that has not been validated yet."""
    if name not in get_args(SandboxName):
        raise BadInput(f'There is no sandbox "{name}". {suggest(name, get_args(SandboxName))}')
    return choose_sandbox(name, tasks)


def _refuse_shown_temporary_folder() -> None:
    """Raise BadInput if bubblewrap would show the work area, with its copies of hidden tests and its checkouts."""
    temporary = Path(gettempdir()).resolve()
    for shown in (*SYSTEM, sys.base_prefix):
        if shown != "/" and temporary.is_relative_to(Path(shown).resolve()):
            raise BadInput(
                f"The temporary folder {temporary} is inside {shown}, which agents can read. "
                "Set TMPDIR to a folder elsewhere."
            )


def task_folders(tasks: Sequence[Task]) -> list[Path]:
    """Return the host folders that hold the tasks' tests, solutions and histories."""
    folders = []
    for task in tasks:
        for place in (task.folder, task.hidden, task.repo, task.solution, task.judge_files):
            if place and Path(place).is_dir():
                folders.append(Path(place))
    return folders
