"""Resolving a task to content: a private copy of its files, a commit ID, an image ID and exact packages."""

import fcntl
import shutil
import sys
import threading
from collections import defaultdict
from pathlib import Path

from anyio.to_thread import run_sync

from harness.checkout.source import commit_id, fetched_submodules, tag_of
from harness.config.protocol import FrozenTask
from harness.config.task import BYTECODE_FOLDER, FOLDER_FIELDS, Pins, Task, digest_tree, has_digest
from harness.errors import BadInput
from harness.host import SandboxFault, require_room
from harness.sandbox.base import Sandbox, needs_container
from harness.sandbox.container import Containers
from harness.sandbox.environment import python_environment
from harness.sandbox.packages import installed_packages
from harness.sandbox.work_area import WorkArea

_FICLONE = 0x40049409


class PrivateCopies:
    """Copies of tasks' folders in the work area, where no edit reaches them. Its methods block."""

    def __init__(self, work_area: WorkArea) -> None:
        self._work_area = work_area
        self._copies: dict[bytes | Path, Path] = {}
        self._locks: defaultdict[bytes | Path, threading.Lock] = defaultdict(threading.Lock)

    def of(self, task: Task, frozen: FrozenTask) -> Task:
        """Return the task with its folders replaced by copies. Raise BadInput unless they are as frozen."""
        try:
            copies = {name: self._copy(task, name) for name in FOLDER_FIELDS if getattr(task, name)}
        except (shutil.Error, FileNotFoundError) as error:
            require_room(self._work_area.folder)
            raise BadInput(
                f"task {task.id}: its files cannot be copied: {error}. Mend that, and run the command again."
            ) from None
        private = task.model_copy(update=copies)
        if not has_digest(private, frozen.digest):
            raise BadInput(
                f"task {task.id} was changed while it was being read. "
                "Let the edit finish, or undo it, and run the command again."
            )
        return private

    def _copy(self, task: Task, field: str) -> Path:
        """Copy one of a task's folders. Tasks with equal starting files, which can be large, share one copy."""
        source: Path = getattr(task, field)
        key = digest_tree(source, with_mac_files=True) if field == "files" else source
        left_out = shutil.ignore_patterns(".git", BYTECODE_FOLDER) if field == "files" else None
        with self._locks[key]:
            if key not in self._copies:
                target = self._work_area.new_folder() / field
                shutil.copytree(source, target, symlinks=True, ignore=left_out, copy_function=_clone_or_copy)
                self._copies[key] = target
            return self._copies[key]


async def pins_of(work_area: WorkArea, task: Task) -> Pins:
    """Return all that a freeze pins of a task, running its install command if need be, or raise SandboxFault."""
    pins = await run_sync(resolve_pins, work_area.sandbox, task)
    installed = await work_area.installed(with_pins(task, pins))
    return pins.model_copy(
        update={
            "toolchains": (await work_area.toolchains(task)).digests,
            "installed": installed.record.contents if installed else None,
            "installed_is_writable": await work_area.installed_is_writable(task),
        }
    )


def resolve_pins(sandbox: Sandbox, task: Task) -> Pins:
    """Return what a task's commit, image and requirements stand for now, or raise SandboxFault. This blocks."""
    commit = commit_id(task)
    image, environment = _prepare_environment(sandbox, task)
    packages = installed_packages(environment) if environment and task.requirements else {}
    submodules = [submodule.path for submodule in fetched_submodules(task)]
    return Pins(commit=commit, submodules=submodules, tag=tag_of(task), image=image, packages=packages)


def with_pins(task: Task, pins: Pins | None) -> Task:
    """Return the task as runs and grades use it. A trial that was frozen in format 1 has no pins."""
    if pins is None:
        return task
    return task.model_copy(update={"pins": pins, "commit": pins.commit or task.commit})


async def require_pins(work_area: WorkArea, task: Task) -> None:
    """Fetch or rebuild what a task is pinned to, or raise BadInput if that is gone."""
    if task.pins is None:
        return
    sandbox = work_area.sandbox
    if bool(task.pins.image) != isinstance(sandbox, Containers):
        needed = "Podman or Docker" if task.pins.image else "bubblewrap"
        raise BadInput(
            f"task {task.id} was frozen under {needed}, but the sandbox here is {sandbox.name}. "
            f"Go on where {needed} is the sandbox, or choose a new output folder (--out)."
        )
    new_trial = "or start a new trial in another output folder (--out)."
    try:
        await run_sync(commit_id, task)
    except SandboxFault as fault:
        raise BadInput(
            f"task {task.id}: its frozen commit {task.commit} is gone: {fault}\n"
            f"Put that commit back in the repository, {new_trial}"
        ) from None
    try:
        await run_sync(fetched_submodules, task)
        await run_sync(_prepare_environment, sandbox, task)
        await work_area.toolchains(task)
        await work_area.installed(task)
        await work_area.installed_is_writable(task)
    except SandboxFault as fault:
        raise BadInput(f"task {task.id}: {fault}\nMend that, {new_trial}") from None


def _prepare_environment(sandbox: Sandbox, task: Task) -> tuple[str | None, Path | None]:
    """Return the ID of the task's image and the folder of its virtual environment, where it has them."""
    if isinstance(sandbox, Containers):
        return sandbox.prepare(task)
    if task.image:
        raise needs_container(task)
    return None, python_environment(task)


def _clone_or_copy(source: str, target: str) -> None:
    """Copy a file. Where the file system allows it, the copy shares the original's blocks until one is edited."""
    if sys.platform == "linux":
        try:
            with open(source, "rb") as original, open(target, "wb") as clone:
                fcntl.ioctl(clone, _FICLONE, original.fileno())
        except OSError:
            pass
        else:
            shutil.copystat(source, target)
            return
    shutil.copy2(source, target)
