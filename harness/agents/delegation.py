"""Delegation gives briefs to workers and merges their changes. The ledger records each state that it enters:

dispatched → fan_out → running ⇄ retrying → join → done, or compensated if nothing could be delivered
"""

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
from harness.ledger.outcomes import AGENT_CAPS, Outcome
from harness.ledger.run_events import Acted, Delegated, DelegationState, WorkEnded, WorkStatus

_CUT_SHORT = AGENT_CAPS | {Outcome.MALFORMED_REPLY}
"""A worker that ends in one of these ways keeps its work so far, as a solo agent does."""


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
    """The assignment for one worker.

    Attributes:
        text: The message that the worker is sent.
        role: The worker's role.
        instructions: What the role is for. It goes into the worker's system prompt.
        agent: For a follow-up, a worker that returned in an earlier delegation. It keeps its ID, role,
            instructions, history and step count, and works in a new fork. A follow-up is not retried.
    """

    text: str
    role: str = "worker"
    instructions: str = ""
    agent: Agent | None = field(default=None, repr=False)  # A released arm may have put the repr in a prompt.


@dataclass
class Work:
    """The result of the last attempt at a brief.

    Attributes:
        brief: What the worker was asked.
        agent: The worker.
        status: "returned", "failed", "timed_out", or "stopped" if a cap, malformed replies or the end of the
            run stopped it.
        text: The worker's answer, or the reason why there is none.
        changed: The paths that the worker changed.
        delivered: Whether all its changes were merged.
        conflicts: The paths that conflicted.
        diff: Its changes that a conflict held back.
        merged: The paths that were merged. Beside a conflict there are some only in a merge by file.
        lines_added: The lines that it added, or None in the replay of a ledger that did not count them.
        lines_removed: The same for the lines that it removed.
        text_is_whole: False if the worker returned without a whole answer: see `Answer.is_whole`.
    """

    brief: Brief
    agent: Agent
    status: WorkStatus = "stopped"
    text: str = ""
    changed: list[str] = field(default_factory=list)
    delivered: bool = False
    conflicts: list[str] = field(default_factory=list)
    diff: str = ""
    merged: list[str] = field(default_factory=list)
    lines_added: int | None = None
    lines_removed: int | None = None
    text_is_whole: bool = True

    @property
    def usable(self) -> bool:
        """Whether the changes may be merged. A stopped worker's partial work counts, as a solo agent's does."""
        return self.status in ("returned", "stopped")


Check = Callable[[Work], Awaitable[str | None]]
Pick = Callable[[list[Work]], Awaitable[Work | None]]


