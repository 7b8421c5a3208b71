"""The interface through which the scheduler starts runs, and its implementation on this machine."""

import resource
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from typing import Protocol

import structlog

from harness.agents.arm import Arm
from harness.agents.run_plan import RunPlan
from harness.concurrency import together
from harness.config.task import Task
from harness.errors import CutOff, Halted
from harness.host import is_full_disk
from harness.ledger.outcomes import Outcome
from harness.ledger.trial_events import RunKey
from harness.replay.resume import take_up
from harness.runtime.attempt import PreparedRun, set_up
from harness.runtime.disk.watch import DiskWatch
from harness.runtime.halt import HaltSignal
from harness.runtime.journal import AttemptJournal
from harness.runtime.live import LaunchResources
from harness.runtime.supplies import Supplies
from harness.sandbox.base import SandboxFault
from harness.sandbox.work_area import WorkArea
from harness.text import last_line
from harness.trial.gate import Gate

logger = structlog.get_logger()

SHARED_STARTS = 2
"""A run that the machine has cut off this often is started alone, where no neighbour can disturb it."""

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
    supplies: Mapping[str, Supplies]

    def __post_init__(self) -> None:
        self._disk_watch = DiskWatch(self.work_area.folder)
        self._gate = Gate()

    async def run_group(self, group: RunGroup, open_journal: OpenJournal) -> None:
        for _ in range(SHARED_STARTS):
            async with self._gate.shared():
                group = await self._run_together(group, open_journal, alone=False)
            if not group or self.halt.reason:
                return
        for plan in group:
            async with self._gate.alone():
                await self._run_together([plan], open_journal, alone=True)

    async def release(self, task: str) -> None:
        await self.work_area.release(self.tasks[task])

    async def _run_together(self, group: RunGroup, open_journal: OpenJournal, alone: bool) -> RunGroup:
        """Set the runs up and carry them out. Return those that the machine cut off, which can go on."""
        task = self.tasks[group[0].key.task]
        watch = self._disk_watch
        times_full = watch.times_full
        cut_off: RunGroup = []
        async with AsyncExitStack() as stack:
            try:
                prepared_runs = [
                    await stack.enter_async_context(
                        set_up(self.work_area, task, plan, watch, alone, self.supplies[plan.key.arm])
                    )
                    for plan in group
                ]
            except (SandboxFault, OSError) as fault:
                is_full = await watch.settle()
                if not (alone or is_full) and (is_full_disk(fault) or watch.times_full != times_full):
                    return group
                if isinstance(fault, OSError):
                    raise
                self.halt.set(f"task {task.id} could not be set up: {fault}")
            if not self.halt.reason:
                await together(self._run(prepared, open_journal, cut_off) for prepared in prepared_runs)
        return [plan for plan in group if plan in cut_off]

    async def _run(self, prepared: PreparedRun, open_journal: OpenJournal, cut_off: RunGroup) -> None:
        """Carry out one attempt, and add its plan to `cut_off` if it must be taken up again."""
        key = prepared.plan.key
        try:
            async with open_journal(key) as journal, aclosing(prepared.checkouts):
                try:
                    ending = await take_up(self.arms[key.arm], prepared, self.resources, journal, self.halt)
                except CutOff as cause:
                    logger.warning(
                        "the run was cut off, and is taken up again", run=str(key), cause=str(cause)
                    )
                    cut_off.append(prepared.plan)
                    return
        except Halted as halt:
            self.halt.set(str(halt))
            return
        if ending.outcome == Outcome.CRASHED:
            logger.warning("the arm crashed", run=str(key), error=last_line(ending.detail))
        logger.info("run ended", run=str(key), outcome=ending.outcome)
