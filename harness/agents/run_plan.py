"""The frozen inputs of one run: its task, arm, seed and injected faults."""

import random
from dataclasses import dataclass

from harness.config.model import Model
from harness.config.protocol import FrozenArm, FrozenTask, FrozenTrial
from harness.config.tables import Budget, Faults, Role
from harness.ledger.trial_events import RunKey
from harness.templates import render
from harness.text import suggest

_DEFAULT_ROLE = Role()
_NO_FAULTS = Faults()


@dataclass(frozen=True)
class RunPlan:
    """The part of the protocol that one run needs."""

    key: RunKey
    task: FrozenTask
    arm: FrozenArm
    seed: int
    faults: dict[str, Faults]

    @classmethod
    def of(cls, protocol: FrozenTrial, task: FrozenTask, arm: str, repeat: int) -> "RunPlan":
        return cls(RunKey(task.id, arm, repeat), task, protocol.arms[arm], protocol.seed, protocol.faults)

    @property
    def budget(self) -> Budget:
        return self.arm.budget or Budget()

    def role(self, name: str) -> Role:
        return self.arm.roles.get(name, _DEFAULT_ROLE)

    def model(self, role: str) -> Model:
        model = self.role(role).model or self.arm.model
        assert model, "only imported arms have no model, and they are never run"
        return model

    def faults_of(self, role: str) -> Faults:
        return self.faults.get(role, _NO_FAULTS)

    def chance(self, purpose: str) -> random.Random:
        """Return a generator whose seed leaves out the arm's name, so that all arms draw the same numbers."""
        return random.Random(f"{self.seed}/{self.key.task}/{self.key.repeat}/{purpose}")

    def prompt(self, name: str, /, **values: object) -> str:
        """Render one of the arm's frozen templates. Raise KeyError if it has none of that name."""
        if name not in self.arm.prompts:
            raise KeyError(f'the arm has no prompt "{name}". {suggest(name, self.arm.prompts)}')
        return render(self.arm.prompts[name], **values)
