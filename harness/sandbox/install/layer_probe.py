"""Finds out whether this machine can give each checkout a layer, by trying one."""

import logging
import shlex
from contextlib import aclosing
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from harness.config.tables import Budget
from harness.config.task import Task
from harness.host import SandboxFault, cached, require_room
from harness.sandbox.base import Mounts, Provisions, Sandbox

# Replacing a folder needs extended attributes, which some file systems lack though the mount succeeds.
_WRITES = "echo >>package/file && rm -r package && mkdir package && [ ! -e package/file ]"


class LayerProbe:
    """Tries a layer once for a launch, with the cache and the work area on their real file systems."""

    def __init__(self, sandbox: Sandbox, folder: Path) -> None:
        self._sandbox = sandbox
        self._folder = folder
        self._problem: str | None = None
        self._trying = anyio.Lock()

    async def problem(self, task: Task) -> str:
        """Return why installed packages cannot be made writable, or "" if they can."""
        if not self._sandbox.mounts_layers:
            return f'the sandbox "{self._sandbox.name}" mounts no overlay'
        async with self._trying:
            if self._problem is None:
                self._problem = await self._try(task)
                if self._problem and not task.pins:
                    logging.getLogger("pairtrial").warning(
                        f"warning: installed packages are read-only, since {self._problem}"
                    )
            return self._problem

    async def _try(self, task: Task) -> str:
        environment = await run_sync(cached, "layer-probe", "", _make_package)
        mounts = Mounts(self._folder / "files", self._folder / "scratch")
        for folder in (mounts.checkout, mounts.scratch):
            folder.mkdir(parents=True, exist_ok=True)
        command = f"cd {shlex.quote(self._sandbox.place_of(environment))} && {_WRITES}"
        provisions = Provisions(environment=environment, layers=(environment,))
        try:
            async with (
                self._sandbox.for_run(task, Budget(), provisions) as run_sandbox,
                aclosing(run_sandbox.shell(mounts)) as first,
                aclosing(run_sandbox.shell(mounts)) as second,
            ):
                # The second shell must join the first one's mount, as in a team. That can fail on its own.
                await first.run(":", 60)
                result = await second.run(command, 60, max_bytes=300)
                require_room(self._folder)
            if result.ok:
                return ""
            cause = result.output
        except SandboxFault as fault:
            cause = str(fault)
        return f"no overlay can be mounted in {self._folder.parents[1]} ({' '.join(cause.split())})"


def _make_package(environment: Path) -> None:
    (environment / "package").mkdir()
    (environment / "package/file").touch()
