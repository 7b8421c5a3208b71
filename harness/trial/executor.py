"""Where pairs run. This machine is the default place; a Ray cluster is another."""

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
from harness.ledger.trial_events import RunKey
from harness.runtime.attempt import PreparedRun, run_attempt, set_up
from harness.runtime.halt import HaltSignal
from harness.runtime.journal import AttemptJournal
from harness.runtime.live import LaunchResources
from harness.sandbox.base import SandboxFault
from harness.sandbox.work_area import WorkArea

logger = structlog.get_logger()

RunGroup = list[RunPlan]
"""The runs of one task and repeat that are still to do, in the seeded order in which they start."""

OpenJournal = Callable[[RunKey], AbstractAsyncContextManager[AttemptJournal]]
"""Starts an attempt in the ledger, and seals it afterwards."""


class Executor(Protocol):
    async def run_group(self, group: RunGroup, open_journal: OpenJournal) -> None:
        """Start a pair's runs together. A run that is cut off stays pending."""

    async def release(self, task: str) -> None:
        """No more pairs of this task will come."""


def allow_many_open_files() -> None:
    """Each agent holds a socket and two pipes, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536) if hard > 0 else 10_240), hard)
        )


@dataclass
class LocalExecutor:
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
            return self.halt.set(str(halt))
        if ending.outcome == "crashed":
            logger.warning("the arm crashed", run=str(key), error=ending.detail.strip().rpartition("\n")[2])
        logger.info("run ended", run=str(key), outcome=ending.outcome)
        return None
