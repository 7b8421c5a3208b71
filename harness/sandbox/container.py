"""The Podman and Docker sandbox."""

import os
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from harness.config.tables import Budget
from harness.config.task import Task
from harness.host import SandboxFault, cached, owned_name, require_room, stderr_tail
from harness.sandbox.base import (
    DEFAULT_PROVISIONS,
    MaskedFolders,
    Mounts,
    Provisions,
    RunSandbox,
    Sandbox,
    base_variables,
)
from harness.sandbox.cgroups import Cgroup, capped
from harness.sandbox.container_engine import Engine
from harness.sandbox.environment import PIP_INSTALL, small_etc
from harness.sandbox.install.layer import Layer, VolumeMount
from harness.sandbox.packages import environment_for, without_passwords
from harness.sandbox.shell import WATCHED_SHELL, Launch, Shell, drain

ENVIRONMENT = "/opt/pairtrial-environment"
STOP_SECONDS = 15.0
ROOT = "0:0"

_IN_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')
_SILENTLY = "</dev/null >/dev/null 2>&1"
_PIP_SETTINGS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_NO_INDEX")


def image_of(task: Task) -> str:
    python = f"python:{sys.version_info.major}.{sys.version_info.minor}"
    return task.image or os.environ.get("PAIRTRIAL_IMAGE") or python


class Containers(Sandbox):
    """Runs each shell in its own container, since each mounts a different checkout at the working directory."""

    def __init__(self, engine: str, secrets: Iterable[Path] = ()) -> None:
        self.name = engine
        # Docker's root would leave files in a layer that the harness cannot delete.
        self.mounts_layers = engine == "podman"
        self.engine = Engine(engine)
        self.secrets = MaskedFolders(secrets)

    def problem(self) -> str | None:
        return self.engine.problem()

    def fingerprint(self, task: Task) -> str:
        image, environment = self.prepare(task)
        return f"{image} {environment and (environment / 'ready').stat().st_mtime_ns}"

    @asynccontextmanager
    async def for_run(
        self, task: Task, budget: Budget, provisions: Provisions = DEFAULT_PROVISIONS
    ) -> AsyncIterator[RunSandbox]:
        image, environment = await run_sync(self.prepare, task)
        environment = provisions.environment or environment
        async with capped(budget, everywhere=True) as group:
            run_sandbox = _ContainerRun(self, task, budget, image, environment, group, provisions)
            run_sandbox.caps_enforced = (
                tuple(group.folders) if self.engine.shares_group else self.engine.own_caps
            )
            try:
                yield run_sandbox
            finally:
                if made := [volume.name for volume in run_sandbox.volumes.values() if volume.is_made]:
                    with anyio.CancelScope(shield=True):
                        await run_sync(self.engine.remove_volumes, *made)

    def environment(self, task: Task) -> Path | None:
        return self.prepare(task)[1]

    def system_id(self, task: Task) -> str:
        return self._image(task)

    def place_of(self, environment: Path) -> str:
        return ENVIRONMENT

    def venv_command(self, provisions: Provisions, with_pip: bool) -> list[str]:
        return ["python3", "-m", "venv", "--system-site-packages"] if with_pip else []

    def copy_from_image(self, task: Task, target: Path) -> None:
        image = self._image(task)
        workdir = shlex.quote(task.workdir)
        out = "/pairtrial-files"
        script = f"[ -d {workdir} ] || exit 0; cp -a {workdir}/. {out} && chown -hR {self.engine.user} {out}"
        done = self.engine.run(image, script, f"--user={ROOT}", f"--volume={target}:{out}")
        if done.returncode:
            raise SandboxFault(f"{task.workdir} could not be copied from {task.image}: {stderr_tail(done)}")

    def prepare(self, task: Task) -> tuple[str, Path | None]:
        """Return the image's ID, and a virtual environment that adds the task's requirements, if it has any."""
        image = self._image(task)

        def install(folder: Path, requirements: list[str]) -> None:
            pip = shlex.join([f"{ENVIRONMENT}/bin/python", *PIP_INSTALL, *requirements])
            script = f"python3 -m venv --system-site-packages {ENVIRONMENT} && {pip}"
            settings = [f"--env={name}" for name in _PIP_SETTINGS if name in os.environ]
            settings += [f"--env={name}={value}" for name, value in task.variables.items()]
            flags = ["--network=host", f"--volume={folder}:{ENVIRONMENT}", *settings]
            done = self.engine.run(image, script, *flags)
            if done.returncode:
                require_room(folder)
                wanted = f"{', '.join(task.requirements)} in {image_of(task)}"
                raise SandboxFault(without_passwords(f"pip could not install {wanted}: {stderr_tail(done)}"))

        if not task.requirements:
            return image, None
        return image, environment_for(task, [image, sorted(task.requirements), task.variables], install)

    def _image(self, task: Task) -> str:
        return self.engine.image(image_of(task), task.image_context, task.pins.image if task.pins else None)


