"""The seam for task sources, and the selection of a trial's tasks from one."""

import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from pydantic import PrivateAttr

from harness.config.base import Settings
from harness.config.reader import read_text, read_toml, validate
from harness.config.task import Task
from harness.config.trial_file import TaskSelection
from harness.errors import BadInput
from harness.plugins import load_plugin
from harness.text import suggest

MAX_REFUSALS_SHOWN = 20


class TaskSource(Settings, ABC):
    """Reads tasks from somewhere. Its fields are further keys of the trial file's [tasks] table."""

    _folder: Path = PrivateAttr(default_factory=Path)

    @property
    def folder(self) -> Path:
        """The trial file's folder, which any path among the settings is relative to."""
        return self._folder

    @abstractmethod
    def load(self, path: Path | None) -> list[Task]:
        """All tasks at `path`, which is [tasks] path made absolute. Raise BadInput if there are none."""

    # The harness's own readers, whose errors name the file, the place and the cure.
    read_text: ClassVar = staticmethod(read_text)
    read_toml: ClassVar = staticmethod(read_toml)
    read_table: ClassVar = staticmethod(validate)


def select_tasks(selection: TaskSelection, seed: int, trial_file: Path) -> list[Task]:
    """The trial's tasks, in their seeded random order."""
    tasks = read_selection(selection, seed, trial_file)
    refuse_unsupported(tasks, f"{trial_file}: [tasks]")
    return tasks


def read_selection(selection: TaskSelection, seed: int, trial_file: Path | None) -> list[Task]:
    """As `select_tasks`, unsupported ones included. With no trial file, paths are the current folder's."""
    where, folder = (f"{trial_file}: [tasks]", trial_file.parent) if trial_file else ("tasks", Path())
    key, name = ("suite", selection.suite) if selection.suite else ("source", selection.source or "folder")
    kind = load_plugin(name, "pairtrial.tasks", TaskSource, folder, f"{where} {key}")  # type: ignore[type-abstract]
    for extra in (settings := selection.model_extra or {}).keys() - kind.model_fields.keys():
        known = [*TaskSelection.model_fields, *kind.model_fields]
        raise BadInput(f'{where} has no setting "{extra}". {suggest(extra, known)}')
    source = validate(kind, settings, trial_file or name, ("tasks",))
    source._folder = folder
    path = (folder / Path(selection.path).expanduser()).resolve() if selection.path else None
    try:
        tasks = source.load(path)
    except BadInput as error:
        if trial_file and str(error).startswith("[tasks"):  # a source does not know the file's name
            raise BadInput(f"{trial_file}: {error}") from None
        raise
    if twice := [id for id, count in Counter(task.id for task in tasks).items() if count > 1]:
        raise BadInput(f'{where}: two tasks have the ID "{twice[0]}". Rename one.')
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


def matching(patterns: Sequence[str], tasks: list[Task], where: str) -> list[Task]:
    """The tasks that any of the IDs or patterns names. One that names none is a slip."""
    ids, found = [task.id for task in tasks], set[str]()
    for pattern in patterns:
        if not (matches := [id for id in ids if id == pattern or fnmatchcase(id, pattern)]):
            hint = suggest(pattern, ids) if len(ids) < 40 else "`pairtrial tasks list` shows the IDs."
            raise BadInput(f'{where}: "{pattern}" matches no task. {hint}')
        found.update(matches)
    return [task for task in tasks if task.id in found]


def refuse_unsupported(tasks: list[Task], where: str) -> None:
    if lines := sorted(f"{task.id}: {task.unsupported}" for task in tasks if task.unsupported):
        listed = "\n  ".join(lines[:MAX_REFUSALS_SHOWN])
        raise BadInput(
            f"{where}: {len(lines)} of {len(tasks)} tasks need what is not supported:\n  {listed}\n"
            "Leave them out with [tasks] exclude, or choose others. `pairtrial tasks list` shows them all."
        )
