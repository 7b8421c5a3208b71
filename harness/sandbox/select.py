"""The sandbox that a trial file names. There is no falling back to none."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from harness.config.task import Task
from harness.config.trial_file import SandboxName
from harness.errors import BadInput
from harness.sandbox.base import Sandbox
from harness.sandbox.bubblewrap import Bubblewrap
from harness.sandbox.container import Containers
from harness.sandbox.unconfined import Unconfined
from harness.text import suggest

ENGINES = ("podman", "docker")


def choose_sandbox(name: str, tasks: Sequence[Task], secrets: Iterable[Path] = ()) -> Sandbox:
    """A working sandbox that shows neither `secrets` nor the tasks' own folders and repositories."""
    if name == "none":
        return Unconfined()
    places = [
        place
        for task in tasks
        for place in (task.folder, task.hidden, task.repo, task.solution, task.judge_files)
        if place
    ]
    kept = [*filter(Path.is_dir, map(Path, places)), *secrets]
    imaged = next((task for task in tasks if task.image), None)
    problems = []
    for choice in [name] if name != "auto" else ENGINES if imaged else ("bubblewrap", *ENGINES):
        sandbox = Containers(choice, kept) if choice in ENGINES else Bubblewrap(kept)
        if not (problem := sandbox.problem()):
            return sandbox
        problems.append(problem)
    if imaged:
        raise BadInput(f"No sandbox: task {imaged.id} runs in an image, but {'; '.join(problems)}.")
    raise BadInput(f'No sandbox: {"; ".join(problems)}. To run agents unconfined, set sandbox = "none".')


def sandbox_for(name: str, tasks: Sequence[Task]) -> Sandbox:
    if name not in get_args(SandboxName):
        raise BadInput(f'There is no sandbox "{name}". {suggest(name, get_args(SandboxName))}')
    return choose_sandbox(name, tasks)
