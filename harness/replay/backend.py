"""A world made of one run's record. It gives an arm the same results in the same order, or finds the difference."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from itertools import zip_longest
from typing import Any

import anyio

from harness.agents.backend import Program, RunState, ToolResult
from harness.agents.stop import AgentStopped, RunStopper
from harness.agents.workspace import MAIN
from harness.endpoint.apis.base import ToolSpec
from harness.ledger import run_events as events
from harness.ledger.run_events import Acted, AgentStarted, RunEvent, ToolCall, Turn

_STOPS_FROM_OUTSIDE = ("budget_exhausted", "timed_out", "stalled", "endpoint_failed", "limit_exceeded")
_INTERRUPTIBLE = ("run", "sleep", "ask_user")
_IDLE_LOOP_TURNS, _BUSY_ARM_SECONDS = 30, 2.0

ModelInput = tuple[str, object]
"""One thing that an agent's model is told, and what it is called in a message."""


class Diverged(Exception):
    """The arm did something other than what was recorded."""


@dataclass
class _History:
    recorded: list[ModelInput] = field(default_factory=list)
    calls: deque[tuple[int, int]] = field(default_factory=deque)
    """Each recorded call's number, and how much had been said by then."""
    replayed: list[ModelInput] = field(default_factory=list)
    compared: int = 0


