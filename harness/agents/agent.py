"""The agent loop, which every role of every arm runs: query the model, execute its tool calls, repeat.

Start at `Agent.ask`. Model calls and commands go through the run's `Backend`, so that a run can be replayed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

import anyio

from harness.agents.backend import RunState, ToolResult
from harness.agents.builtin_tools import default_tools
from harness.agents.notices import Notices
from harness.agents.stop import AgentStopped
from harness.agents.toolbox import Toolbox
from harness.agents.tools import Tool
from harness.agents.workspace import Workspace
from harness.ledger.flaws import flaw_of, without_thinking
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import AgentFailed, AgentStarted, Asked, ToolCall, ToolUsed, Turn
from harness.text import suggest


@dataclass(frozen=True)
class Answer:
    """The result of `Agent.ask`.

    Attributes:
        text: The model's answer, joined up if the output cap cut it.
        is_whole: False if the agent's last replies stayed cut, empty or unreadable though it was asked to go
            on. `text` is then only what it left.
    """

    text: str
    is_whole: bool = field(default=True, repr=False)  # A released arm may have put the repr in a prompt.


class AgentOptions(TypedDict, total=False):
    """How an arm sets up an agent. The trial file's [arms.NAME.roles.ROLE] table overrides these."""

    instructions: str
    """What the role is for. It goes into the system prompt."""
    tools: Sequence[str]
    """Which of "bash", "view_file", "edit_file" and "write_file" it has. The default is all that it can use."""
    extra_tools: Sequence[Tool[Any]]
    """Tools that the arm's own code carries out."""
    read_only: bool
    """If true, the sandbox keeps the agent from changing the workspace."""
    workspace: Workspace
    """Where the agent works. The default is its parent's workspace, or else the run's."""
    max_steps: int
    """A cap on the agent's model calls. It cannot raise the budget's cap."""


