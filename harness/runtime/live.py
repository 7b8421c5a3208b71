"""The world of a real run: endpoints, a sandbox and a clock, with everything written to the ledger."""

import errno
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio

from harness.agents.backend import Program, RunState, ToolResult
from harness.agents.builtin_tools import use_shell_tool
from harness.agents.plan import RunPlan
from harness.agents.stop import AgentStopped, RunStopper
from harness.agents.workspace import MAIN
from harness.checkout.checkout import PatchTooLarge
from harness.config.tables import Limits
from harness.endpoint.apis.base import ToolSpec
from harness.endpoint.client import Endpoint
from harness.endpoint.conversation import Conversation
from harness.errors import Halted
from harness.ledger.run_events import Acted, AgentStarted, RunEvent, ToolCall, Turn
from harness.runtime.checkouts import Checkouts
from harness.runtime.clock import Clock
from harness.runtime.journal import Journal
from harness.runtime.meter import Meter, Request, cache_key, label_headers
from harness.sandbox.base import SandboxFault

MAX_DIFF_BYTES = 60_000


@dataclass(frozen=True)
class LaunchResources:
    """What a launch lends to each of its runs."""

    endpoint: Callable[[str, str], Endpoint]
    """The endpoint for an arm and a role."""
    limits: Limits
    ask_user: Callable[[str, list[str]], Awaitable[str]]
    node: str | None = None
    """The name of the cluster node that this is, if any."""


class LiveBackend:
    def __init__(
        self, plan: RunPlan, resources: LaunchResources, journal: Journal, checkouts: Checkouts
    ) -> None:
        self.plan, self.resources, self.checkouts = plan, resources, checkouts
        self.stopper, self.clock = RunStopper(self.record), Clock()
        self._journal: Journal | None = journal
        self.meter = Meter(plan, resources.limits, self, self.stopper, self.clock)

    def record(self, event: RunEvent) -> None:
        try:
            if self._journal:
                self._journal.append(event)
        except OSError as error:
            self._lose_ledger(error)

    append = record

    async def durable(self) -> None:
        try:
            if self._journal:
                await self._journal.durable()
        except OSError as error:
            self._lose_ledger(error)

    def end(self) -> None:
        """Whatever the arm left running can no longer write to the ledger."""
        self._journal = None

    def _lose_ledger(self, error: OSError) -> None:
        self.stopper.abort(Halted(f"the ledger cannot be written: {error.strerror}"))

    def session(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> "LiveSession":
        return LiveSession(self, agent, tools)

    async def discard(self, workspace: str) -> None:
        with self.clock.waiting():
            await self.checkouts.discard(workspace)

    async def expire(self, agent: str, seconds: float) -> None:
        await self.clock.sleep(seconds)

    async def act(self, request: Acted) -> Acted:
        if self.stopper.error:  # a run that is cut off delivers nothing
            raise self.stopper.error
        began = time.monotonic()
        with self.clock.working() if request.action in ("run", "sleep") else self.clock.waiting():
            try:
                async with self.sandboxed():
                    await self._perform(request)
            except PatchTooLarge as error:
                self.stopper.stop("limit_exceeded", str(error))
        request.seconds = round(time.monotonic() - began, 4)
        self.record(request)
        return request

    async def run_program(self, program: Program, state: RunState) -> Acted:
        from harness.runtime.gateway.program import run_program
        from harness.runtime.gateway.server import Gateway  # other arms need not load a web server

        await self.stopper.check()
        act, began = Acted(action="program", workspace=MAIN, arguments=[program.command]), time.monotonic()
        gateway = Gateway(state, self.meter, self.clock, partial(self.resources.endpoint, self.plan.key.arm))
        try:
            async with self.sandboxed():
                await run_program(
                    program, act, gateway, self.checkouts, self.stopper, self.plan.budget.output_bytes
                )
        finally:
            act.seconds = round(time.monotonic() - began, 4)
            self.record(act)
        return act

    @asynccontextmanager
    async def sandboxed(self) -> AsyncIterator[None]:
        """A sandbox that cannot start, or a full disk, is not the arm's doing: it cuts the attempt off."""
        try:
            yield
        except (SandboxFault, OSError) as error:
            if isinstance(error, SandboxFault) or error.errno in (errno.ENOSPC, errno.EDQUOT):
                self.stopper.abort(Halted(f"the sandbox of {self.plan.key} failed: {error}"))
                await self.stopper.check()
            raise

    async def _perform(self, act: Acted) -> None:
        checkouts, budget = self.checkouts, self.plan.budget
        match act.action:
            case "fork":
                await checkouts.fork(act.workspace, act.arguments[0])
            case "merge":
                act.paths = await checkouts.merge(act.workspace, act.arguments)
            case "changed":
                act.paths = (await checkouts.patch(act.workspace)).paths
            case "diff":
                content = (await checkouts.patch(act.workspace)).content
                cut = (
                    f"\n[{len(content) - MAX_DIFF_BYTES:,} more bytes]"
                    if len(content) > MAX_DIFF_BYTES
                    else ""
                )
                act.text = content[:MAX_DIFF_BYTES].decode(errors="replace") + cut
            case "run":
                shell = checkouts.shell(act.workspace, user="")
                result = await shell.run(act.arguments[0], budget.command_seconds, budget.output_bytes)
                act.text, act.exit_code = result.output, result.exit_code
            case "ask_user":
                act.text = await self.resources.ask_user(
                    f"{self.plan.key}: {act.arguments[0]}", act.arguments[1:]
                )
            case "sleep":
                await anyio.sleep(float(act.arguments[0]))


class LiveSession:
    def __init__(self, backend: LiveBackend, agent: AgentStarted, tools: Sequence[ToolSpec]) -> None:
        key = backend.plan.key
        self._backend, self._agent = backend, agent
        self._endpoint = backend.resources.endpoint(key.arm, agent.role)
        self._conversation = Conversation(self._endpoint.api, agent.system or "", tools, cache_key(key))
        self._headers = label_headers(key, agent)

    def add_message(self, text: str) -> None:
        self._conversation.add_user(text)

    def add_tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> None:
        self._conversation.add_results(results)

    async def query(self) -> Turn:
        conversation, endpoint = self._conversation, self._endpoint
        request = Request(
            self._agent,
            endpoint,
            conversation.max_input_tokens,
            endpoint.model.max_output_tokens,
            send=lambda: endpoint.send(conversation.request(), self._headers),
        )
        exchange = await self._backend.meter.call(request)
        if exchange.failure:
            raise AgentStopped(exchange.failure.outcome, exchange.failure.message)
        assert exchange.turn
        if exchange.turn.stop == "refused":
            raise AgentStopped("refused", exchange.turn.text[:500])
        conversation.add_reply(exchange.body, exchange.turn, exchange.usage)
        return exchange.turn

    async def use(self, call: ToolCall) -> ToolResult:
        agent, backend = self._agent, self._backend
        async with backend.sandboxed():
            with backend.clock.working():
                shell = backend.checkouts.shell(agent.workspace, agent.agent, agent.read_only)
                return await use_shell_tool(call, shell, backend.plan.budget)
