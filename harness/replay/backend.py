"""The backend of a replay. It gives an arm the recorded results in their order, or reports a divergence."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from msgspec.structs import asdict

from harness.agents.backend import Program, RunState, Shortage, ToolResult
from harness.agents.deadlock import Waiter
from harness.agents.stop import AgentStopped, RunStopper
from harness.agents.workspace import MAIN
from harness.endpoint.apis.base import ToolSpec
from harness.ledger import run_events as events
from harness.ledger.outcomes import STOPPED_BY_THE_HARNESS
from harness.ledger.run_events import Acted, AgentStarted, RunEvent, ToolCall, Turn
from harness.ledger.tool_descriptions import tools_by_agent
from harness.replay.inputs import InputEvent, InputHistory, model_inputs
from harness.replay.recorded_results import (
    FindResults,
    action_key,
    describe_key,
    recorded_results,
    result_key,
)
from harness.text import last_line

_INTERRUPTIBLE = ("run", "sleep", "ask_user")
_IDLE_LOOP_TURNS = 30
"""The arm counts as idle once the event loop has turned this often without any activity."""
_BUSY_ARM_SECONDS = 2.0
"""The least time that an idle arm gets to ask for the next result, since it may await outside work."""
_POLL_SECONDS = 0.005
_POLLS_PER_SEARCH = 50
"""How often an idle arm is searched for a deadlock, which shows that it awaits nothing but the replay."""


class Diverged(Exception):
    """The arm did something other than what was recorded."""


class ReplayBackend:
    """A `Backend` that answers from one run's record.

    Each request of the arm waits in `wait_for`. `play` runs beside the arm and answers the requests in the
    recorded order, so that concurrent agents interleave as they did in the recorded run.
    """

    def __init__(
        self,
        record: Sequence[RunEvent],
        tools: Mapping[str, Sequence[ToolSpec]] = {},
        *,
        stopper: RunStopper | None = None,
        find_results: FindResults = recorded_results,
    ) -> None:
        """`tools` holds each agent's tool descriptions in the recorded run, for a record that has only names."""
        self.stopper = stopper or RunStopper(self.record)
        self.tools: dict[str, Sequence[ToolSpec]] = {}
        self.decisions: Counter[tuple[str, str]] = Counter()
        self._recorded_tools = dict(tools)
        for agent, described in tools_by_agent(record).items():
            self._recorded_tools[agent] = [ToolSpec(**asdict(tool)) for tool in described]
        self._played_seconds = 0.0
        self._workspaces = {MAIN}
        self._histories: defaultdict[str, InputHistory] = defaultdict(InputHistory)
        self._waiting: defaultdict[Hashable, deque[asyncio.Future[Any]]] = defaultdict(deque)
        self._activity = 0  # grows whenever the arm records an event or asks for a result
        self._callers: dict[int, str] = {}
        self.lowered_caps: dict[int, int | None] = {}
        for event in record:
            if isinstance(event, events.CallStarted):
                self._callers[event.call] = event.agent
                self.lowered_caps[event.call] = event.lowered_cap
                if event.attempt == 1 and not event.compaction:
                    self._histories[event.agent].add_recorded_call(event.call)
            elif isinstance(event, InputEvent):
                self._histories[event.agent].add_recorded_input(event)
        self._own_steps = 0
        self._own_steps_before: dict[int, int] = {}  # by each event's `id`
        steps = 0
        for event in record:
            self._own_steps_before[id(event)] = steps
            steps += _is_own_step(event)
        self._recorded_seconds = record[-1].t if record else 0.0
        self._results = deque(find_results(record, self._callers))
        self._results_left = Counter(key for key, _ in self._results)

    def record(self, event: RunEvent) -> None:
        self._activity += 1
        self._own_steps += _is_own_step(event)
        if isinstance(event, InputEvent):
            self._histories[event.agent].replayed += model_inputs(event)
        elif isinstance(event, events.Decided):
            self.decisions[event.kind, event.choice] += 1

    def now(self) -> float:
        return self._played_seconds

    def session(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> "ReplaySession":
        self.tools[agent.agent] = tools
        return ReplaySession(self, agent.agent, agent.workspace, self._histories[agent.agent])

    async def act(self, request: Acted) -> Acted:
        await anyio.lowlevel.checkpoint_if_cancelled()
        key = action_key(request)
        self.require_workspaces(request.workspace)
        if request.action == "merge":
            self.require_workspaces(*request.arguments)
        elif request.action == "fork":
            name = request.arguments[0]
            if name in self._workspaces:
                raise ValueError(f'the run already has a workspace named "{name}"')
            self._workspaces.add(name)
        # A live run finishes an operation on a checkout even if the run is stopped in the meantime.
        finished = self._results_left[key] > 0 and request.action not in _INTERRUPTIBLE
        with anyio.CancelScope(shield=finished):
            done: Acted = await self.wait_for(key)
        return done

    async def use_recorded(
        self, agent: str, calls: Sequence[ToolCall], use: Callable[[], Awaitable[dict[str, str]]]
    ) -> dict[str, str]:
        outputs = {}
        for _ in {call.id for call in calls}:
            event: events.ToolUsed | events.ToolCrashed = await self.wait_for(("tool", agent))
            if isinstance(event, events.ToolCrashed):
                raise RuntimeError(event.error)
            outputs[event.call_id] = event.output
        return outputs

    async def run_program(self, program: Program, state: RunState) -> Acted:
        self.diverge("the arm runs a program, and none was recorded")
        raise Diverged

    async def discard(self, workspace: str) -> None:
        self._workspaces.discard(workspace)

    def require_workspaces(self, *workspaces: str) -> None:
        """Raise ValueError for a deleted workspace, as a live run does. The record has no event for that."""
        gone = [name for name in workspaces if name not in self._workspaces]
        if gone:
            raise ValueError(f'the workspace "{gone[0]}" is gone')

    async def expire(self, agent: str, seconds: float) -> None:
        await self.wait_for(("timer", agent))

    async def wait_for(self, key: Hashable) -> Any:
        """Wait until `play` reaches the next recorded result for `key`, and return its event."""
        if self.stopper.error:
            raise self.stopper.error
        self._activity += 1
        result = asyncio.get_running_loop().create_future()
        self._waiting[key].append(result)
        return await result

    def check_call(self, agent: str) -> None:
        """Report a divergence if an agent is about to send something other than it sent at this call."""
        recorded_tools = self._recorded_tools.get(agent, ())
        if found := self._histories[agent].compare_next_call(recorded_tools, self.tools[agent]):
            number, difference = found
            self.diverge(f"call {number} by {agent} differs: {difference}")

    async def play(self, solved: anyio.Event, arm: Waiter, stall_seconds: float) -> None:
        """Hand out the whole record, after which the arm must end."""
        await self.hand_out_results(solved, arm, stall_seconds)
        await self.wait_until(solved.is_set, arm, stall_seconds)
        if not solved.is_set():
            self.diverge(f"the record ends after call {len(self._callers)}, but {self.describe_arm(solved)}")

    async def hand_out_results(self, solved: anyio.Event, arm: Waiter, stall_seconds: float) -> None:
        """Hand out the recorded results one by one, each once the arm has done all that it can without it."""
        while self._results and not self.stopper.error:
            key, event = self._results.popleft()
            optional = self._is_optional(event)
            await self.wait_until(partial(self._is_ready_for, key, event, solved), arm, stall_seconds)
            self._results_left[key] -= 1
            self._played_seconds = event.t
            if isinstance(event, events.Stopped) and event.outcome in STOPPED_BY_THE_HARNESS:
                self.stopper.stop(event.outcome, event.detail)
            elif waiter := self._waiter(key):
                waiter.set_result(event)
            elif not optional:
                self.diverge(
                    f"{self._describe_result(event)} was recorded next, but {self.describe_arm(solved)}"
                )

    def _is_optional(self, event: RunEvent) -> bool:
        """Return whether the arm may leave a result unclaimed. Once it is stopped, only merges are required."""
        if isinstance(event, events.AgentFailed | events.Stopped):
            return True
        is_merge = isinstance(event, Acted) and event.action == "merge"
        return self.stopper.cause is not None and not is_merge

    def _is_ready_for(self, key: Hashable, event: RunEvent, solved: anyio.Event) -> bool:
        """Return whether the arm has come as far as it had when this result was recorded."""
        if solved.is_set() or self._waiter(key):
            return True
        caught_up = self.stopper.stopped or self._own_steps >= self._own_steps_before[id(event)]
        return caught_up and self._is_optional(event)

    async def wait_until(self, is_ready: Callable[[], bool], arm: Waiter, stall_seconds: float) -> None:
        """Let the arm run until it is idle. If it is not ready then, wait for any outside work of its own."""
        await self._wait_until_idle()
        polls = 0
        # The search cannot see a task that the arm started and let go of, so such a task is given a little time.
        first_search = anyio.current_time() + _BUSY_ARM_SECONDS
        # Outside work may have gone on beside the whole recorded run, and may be slower now.
        with anyio.move_on_after(max(_BUSY_ARM_SECONDS, self._recorded_seconds + stall_seconds)):
            while not (is_ready() or self.stopper.error):
                await anyio.sleep(_POLL_SECONDS)
                polls += 1
                if polls % _POLLS_PER_SEARCH == 0 and anyio.current_time() >= first_search:
                    requests = [id(request) for waiting in self._waiting.values() for request in waiting]
                    if arm.is_deadlocked(withheld=requests):
                        break
        if polls:
            await self._wait_until_idle()

    async def _wait_until_idle(self) -> None:
        seen = -1
        while seen != self._activity:
            seen = self._activity
            for _ in range(_IDLE_LOOP_TURNS):
                await asyncio.sleep(0)

    def _waiter(self, key: Hashable) -> "asyncio.Future[Any] | None":
        """Return the oldest request for `key` that is still waiting, if there is one."""
        waiting = self._waiting[key]
        while waiting and waiting[0].done():
            waiting.popleft()
        return waiting[0] if waiting else None

    def _describe_result(self, event: RunEvent) -> str:
        if isinstance(event, events.CallEnded | events.GaveUp):
            return f"call {event.call} by {self._callers[event.call]}"
        return describe_key(result_key(event, self._callers))

    def describe_arm(self, solved: anyio.Event) -> str:
        """Say what the arm is doing instead of following the record."""
        cause = self.stopper.cause
        if cause and solved.is_set():
            return f"the arm has ended as {cause.outcome}: {last_line(cause.detail)}"
        awaited = [describe_key(key) for key in list(self._waiting) if self._waiter(key)]
        if awaited:
            return f"the arm waits for {' and '.join(awaited[:3])}"
        return "the arm does not ask for it"

    def diverge(self, message: str) -> None:
        """Abort the run, and fail every waiting request, because a shielded one would never be cancelled."""
        self.stopper.abort(Diverged(message))
        self.fail_requests(partial(Diverged, message))

    def fail_requests(self, new_error: Callable[[], Exception]) -> None:
        """Raise an error in every request that is waiting."""
        for waiting in self._waiting.values():
            for waiter in waiting:
                if not waiter.done():
                    waiter.set_exception(new_error())


@dataclass
class ReplaySession:
    """An `AgentSession` whose replies and tool results come from the record."""

    backend: ReplayBackend
    agent: str
    workspace: str
    history: InputHistory
    last_call: int = 0

    def add_message(self, text: str, is_notice: bool = False) -> None:
        pass  # the backend follows the conversation through the events that the agent records

    def add_tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> None:
        pass

    async def query(self) -> Turn:
        self.backend.check_call(self.agent)
        event: events.CallEnded | events.AgentFailed = await self.backend.wait_for(("call", self.agent))
        if isinstance(event, events.AgentFailed):
            raise AgentStopped(event.outcome, event.detail)
        assert event.reply
        self.last_call = event.call
        return event.reply

    async def use(self, call: ToolCall) -> ToolResult:
        self.backend.require_workspaces(self.workspace)
        used: events.ToolUsed = await self.backend.wait_for(("tool", self.agent))
        return ToolResult(used.output, used.exit_code)

    def lowered_cap(self) -> int | None:
        return self.backend.lowered_caps[self.last_call]

    def left_if_low(self, kind: Shortage) -> int | None:
        return self.history.left_if_low(kind)


def _is_own_step(event: RunEvent) -> bool:
    """Return whether an event is one that an arm records by itself, as it may after outside work."""
    return isinstance(event, events.Asked | events.Decided | events.ToolUsed)
