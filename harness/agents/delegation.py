"""Handing briefs to workers, as a recorded state machine.

dispatched → fan_out → running ⇄ retrying → join → done, or compensated if nothing could be delivered
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import anyio
from pydantic import Field

from harness.agents.agent import Agent, AgentOptions
from harness.agents.backend import RunState
from harness.agents.stop import AgentStopped
from harness.agents.workspace import Workspace
from harness.concurrency import together
from harness.config.base import Count, Positive, Settings
from harness.ledger.run_events import Delegated, DelegationState, WorkEnded, WorkStatus

_OWN_CAPS = ("step_limit", "context_overflow")


class Delegation(Settings):
    """The rules of a delegation. An arm that extends this class has them as its own settings."""

    max_workers: Count = 3
    """Workers at once. The rest queue."""
    max_retries: Annotated[int, Field(ge=0, strict=True)] = 1
    """Further tries, each by a new worker in a new fork, of a brief that failed or timed out."""
    worker_timeout_seconds: Positive | None = None
    """Counted from when a worker gets its slot. A later result is charged and never applied."""
    delivery: Literal["merge_each", "pick_one", "all_or_nothing"] = "merge_each"
    """Merge each worker as it returns, or one of them, or all if all return and none conflict."""


@dataclass(frozen=True)
class Brief:
    """What one worker is asked, and in which role."""

    text: str
    role: str = "worker"
    instructions: str = ""


@dataclass
class Work:
    """What came of a brief, at its last attempt."""

    brief: Brief
    agent: Agent
    status: WorkStatus = "stopped"
    text: str = ""
    """The worker's answer, or why there is none."""
    changed: list[str] = field(default_factory=list)
    delivered: bool = False
    conflicts: list[str] = field(default_factory=list)
    diff: str = ""
    """Its changes, if they conflicted."""

    @property
    def usable(self) -> bool:
        """A worker that was stopped by a cap counts as returned, as a solo agent's partial work does."""
        return self.status in ("returned", "stopped")


Check = Callable[[Work], Awaitable[str | None]]
Pick = Callable[[list[Work]], Awaitable[Work | None]]