@dataclass
class _ContainerRun(RunSandbox):
    sandbox: Containers
    task: Task
    budget: Budget
    image: str
    environment: Path | None
    group: Cgroup
    provisions: Provisions
    volumes: dict[Layer, VolumeMount] = field(default_factory=dict)

    def shell(self, mounts: Mounts) -> Shell:
        engine = self.sandbox.engine
        name = owned_name()
        flags = ["--interactive", "--hostname=sandbox", f"--workdir={self.task.workdir}"]
        if engine.name == "podman":
            flags.append("--detach-keys=")  # A command may hold any bytes, the detach sequence included.
        flags += engine.cap_flags(self.budget, self.group)
        volume = None
        if layer := self.provisions.layer_for(mounts):
            volume = self.volumes.setdefault(layer, VolumeMount(layer, self.provisions.layers, engine))
        flags += self._volume_flags(replace(mounts, shown={**self.provisions.shown, **mounts.shown}), volume)
        if mounts.downloads:
            flags += ["--network=host", f"--volume={mounts.downloads}:{mounts.downloads}"]
        path = self.provisions.search_path(
            self.task, mounts, ENVIRONMENT if mounts.environment or self.environment else None
        )
        variables = base_variables(self.task.workdir, "/tmp", self.provisions)
        script, epilogue = WATCHED_SHELL, None
        if self.task.image:
            del variables["HOME"]  # an image keeps its tools' caches there
        if self.task.image and engine.user != ROOT and not (mounts.downloads or self.task.frozen_in_format_1):
            # A task's image is made for root, but root's files would be out of the harness's reach on the host.
            flags += [f"--user={ROOT}", "--init=false"]
            script, epilogue = _handing_files_to(engine.user, self.task.workdir)
            variables["SUDO_UID"] = engine.user.partition(":")[0]  # Git then trusts this user's repository.
        elif engine.is_rootless:
            flags.append("--init=false")
            script, epilogue = _taking_files_back(self.task.workdir, mounts, has_layer=volume is not None)

        async def stop(client: "subprocess.Popen[bytes]") -> None:
            """Wait for the container to exit, or else remove it. Killing the client would not end it."""
            if not await drain(client, STOP_SECONDS):
                await run_sync(engine.remove, name)

        launch = Launch(
            # Podman's monitor writes a file named "oom" in the folder where the client started.
            [
                *_IN_FOLDER,
                str(mounts.scratch.parent),
                *engine.command(self.image, script, *flags, name=name, network=mounts.container_network),
            ],
            mounts.checkout,
            mounts.scratch,
            variables=variables | self.task.variables | dict(mounts.variables),
            preamble=f'export PATH={shlex.quote(":".join(path))}:"$PATH"' if path else ":",
            epilogue=epilogue,
            stop=stop,
            at_caps=self.group.was_exhausted,
            starting=volume.entered if volume else nullcontext,
        )
        return Shell(launch)

    def _volume_flags(self, mounts: Mounts, volume: VolumeMount | None) -> list[str]:
        shown: dict[str, Path | str] = {} if mounts.downloads else {"/etc/hosts": small_etc() / "hosts"}
        shown |= mounts.shown
        writable = {ENVIRONMENT} if mounts.downloads or (volume and not mounts.read_only) else set()
        if environment := mounts.environment or self.environment:
            shown[ENVIRONMENT] = volume.name if volume else environment
        empty_folder = cached("empty", "", _make_empty_folder) / "folder"
        for place in self.sandbox.secrets.within(mounts.shown):
            shown[place] = empty_folder
        _make_ways_to([self.task.workdir, mounts.downloads or "", *shown, *mounts.blank], mounts.scratch)
        return [
            f"--volume={mounts.checkout}:{self.task.workdir}:{'ro' if mounts.read_only else 'rw'}",
            f"--volume={mounts.scratch}:/tmp",
            *(
                f"--volume={host}:{inside}:{'rw' if inside in writable else 'ro'}"
                for inside, host in shown.items()
            ),
            *(f"--tmpfs={folder}:rw,exec,mode=1777" for folder in mounts.blank if folder not in shown),
        ]


