"""All that a run cannot work out for itself: replies, command output, merges and time.

Agents, workspaces and delegations are plain logic over this seam, so a recorded world can drive them again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from harness.agents.stop import Brake
from harness.endpoint.apis.base import ToolSpec
from harness.ledger.run_events import Acted, AgentStarted, RunEvent, ToolCall, Turn

if TYPE_CHECKING:
    from harness.agents.plan import Context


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


class Seat(Protocol):
    """One agent's model and shell."""

    def hear(self, text: str) -> None: ...

    def hear_results(self, results: Sequence[tuple[ToolCall, str]]) -> None: ...

    async def query(self) -> Turn:
        """The model's next turn, on the record. Raises AgentStopped."""

    async def use(self, call: ToolCall) -> ToolResult:
        """Use one of the built-in tools in the sandbox."""


class World(Protocol):
    brake: Brake

    def record(self, event: RunEvent) -> None: ...

    def seat(self, agent: AgentStarted, tools: Sequence[ToolSpec]) -> Seat: ...

    async def act(self, request: Acted) -> Acted:
        """Carry out an action, and record and return it with its result filled in."""

    async def run_program(self, program: Program, context: "Context") -> Acted:
        """Run a program behind a gateway, and record it however it ends. Raises AgentStopped if it fails."""

    async def discard(self, workspace: str) -> None:
        """End a fork's processes and free its disk."""

    async def expire(self, agent: str, seconds: float) -> None:
        """Return when a worker's time is up."""
