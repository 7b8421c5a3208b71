"""The MCP servers of one run. Each agent has its own, which start when it first calls one of their tools."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from harness.agents.backend import ToolResult
from harness.agents.run_plan import RunPlan
from harness.agents.tools import BadArguments, ToolError, parse_json_arguments
from harness.config.equipment import McpTool
from harness.ledger.run_events import AgentStarted, ToolCall
from harness.runtime.checkouts import Checkouts
from harness.runtime.clock import Clock
from harness.runtime.machine import MachineGuard
from harness.runtime.mcp.launcher import Launcher
from harness.runtime.mcp.tool_list import ServerDown, changes_in
from harness.sandbox.base import Mounts, SandboxFault
from harness.sandbox.shell import Shell, head_and_tail

if TYPE_CHECKING:
    from harness.runtime.mcp.connection import Connection


class McpServers:
    """Carries out agents' calls of MCP tools, as commands are carried out: in the sandbox and within the budget."""

    def __init__(
        self, plan: RunPlan, launcher: Launcher, checkouts: Checkouts, machine: MachineGuard, clock: Clock
    ) -> None:
        self._tools = plan.arm.mcp_tools
        self._budget = plan.budget
        self._launcher = launcher
        self._checkouts = checkouts
        self._machine = machine
        self._clock = clock
        self._connections: dict[Shell, Connection] = {}

    async def use(self, agent: AgentStarted, call: ToolCall) -> ToolResult:
        """Return what the model is told of a call. If the server cannot start on this machine, the trial halts."""
        tool = self._tools[call.name]
        shell, mounts = self._checkouts.adapted_shell(
            agent.workspace,
            f"{agent.agent} mcp.{tool.server}",
            agent.read_only,
            partial(self._launcher.mounts, tool.server),
        )
        with self._clock.waiting():  # Starting a server takes none of the run's time, and a call does.
            async with self._machine.step() as step:
                try:
                    arguments = parse_json_arguments({}, call)  # The server checks them against its schema.
                    connection = await self._connect(tool.server, shell, mounts)
                    step.output = await self._call(connection, tool, arguments)
                except (BadArguments, ToolError) as error:
                    step.output = f"Error: {error}"
        return ToolResult(
            head_and_tail(step.output, self._budget.output_bytes) + self._machine.notice_for(shell)
        )

    async def aclose(self) -> None:
        for connection in list(self._connections.values()):
            await connection.aclose()

    async def _call(self, connection: "Connection", tool: McpTool, arguments: dict[str, Any]) -> str:
        seconds = self._budget.command_seconds
        with self._clock.working(), anyio.move_on_after(seconds):
            try:
                return await connection.call(tool.name, arguments)
            except ServerDown as down:
                raise ToolError(f"the server stopped, and starts again at the next call ({down})") from None
            except anyio.get_cancelled_exc_class():
                await connection.aclose()  # Otherwise the call could go on changing the workspace.
                raise
        raise ToolError(
            f"the call was ended at its time-out of {seconds:g} s. The server starts again at the next"
        )

    async def _connect(self, name: str, shell: Shell, mounts: Mounts) -> "Connection":
        """Return a running server. Raise ToolError if the run keeps it from starting, or else SandboxFault."""
        if connection := self._connections.get(shell):
            if connection.is_up:
                return connection
            await connection.aclose()
        with suppress(ServerDown):
            return await self._start(name, shell, mounts)
        run_sandbox = self._checkouts.run_sandbox
        try:
            self._require_frozen(name, await self._launcher.list_afresh(name, run_sandbox, mounts.read_only))
        except ServerDown as down:
            if run_sandbox.group.was_exhausted():
                raise ToolError(
                    "the server cannot start: the run is at its cap on memory or processes"
                ) from None
            raise SandboxFault(f"its MCP server mcp.{name} cannot start: {down}") from None
        # It starts in an untouched checkout, so if it fails here again, the run's own changes are the cause.
        try:
            return await self._start(name, shell, mounts)
        except ServerDown as down:
            raise ToolError(f"the server no longer starts in this workspace ({down})") from None

    async def _start(self, name: str, shell: Shell, mounts: Mounts) -> "Connection":
        connection = self._connections[shell] = self._launcher.start(name, shell, mounts)
        try:
            self._require_frozen(name, await connection.list_tools())
        except BaseException:
            await connection.aclose()
            raise
        return connection

    def _require_frozen(self, name: str, found: list[McpTool]) -> None:
        if changes := changes_in(name, self._tools.values(), found):
            raise ServerDown(f"its tools are not the frozen ones: {changes}")