def _make_ways_to(mount_points: Iterable[str | Path], scratch: Path) -> None:
    """Make the folders above the mount points in /tmp. Docker would make them as root, and they would stay."""
    for place in mount_points:
        parent = Path(os.path.normpath(place)).parent
        if parent.is_relative_to("/tmp"):
            (scratch / parent.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)


def _handing_files_to(user: str, workdir: str) -> tuple[str, str]:
    """Return a container's script and its shell's epilogue, which both give root's new files to `user`."""
    checkout = _hand_over(workdir, user)
    # Until the end, a service that runs as another user keeps its files in /tmp.
    epilogue = f"{checkout}; {_hand_over('/tmp', user, '-user 0')}"
    return _shell_then(checkout, _hand_over("/tmp", user)), epilogue


def _taking_files_back(workdir: str, mounts: Mounts, has_layer: bool) -> tuple[str, str | None]:
    """Return a rootless container's script and its shell's epilogue, which give other users' files to root.

    An archive that root unpacks is enough to make such files, and the harness could neither read nor delete them.
    """
    checkout, scratch = _hand_over(workdir, ROOT), _hand_over("/tmp", ROOT)
    if mounts.downloads:
        # The checkout is searched last, since a folder that is listed before a write counts as its source.
        installed = [_hand_over(folder, ROOT) for folder in (ENVIRONMENT, str(mounts.downloads))]
        return _shell_then(*installed, scratch, checkout), None
    # This has no `chown -R` to fall back on, which would copy the whole installation into the layer.
    layer = [f"{_chown_found(ENVIRONMENT, ROOT, '! -user 0')} {_SILENTLY}"] if has_layer else []
    return _shell_then(checkout, scratch, *layer), checkout


def _shell_then(*commands: str) -> str:
    """Return a script that runs the shell, ends every other process, and then runs the commands.

    The script is process 1, so it outlives the shell after a time-out and when the harness is killed.
    """
    return "; ".join([WATCHED_SHELL, "[ $$ = 1 ] && kill -9 -1 2>/dev/null", *commands])


def _hand_over(folder: str, user: str, condition: str = "") -> str:
    """Return a command that gives `user` the files that meet a condition of `find`, or else all of others."""
    # `chown -R` alone would touch every file, and so make each look changed. Some images have no `find`.
    some = _chown_found(folder, user, condition or f"! -user {user.partition(':')[0]}")
    return f"{{ {some} || chown -hR {user} {shlex.quote(folder)}; }} {_SILENTLY}"


def _chown_found(folder: str, user: str, condition: str) -> str:
    return f"find {shlex.quote(folder)} -xdev {condition} -exec chown -h {user} {{}} +"


def _make_empty_folder(folder: Path) -> None:
    (folder / "folder").mkdir()
