"""All that a run cannot work out for itself: replies, command output, merges and time.

Agents, workspaces and delegations are plain logic over this seam, so a recorded world can drive them again.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, Protocol

from harness.agents.plan import RunPlan
from harness.agents.stop import AgentStopped, RunStopper
from harness.endpoint.apis.base import ToolSpec
from harness.ledger.run_events import Acted, AgentStarted, RunEvent, ToolCall, Turn


@dataclass(frozen=True)
class Program:
    command: str
    prompt: str
    model: str
    folders: Mapping[str, Path]
    env: Mapping[str, str]


@dataclass(frozen=True)
class ToolResult:
    output: str
    exit_code: int | None = None


class AgentSession(Protocol):
    """One agent's model and shell."""

    def add_message(self, text: str) -> None: ...

    def add_tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> None: ...

    async def query(self) -> Turn:
        """The model's next turn, on the record. Raises AgentStopped."""

    async def use(self, call: ToolCall) -> ToolResult:
        """Use one of the built-in tools in the sandbox."""


class Backend(Protocol):
    stopper: RunStopper

    def record(self, event: RunEvent) -> None: ...

    def session(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> AgentSession: ...

    async def act(self, request: Acted) -> Acted:
        """Carry out an action, and record and return it with its result filled in."""

    async def run_program(self, program: Program, state: "RunState") -> Acted:
        """Run a program behind a gateway, and record it however it ends. Raises AgentStopped if it fails."""

    async def discard(self, workspace: str) -> None:
        """End a fork's processes and free its disk."""

    async def expire(self, agent: str, seconds: float) -> None:
        """Return when a worker's time is up."""


MAX_AGENTS, MAX_DEPTH = 1000, 16


MAX_MESSAGE_BYTES = 8 * 2**20


@dataclass
class RunState:
    plan: RunPlan
    backend: Backend
    agents: int = 0
    had_workers: bool = False
    _names: Counter[str] = field(default_factory=Counter)

    def name(self, kind: str, under: str | None = None) -> str:
        """The next ID at a place in the tree, such as "supervisor.1/worker.2"."""
        stem = f"{under}/{kind}" if under else kind
        self._names[stem] += 1
        return f"{stem}.{self._names[stem]}"

    def admit(self, agent: str) -> None:
        self.agents += 1
        if self.agents > MAX_AGENTS or agent.count("/") >= MAX_DEPTH:
            self._exceed(f"a run may have {MAX_AGENTS} agents, {MAX_DEPTH} deep")

    def within_limit(self, message: str) -> str:
        """A text that the arm wants an agent to hear. One that is too long ends the run."""
        if len(message) > MAX_MESSAGE_BYTES or len(message.encode(errors="replace")) > MAX_MESSAGE_BYTES:
            self._exceed(f"a message to an agent may have {MAX_MESSAGE_BYTES:,} bytes")
        return message

    def _exceed(self, limit: str) -> NoReturn:
        self.backend.stopper.stop("limit_exceeded", limit)
        raise AgentStopped("limit_exceeded", limit)
