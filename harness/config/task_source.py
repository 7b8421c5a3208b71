"""The base class of task sources, and the selection of a trial's tasks from a source."""

import logging
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from pydantic import PrivateAttr

from harness.config.base import Settings
from harness.config.reader import read_text, read_toml, refuse_unknown_settings, validate
from harness.config.task import Task
from harness.config.trial_file import TaskSelection
from harness.errors import BadInput
from harness.plugins import load_plugin
from harness.text import suggest

MAX_REFUSALS_SHOWN = 20
MAX_IDS_TO_SUGGEST = 39


class TaskSource(Settings, ABC):
    """The base class of plug-ins that read tasks.

    A subclass implements `load`, and a trial file names it in [tasks] source. The helpers `read_text`, `read_toml`
    and `read_table` raise BadInput with a message that locates the mistake.

    Args:
        **settings: The subclass's fields. They are filled from the further keys of the [tasks] table.
    """

    _folder: Path = PrivateAttr(default_factory=Path)

    @property
    def folder(self) -> Path:
        """The trial file's folder, which any path among the settings is relative to."""
        return self._folder

    @abstractmethod
    def load(self, path: Path | None) -> list[Task]:
        """Read all of the source's tasks. Pairtrial selects from them afterwards.

        Args:
            path: [tasks] path, made absolute, or None if the trial file gives none.

        Returns:
            The tasks, in any order. Their IDs must be distinct.

        Raises:
            BadInput: There are no tasks at `path`, or they cannot be read.
        """

    read_text: ClassVar = staticmethod(read_text)
    read_toml: ClassVar = staticmethod(read_toml)
    read_table: ClassVar = staticmethod(validate)


def select_tasks(selection: TaskSelection, seed: int, trial_file: Path) -> list[Task]:
    """Return the trial's tasks in their seeded random order. Raise BadInput if any is unsupported."""
    tasks = read_selection(selection, seed, trial_file)
    refuse_unsupported(tasks, f"{trial_file}: [tasks]")
    return tasks


def read_selection(selection: TaskSelection, seed: int, trial_file: Path | None) -> list[Task]:
    """Return the selected tasks in their seeded random order, including unsupported ones.

    Without a trial file, paths are relative to the current folder.
    """
    where = f"{trial_file}: [tasks]" if trial_file else "tasks"
    tasks = _load_tasks(selection, trial_file, where)
    chosen = tasks if selection.ids is None else matching(selection.ids, tasks, f"{where} ids")
    excluded = {task.id for task in matching(selection.exclude, tasks, f"{where} exclude")}
    ordered = sorted((task for task in chosen if task.id not in excluded), key=lambda task: task.id)
    if not ordered:
        raise BadInput(f"{where} selects no task. Check path, ids and exclude.")
    if selection.sample and selection.sample > len(ordered):
        raise BadInput(
            f"{where} sample = {selection.sample}, but there are only {len(ordered)} tasks. Lower it."
        )
    random.Random(f"{seed}/tasks").shuffle(ordered)
    return ordered[: selection.sample]


def _load_tasks(selection: TaskSelection, trial_file: Path | None, where: str) -> list[Task]:
    """Build the source that `selection` names, and return all of its tasks."""
    folder = trial_file.parent if trial_file else Path()
    key = "suite" if selection.suite else "source"
    name = selection.suite or selection.source or "folder"
    source_class = load_plugin(name, "pairtrial.tasks", TaskSource, folder, f"{where} {key}")  # type: ignore[type-abstract]
    settings = selection.model_extra or {}
    refuse_unknown_settings(settings, source_class, TaskSelection, where)
    source = validate(source_class, settings, trial_file or name, ("tasks",))
    source._folder = folder

    path = (folder / Path(selection.path).expanduser()).resolve() if selection.path else None
    try:
        tasks = source.load(path)
    except BadInput as error:
        if trial_file and str(error).startswith("[tasks"):  # A source does not know the trial file's name.
            raise BadInput(f"{trial_file}: {error}") from None
        raise
    counts = Counter(task.id for task in tasks)
    if duplicates := [task_id for task_id, count in counts.items() if count > 1]:
        raise BadInput(f'{where}: two tasks have the ID "{duplicates[0]}". Rename one.')
    return tasks


def matching(patterns: Sequence[str], tasks: list[Task], where: str) -> list[Task]:
    """Return the tasks that match any of the IDs or patterns. Raise BadInput for a pattern that matches none."""
    ids = [task.id for task in tasks]
    found: set[str] = set()
    for pattern in patterns:
        matches = [task_id for task_id in ids if task_id == pattern or fnmatchcase(task_id, pattern)]
        if not matches:
            hint = "`pairtrial tasks list` shows the IDs."
            if len(ids) <= MAX_IDS_TO_SUGGEST:
                hint = suggest(pattern, ids)
            raise BadInput(f'{where}: "{pattern}" matches no task. {hint}')
        found.update(matches)
    return [task for task in tasks if task.id in found]


def refuse_unsupported(tasks: list[Task], where: str) -> None:
    """Raise BadInput if any task needs something that Pairtrial does not support, and log the tasks' warnings."""
    if lines := sorted(f"{task.id}: {task.unsupported}" for task in tasks if task.unsupported):
        listed = "\n  ".join(lines[:MAX_REFUSALS_SHOWN])
        raise BadInput(
            f"{where}: {len(lines)} of {len(tasks)} tasks need what is not supported:\n  {listed}\n"
            "Leave them out with [tasks] exclude, or choose others. `pairtrial tasks list` shows them all."
        )
    for warning, count in Counter(warning for task in tasks for warning in task.warnings).items():
        logging.getLogger("pairtrial").warning(f"warning: {count} of {len(tasks)} tasks: {warning}")
