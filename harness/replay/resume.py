"""Takes a run up from its last step: the arm is played its record, and goes live where that ends.

Nothing is sent, run or written until the whole record has been played. So an arm that does not repeat itself
can still start again.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import anyio

from harness.agents.arm import Arm
from harness.agents.backend import Program, RunState, Shortage, ToolResult
from harness.agents.deadlock import Waiter
from harness.agents.stop import AgentStopped
from harness.endpoint.apis.base import ToolSpec
from harness.endpoint.client import Exchange
from harness.endpoint.failures import Failure
from harness.errors import Halted
from harness.ledger import records
from harness.ledger import run_events as events
from harness.ledger.reply_items import joined
from harness.ledger.run_events import Acted, AgentStarted, CallEnded, RunEnded, RunEvent, ToolCall, Turn
from harness.replay import cut_commands
from harness.replay.backend import Diverged, ReplayBackend
from harness.replay.recorded_results import results_with_every_call
from harness.replay.repeats import ContinuingJournal
from harness.replay.restore import CannotRestore, restore
from harness.runtime.attempt import PreparedRun, run_attempt, run_to_the_end, start_event
from harness.runtime.context import AgentContext
from harness.runtime.halt import HaltSignal
from harness.runtime.journal import AttemptJournal
from harness.runtime.live import LaunchResources, LiveBackend, LiveSession
from harness.runtime.request import Request


class _CannotResume(Exception):
    """The run must start again. The message says why."""


class _EndOfRecord(Exception):
    """The record has no result for a request, so the request must be carried out."""


async def take_up(
    arm: Arm, prepared: PreparedRun, resources: LaunchResources, journal: AttemptJournal, halt: HaltSignal
) -> RunEnded:
    """Run an arm to its outcome: from its last step if it has a record, and otherwise from the beginning."""
    if not journal.earlier:
        return await run_attempt(arm, prepared, resources, journal, halt)
    reason = "an earlier release recorded too little of it"
    if records.is_resumable(journal.earlier):
        try:
            return await run_to_the_end(arm, ResumingBackend(prepared, resources, journal), journal, halt)
        except Diverged as difference:
            reason = f"its arm did not repeat itself: {difference}"
        except (_CannotResume, CannotRestore) as cause:
            reason = str(cause)
        await prepared.checkouts.start_afresh()
    return await run_attempt(arm, prepared, resources, journal, halt, restart_reason=reason)


class ResumingBackend(LiveBackend):
    """A live backend that first answers from a record.

    Replies are played to the agents' live conversations, which so come to hold the same bytes as before.
    """

    def __init__(self, prepared: PreparedRun, resources: LaunchResources, journal: AttemptJournal) -> None:
        earlier = journal.earlier
        self._started = start_event(prepared, resources, journal)
        self._resumption = self._started.resumed = records.resumption_of(earlier)
        self._record = records.standing(earlier, self._resumption)
        self._continuing = ContinuingJournal(journal, self._record)
        super().__init__(prepared.plan, resources, self._continuing, prepared.checkouts, prepared.launcher)
        self.replay = ReplayBackend(self._record, stopper=self.stopper, find_results=results_with_every_call)
        self.is_playing = True
        self.at_the_cut = cut_commands.AgentsAtTheCut.of(earlier, self._resumption.kept)
        self._call_ends = {event.call: event for event in self._record if isinstance(event, CallEnded)}
        self.recorded_agents = {event.agent for event in self._record if isinstance(event, AgentStarted)}
        self._forks: list[str] = []
        self.writers: Counter[str] = Counter()
        """The number of agents that may change each workspace."""
        self._solved = anyio.Event()
        self._played = anyio.Event()
        self.meter.take_up(self._record, records.last_call_number(earlier))
        for event in self._record:
            self._spend.note(event)
            if isinstance(event, events.CapMet):
                self.machine.caps_recorded.add(event.cap)

    async def watch(self, arm: Waiter) -> None:
        """Play the record, restore the files and the clock, and let every waiting request go ahead."""
        try:
            await self._play(arm)
            if not self.stopper.error:
                await self._go_live()
        except BaseException:  # No request may go ahead on files that are not restored.
            self.stopper.abort(Halted("interrupted"))
            raise
        finally:
            self.is_playing = False
            self.replay.fail_requests(_EndOfRecord)
            self._played.set()
        await super().watch(arm)

    async def _play(self, arm: Waiter) -> None:
        stall_seconds = self.plan.budget.stall_seconds

        def has_caught_up() -> bool:
            return self._solved.is_set() or not self._continuing.first_unrepeated()

        await self.replay.hand_out_results(self._solved, arm, stall_seconds)
        await self.replay.wait_until(has_caught_up, arm, stall_seconds)
        if missing := self._continuing.first_unrepeated():
            kind = missing.__struct_config__.tag
            self.replay.diverge(
                f"an event ({kind}) was recorded, but {self.replay.describe_arm(self._solved)}"
            )

    async def _go_live(self) -> None:
        forks = list(self._forks)
        try:
            # A step that the machine failed aborts the attempt, and raises AgentStopped.
            with suppress(AgentStopped):
                async with self.machine.step():
                    await restore(self._record, forks, self.checkouts, self.files)
        except CannotRestore as error:
            self.stopper.abort(error)
        for name in forks:
            if name not in self._forks:  # An arm that awaited outside work has deleted it meanwhile.
                await super().discard(name)
        if not self.stopper.error:
            self.clock.set_to(self._resumption.wall_seconds, self._resumption.held_seconds)
            try:
                self._continuing.open(self._started)
            except OSError as error:
                self._halt_for_ledger(error)

    async def solved(self) -> None:
        self._solved.set()
        await self._played.wait()

    def waiter_for(self, work: object, state: RunState) -> Waiter:
        shared = [state, self, self.replay, self.stopper, self.stopper.scope]
        return Waiter(work, shared, (LiveSession, AgentContext, Request))

    def record(self, event: RunEvent) -> None:
        if self.is_playing:
            self.replay.record(event)
        super().record(event)

    def now(self) -> float:
        return self.replay.now() if self.is_playing else super().now()

    def session(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> LiveSession:
        self.writers[agent.workspace] += not agent.read_only
        if not self.is_playing:
            return super().session(agent, tools)
        self.describe_tools(agent, tools)
        return _ResumedSession(self, agent, tools)

    async def call(self, request: Request) -> Exchange:
        if self.is_playing:
            with suppress(_EndOfRecord):
                return self._exchange_in(await self.replay.wait_for(("call", request.agent.agent)))
        return await super().call(request)

    def _exchange_in(self, event: CallEnded | events.GaveUp) -> Exchange:
        end = self._call_ends[event.call]
        exchange = Exchange(usage=end.usage, raw_usage=end.raw_usage)
        if isinstance(event, events.GaveUp):
            exchange.failure = Failure(event.message, "end_run", event.outcome)
        elif end.reply:
            exchange.turn = end.reply
            exchange.items = joined(end.items, end.reply)
        return exchange

    async def act(self, request: Acted) -> Acted:
        if self.is_playing:
            with suppress(_EndOfRecord):
                done = await self.replay.act(request)
                if done.action == "fork":
                    self._forks += done.arguments
                return done
        return await super().act(request)

    async def use_recorded(
        self, agent: str, calls: Sequence[ToolCall], use: Callable[[], Awaitable[dict[str, str]]]
    ) -> dict[str, str]:
        if self.is_playing:
            with suppress(_EndOfRecord):
                return await self.replay.use_recorded(agent, calls, use)
        return await super().use_recorded(agent, calls, use)

    async def run_program(self, program: Program, state: RunState) -> Acted:
        if self.is_playing:
            self.stopper.abort(_CannotResume("an outside program cannot be resumed"))
        return await super().run_program(program, state)

    async def discard(self, workspace: str) -> None:
        if not self.is_playing:
            await super().discard(workspace)
        elif workspace in self._forks:
            self._forks.remove(workspace)
            await self.replay.discard(workspace)

    async def expire(self, agent: str, seconds: float) -> None:
        if self.is_playing:
            began = self.now()
            with suppress(_EndOfRecord):
                await self.replay.expire(agent, seconds)
                return
            seconds -= records.seconds_worked(self._record, agent, since=began)
        await super().expire(agent, seconds)


class _ResumedSession(LiveSession):
    """The session of an agent that began in the record. Its next tool result tells it what it has lost."""

    def __init__(self, backend: ResumingBackend, agent: AgentStarted, tools: Sequence[ToolSpec]) -> None:
        super().__init__(backend, agent, tools)
        self._resuming = backend
        self._recorded = backend.replay.session(agent, tools)
        # An agent that the record lacks has lost nothing. Of the two branches of `why`, only one may have it.
        self._is_told = agent.agent not in backend.recorded_agents

    async def query(self) -> Turn:
        if self._resuming.is_playing:
            self._resuming.replay.check_call(self._agent.agent)
        return await super().query()

    async def use(self, call: ToolCall) -> ToolResult:
        was_cut_off = False
        notices = [] if self._is_told else [cut_commands.WHAT_WAS_LOST]
        if self._resuming.is_playing:
            with suppress(_EndOfRecord):
                return await self._recorded.use(call)
            is_command = call.name == "bash" or call.name in self._backend.plan.arm.mcp_tools
            was_cut_off = is_command and self._agent.agent in self._resuming.at_the_cut.working
            if self._agent.agent in self._resuming.at_the_cut.overlapped:
                notices.append(cut_commands.MAY_REMAIN)
        with self._backend.meter.using_tool():
            result = await (self._repeat(call) if was_cut_off else super().use(call))
        self._is_told = True
        notices = [notice for notice in notices if notice not in result.output]
        return replace(result, output="\n\n".join((result.output, *notices)))

    async def _repeat(self, call: ToolCall) -> ToolResult:
        """Run a command that was cut off, if it takes only a moment."""
        backend = self._backend
        began = backend.clock.counted_seconds
        async with backend.machine.step():
            await self._shell().run(":", backend.plan.budget.command_seconds)  # This starts the sandbox.
        backend.clock.exclude_since(began)
        with anyio.move_on_after(cut_commands.SECONDS_TO_REPEAT):
            result = await super().use(call)
            return replace(result, output=f"{result.output}\n\n{cut_commands.RUN_AGAIN}")
        backend.clock.exclude_since(began)
        if self._agent.read_only:
            return ToolResult(cut_commands.CUT_OFF)
        workspace = self._agent.workspace
        if self._resuming.writers[workspace] > 1:  # An undo would also take back what the others are doing.
            await backend.files.record_changes(workspace)
            return ToolResult(f"{cut_commands.CUT_OFF}\n\n{cut_commands.MAY_REMAIN}")
        await backend.files.undo(workspace)
        return ToolResult(cut_commands.CUT_OFF)

    def left_if_low(self, kind: Shortage) -> int | None:
        return self._recorded.left_if_low(kind) if self._resuming.is_playing else super().left_if_low(kind)