class ReplayBackend:
    def __init__(self, record: Sequence[RunEvent], tools: Mapping[str, Sequence[ToolSpec]] = {}) -> None:
        """The record has only the names of each agent's tools. `tools` is how they were described, if known."""
        self.stopper = RunStopper(self.record)
        self.tools: dict[str, Sequence[ToolSpec]] = {}
        self._recorded_tools, self._workspaces = tools, {MAIN}
        self.decisions: Counter[tuple[str, str]] = Counter()
        self._histories: defaultdict[str, _History] = defaultdict(_History)
        self._waiting: defaultdict[Hashable, deque[asyncio.Future[Any]]] = defaultdict(deque)
        self._activity = 0
        callers: dict[int, str] = {}
        for event in record:
            if isinstance(event, events.CallStarted):
                callers[event.call], history = event.agent, self._histories[event.agent]
                if event.attempt == 1 and not (
                    history.calls and history.calls[-1][1] == len(history.recorded)
                ):
                    history.calls.append((event.call, len(history.recorded)))
            elif isinstance(event, AgentStarted | events.Asked | events.ToolUsed):
                self._histories[event.agent].recorded += model_inputs(event)
        self._results = deque(recorded_results(record, callers))
        self._callers, self._results_left = callers, Counter(key for key, _ in self._results)

    def record(self, event: RunEvent) -> None:
        self._activity += 1
        if isinstance(event, AgentStarted | events.Asked | events.ToolUsed):
            self._histories[event.agent].replayed += model_inputs(event)
        elif isinstance(event, events.Decided):
            self.decisions[event.kind, event.choice] += 1

    def session(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> "_ReplaySession":
        self.tools[agent.agent] = tools
        return _ReplaySession(self, agent.agent, agent.workspace)

    async def act(self, request: Acted) -> Acted:
        await anyio.lowlevel.checkpoint_if_cancelled()
        key = action_key(request)
        self.require_workspaces(request.workspace, *(request.arguments if request.action == "merge" else ()))
        if request.action == "fork":
            if (name := request.arguments[0]) in self._workspaces:
                raise ValueError(f'the run already has a workspace named "{name}"')
            self._workspaces.add(name)
        # Work on a checkout, once begun, was seen through even if its run was stopped meanwhile.
        with anyio.CancelScope(shield=self._results_left[key] > 0 and request.action not in _INTERRUPTIBLE):
            done: Acted = await self.wait_for(key)
        return done

    async def run_program(self, program: Program, state: RunState) -> Acted:
        self._diverge("the arm runs a program, and none was recorded")
        raise Diverged

    async def discard(self, workspace: str) -> None:
        self._workspaces.discard(workspace)

    def require_workspaces(self, *workspaces: str) -> None:
        """A live run raises this, and records nothing."""
        for name in set(workspaces) - self._workspaces:
            raise ValueError(f'the workspace "{name}" is gone')

    async def expire(self, agent: str, seconds: float) -> None:
        await self.wait_for(("timer", agent))

    async def wait_for(self, key: Hashable) -> Any:
        """Wait until the recorded result for `key` has its turn."""
        if self.stopper.error:
            raise self.stopper.error
        self._activity += 1
        self._waiting[key].append(result := asyncio.get_running_loop().create_future())
        return await result

    def check_call(self, agent: str) -> None:
        """Compare what an agent is about to send with what it sent at this call."""
        history = self._histories[agent]
        if not history.calls:
            return  # either the run is stopped before it, or `conduct` finds it waiting in vain
        (number, upto), start = history.calls.popleft(), history.compared
        history.compared = upto
        said = list(zip_longest(history.recorded[start:upto], history.replayed[start:]))
        said += [
            ((f"tool {old.name}", astuple(old)), (f"tool {new.name}", astuple(new)))
            for old, new in zip(self._recorded_tools.get(agent, ()), self.tools[agent], strict=False)
            if old != new
        ]
        for then, now in said:
            if then != now:
                self._diverge(f"call {number} by {agent} differs: {_describe_difference(then, now)}")

    async def play(self, solved: anyio.Event) -> None:
        """Hand out the recorded results one by one, each once the arm has done all that it can without it."""
        while self._results and not self.stopper.error:
            key, event = self._results.popleft()
            optional = isinstance(event, events.AgentFailed | events.Stopped) or (
                self.stopper.cause is not None and not (isinstance(event, Acted) and event.action == "merge")
            )
            await self._wait_until_idle(None if optional else key, solved)
            self._results_left[key] -= 1
            if isinstance(event, events.Stopped) and event.outcome in _STOPS_FROM_OUTSIDE:
                self.stopper.stop(event.outcome, event.detail)
            elif waiter := self._waiter(key):
                waiter.set_result(event)
            elif not optional:
                self._diverge(
                    f"{self._describe_result(event)} was recorded next, but {self._describe_arm(solved)}"
                )
        await self._wait_until_idle("the end", solved)
        if not solved.is_set():
            self._diverge(
                f"the record ends after call {len(self._callers)}, but {self._describe_arm(solved)}"
            )

    async def _wait_until_idle(self, wanted: Hashable | None, solved: anyio.Event) -> None:
        seen = -1
        while seen != self._activity:
            seen = self._activity
            for _ in range(_IDLE_LOOP_TURNS):
                await asyncio.sleep(0)
        with anyio.move_on_after(_BUSY_ARM_SECONDS):  # the arm may be busy with work of its own
            while wanted and not (self._waiter(wanted) or solved.is_set()):
                await anyio.sleep(0.005)

    def _waiter(self, key: Hashable) -> "asyncio.Future[Any] | None":
        waiting = self._waiting[key]
        while waiting and waiting[0].done():
            waiting.popleft()
        return waiting[0] if waiting else None

    def _describe_result(self, event: RunEvent) -> str:
        if isinstance(event, events.CallEnded):
            return f"call {event.call} by {self._callers[event.call]}"
        return describe_key(result_key(event, self._callers))

    def _describe_arm(self, solved: anyio.Event) -> str:
        if (cause := self.stopper.cause) and solved.is_set():
            return f"the arm has ended as {cause.outcome}: {cause.detail.strip().rpartition(chr(10))[2]}"
        awaited = [describe_key(key) for key in list(self._waiting) if self._waiter(key)]
        return f"the arm waits for {' and '.join(awaited[:3])}" if awaited else "the arm does not ask for it"

    def _diverge(self, message: str) -> None:
        self.stopper.abort(Diverged(message))
        for waiter in [
            waiter for waiting in self._waiting.values() for waiter in waiting if not waiter.done()
        ]:
            waiter.set_exception(Diverged(message))


@dataclass(frozen=True)
class _ReplaySession:
    backend: ReplayBackend
    agent: str
    workspace: str

    def add_message(self, text: str) -> None:
        pass  # the world follows the conversation through the events that the agent records

    def add_tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> None:
        pass

    async def query(self) -> Turn:
        self.backend.check_call(self.agent)
        event: events.CallEnded | events.AgentFailed = await self.backend.wait_for(("call", self.agent))
        if isinstance(event, events.AgentFailed):
            raise AgentStopped(event.outcome, event.detail)
        assert event.reply
        return event.reply

    async def use(self, call: ToolCall) -> ToolResult:
        self.backend.require_workspaces(self.workspace)
        used: events.ToolUsed = await self.backend.wait_for(("tool", self.agent))
        return ToolResult(used.output, used.exit_code)


def recorded_results(
    record: Sequence[RunEvent], callers: dict[int, str]
) -> Iterator[tuple[Hashable, RunEvent]]:
    """The results that reached the arm, in order."""
    keys: dict[int, Hashable] = {}
    unanswered: set[str] = set()
    answers: dict[str, int] = {}
    for index, event in enumerate(record):
        key = result_key(event, callers)
        match event:
            case events.CallStarted():
                unanswered.add(event.agent)
            case events.Asked():
                unanswered.discard(event.agent)
            case events.CallEnded(reply=Turn() as reply) if key:
                unanswered.discard(callers[event.call])
                if not reply.tool_calls:
                    answers[callers[event.call]] = index
            case events.AgentFailed() if event.agent not in unanswered:
                continue  # no call failed: the agent works out a step cap or an injected failure for itself
            case events.WorkEnded(status="timed_out") if event.agent in answers:
                del keys[answers[event.agent]]  # it came in the same instant as the time-out, and lost
        if key:
            keys[index] = key
    return ((key, record[index]) for index, key in keys.items())


def result_key(event: RunEvent, callers: dict[int, str]) -> Hashable | None:
    """What an arm asks for in order to get this event, if it is a result."""
    match event:
        case events.CallEnded(reply=Turn(stop="done" | "length"), late=False, error=None):
            return "call", callers[event.call]
        case events.AgentFailed():
            return "call", event.agent
        case events.ToolUsed(sandboxed=True):
            return "tool", event.agent
        case events.WorkEnded(status="timed_out"):
            return "timer", event.agent
        case events.Stopped():
            return ("stop",)
        case Acted():
            return action_key(event)
    return None


def action_key(action: Acted) -> Hashable:
    return action.action, action.workspace, *action.arguments


def describe_key(key: Any) -> str:
    kind, subject, *arguments = key
    return f"a {kind} of {subject}" + (f" ({', '.join(arguments):.80})" if arguments else "")


def model_inputs(event: AgentStarted | events.Asked | events.ToolUsed) -> list[ModelInput]:
    if isinstance(event, AgentStarted):
        access = "read-only" if event.read_only else "writable"
        return [
            ("system prompt", event.system),
            ("tools", event.tools),
            ("workspace", f"{event.workspace} ({access})"),
        ]
    return [("message", event.text) if isinstance(event, events.Asked) else ("tool result", event.output)]


def _describe_difference(then: ModelInput | None, now: ModelInput | None) -> str:
    if then is None or now is None or then[0] != now[0]:
        had, has = (f"a {said[0]}" if said else "nothing more" for said in (then, now))
        return f"it had {had}, and now has {has}"
    same = next(
        index for index, (old, new) in enumerate(zip_longest(str(then[1]), str(now[1]))) if old != new
    )
    start = max(0, same - 20)
    old, new = (("…" if start else "") + str(text)[start : start + 80] for text in (then[1], now[1]))
    return f"its {then[0]} was {old!r} and is now {new!r}"
