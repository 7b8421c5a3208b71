"""What the agents, workspaces and delegations of one run share."""

import random
from collections import Counter
from dataclasses import dataclass, field
from typing import NoReturn

from harness.agents.arm import render
from harness.agents.backend import World
from harness.agents.stop import AgentStopped
from harness.config.model import Model
from harness.config.protocol import FrozenArm, FrozenTask, Protocol
from harness.config.tables import Budget, Faults, Role
from harness.errors import suggest
from harness.ledger.trial_events import RunKey

MAX_AGENTS, MAX_DEPTH = 1000, 16
MAX_MESSAGE_BYTES = 8 * 2**20

_PLAIN_ROLE, _NO_FAULTS = Role(), Faults()


@dataclass(frozen=True)
class RunPlan:
    """The part of the protocol that one run needs."""

    key: RunKey
    task: FrozenTask
    arm: FrozenArm
    seed: int
    faults: dict[str, Faults]

    @classmethod
    def of(cls, protocol: Protocol, task: FrozenTask, arm: str, repeat: int) -> "RunPlan":
        return cls(RunKey(task.id, arm, repeat), task, protocol.arms[arm], protocol.seed, protocol.faults)

    @property
    def budget(self) -> Budget:
        return self.arm.budget or Budget()

    def role(self, name: str) -> Role:
        return self.arm.roles.get(name, _PLAIN_ROLE)

    def model(self, role: str) -> Model:
        model = self.role(role).model or self.arm.model
        assert model, "only imported arms have no model, and they are never run"
        return model

    def faults_of(self, role: str) -> Faults:
        return self.faults.get(role, _NO_FAULTS)

    def chance(self, purpose: str) -> random.Random:
        """Seeded without the arm's name, so that arms meet the same luck."""
        return random.Random(f"{self.seed}/{self.key.task}/{self.key.repeat}/{purpose}")

    def prompt(self, name: str, /, **values: object) -> str:
        if name not in self.arm.prompts:
            raise KeyError(f'the arm has no prompt "{name}". {suggest(name, self.arm.prompts)}')
        return render(self.arm.prompts[name], **values)


@dataclass
class Context:
    plan: RunPlan
    world: World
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
        self.world.brake.stop("limit_exceeded", limit)
        raise AgentStopped("limit_exceeded", limit)
