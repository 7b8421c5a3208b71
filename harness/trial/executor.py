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
from harness.runtime.attempt import Stage, run_attempt, set_up
from harness.runtime.halt import HaltSwitch
from harness.runtime.live import Services
from harness.runtime.meter import Journal
from harness.sandbox.base import SandboxFault
from harness.sandbox.work_area import Workshop

logger = structlog.get_logger()

Pair = list[RunPlan]
"""The runs of one task and repeat that are still to do, in the seeded order in which they start."""

OpenJournal = Callable[[RunKey], AbstractAsyncContextManager[Journal]]
"""Starts an attempt in the ledger, and seals it afterwards."""


class Place(Protocol):
    async def run_pair(self, pair: Pair, open_journal: OpenJournal) -> None:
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
class ThisMachine:
    arms: Mapping[str, Arm]
    tasks: Mapping[str, Task]
    workshop: Workshop
    services: Services
    halt: HaltSwitch

    async def run_pair(self, pair: Pair, open_journal: OpenJournal) -> None:
        task = self.tasks[pair[0].key.task]
        try:
            async with AsyncExitStack() as stack:
                stages = [await stack.enter_async_context(set_up(self.workshop, task, plan)) for plan in pair]
                if not self.halt.reason:
                    await together(self._run(stage, open_journal) for stage in stages)
        except SandboxFault as fault:
            self.halt.throw(f"task {task.id} could not be set up: {fault}")

    async def release(self, task: str) -> None:
        await self.workshop.release(self.tasks[task])

    async def _run(self, stage: Stage, open_journal: OpenJournal) -> None:
        key = stage.plan.key
        try:
            async with open_journal(key) as journal:
                ending = await run_attempt(self.arms[key.arm], stage, self.services, journal, self.halt)
        except Halted as halt:
            return self.halt.throw(str(halt))
        if ending.outcome == "crashed":
            logger.warning("the arm crashed", run=str(key), error=ending.detail.strip().rpartition("\n")[2])
        logger.info("run ended", run=str(key), outcome=ending.outcome)
        return None