@dataclass
class DelegationRunner:
    """Carries out one call of `Run.delegate`."""

    state: RunState
    rules: Delegation
    parent: Agent | None
    workspace: Workspace
    check: Check | None
    pick: Pick | None
    by_file: bool

    def __post_init__(self) -> None:
        self._parent_id = self.parent.id if self.parent else None
        self._id = self.state.name("delegation", self._parent_id)
        self._slots = anyio.Semaphore(self.rules.max_workers)
        self._latest: dict[int, Work] = {}  # the last attempt at each brief, by the brief's index
        self._all: list[Work] = []

    async def run(self, briefs: Sequence[Brief]) -> list[Work]:
        _check_follow_ups([brief.agent for brief in briefs if brief.agent])
        if briefs:
            self.state.had_workers = True
        names = [
            brief.agent.id if brief.agent else self.state.name(brief.role, self._parent_id)
            for brief in briefs
        ]
        self._record_state("dispatched", briefs=len(briefs))
        try:
            self._record_state("fan_out")
            await together(map(self._run_brief, range(len(briefs)), briefs, names))
        finally:
            await self._join(len(briefs))
        await anyio.lowlevel.checkpoint_if_cancelled()
        return [self._latest[index] for index in range(len(briefs))]

    async def _run_brief(self, index: int, brief: Brief, name: str) -> None:
        """Try a brief, each time with a new worker and fork, until the work is usable or no retry is left."""
        text = brief.text
        retries = 0 if brief.agent else self.rules.max_retries  # a new worker would lack the history
        for attempt in range(1, retries + 2):
            worker = name if attempt == 1 else f"{name}.try{attempt}"
            queued = self.state.backend.now()
            async with self._slots:
                waited = round(self.state.backend.now() - queued, 4)
                self._record_state(
                    "running" if attempt == 1 else "retrying", agent=worker, queue_seconds=waited
                )
                # A worker finds its fork by name, so in a follow-up the new fork takes the deleted one's place.
                fork = await self.workspace.fork(worker)
                options = AgentOptions(instructions=brief.instructions, workspace=fork)
                work = Work(
                    brief, brief.agent or Agent(self.state, worker, brief.role, self._parent_id, options)
                )
                self._latest[index] = work
                self._all.append(work)
                await self._attempt(work, text, index, attempt)
                if work.usable:
                    if self.rules.delivery == "merge_each":
                        await self._merge([work])
                    return
            text = self.state.plan.prompt("agent.retry", brief=brief.text, failure=work.text)

    async def _attempt(self, work: Work, text: str, index: int, attempt: int) -> None:
        """Ask one worker, check its answer, and fill in `work`."""
        began = self.state.backend.now()
        try:
            await self._ask_with_timeout(work, text)
            if work.status == "returned" and self.check:
                await self._measure(work)
                if failure := await self.check(work):
                    work.status = "failed"
                    work.text = failure
        finally:
            # A replay learns of a timeout from this event, so it must be recorded before any later action.
            self.state.backend.record(
                WorkEnded(
                    delegation=self._id,
                    brief=index,
                    attempt=attempt,
                    agent=work.agent.id,
                    status=work.status,
                    seconds=round(self.state.backend.now() - began, 4),
                )
            )
            with anyio.CancelScope(shield=True):
                if not work.changed:
                    await self._measure(work)

    async def _measure(self, work: Work) -> None:
        """Fill in the paths and the numbers of lines that the worker changed."""
        done = await self.state.backend.act(Acted(action="changed", workspace=work.agent.workspace.name))
        work.changed = done.paths
        work.lines_added = done.lines_added
        work.lines_removed = done.lines_removed

    async def _ask_with_timeout(self, work: Work, text: str) -> None:
        def finish(status: WorkStatus, text: str, is_whole: bool = True) -> None:
            if not race.cancel_called:  # the answer and the time-out can come in the same instant
                work.status = status
                work.text = text
                work.text_is_whole = is_whole
                race.cancel()

        async def ask() -> None:
            try:
                answer = await work.agent.ask(text)
                finish("returned", answer.text, answer.is_whole)
            except AgentStopped as stop:
                work_counts = stop.outcome in _CUT_SHORT or self.state.backend.stopper.stopped
                finish("stopped" if work_counts else "failed", str(stop))

        async def time_out(seconds: float) -> None:
            await self.state.backend.expire(work.agent.id, seconds)
            finish("timed_out", f"no answer within {seconds:g} s")

        seconds = self.rules.worker_timeout_seconds
        with anyio.CancelScope() as race:
            await together([ask(), time_out(seconds)] if seconds else [ask()])

    async def _join(self, briefs: int) -> None:
        """Merge what the delivery rule allows, even if the run is stopped before or during the join."""
        self._record_state("join")
        usable = [work for _, work in sorted(self._latest.items()) if work.usable]
        unmerged = [work for work in usable if work.changed and not (work.delivered or work.conflicts)]
        all_returned = all(work.status == "returned" for work in usable)
        complete = len(usable) == briefs and (all_returned or self.state.backend.stopper.stopped)
        batches = [[work] for work in unmerged]  # each batch is merged whole or not at all
        try:
            if self.rules.delivery == "all_or_nothing":
                batches = [unmerged] if complete else []
            elif self.rules.delivery == "pick_one" and unmerged:
                # This default stands if there is no `pick`, or if `pick` is interrupted.
                batches = [[min(unmerged, key=lambda work: work.status != "returned")]]
                if self.pick:
                    # In a stopped run, the shield lets `pick` run commands. It still cannot ask a model.
                    with anyio.CancelScope(shield=self.state.backend.stopper.stopped), suppress(AgentStopped):
                        winner = await self.pick(unmerged)
                        batches = [[winner]] if winner else []
        finally:
            with anyio.CancelScope(shield=True):
                for batch in batches:
                    await self._merge(batch)
                await self._end(nothing_to_deliver=complete and not any(work.changed for work in usable))

    async def _merge(self, works: list[Work]) -> None:
        works = [work for work in works if work.changed]
        if not works:
            return
        with anyio.CancelScope(shield=True):
            if self.by_file and self.rules.delivery == "merge_each":
                await self._merge_by_file(*works)
                return
            conflicts = await self.workspace.merge(*(work.agent.workspace for work in works))
            for work in works:
                work.delivered = not conflicts
                work.conflicts = conflicts
                work.diff = await work.agent.workspace.diff() if conflicts else ""
                work.merged = [] if conflicts else list(work.changed)

    async def _merge_by_file(self, work: Work) -> None:
        fork = work.agent.workspace.name
        request = Acted(action="merge", workspace=self.workspace.name, arguments=[fork], by_file=True)
        done = await self.state.backend.act(request)
        work.delivered = not done.paths
        work.conflicts = done.paths
        work.diff = done.text
        work.merged = done.merged

    async def _end(self, nothing_to_deliver: bool) -> None:
        """Record the final state, and delete every worker's fork."""
        delivered = [work.agent.id for work in self._all if work.delivered or work.merged]
        self._record_state(
            "done" if delivered or nothing_to_deliver else "compensated",
            delivered=delivered,
            conflicted=[work.agent.id for work in self._all if work.conflicts],
            discarded=[
                work.agent.id for work in self._all if work.changed and work.agent.id not in delivered
            ],
        )
        for work in self._all:
            await self.state.backend.discard(work.agent.workspace.name)

    def _record_state(self, state: DelegationState, **facts: Any) -> None:
        self.state.backend.record(
            Delegated(delegation=self._id, state=state, parent=self._parent_id, **facts)
        )


def _check_follow_ups(agents: list[Agent]) -> None:
    for agent in agents:
        if agent.workspace.name != agent.id:
            raise ValueError(
                f"{agent.id} is not a worker of a delegation: use its `ask` instead of a follow-up"
            )
        if agents.count(agent) > 1:
            raise ValueError(f"{agent.id} has two follow-ups in one delegation: join their texts")