class Agent:
    """A model with a role, a history of its own, and tools. Get one from `run.agent` or `agent.spawn`.

    Attributes:
        id: Its place in the run's tree of agents, such as "supervisor.1/worker.2".
        role: The name of its role.
        workspace: The files that it works on.
    """

    def __init__(
        self, state: RunState, id: str, role: str, parent: str | None, options: AgentOptions
    ) -> None:
        _validate(role, options)
        state.admit(id)
        self.id = id
        self.role = role
        self.workspace = options["workspace"]
        self._state = state
        self._backend = state.backend
        self._busy = anyio.Lock(fast_acquire=True)
        self._steps = 0
        self._max_steps = self._step_cap(options)
        self._tools = self._choose_tools(options)
        self._tool_steps = 0
        started = self._record_start(parent, options)
        self._session = self._backend.session(started, self._tools.specs)
        self._notices = Notices(state, started, self._session, self._tools.builtin)

    async def ask(self, text: str) -> Answer:
        """Send a message, and let the agent work until it answers.

        Args:
            text: The message. If the agent is asked again, it continues with the same history.

        Returns:
            The agent's answer. If it was reminded to edit and still used no tool, this is its first answer.

        Raises:
            AgentStopped: The agent cannot go on, for example because it has used all its steps.
            TypeError: `text` is not a string.
        """
        if not isinstance(text, str):
            raise TypeError(f"ask takes a string, not {type(text).__name__}")
        async with self._busy:
            text = self._state.within_limit(text)
            self._backend.record(Asked(agent=self.id, text=text))
            self._session.add_message(text)
            try:
                answer = await self._work_with_reminder()
                self._fail_if_injected()
            except AgentStopped as stop:
                self._backend.record(AgentFailed(agent=self.id, outcome=stop.outcome, detail=stop.detail))
                raise
            return answer

    async def _work_with_reminder(self) -> Answer:
        """Work until there is an answer, and once more if the agent is reminded that it has changed nothing."""
        at_start = self._tool_steps
        answer = await self._work()
        at_answer = self._tool_steps
        if not (answer.is_whole and self._steps_left and await self._notices.remind(at_answer > at_start)):
            return answer
        second = await self._work()
        if self._tool_steps == at_answer:
            return answer
        if await self._notices.files_changed():
            return second
        # A planner may look around once more, and then say only that its plan stands.
        return Answer(f"{answer.text}\n\n{second.text}") if second.is_whole else answer

    async def _work(self) -> Answer:
        """Query the model and run its tools until it answers, or its tries at an answer run out."""
        plan = self._state.plan
        checks_replies = plan.model(self.role).ask_to_go_on
        cut_text = ""
        flawed_in_a_row = 0
        while True:
            turn = await self._query()
            flaw = flaw_of(turn, self._tools.names) if checks_replies else None
            if turn.tool_calls:
                await self._execute(turn.tool_calls, last_is_cut=flaw == "cut")
                if not flaw or (flaw == "cut" and len(turn.tool_calls) > 1):  # a whole call was run
                    cut_text = ""
                    flawed_in_a_row = 0
                    continue
            elif not flaw:
                answer = cut_text + without_thinking(turn.text) if cut_text else turn.text
                if not (cut_text and flaw_of(Turn(text=answer), self._tools.names) == "unreadable"):
                    return Answer(answer)
                flaw = "unreadable"  # The parts of a cut reply have joined to make a tool call.
            elif flaw == "cut":
                cut_text += without_thinking(turn.text)
            if flaw == "unreadable":  # What came before a call is no part of the answer.
                cut_text = ""
            flawed_in_a_row += 1
            if flawed_in_a_row > plan.budget.max_continues:
                return Answer(cut_text or turn.text, is_whole=False)
            if not turn.tool_calls:  # otherwise each call's result has said what was wrong
                if cut_text and not self._steps_left:
                    return Answer(cut_text, is_whole=False)
                self._notices.ask_to_go_on(flaw, has_text=bool(cut_text.strip()))

    @property
    def _steps_left(self) -> int:
        return self._max_steps - self._steps

    async def _query(self) -> Turn:
        """Take one step: ask the model for its next reply."""
        await self._backend.stopper.check()
        if self._steps_left <= 0:
            raise AgentStopped(Outcome.STEP_LIMIT, f"{self.id} used its {self._max_steps} steps")
        self._steps += 1
        turn = await self._session.query()
        await self._backend.stopper.check()  # an asyncio task that the arm started can outlive its run
        return turn

    async def _execute(self, calls: list[ToolCall], last_is_cut: bool) -> None:
        """Run the tool calls of one reply, and add their results to the history, followed by any warnings."""
        self._tool_steps += 1
        whole_calls = calls[:-1] if last_is_cut else calls
        last = calls[-1]
        outputs: dict[str, str] = {}
        try:
            for call in whole_calls:
                if call.id in outputs:  # it ran together with an earlier call of the same extra tool
                    continue
                await self._backend.stopper.check()
                began = self._backend.now()
                if call.name in self._tools.sandboxed:
                    results = {call.id: await self._session.use(call)}
                elif call.name in self._tools.names:
                    results = await self._tools.use_extra(self.id, call.name, whole_calls)
                else:
                    results = {call.id: self._tools.unknown_tool_error(call.name)}
                for call_id, result in results.items():
                    outputs[call_id] = result.output
                    self._record_use(call_id, call.name, result, self._backend.now() - began)
            if last_is_cut:  # Its arguments may parse and still be incomplete, so it is never run.
                error = outputs[last.id] = self._notices.cut_call_error()
                self._backend.record(
                    ToolUsed(agent=self.id, call_id=last.id, tool=last.name, output=error, seconds=0.0)
                )
            # Some chat templates refuse a user message after a tool result, so a warning is part of the result.
            for warning in self._notices.warnings(self._steps_left, self._max_steps):
                outputs[last.id] += f"\n\n{warning}"
        finally:
            # Every call needs exactly one result, or an interrupted agent could not be asked again.
            self._session.add_tool_results([(call, outputs.get(call.id, "Interrupted.")) for call in calls])

    def _record_use(self, call_id: str, tool: str, result: ToolResult, seconds: float) -> None:
        self._backend.record(
            ToolUsed(
                agent=self.id,
                call_id=call_id,
                tool=tool,
                output=result.output,
                seconds=round(seconds, 4),
                exit_code=result.exit_code,
                recorded=result.recorded,
                sandboxed=tool in self._tools.sandboxed,
            )
        )

    def _fail_if_injected(self) -> None:
        """Fail at random, at the rate that the trial file's [faults.ROLE] table asks for."""
        plan = self._state.plan
        rate = plan.faults_of(self.role).failure_rate
        if rate and plan.chance(f"{self.id}/failure").random() < rate:
            raise AgentStopped(Outcome.INJECTED_FAILURE, f"[faults.{self.role}] failure_rate = {rate}")

    def spawn(self, role: str, **options: Unpack[AgentOptions]) -> "Agent":
        """Return a new sub-agent, which starts with none of this agent's history.

        The arguments and errors are those of `Run.agent`, but the default workspace is this agent's.
        """
        self._state.had_workers = True
        options.setdefault("workspace", self.workspace)
        return Agent(self._state, self._state.name(role, self.id), role, self.id, options)

    # The rest is set-up. In each helper, the trial file's table for the role overrides the arm's options.

    def _step_cap(self, options: AgentOptions) -> int:
        plan = self._state.plan
        if override := plan.role(self.role).max_steps:
            return override
        return min(options.get("max_steps", plan.budget.max_steps), plan.budget.max_steps)

    def _choose_tools(self, options: AgentOptions) -> Toolbox:
        builtin: Sequence[str] | None = self._state.plan.role(self.role).tools
        if builtin is None:
            builtin = options.get("tools", default_tools(options.get("read_only", False)))
        # An arm's `tools=[]` means none in the sandbox.
        with_mcp = bool(builtin or options.get("tools", True))
        return Toolbox(self._state, self.role, builtin, options.get("extra_tools", ()), with_mcp)

    def _system_prompt(self, options: AgentOptions) -> str:
        plan = self._state.plan
        system = plan.prompt(
            "agent.system",
            role=self.role,
            instructions=plan.role(self.role).instructions or options.get("instructions", ""),
            tools=bool(self._tools.builtin),
            read_only=options.get("read_only", False),
            visible_test=plan.task.visible_test,
        )
        if plan.arm.agents_md:
            system += "\n\n" + plan.prompt("agent.agents_md", text=plan.arm.agents_md)
        return system

    def _record_start(self, parent: str | None, options: AgentOptions) -> AgentStarted:
        started = AgentStarted(
            agent=self.id,
            role=self.role,
            parent=parent,
            model=self._state.plan.model(self.role).name,
            system=self._state.within_limit(self._system_prompt(options)),
            tools=self._tools.names,
            workspace=self.workspace.name,
            read_only=options.get("read_only", False),
        )
        self._backend.record(started)
        return started


def _validate(role: str, options: AgentOptions) -> None:
    known = AgentOptions.__annotations__
    unknown = [name for name in options if name not in known]
    if unknown:
        raise TypeError(f'an agent has no option "{unknown[0]}". {suggest(unknown[0], known)}')
    if not re.fullmatch(r"[\w-]{1,64}", role):
        raise ValueError(f"a role is named with letters, digits, _ and -, not {role!r}")
