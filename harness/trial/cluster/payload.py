"""The data sent to a node, which shares no files with the driver. It has no hidden tests or gold patches."""

import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from harness.checkout.source import copy_starting_files, tag_of
from harness.config.model import Model
from harness.config.task import Task
from harness.errors import BadInput
from harness.host import SandboxFault, run_program, stderr_tail
from harness.plugin_code import Code, modules_that_differ
from harness.plugins import prompts_file
from harness.text import listed
from harness.trial.load import LoadedTrial, load_arm, source_digest

_NEEDED_TO_RUN = {
    "id",
    "prompt",
    "timeout_seconds",
    "requirements",
    "install",
    "toolchains",
    "setup",
    "image",
    "variables",
    "workdir",
}


@dataclass(frozen=True)
class TrialPayload:
    """Everything but the tasks that a node needs in order to run a trial."""

    loaded: LoadedTrial
    """The trial, with its tasks, arms and plug-ins left out."""
    files: dict[Path, bytes]
    """Plug-in arms and APIs, their prompts, and CA files, by their paths on the driver."""
    paths: dict[str, Path]
    """The driver's absolute path for each plug-in and CA file, by its name in the trial file."""
    variables: dict[str, str]
    """The keys, and the other variables that [model] names."""
    sandbox: str
    secrets: list[Path]
    """Folders to hide from every sandbox, in case the node has them too."""

    @classmethod
    def pack(cls, loaded: LoadedTrial, sandbox: str, out: Path) -> Self:
        """Collect the trial's files and environment variables on the driver."""
        paths = dict(loaded.plugin_paths)
        prompts = [file for file in map(prompts_file, paths.values()) if file in loaded.sources]
        files = {file: loaded.sources[file] for file in (*paths.values(), *prompts)}
        variable_names = []
        if not loaded.file.simulation:
            for model in loaded.file.models:
                variable_names += _variables_named_by(model)
                if model.ca_file:
                    paths[model.ca_file] = (loaded.path.parent / Path(model.ca_file).expanduser()).resolve()
                    files[paths[model.ca_file]] = paths[model.ca_file].read_bytes()
        return cls(
            loaded=replace(loaded, path=loaded.path.absolute(), tasks={}, arms={}, plugins={}, sources={}),
            files=files,
            paths=paths,
            variables={name: os.environ[name] for name in variable_names},
            sandbox=sandbox,
            secrets=[out.resolve(), *loaded.task_folders],
        )

    def unpack(self, folder: Path) -> LoadedTrial:
        """Write the files under `folder` and set the variables. Return the trial as this node will run it."""

        def local_path(file: Path) -> Path:
            return folder / file.relative_to(file.anchor)

        def local_plugin(name: str) -> str:
            if name not in self.paths:
                return name
            class_name = name.rpartition(":")[2]
            return f"{local_path(self.paths[name])}:{class_name}"

        def local_model(model: Model) -> Model:
            ca_file = None
            if model.ca_file in self.paths:
                ca_file = str(local_path(self.paths[model.ca_file]))
            return model.model_copy(update={"api": local_plugin(model.api), "ca_file": ca_file})

        for file, content in self.files.items():
            local_path(file).parent.mkdir(parents=True, exist_ok=True)
            local_path(file).write_bytes(content)
        os.environ.update(self.variables)
        trial_file = self.loaded.file.map_models(local_model)
        for api, code in self.loaded.protocol.api_code.items():
            _refuse_other_modules(code, f"the API {api}")
        arms = {}
        for name, table in trial_file.arms.items():
            _refuse_other_modules(self.loaded.protocol.arms[name].source_modules, f"[arms.{name}]")
            local_table = table.model_copy(update={"policy": local_plugin(table.policy)})
            arms[name] = load_arm(name, local_table, self.loaded.path)
            if source_digest(type(arms[name])) != self.loaded.protocol.arms[name].source_digest:
                raise BadInput(f"its code for [arms.{name}] is not the driver's. Install the same there.")
        return replace(self.loaded, file=trial_file, arms=arms)


@dataclass(frozen=True)
class TaskPayload:
    """One task and its starting files, as they are sent to a node."""

    task: Task
    """The task, with only the fields that a run needs."""
    trees: dict[str, bytes]
    """A tar archive for each of the task's folders, by its field."""

    @classmethod
    def pack(cls, task: Task, scratch: Path) -> Self:
        trees = {"image_context": _tar("-c", task.image_context, ".")} if task.image_context else {}
        if task.files or task.repo:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                files = Path(folder, "files")
                copy_starting_files(task, files)
                trees["files"] = _tar("-c", files, ".")
        # A task must have a test command, but the real one is hidden.
        needed = task.model_dump(include=_NEEDED_TO_RUN)
        needed |= {"pins": task.pins, "frozen_in_format_1": task.frozen_in_format_1, "tag": tag_of(task)}
        return cls(Task(test="false", **needed), trees)

    def unpack(self, folder: Path) -> Task:
        """Extract the archives under `folder`, and return the task with its paths pointing there."""
        for name, archive in self.trees.items():
            (folder / name).mkdir()
            _tar("-xp", folder / name, "--no-same-owner", archive=archive)
        return self.task.model_copy(update={name: folder / name for name in self.trees})


def _refuse_other_modules(code: Code, owner: str) -> None:
    if differing := modules_that_differ(code):
        raise BadInput(
            f"its code for {owner} is not the driver's, in {listed(differing)}. Install the same there."
        )


def _variables_named_by(model: Model) -> list[str]:
    """Return the names of the environment variables that a model's headers, proxy and key use."""
    text = " ".join([*model.headers.values(), model.proxy or ""])
    names = re.findall(r"\$\{(\w+)\}", text)
    if model.api_key_env:
        names.append(model.api_key_env)
    return names


def _tar(mode: str, folder: Path, argument: str, archive: bytes = b"") -> bytes:
    done = run_program("tar", mode, "-f", "-", "-C", folder, argument, stdin=archive)
    if done.returncode:
        raise SandboxFault(f"its files could not be sent to a node: {stderr_tail(done)}")
    return done.stdout
