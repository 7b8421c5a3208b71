"""The agent loop. Every role of every arm runs this one: query the model, use its tools, repeat."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import anyio

from harness.agents.backend import RunState, ToolResult
from harness.agents.builtin_tools import SHELL_TOOLS, default_tools
from harness.agents.stop import AgentStopped
from harness.agents.tools import BadArguments, Tool, parse_arguments, tool_spec
from harness.agents.workspace import Workspace
from harness.ledger.run_events import AgentFailed, AgentStarted, Asked, ToolCall, ToolUsed, Turn
from harness.text import suggest


@dataclass(frozen=True)
class Answer:
    """An agent's last reply: the first without a tool call."""

    text: str


class AgentOptions(TypedDict, total=False):
    """How an arm sets up an agent. The trial file's [arms.NAME.roles.ROLE] has the last word."""

    instructions: str
    """What the role is for. It goes into the system prompt."""
    tools: Sequence[str]
    """Which of "bash", "view_file", "edit_file" and "write_file" it has. By default, all that it can use."""
    extra_tools: Sequence[Tool[Any]]
    read_only: bool
    """The sandbox keeps it from changing the workspace."""
    workspace: Workspace
    """By default its parent's, or the run's."""
    max_steps: int
    """A cap on its model calls, below the budget's."""


class Agent:
    """A model with a role, a history of its own, and tools. Get one from `run.agent` or `agent.spawn`."""

    def __init__(
        self, state: RunState, id: str, role: str, parent: str | None, options: AgentOptions
    ) -> None:
        for name in options.keys() - AgentOptions.__annotations__.keys():
            raise TypeError(f'an agent has no option "{name}". {suggest(name, AgentOptions.__annotations__)}')
        if not re.fullmatch(r"[\w-]{1,64}", role):
            raise ValueError(f"a role is named with letters, digits, _ and -, not {role!r}")
        state.admit(id)
        plan, chosen = state.plan, state.plan.role(role)
        self.id, self.role, self.workspace = id, role, options["workspace"]
        self._state, self._backend, self._busy = state, state.backend, anyio.Lock(fast_acquire=True)
        self._steps = 0
        self._max_steps = chosen.max_steps or min(
            options.get("max_steps", plan.budget.max_steps), plan.budget.max_steps
        )

        read_only = options.get("read_only", False)
        shell_tools = options.get("tools", default_tools(read_only)) if chosen.tools is None else chosen.tools
        for name in set(shell_tools) - SHELL_TOOLS.keys():
            raise ValueError(f'there is no tool "{name}". {suggest(name, SHELL_TOOLS)}')
        self._own_tools = {tool.name: tool for tool in options.get("extra_tools", ())}
        # Servers refuse a request that names a tool twice.
        shell_tools = [name for name in dict.fromkeys(shell_tools) if name not in self._own_tools]
        specs = [tool_spec(name, plan.prompt(f"agent.{name}"), SHELL_TOOLS[name]) for name in shell_tools]
        specs += [tool_spec(tool.name, tool.description, tool.arguments) for tool in self._own_tools.values()]
        self._tool_names = [spec.name for spec in specs]

        system = plan.prompt(
            "agent.system",
            role=role,
            instructions=chosen.instructions or options.get("instructions", ""),
            tools=bool(shell_tools),
            read_only=read_only,
            visible_test=plan.task.visible_test,
        )
        started = AgentStarted(
            agent=id,
            role=role,
            parent=parent,
            model=plan.model(role).name,
            system=state.within_limit(system),
            tools=self._tool_names,
            workspace=self.workspace.name,
            read_only=read_only,
        )
        self._backend.record(started)
        self._session = self._backend.session(started, specs)

    def spawn(self, role: str, **options: Unpack[AgentOptions]) -> "Agent":
        """A sub-agent. It starts with none of this agent's history."""
        self._state.had_workers = True
        options.setdefault("workspace", self.workspace)
        return Agent(self._state, self._state.name(role, self.id), role, self.id, options)

    async def ask(self, text: str) -> Answer:
        """Let the agent work until a reply has no tool call. Ask again to go on with the same history."""
        if not isinstance(text, str):
            raise TypeError(f"ask takes a string, not {type(text).__name__}")
        async with self._busy:
            self._backend.record(Asked(agent=self.id, text=self._state.within_limit(text)))
            self._session.add_message(text)
            try:
                while (turn := await self._query()).tool_calls:
                    await self._execute(turn.tool_calls)
                self._fail_if_injected()
            except AgentStopped as stop:
                self._backend.record(AgentFailed(agent=self.id, outcome=stop.outcome, detail=stop.detail))
                raise
            return Answer(turn.text)

    async def _query(self) -> Turn:
        await self._backend.stopper.check()
        if self._steps >= self._max_steps:
            raise AgentStopped("step_limit", f"{self.id} used its {self._max_steps} steps")
        self._steps += 1
        turn = await self._session.query()
        await self._backend.stopper.check()  # an asyncio task of the arm's own can outlive its run
        return turn

    async def _execute(self, calls: list[ToolCall]) -> None:
        """Give each call exactly one result, also if the agent is interrupted and asked again later."""
        outputs: dict[str, str] = {}
        try:
            for call in calls:
                if call.id in outputs:
                    continue
                await self._backend.stopper.check()
                began = time.monotonic()
                sandboxed = call.name in self._tool_names and call.name not in self._own_tools
                results = (
                    {call.id: await self._session.use(call)}
                    if sandboxed
                    else await self._use_own(call, calls)
                )
                for id, result in results.items():
                    outputs[id] = result.output
                    self._record_use(id, call.name, result, time.monotonic() - began, sandboxed)
        finally:
            self._session.add_tool_results([(call, outputs.get(call.id, "Interrupted.")) for call in calls])

    async def _use_own(self, first: ToolCall, calls: list[ToolCall]) -> dict[str, ToolResult]:
        """An arm's own tool gets all its calls in the reply at once, so that it can run them in parallel."""
        if (tool := self._own_tools.get(first.name)) is None:
            hint = suggest(first.name, self._tool_names)
            return {first.id: ToolResult(f'Error: there is no tool "{first.name}". {hint}')}
        outputs, valid = {}, {}
        for call in [call for call in calls if call.name == first.name]:
            try:
                valid[call.id] = parse_arguments(tool.arguments, call)
            except BadArguments as error:
                outputs[call.id] = f"Error: {error}"
        if valid:
            given = await tool.use(list(valid.values()))
            if isinstance(given, str) or len(given) != len(valid):
                raise TypeError(f'the tool "{tool.name}" must return a list with one output for each call')
            outputs |= dict(zip(valid, given, strict=True))
        return {id: ToolResult(self._state.within_limit(str(output))) for id, output in outputs.items()}

    def _record_use(
        self, call_id: str, tool: str, result: ToolResult, seconds: float, sandboxed: bool
    ) -> None:
        self._backend.record(
            ToolUsed(
                agent=self.id,
                call_id=call_id,
                tool=tool,
                output=result.output,
                seconds=round(seconds, 4),
                exit_code=result.exit_code,
                sandboxed=sandboxed,
            )
        )

    def _fail_if_injected(self) -> None:
        plan = self._state.plan
        rate = plan.faults_of(self.role).failure_rate
        if rate and plan.chance(f"{self.id}/failure").random() < rate:
            raise AgentStopped("injected_failure", f"[faults.{self.role}] failure_rate = {rate}")
