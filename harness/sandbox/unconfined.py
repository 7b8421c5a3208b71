"""The sandbox named "none"."""

import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio.to_thread import run_sync

from harness.config.tables import Budget
from harness.config.task import Task
from harness.sandbox.base import (
    DEFAULT_PROVISIONS,
    Mounts,
    Provisions,
    RunSandbox,
    Sandbox,
    base_variables,
    needs_container,
)
from harness.sandbox.cgroups import Cgroup
from harness.sandbox.environment import host_fingerprint, python_environment
from harness.sandbox.shell import WATCHED_SHELL, Launch, Shell


class Unconfined(Sandbox):
    """Runs commands as the user, with clean environment variables but no isolation and no caps."""

    name = "none"

    def fingerprint(self, task: Task) -> str:
        return host_fingerprint(task) + os.environ.get("PATH", "")

    @asynccontextmanager
    async def for_run(
        self, task: Task, budget: Budget, provisions: Provisions = DEFAULT_PROVISIONS
    ) -> AsyncIterator[RunSandbox]:
        if task.image:
            raise needs_container(task)
        yield _UnconfinedRun(
            provisions.environment or await run_sync(python_environment, task), task, provisions
        )


class _UnconfinedRun(RunSandbox):
    def __init__(self, environment: Path, task: Task, provisions: Provisions) -> None:
        self._environment = environment
        self._task = task
        self._provisions = provisions
        self.group = Cgroup("", {})

    def shell(self, mounts: Mounts) -> Shell:
        checkout = str(mounts.checkout)
        scratch = str(mounts.scratch)
        start = self._provisions.search_path(self._task, mounts, mounts.environment or self._environment)
        path = ":".join([*start, os.environ.get("PATH", os.defpath)])
        launch = Launch(
            ["/usr/bin/env", f"PATH={path}", "/bin/sh", "-c", WATCHED_SHELL],
            mounts.checkout,
            mounts.scratch,
            scratch_inside=scratch,
            variables=base_variables(checkout, scratch, self._provisions)
            | self._task.variables
            | dict(mounts.variables),
            preamble=f"cd {shlex.quote(checkout)}",
        )
        return Shell(launch)
