"""bubblewrap: no network, and nothing of the host but an allow-list. Uses no flag newer than 0.8."""

import functools
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from anyio.to_thread import run_sync

from harness.config.tables import Budget
from harness.config.task import Task
from harness.host import run_program, stderr_tail
from harness.sandbox.base import MaskedFolders, Mounts, RunSandbox, Sandbox, base_variables, needs_container
from harness.sandbox.cgroups import Cgroup, capped
from harness.sandbox.environment import host_fingerprint, python_environment, small_etc, system_configuration
from harness.sandbox.shell import SHELL, Launch, Shell

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_ISOLATION = "--unshare-all --die-with-parent --new-session --cap-drop ALL --hostname sandbox"


class Bubblewrap(Sandbox):
    name = "bubblewrap"

    def __init__(self, secrets: Iterable[Path] = ()) -> None:
        self._masked = MaskedFolders(secrets)
        self._environments: dict[tuple[str, ...], Path] = {}

    def problem(self) -> str | None:
        """Why it cannot be used here, with the cure."""
        if not shutil.which("bwrap"):
            return "bubblewrap is not installed: sudo apt-get install bubblewrap"
        if (done := run_program(*self._system, "/bin/sh", "-c", ":")).returncode:
            return f"bubblewrap cannot start ({stderr_tail(done)}): allow unprivileged user namespaces"
        return None

    def fingerprint(self, task: Task) -> str:
        return host_fingerprint(task.requirements)

    @asynccontextmanager
    async def for_run(self, task: Task, budget: Budget) -> AsyncIterator[RunSandbox]:
        if task.image:
            raise needs_container(task)
        if (key := tuple(task.requirements)) not in self._environments:
            self._environments[key] = await run_sync(python_environment, task.requirements)
        async with capped(budget) as group:
            yield _BubblewrapRun(self, task, self._environments[key], group)

    def command(self, mounts: Mounts, workdir: str, environment: Path) -> list[str]:
        return [
            *self._system,
            *("--bind", str(mounts.scratch), "/tmp"),
            *(word for folder in mounts.blank for word in ("--tmpfs", folder)),
            *self._python,
            *("--ro-bind", str(environment), str(environment)),
            *self._bind_flags(mounts.shown),
            *("--ro-bind" if mounts.read_only else "--bind", str(mounts.checkout), workdir),
            *("--remount-ro", "/", "--chdir", workdir, "/bin/sh", "-c", SHELL),
        ]

    @functools.cached_property
    def _system(self) -> list[str]:
        links = [path for path in SYSTEM if os.path.islink(path)]
        folders = {path: Path(path) for path in SYSTEM if path not in links and os.path.exists(path)}
        etc = {"/etc": small_etc()} | {str(path): path for path in system_configuration()}
        return [
            shutil.which("bwrap") or "bwrap",
            *_ISOLATION.split(),
            *(word for link in links for word in ("--symlink", os.readlink(link), link)),
            *self._bind_flags(folders | etc),
            *("--proc", "/proc", "--dev", "/dev"),
        ]

    @functools.cached_property
    def _python(self) -> list[str]:
        prefixes = {sys.base_prefix, os.path.realpath(sys.base_prefix)}
        outside = [prefix for prefix in prefixes if prefix != "/" and not Path(prefix).is_relative_to("/usr")]
        return self._bind_flags({prefix: Path(prefix) for prefix in sorted(outside)})

    def _bind_flags(self, shown: Mapping[str, Path]) -> list[str]:
        binds = [("--ro-bind", str(host), inside) for inside, host in shown.items()]
        masks = [("--tmpfs", place, "--remount-ro", place) for place in self._masked.within(shown)]
        return [word for words in (*binds, *masks) for word in words]


class _BubblewrapRun(RunSandbox):
    def __init__(self, sandbox: Bubblewrap, task: Task, environment: Path, group: Cgroup) -> None:
        self._sandbox, self._task, self._environment, self._group = sandbox, task, environment, group
        self.caps_enforced = tuple(group.folders)

    def shell(self, mounts: Mounts) -> Shell:
        path = {"PATH": f"{self._environment}/bin:/usr/local/bin:/usr/bin:/bin"}
        variables = (
            base_variables(self._task.workdir, "/tmp") | path | self._task.variables | dict(mounts.variables)
        )
        argv = self._group.joined(self._sandbox.command(mounts, self._task.workdir, self._environment))
        return Shell(
            Launch(
                argv, mounts.checkout, mounts.scratch, variables=variables, at_caps=self._group.was_exhausted
            )
        )
