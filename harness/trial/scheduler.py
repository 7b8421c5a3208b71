"""Running a trial's pending run groups, a few at a time, in the frozen order."""

import random
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio

from harness.agents.run_plan import RunPlan
from harness.analysis.stopping.extent import Extent
from harness.analysis.stopping.rules import rules_of
from harness.analysis.stopping.watch import Watch
from harness.concurrency import together
from harness.config.tables import Limits
from harness.ledger.reader import Ledger
from harness.ledger.records import latest_record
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
"""How often one launch may start a run. A run that keeps crashing its node must not spend without limit."""


def pending_groups(ledger: Ledger) -> list[RunGroup]:
    """Return the runs that have not finished, grouped by task and repeat, in the frozen order."""
    protocol = ledger.protocol
    finished = ledger.finished()
    if protocol.imported:
        return []
    waiting = set(Extent.of(ledger).runs()) - finished.keys()
    groups = []
    for task in protocol.tasks_to_run:
        for repeat in range(1, protocol.repeats + 1):
            arms = sorted(protocol.arms)
            random.Random(f"{protocol.seed}/{task.id}/{repeat}/order").shuffle(arms)
            pending = [arm for arm in arms if RunKey(task.id, arm, repeat) in waiting]
            if pending:
                groups.append([RunPlan.of(protocol, task, arm, repeat) for arm in pending])
    return groups


def watch_of(writer: LedgerWriter) -> Watch:
    """Return a watch that applies the trial's frozen stopping rules, and writes their stops to its ledger."""
    return Watch(writer.ledger, writer.append, rules_of(writer.ledger.protocol))


class Scheduler:
    """Hands the pending groups to an executor until none is left, the claims are settled or the trial halts."""

    def __init__(self, writer: LedgerWriter, grader: Grader, limits: Limits, progress: Progress) -> None:
        self.halt = HaltSignal()
        self._writer = writer
        self._grader = grader
        self._limits = limits
        self._progress = progress
        self._accepting = True
        self._finished = writer.ledger.finished()
        self._warned_of_outage = False
        self._warned_of_cap = False
        self._cap = None
        if limits.total_cost_usd:
            self._cap = SpendingCap(limits.total_cost_usd, writer.ledger, self.halt)
        self._watch = watch_of(writer)
        self._extent = Extent.of(writer.ledger)

    def wind_down(self) -> None:
        """Start no more groups, but let the running ones finish."""
        self._accepting = False
        self._progress.warn("letting the running pairs finish. Press Ctrl-C again to stop at once")

    async def run(self, executor: Executor) -> None:
        """Run the pending groups, up to [limits] concurrency at a time."""
        protocol = self._writer.ledger.protocol
        groups = pending_groups(self._writer.ledger)
        groups_left = Counter(group[0].key.task for group in groups)
        for task in protocol.tasks_to_run:
            if not groups_left[task.id]:  # An earlier launch finished this task.
                await self._grade_and_look(task.id)
        total = len(protocol.tasks_to_run) * protocol.repeats
        self._progress.begin("running", total, "pairs", done=total - len(groups))
        queue = deque(groups)

        async def worker() -> None:
            while queue and self._accepting and not self.halt.reason:
                group = queue.popleft()
                if not await self._run_until_finished(executor, group):
                    continue
                task_id = group[0].key.task
                self._progress.advance((task_id, group[0].key.repeat))
                groups_left[task_id] -= 1
                if not groups_left[task_id]:
                    await executor.release(task_id)
                    await self._grade_and_look(task_id)

        await together(worker() for _ in range(min(self._limits.concurrency, len(groups))))

    async def _run_until_finished(self, executor: Executor, group: RunGroup) -> bool:
        """Run a group, taking up any run that was lost with its node. Return whether all runs finished."""
        for _ in range(MAX_STARTS):
            if group := self._still_to_run(group):
                await executor.run_group(group, self._journal)
            group = self._still_to_run(group)
            if not group:
                return True
            if self.halt.reason:
                return False
        self.halt.set(f"run {group[0].key} was cut off {MAX_STARTS} times in a row")
        return False

    def _still_to_run(self, group: RunGroup) -> RunGroup:
        """Leave out the runs that have finished, and those of arms that have stopped."""
        return [plan for plan in group if plan.key not in self._finished and self._extent.includes(plan.key)]

    @asynccontextmanager
    async def _journal(self, key: RunKey) -> AsyncIterator[AttemptJournal]:
        """Start an attempt in the ledger, and seal it however the run ends."""
        earlier = latest_record(self._writer.ledger, key)
        log = await self._writer.start_attempt(key)
        try:
            yield _MonitoredJournal(log, earlier, partial(self._call_ended, key), self._cap)
        finally:
            if self._cap:
                self._cap.close(log.attempt.file)
            with anyio.CancelScope(shield=True):
                await self._writer.seal(log)
            if log.attempt.finished:
                self._finished[key] = log.attempt

    def _call_ended(self, key: RunKey, call: CallEnded) -> None:
        """Show a call's spend, and warn the first time that the endpoint seems to be down or the cap is met."""
        self._progress.spend(call, (key.task, key.repeat))
        if self._cap and self._cap.waits_for_calls and not self._warned_of_cap:
            self._warned_of_cap = True
            self._progress.warn(
                "total_cost_usd is spent. The trial halts once the calls in flight have ended"
            )
        endpoint_failed = call.failed and not call.late and (call.status is None or call.status >= 500)
        if endpoint_failed and not self._warned_of_outage:
            self._warned_of_outage = True
            self._progress.warn(
                "the endpoint failed a call. If it is down, runs wait for up to [limits] outage_seconds = "
                f"{self._limits.outage_seconds:g}, and then the trial halts"
            )

    async def _grade_and_look(self, task: str) -> None:
        """Grade a finished task, and stop the arms or the trial if a stopping rule now says so.

        Only a trial that may stop early grades as it goes, because tests slow down the runs beside them.
        """
        ledger = self._writer.ledger
        if not self._watch.active:
            return
        await self._grader.grade_task([run for key, run in self._finished.items() if key.task == task])
        self._watch.catch_up()
        self._extent = Extent.of(ledger)
        if ledger.all(StoppedEarly):
            self._accepting = False


@dataclass(frozen=True)
class _MonitoredJournal:
    """A run's journal that also passes its events to the progress display and the spending cap."""

    log: RunLog
    earlier: Sequence[RunEvent]
    call_ended: Callable[[CallEnded], None]
    cap: SpendingCap | None

    @property
    def attempt(self) -> int:
        return self.log.attempt.number

    def append(self, event: RunEvent) -> None:
        self.log.append(event)
        if self.cap:
            self.cap.watch(self.log.attempt.file, event)
        if isinstance(event, CallEnded):
            self.call_ended(event)

    async def durable(self) -> None:
        await self.log.durable()
