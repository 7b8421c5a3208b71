"""The interface through which a run gets model replies, command output, merges and timers.

Agents, workspaces and delegations have no effects except through a `Backend`. The live backend performs
them, and the replay backend answers from a ledger.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NoReturn, Protocol

from harness.agents.run_plan import RunPlan
from harness.agents.stop import AgentStopped, RunStopper
from harness.endpoint.apis.base import ToolSpec
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import Acted, AgentStarted, RunEvent, ToolCall, Turn

MAX_AGENTS = 1000
MAX_DEPTH = 16
MAX_MESSAGE_BYTES = 8 * 2**20
LOW_SHARE = 0.15
"""A limit runs low once no more than this share of it is left."""

Shortage = Literal["low_time", "low_tokens"]


@dataclass(frozen=True)
class Program:
    """An external agent program, and what it is given in the sandbox."""

    command: str
    prompt: str
    model: str
    folders: Mapping[str, Path]
    env: Mapping[str, str]


@dataclass(frozen=True)
class ToolResult:
    """The output of one tool call, with the exit code if the tool ran a command."""

    output: str
    exit_code: int | None = None
    recorded: bool = False


class AgentSession(Protocol):
    """One agent's conversation with its model, and its shell."""

    def add_message(self, text: str, is_notice: bool = False) -> None:
        """Add a user message to the conversation. A compaction may drop a notice once it is answered."""

    def add_tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> None:
        """Add the output of each tool call in the last reply to the conversation."""

    async def query(self) -> Turn:
        """Return the model's next reply, which is recorded. Raise AgentStopped if there is none."""

    async def use(self, call: ToolCall) -> ToolResult:
        """Use a built-in tool or an MCP server's, in the sandbox."""

    def lowered_cap(self) -> int | None:
        """Return the output cap of the last reply, if that was below the model's `max_output_tokens`."""

    def left_if_low(self, kind: Shortage) -> int | None:
        """Return the seconds, or the percentage of the budget, that the run has left, if that is little."""


class Backend(Protocol):
    """Everything that a run does to the outside, or learns from it."""

    stopper: RunStopper

    def record(self, event: RunEvent) -> None:
        """Add an event to the run's record."""

    def now(self) -> float:
        """Return the seconds since the run began, over all its attempts."""

    def session(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> AgentSession:
        """Open the session of an agent that has just started."""

    async def act(self, request: Acted) -> Acted:
        """Carry out an action, and record and return it with its result filled in."""

    async def use_recorded(
        self, agent: str, calls: Sequence[ToolCall], use: Callable[[], Awaitable[dict[str, str]]]
    ) -> dict[str, str]:
        """Return the outputs of these calls of a recorded tool, by call ID. Only a live run calls `use`.

        Raises RuntimeError if `use` raised anything, because a replay could not raise the same exception.
        """

    async def run_program(self, program: Program, state: "RunState") -> Acted:
        """Run a program behind a gateway, and record it however it ends. Raises AgentStopped if it fails."""

    async def discard(self, workspace: str) -> None:
        """End a fork's processes and free its disk."""

    async def expire(self, agent: str, seconds: float) -> None:
        """Wait until a worker's timeout of `seconds` has passed."""


@dataclass
class RunState:
    """The state that the agents, workspaces and delegations of one run share."""

    plan: RunPlan
    backend: Backend
    agents: int = 0
    had_workers: bool = False
    _names: Counter[str] = field(default_factory=Counter)

    def name(self, kind: str, under: str | None = None) -> str:
        """Return the next unused ID of this kind below `under`, such as "supervisor.1/worker.2"."""
        stem = f"{under}/{kind}" if under else kind
        self._names[stem] += 1
        return f"{stem}.{self._names[stem]}"

    def admit(self, agent: str) -> None:
        """Count a new agent. Stop the run if it has too many, or if they are nested too deeply."""
        self.agents += 1
        if self.agents > MAX_AGENTS or agent.count("/") >= MAX_DEPTH:
            self._exceed(f"a run may have {MAX_AGENTS} agents, {MAX_DEPTH} deep")

    def within_limit(self, message: str) -> str:
        """Return a message for an agent as the ledger holds it, or stop the run if it is too long.

        No request can hold a lone surrogate, such as an undecodable file name has, so each becomes "?".
        """
        encoded = message[: MAX_MESSAGE_BYTES + 1].encode(errors="replace")
        if len(encoded) > MAX_MESSAGE_BYTES:
            self._exceed(f"a message to an agent may have {MAX_MESSAGE_BYTES:,} bytes")
        return encoded.decode()

    def _exceed(self, limit: str) -> NoReturn:
        self.backend.stopper.stop(Outcome.LIMIT_EXCEEDED, limit)
        raise AgentStopped(Outcome.LIMIT_EXCEEDED, limit)