@dataclass
class DelegationRunner:
    """One delegation under way."""

    state: RunState
    rules: Delegation
    parent: Agent | None
    workspace: Workspace
    check: Check | None
    pick: Pick | None

    def __post_init__(self) -> None:
        self._parent_id = self.parent.id if self.parent else None
        self._id = self.state.name("delegation", self._parent_id)
        self._slots = anyio.Semaphore(self.rules.max_workers)
        self._latest: dict[int, Work] = {}
        self._all: list[Work] = []

    async def run(self, briefs: Sequence[Brief]) -> list[Work]:
        self.state.had_workers |= bool(briefs)
        names = [self.state.name(brief.role, self._parent_id) for brief in briefs]
        self._record_state("dispatched", briefs=len(briefs))
        try:
            self._record_state("fan_out")
            await together(map(self._run_brief, range(len(briefs)), briefs, names))
        finally:
            await self._join(len(briefs))
        await anyio.lowlevel.checkpoint_if_cancelled()
        return [self._latest[index] for index in range(len(briefs))]

    async def _run_brief(self, index: int, brief: Brief, name: str) -> None:
        text = brief.text
        for attempt in range(1, self.rules.max_retries + 2):
            worker = name if attempt == 1 else f"{name}.try{attempt}"
            queued = time.monotonic()
            async with self._slots:
                waited = round(time.monotonic() - queued, 4)
                self._record_state(
                    "running" if attempt == 1 else "retrying", agent=worker, queue_seconds=waited
                )
                fork = await self.workspace.fork(worker)
                options = AgentOptions(instructions=brief.instructions, workspace=fork)
                work = Work(brief, Agent(self.state, worker, brief.role, self._parent_id, options))
                self._latest[index] = work
                self._all.append(work)
                await self._attempt(work, text, index, attempt)
                if work.usable:
                    if self.rules.delivery == "merge_each":
                        await self._merge([work])
                    return
            text = self.state.plan.prompt("agent.retry", brief=brief.text, failure=work.text)

    async def _attempt(self, work: Work, text: str, index: int, attempt: int) -> None:
        began, fork = time.monotonic(), work.agent.workspace
        try:
            await self._ask_with_timeout(work, text)
            if work.status == "returned" and self.check:
                work.changed = await fork.changed()
                if failure := await self.check(work):
                    work.status, work.text = "failed", failure
        finally:
            # This line is the record of a time-out, so a replay needs it before anything that follows one.
            self.state.backend.record(
                WorkEnded(
                    delegation=self._id,
                    brief=index,
                    attempt=attempt,
                    agent=work.agent.id,
                    status=work.status,
                    seconds=round(time.monotonic() - began, 4),
                )
            )
            with anyio.CancelScope(shield=True):
                work.changed = work.changed or await fork.changed()

    async def _ask_with_timeout(self, work: Work, text: str) -> None:
        def finish(status: WorkStatus, text: str) -> None:
            if not race.cancel_called:  # the answer and the time-out can come in the same instant
                work.status, work.text = status, text
                race.cancel()

        async def ask() -> None:
            try:
                finish("returned", (await work.agent.ask(text)).text)
            except AgentStopped as stop:
                capped = stop.outcome in _OWN_CAPS or self.state.backend.stopper.stopped
                finish("stopped" if capped else "failed", str(stop))

        async def time_out(seconds: float) -> None:
            await self.state.backend.expire(work.agent.id, seconds)
            finish("timed_out", f"no answer within {seconds:g} s")

        seconds = self.rules.worker_timeout_seconds
        with anyio.CancelScope() as race:
            await together([ask(), time_out(seconds)] if seconds else [ask()])

    async def _join(self, briefs: int) -> None:
        """Deliver by the rule. A run that is stopped, before or during the join, still delivers what it has."""
        self._record_state("join")
        usable = [work for _, work in sorted(self._latest.items()) if work.usable]
        waiting = [work for work in usable if work.changed and not (work.delivered or work.conflicts)]
        whole = len(usable) == briefs and (
            self.state.backend.stopper.stopped or all(work.status == "returned" for work in usable)
        )
        batches = [[work] for work in waiting]
        try:
            if self.rules.delivery == "all_or_nothing":
                batches = [waiting] if whole else []
            elif self.rules.delivery == "pick_one" and waiting:
                batches = [[min(waiting, key=lambda work: work.status != "returned")]]
                with anyio.CancelScope(shield=self.state.backend.stopper.stopped), suppress(AgentStopped):
                    if self.pick:  # once the run is stopped it can run commands, but not ask a model
                        batches = [[winner]] if (winner := await self.pick(waiting)) else []
        finally:
            with anyio.CancelScope(shield=True):
                for batch in batches:
                    await self._merge(batch)
                await self._end(nothing_to_deliver=whole and not any(work.changed for work in usable))

    async def _merge(self, works: list[Work]) -> None:
        if not (works := [work for work in works if work.changed]):
            return
        with anyio.CancelScope(shield=True):
            conflicts = await self.workspace.merge(*(work.agent.workspace for work in works))
            for work in works:
                work.delivered, work.conflicts = not conflicts, conflicts
                work.diff = await work.agent.workspace.diff() if conflicts else ""

    async def _end(self, nothing_to_deliver: bool) -> None:
        delivered = [work.agent.id for work in self._all if work.delivered]
        self._record_state(
            "done" if delivered or nothing_to_deliver else "compensated",
            delivered=delivered,
            conflicted=[work.agent.id for work in self._all if work.conflicts],
            discarded=[work.agent.id for work in self._all if work.changed and not work.delivered],
        )
        for work in self._all:
            await self.state.backend.discard(work.agent.workspace.name)

    def _record_state(self, state: DelegationState, **facts: Any) -> None:
        self.state.backend.record(
            Delegated(delegation=self._id, state=state, parent=self._parent_id, **facts)
        )
