"""Plays one record to an arm and to a changed arm, offline, to find where they first act differently."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from harness.agents.arm import Arm
from harness.agents.deadlock import Waiter
from harness.agents.run_plan import RunPlan
from harness.endpoint.apis.base import ToolSpec
from harness.ledger import run_events as events
from harness.ledger.run_events import Acted, AgentStarted, RunEvent
from harness.replay.backend import ReplayBackend, ReplaySession
from harness.replay.recorded_results import recorded_results
from harness.replay.repeats import content_of
from harness.replay.replay import drive


@dataclass(frozen=True, order=True)
class Parting:
    """Where a change first matters: the number of the record's events before it, and what it alters."""

    events: int
    what: str


@dataclass
class Trace:
    """All that an arm did in a replay. Its nth move is what it did before it was handed the nth result."""

    moves: list[Counter[Hashable]] = field(default_factory=lambda: [Counter()])
    words: dict[Hashable, str] = field(default_factory=dict)
    """What each deed is called, in the order in which they were first done."""
    slow_moves: set[int] = field(default_factory=set)
    """The moves in which it awaited outside work."""
    timeouts: dict[str, float] = field(default_factory=dict)
    """The seconds that each worker was given."""
    starts: dict[str, AgentStarted] = field(default_factory=dict)
    tools: dict[str, Sequence[ToolSpec]] = field(default_factory=dict)
    """This and `starts` hold how each agent was set up."""
    divergence: str | None = None


async def trace_of(arm: Arm, plan: RunPlan, record: list[RunEvent]) -> Trace:
    """Replay a run with the arm that made it."""
    backend = _TracingBackend(record, None)
    backend.trace.divergence = await drive(arm, plan, backend, record)
    return backend.trace


async def first_difference(
    arm: Arm, plan: RunPlan, record: list[RunEvent], original: Trace
) -> tuple[Parting | None, Trace]:
    """Replay a run with a changed arm, as far as it does what the original did."""
    backend = _TracingBackend(record, original)
    divergence = await drive(arm, plan, backend, record)
    if divergence and not backend.parting:
        backend.part()
    return backend.parting, backend.trace


class _TracingBackend(ReplayBackend):
    """Notes all that the arm does, and ends the replay at the first move that is not the original's."""

    def __init__(self, record: list[RunEvent], original: Trace | None) -> None:
        self.trace = Trace()
        self.parting: Parting | None = None
        self._original = original
        self._have_called: set[str] = set()
        self._places = [0]
        """The number of the record's events that lead up to each move."""
        self._compared = 0
        super().__init__(record, find_results=self._results_in)

    def _results_in(self, record: Sequence[RunEvent], callers: dict[int, str]) -> Iterator[Any]:
        places = {id(event): place for place, event in enumerate(record, 1)}
        for key, event in recorded_results(record, callers):
            self._places.append(places[id(event)])
            yield key, event

    def record(self, event: RunEvent) -> None:
        super().record(event)
        if isinstance(event, AgentStarted):
            self.trace.starts[event.agent] = event
            # An agent may be set up long before it is asked. Its model sees that only at its first call.
            event = replace(event, model=None, system=None, tools=[])
        self._note(content_of(event), self._in_words(event))

    def session(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> ReplaySession:
        self.trace.tools[agent.agent] = tools
        return super().session(agent, tools)

    async def act(self, request: Acted) -> Acted:
        # A result's key leaves out how the action is to be done, as whether a merge goes by file.
        self._note(repr(request), f"the arm's next {request.action}")
        return await super().act(request)

    async def expire(self, agent: str, seconds: float) -> None:
        self.trace.timeouts[agent] = seconds
        await super().wait_for(("timer", agent))  # A time-out matters only if a worker comes near it.

    async def wait_for(self, key: Any) -> Any:
        kind, subject, *_ = key
        start = self.trace.starts.get(subject)
        if start and kind == "call" and subject not in self._have_called:
            self._have_called.add(subject)
            self._note((key, start.system, repr(self.trace.tools[subject])), f"the {start.role}'s first call")
        else:
            self._note(key, f"a {kind} of the {start.role}" if start else f"the arm's next {kind}")
        return await super().wait_for(key)

    def check_call(self, agent: str) -> None:
        if self._original is None:
            super().check_call(agent)

    async def wait_until(self, is_ready: Callable[[], bool], arm: Waiter, stall_seconds: float) -> None:
        move = len(self.trace.moves) - 1
        await self._wait_until_idle()
        if self._original is None or move in self._original.slow_moves:
            if not is_ready():
                self.trace.slow_moves.add(move)
            await super().wait_until(is_ready, arm, stall_seconds)
        self._compared = move
        if self._original and self._difference():
            self.part()
            self.diverge("the arms part")
        self.trace.moves.append(Counter())

    def part(self) -> None:
        """Note that the arms part at the move that was compared last."""
        if self.parting is None:
            self.parting = Parting(self._places[self._compared], self._difference() or "the run's end")

    def _difference(self) -> str | None:
        assert self._original
        before = self._original.moves[self._compared]
        now = self.trace.moves[self._compared]
        for deeds, trace in ((now - before, self.trace), (before - now, self._original)):
            if deeds:
                return trace.words[next(iter(deeds))]
        return None

    def _note(self, deed: Hashable, words: str) -> None:
        self.trace.moves[-1][deed] += 1
        self.trace.words.setdefault(deed, words)

    def _in_words(self, event: RunEvent) -> str:
        start = self.trace.starts.get(getattr(event, "agent", ""))
        role = start.role if start else "agent"
        match event:
            case AgentStarted():
                return f"the start of the {role}"
            case events.Asked():
                return f"a message to the {role}"
            case events.Notified():
                return f"a notice to the {role}"
            case events.ToolUsed():
                return f"a tool result of the {role}"
            case events.AgentFailed() | events.Stopped():
                return f"a stop ({event.outcome})"
            case events.Decided():
                return f"a decision ({event.kind})"
        return "a delegation"
