"""The interface through which the scheduler starts runs, and its implementation on this machine."""

import resource
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Protocol

import structlog

from harness.agents.arm import Arm
from harness.agents.plan import RunPlan
from harness.concurrency import together
from harness.config.task import Task
from harness.errors import Halted
from harness.ledger.outcomes import Outcome
from harness.ledger.trial_events import RunKey
from harness.runtime.attempt import PreparedRun, run_attempt, set_up
from harness.runtime.halt import HaltSignal
from harness.runtime.journal import AttemptJournal
from harness.runtime.live import LaunchResources
from harness.sandbox.base import SandboxFault
from harness.sandbox.work_area import WorkArea

logger = structlog.get_logger()

RunGroup = list[RunPlan]
"""The pending runs of one task and repeat, one for each arm, in the seeded order in which they start."""

OpenJournal = Callable[[RunKey], AbstractAsyncContextManager[AttemptJournal]]
"""A context manager that starts an attempt in the ledger on entry, and seals it on exit."""


class Executor(Protocol):
    """Carries out runs: `LocalExecutor` on this machine, and `RayExecutor` on a cluster."""

    async def run_group(self, group: RunGroup, open_journal: OpenJournal) -> None:
        """Start a group's runs together, and wait for them. A run that is cut off stays pending."""

    async def release(self, task: str) -> None:
        """Free a task's files, once all of its groups have finished."""


def allow_many_open_files() -> None:
    """Raise the limit on open files, which is usually 1,024. Each agent holds a socket and two pipes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(hard, 65_536) if hard > 0 else 10_240  # A hard limit of -1 means that there is none.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


@dataclass
class LocalExecutor:
    """Carries out runs in this process. It sets up all of a group's runs before it starts any."""

    arms: Mapping[str, Arm]
    tasks: Mapping[str, Task]
    work_area: WorkArea
    resources: LaunchResources
    halt: HaltSignal

    async def run_group(self, group: RunGroup, open_journal: OpenJournal) -> None:
        task = self.tasks[group[0].key.task]
        try:
            async with AsyncExitStack() as stack:
                prepared_runs = [
                    await stack.enter_async_context(set_up(self.work_area, task, plan)) for plan in group
                ]
                if not self.halt.reason:
                    await together(self._run(prepared, open_journal) for prepared in prepared_runs)
        except SandboxFault as fault:
            self.halt.set(f"task {task.id} could not be set up: {fault}")

    async def release(self, task: str) -> None:
        await self.work_area.release(self.tasks[task])

    async def _run(self, prepared: PreparedRun, open_journal: OpenJournal) -> None:
        key = prepared.plan.key
        try:
            async with open_journal(key) as journal:
                ending = await run_attempt(self.arms[key.arm], prepared, self.resources, journal, self.halt)
        except Halted as halt:
            self.halt.set(str(halt))
            return
        if ending.outcome == Outcome.CRASHED:
            last_line = ending.detail.strip().rpartition("\n")[2]
            logger.warning("the arm crashed", run=str(key), error=last_line)
        logger.info("run ended", run=str(key), outcome=ending.outcome)
