"""What travels to a node, which shares no files with the driver. Hidden tests and gold patches never do."""

import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from harness.agents.arm import prompts_file
from harness.checkout.source import copy_starting_files
from harness.config.model import Model
from harness.config.tables import Role
from harness.config.task import Task
from harness.config.trial_file import ArmTable, TrialFile
from harness.errors import BadInput
from harness.host import SandboxFault, run_program, stderr_tail
from harness.plugins import plugin_file
from harness.trial.endpoints import distinct_models
from harness.trial.load import LoadedTrial, load_arm, source_digest

Table = TypeVar("Table", ArmTable, Role)

_NEEDED_TO_RUN = {"id", "prompt", "timeout_seconds", "requirements", "setup", "image", "variables", "workdir"}


@dataclass(frozen=True)
class TrialPayload:
    loaded: LoadedTrial
    """Without its tasks, arms and plug-ins."""
    files: dict[Path, bytes]
    """Plug-in arms and APIs, their prompts, and CA files, by their paths on the driver."""
    paths: dict[str, Path]
    """The path that each name in the trial file stands for."""
    variables: dict[str, str]
    """The keys, and the other variables that [model] names."""
    sandbox: str
    secrets: list[Path]
    """What no sandbox may show, should the node have it too."""

    @classmethod
    def pack(cls, loaded: LoadedTrial, sandbox: str, out: Path) -> Self:
        folder, models = loaded.path.parent, distinct_models(loaded)
        plugins = [arm.policy for arm in loaded.file.arms.values()] + [model.api for model in models]
        paths = {name: file for name in plugins if (file := plugin_file(name, folder))}
        prompts = [file for file in map(prompts_file, paths.values()) if file.exists()]
        names: list[str] = []
        for model in [] if loaded.file.simulation else models:
            names += re.findall(r"\$\{(\w+)\}", " ".join([*model.headers.values(), model.proxy or ""]))
            names += filter(None, [model.api_key_env])
            if model.ca_file:
                paths[model.ca_file] = (folder / Path(model.ca_file).expanduser()).resolve()
        kept = [path for t in loaded.tasks.values() for path in (t.folder, t.hidden, t.repo) if path]
        return cls(
            replace(loaded, path=loaded.path.absolute(), tasks={}, arms={}, plugins={}),
            {file: file.read_bytes() for file in (*paths.values(), *prompts)},
            paths,
            {name: os.environ[name] for name in names},
            sandbox,
            [out.resolve(), *map(Path, kept)],
        )

    def unpack(self, folder: Path) -> LoadedTrial:
        """The trial as this node runs it, with its files under `home`."""

        def local_path(file: Path) -> Path:
            return folder / file.relative_to(file.anchor)

        def plugin(name: str) -> str:
            return (
                f"{local_path(self.places[name])}:{name.rpartition(':')[2]}" if name in self.paths else name
            )

        def moved(model: Model) -> dict[str, object]:
            authorities = self.paths.get(model.ca_file or "")
            return {"api": plugin(model.api), "ca_file": authorities and str(local_path(authorities))}

        for file, content in self.files.items():
            local_path(file).parent.mkdir(parents=True, exist_ok=True)
            local_path(file).write_bytes(content)
        os.environ.update(self.variables)
        trial, arms = with_models(self.loaded.file, moved), {}
        for name, table in trial.arms.items():
            table = table.model_copy(update={"policy": plugin(table.policy)})
            arms[name] = load_arm(name, table, self.loaded.path)
            if source_digest(type(arms[name])) != self.loaded.protocol.arms[name].source_digest:
                raise BadInput(f"its code for [arms.{name}] is not the driver's. Install the same there.")
        return replace(self.loaded, file=trial, arms=arms)


@dataclass(frozen=True)
class TaskPayload:
    task: Task
    """With only what a run needs."""
    trees: dict[str, bytes]
    """A tar archive for each of the task's folders, by its field."""

    @classmethod
    def pack(cls, task: Task, scratch: Path) -> Self:
        trees = {"image_context": _tar("-c", task.image_context, ".")} if task.image_context else {}
        if task.files or task.repo:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                copy_starting_files(task, files := Path(folder, "files"))
                trees["files"] = _tar("-c", files, ".")
        return cls(Task(test="false", **task.model_dump(include=_NEEDED_TO_RUN)), trees)

    def unpack(self, folder: Path) -> Task:
        for name, archive in self.trees.items():
            (folder / name).mkdir()
            _tar("-xp", folder / name, "--no-same-owner", archive=archive)
        return self.task.model_copy(update={name: folder / name for name in self.trees})


def with_models(trial: TrialFile, changes: Callable[[Model], dict[str, object]]) -> TrialFile:
    def changed(table: Table) -> Table:
        model = table.model and table.model.model_copy(update=changes(table.model))
        return table.model_copy(update={"model": model})

    arms = {
        name: changed(arm).model_copy(
            update={"roles": {role: changed(own) for role, own in arm.roles.items()}}
        )
        for name, arm in trial.arms.items()
    }
    return trial.model_copy(update={"arms": arms})


def _tar(mode: str, folder: Path, argument: str, archive: bytes = b"") -> bytes:
    if (done := run_program("tar", mode, "-f", "-", "-C", folder, argument, stdin=archive)).returncode:
        raise SandboxFault(f"its files could not be sent to a node: {stderr_tail(done)}")
    return done.stdout
