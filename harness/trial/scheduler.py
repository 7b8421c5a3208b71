"""Running a trial's pending pairs, a few at a time, in the frozen order."""

import random
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from harness.agents.plan import RunPlan
from harness.concurrency import together
from harness.config.tables import Limits
from harness.ledger.reader import Ledger
from harness.ledger.run_events import CallEnded, RunEvent
from harness.ledger.trial_events import RunKey, StoppedEarly
from harness.ledger.writer import LedgerWriter, RunLog
from harness.progress import Progress
from harness.runtime.halt import HaltSignal
from harness.runtime.journal import AttemptJournal
from harness.trial.executor import Executor, RunGroup
from harness.trial.grader import Grader
from harness.trial.spend_cap import SpendingCap

MAX_STARTS = 4
"""Of one run in one launch. A run that brings its node down must not spend without end."""


def pending_groups(ledger: Ledger) -> list[RunGroup]:
    protocol, finished, groups = ledger.protocol, ledger.finished(), []
    for task in [] if ledger.all(StoppedEarly) or protocol.imported else protocol.tasks_to_run:
        for repeat in range(1, protocol.repeats + 1):
            arms = sorted(protocol.arms)
            random.Random(f"{protocol.seed}/{task.id}/{repeat}/order").shuffle(arms)
            todo = [arm for arm in arms if RunKey(task.id, arm, repeat) not in finished]
            groups.append([RunPlan.of(protocol, task, arm, repeat) for arm in todo])
    return [group for group in groups if group]


class Scheduler:
    def __init__(self, writer: LedgerWriter, grader: Grader, limits: Limits, progress: Progress) -> None:
        self.halt = HaltSignal()
        self._writer, self._grader, self._limits, self._progress = writer, grader, limits, progress
        self._accepting, self._finished = True, writer.ledger.finished()
        self._warned_of_outage = False
        most_usd = limits.total_cost_usd
        self._cap = SpendingCap(most_usd, writer.ledger, self.halt) if most_usd else None
        self._early_stop = None
        if any(claim.stop == "early" for claim in writer.ledger.protocol.claims):
            from harness.analysis.early_stop import (
                EarlyStop,  # numpy is slow to load, and else not needed yet
            )

            self._early_stop = EarlyStop(writer.ledger)

    def wind_down(self) -> None:
        self._accepting = False
        self._progress.warn("letting the running pairs finish. Press Ctrl-C again to stop at once")

    async def run(self, executor: Executor) -> None:
        protocol, groups = self._writer.ledger.protocol, pending_groups(self._writer.ledger)
        total, left = len(protocol.tasks_to_run) * protocol.repeats, Counter(p[0].key.task for p in groups)
        for task in protocol.tasks_to_run:
            if not left[task.id]:  # finished in an earlier launch
                await self._stop_if_settled(task.id)
        self._progress.begin("running", total, "pairs", done=total - len(groups))
        queue = iter(groups)

        async def worker() -> None:
            while self._accepting and not self.halt.reason and (group := next(queue, None)):
                if await self._run_until_finished(executor, group):
                    self._progress.advance()
                    left[task := group[0].key.task] -= 1
                    if not left[task]:
                        await executor.release(task)
                        await self._stop_if_settled(task)

        await together(worker() for _ in range(min(self._limits.concurrency, len(groups))))

    async def _run_until_finished(self, executor: Executor, group: RunGroup) -> bool:
        """Whether the pair finished. Runs that were lost with their node start again."""
        for _ in range(MAX_STARTS):
            await executor.run_group(group, self._journal)
            group = [plan for plan in group if plan.key not in self._finished]
            if not group or self.halt.reason:
                return not group
        self.halt.set(f"run {group[0].key} was cut off {MAX_STARTS} times in a row")
        return False

    @asynccontextmanager
    async def _journal(self, key: RunKey) -> AsyncIterator[AttemptJournal]:
        log = await self._writer.start_attempt(key)
        try:
            yield _MonitoredJournal(log, self._call_ended, self._cap)
        finally:
            if self._cap:
                self._cap.close(log.attempt.file)
            with anyio.CancelScope(shield=True):
                await self._writer.seal(log)
            if log.attempt.finished:
                self._finished[key] = log.attempt

    def _call_ended(self, call: CallEnded) -> None:
        self._progress.spend(call)
        unserved = call.error and not call.late and (call.status is None or call.status >= 500)
        if unserved and not self._warned_of_outage:
            self._warned_of_outage = True
            self._progress.warn(
                "the endpoint failed a call. If it is down, runs wait for up to [limits] outage_seconds = "
                f"{self._limits.outage_seconds:g}, and then the trial halts"
            )

    async def _stop_if_settled(self, task: str) -> None:
        """Only a trial that may stop early grades as it goes: tests would slow the runs beside them."""
        ledger = self._writer.ledger
        if self._early_stop is None or ledger.all(StoppedEarly):
            return
        await self._grader.grade_task([run for key, run in self._finished.items() if key.task == task])
        settled = self._early_stop.settled_prefix()
        if settled and settled < len(ledger.protocol.tasks_to_run) and not ledger.all(StoppedEarly):
            self._writer.append(StoppedEarly(tasks=settled))
            self._accepting = False


@dataclass(frozen=True)
class _MonitoredJournal:
    """A run's log that also shows and caps its spend as it happens."""

    log: RunLog
    call_ended: Callable[[CallEnded], None]
    cap: SpendingCap | None

    @property
    def attempt(self) -> int:
        return self.log.attempt.number

    def append(self, event: RunEvent) -> None:
        self.log.append(event)
        if isinstance(event, CallEnded):
            self.call_ended(event)
        if self.cap:
            self.cap.watch(self.log.attempt.file, event)

    async def durable(self) -> None:
        await self.log.durable()
