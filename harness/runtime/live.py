"""The backend of a real run. It calls endpoints and sandboxes, and writes all that happens to the ledger."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from harness import awake
from harness.agents.backend import LOW_SHARE, Program, RunState, Shortage, ToolResult
from harness.agents.builtin.shell_tool import ToolLimits
from harness.agents.builtin_tools import use_shell_tool
from harness.agents.deadlock import Waiter
from harness.agents.run_plan import RunPlan
from harness.agents.stop import AgentStopped, RunStopper
from harness.agents.workspace import MAIN
from harness.checkout.patch import count_lines
from harness.checkout.scan import PatchTooLarge
from harness.concurrency import is_being_cancelled
from harness.config.tables import Limits
from harness.endpoint.apis.base import ToolSpec
from harness.endpoint.client import Endpoint, Exchange
from harness.endpoint.conversation import Conversation
from harness.endpoint.pricing.prices import cost_usd
from harness.errors import Halted
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import (
    Acted,
    AgentStarted,
    CapMet,
    RunEvent,
    ToolCall,
    ToolCrashed,
    ToolDescription,
    Turn,
)
from harness.ledger.tool_descriptions import ToolDescriber
from harness.runtime.agent_spend import SpendJournal
from harness.runtime.checkouts import Checkouts
from harness.runtime.clock import Clock
from harness.runtime.context import AgentContext
from harness.runtime.diff_text import diff_text
from harness.runtime.file_history import FileHistory
from harness.runtime.journal import GuardedJournal, Journal, TimedJournal
from harness.runtime.machine import MachineGuard
from harness.runtime.mcp.launcher import Launcher
from harness.runtime.mcp.servers import McpServers
from harness.runtime.meter import Meter
from harness.runtime.request import Request, cache_key
from harness.sandbox.shell import Shell

_FEW_CALLS = 3


@dataclass(frozen=True)
class LaunchResources:
    """What all the runs of one launch share."""

    endpoint: Callable[[str, str], Endpoint]
    """Returns the endpoint for an arm and a role."""
    limits: Limits
    ask_user: Callable[[str, list[str]], Awaitable[str]]
    node: str | None = None
    """The name of the cluster node that this is, if any."""


class LiveBackend:
    """Carries out what a run's agents, workspaces and delegations ask for. `Backend` documents each method."""

    def __init__(
        self,
        plan: RunPlan,
        resources: LaunchResources,
        journal: Journal,
        checkouts: Checkouts,
        launcher: Launcher,
    ) -> None:
        self.plan = plan
        self.resources = resources
        self.checkouts = checkouts
        self.clock = Clock()
        self.journal = GuardedJournal(TimedJournal(journal, self.clock), self._halt_for_ledger)
        self.stopper = RunStopper(self.journal.append)
        self.machine = MachineGuard(plan.key, checkouts, self.stopper)
        self.files = FileHistory(checkouts, self.clock, self.journal.append)
        self.mcp = McpServers(plan, launcher, checkouts, self.machine, self.clock)
        self._spend = SpendJournal(self.journal)
        self._describer = ToolDescriber()
        self.meter = Meter(plan, resources.limits, self._spend, self.stopper, self.clock)

    def record(self, event: RunEvent) -> None:
        self.journal.append(event)

    def now(self) -> float:
        return self.clock.wall_seconds

    def session(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> "LiveSession":
        self.describe_tools(agent, tools)
        return LiveSession(self, agent, tools)

    def describe_tools(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> None:
        described = [ToolDescription(**vars(tool)) for tool in tools]
        self.record(self._describer.event_for(agent.agent, described))

    async def call(self, request: Request) -> Exchange:
        """Return the model's reply to a request, or the failure that its agent must deal with."""
        return await self.meter.call(request)

    def waiter_for(self, work: object, state: RunState) -> Waiter:
        """Return the means to search the arm's coroutine for a deadlock."""
        return Waiter(work, [state, self, self.stopper, self.stopper.scope], (LiveSession,))

    async def watch(self, arm: Waiter) -> None:
        """Run beside the arm, and stop it at its deadline or in a stall."""
        await self.clock.watch(self.stopper, self.plan.budget, arm.is_deadlocked)

    async def solved(self) -> None:
        """Return once the run's files are as the arm left them. In a live run they are so at once."""

    def record_caps_met(self) -> None:
        """Record each cap that a command has newly run into."""
        for cap in self.machine.caps_met():
            if cap not in self.machine.caps_recorded:
                self.machine.caps_recorded.add(cap)
                self.record(CapMet(cap=cap))

    async def discard(self, workspace: str) -> None:
        self.files.forget(workspace)
        with self.clock.waiting():
            await self.checkouts.discard(workspace)

    async def expire(self, agent: str, seconds: float) -> None:
        await self.clock.sleep(seconds, partial(self.meter.waits.seconds_of, agent))

    async def act(self, request: Acted) -> Acted:
        if self.stopper.error:  # A run that is cut off delivers nothing.
            raise self.stopper.error
        result = request
        async with self.files.around(request):
            began = awake.now()
            with self.clock.working() if request.action in ("run", "sleep") else self.clock.waiting():
                try:
                    result = await self._perform(request)
                except PatchTooLarge as error:
                    self.stopper.stop(Outcome.LIMIT_EXCEEDED, str(error))
            result = replace(result, seconds=round(awake.now() - began, 4))
        if request.action == "run" and result.exit_code != 0:
            self.record_caps_met()
        self.record(result)
        return result

    async def use_recorded(
        self, agent: str, calls: Sequence[ToolCall], use: Callable[[], Awaitable[dict[str, str]]]
    ) -> dict[str, str]:
        try:
            return await use()
        except (KeyboardInterrupt, GeneratorExit):  # These come from outside the tool.
            raise
        except BaseException as error:
            if not isinstance(error, Exception | SystemExit) and await is_being_cancelled():
                raise
            message = f'the tool "{calls[0].name}" raised {type(error).__name__}: {error!s:.2000}'
            self.record(ToolCrashed(agent=agent, tool=calls[0].name, error=message))
            raise RuntimeError(message) from error

    async def run_program(self, program: Program, state: RunState) -> Acted:
        # Imported here because an HTTP server is slow to load, and most trials need none.
        from harness.runtime.gateway.program import run_program
        from harness.runtime.gateway.server import Gateway

        await self.stopper.check()
        act = Acted(action="program", workspace=MAIN, arguments=[program.command])
        began = awake.now()
        gateway = Gateway(state, self.meter, self.clock, partial(self.resources.endpoint, self.plan.key.arm))
        try:
            async with self.machine.step() as step:
                try:
                    max_bytes = self.plan.budget.output_bytes
                    await run_program(program, act, gateway, self.checkouts, self.stopper, max_bytes)
                finally:
                    step.output = act.text
        finally:
            act.seconds = round(awake.now() - began, 4)
            self.record(act)
        return act

    async def _perform(self, request: Acted) -> Acted:
        """Carry out an action, and return it with its result."""
        match request.action:
            case "run":
                budget = self.plan.budget
                async with self.machine.step() as step:
                    shell = self.checkouts.shell(request.workspace, user="")
                    result = await shell.run(
                        request.arguments[0], budget.command_seconds, budget.output_bytes
                    )
                    step.output = result.output
                text = result.output + self.machine.notice_for(shell)
                return replace(request, text=text, exit_code=result.exit_code)
            case "ask_user":
                question, *choices = request.arguments
                answer = await self.resources.ask_user(f"{self.plan.key}: {question}", choices)
                return replace(request, text=answer)
            case "spend":
                await anyio.lowlevel.checkpoint_if_cancelled()
                [agent] = request.arguments
                return replace(
                    request, tokens=self._spend.tokens(agent), cost_usd=self._spend.cost_usd(agent)
                )
            case "sleep":
                await anyio.sleep(float(request.arguments[0]))
                return request
        async with self.machine.step():
            return await self._perform_on_files(request)

    async def _perform_on_files(self, request: Acted) -> Acted:
        workspace = request.workspace
        match request.action:
            case "fork":
                await self.checkouts.fork(workspace, request.arguments[0])
            case "merge" if request.by_file:
                done = await self.checkouts.merge_by_file(workspace, request.arguments[0])
                return replace(
                    request, paths=done.unmerged.paths, merged=done.merged, text=diff_text(done.diff)
                )
            case "take":
                fork, how = request.arguments
                return replace(request, merged=await self.checkouts.take(workspace, fork, how == "markers"))
            case "merge":
                return replace(request, paths=await self.checkouts.merge(workspace, request.arguments))
            case "changed":
                patch = await self.checkouts.patch(workspace)
                added, removed = await run_sync(count_lines, patch.content)
                return replace(request, paths=patch.paths, lines_added=added, lines_removed=removed)
            case "diff":
                patch = await self.checkouts.patch(workspace)
                return replace(request, text=diff_text(patch.content))
        return request

    def _halt_for_ledger(self, error: OSError) -> None:
        self.stopper.abort(Halted(f"the ledger cannot be written: {error.strerror}"))


class LiveSession:
    """One agent's conversation with its model, and its shell. `AgentSession` documents each method."""

    def __init__(self, backend: LiveBackend, agent: AgentStarted, tools: Sequence[ToolSpec]) -> None:
        key = backend.plan.key
        self._backend = backend
        self._agent = agent
        self._endpoint = backend.resources.endpoint(key.arm, agent.role)
        self._conversation = Conversation(self._endpoint.api, agent.system or "", tools, cache_key(key))
        self._context = AgentContext(
            self._conversation, agent, self._endpoint, backend.plan, backend.call, backend.record
        )
        self._last_cost_usd: float | None = None

    def add_message(self, text: str, is_notice: bool = False) -> None:
        self._conversation.add_user(text, is_notice)

    def add_tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> None:
        self._conversation.add_results(results)

    async def query(self) -> Turn:
        exchange = await self._context.call()
        if exchange.failure:
            raise AgentStopped(exchange.failure.outcome, exchange.failure.message)
        assert exchange.turn
        if exchange.turn.stop == "refused":
            raise AgentStopped(Outcome.REFUSED, exchange.turn.text[:500])
        self._conversation.add_reply(exchange.items, exchange.turn, exchange.usage)
        self._last_cost_usd = cost_usd(self._endpoint.model, exchange.usage, exchange.raw_usage)
        return exchange.turn

    async def use(self, call: ToolCall) -> ToolResult:
        backend = self._backend
        with backend.meter.using_tool():
            if call.name in backend.plan.arm.mcp_tools:
                result = await backend.mcp.use(self._agent, call)
            else:
                result = await self._use_in_shell(call)
            if not self._agent.read_only:
                await backend.files.record_changes(self._agent.workspace)
        if result.exit_code != 0:
            backend.record_caps_met()
        return result

    def _shell(self) -> Shell:
        return self._backend.checkouts.shell(self._agent.workspace, self._agent.agent, self._agent.read_only)

    async def _use_in_shell(self, call: ToolCall) -> ToolResult:
        backend = self._backend
        with backend.clock.working():
            async with backend.machine.step() as step:
                shell = self._shell()
                limits = ToolLimits(backend.plan.budget, self._seconds_left())
                result = await use_shell_tool(call, self._endpoint.model.tools_version, shell, limits)
                step.output = result.output
        return ToolResult(result.output + backend.machine.notice_for(shell), result.exit_code)

    def lowered_cap(self) -> int | None:
        cap = self._conversation.max_output_tokens
        return cap if cap < self._endpoint.model.max_output_tokens else None

    def left_if_low(self, kind: Shortage) -> int | None:
        if kind == "low_time":
            seconds = self._seconds_left()
            return int(seconds) if seconds <= LOW_SHARE * self._backend.plan.budget.wall_seconds else None
        budget = self._backend.meter.budget
        # Each call pays for the whole history, so a small budget can go from plenty to nothing in a few.
        few_calls_left = budget.tokens_left <= _FEW_CALLS * self._conversation.max_input_tokens
        if self._last_cost_usd is not None:  # The list price of the history would ignore the prompt cache.
            few_calls_left |= budget.usd_left <= _FEW_CALLS * self._last_cost_usd
        if few_calls_left or budget.share_left <= LOW_SHARE:
            return max(round(100 * budget.share_left), 0)
        return None

    def _seconds_left(self) -> float:
        return max(self._backend.plan.budget.wall_seconds - self._backend.clock.counted_seconds, 0.0)
