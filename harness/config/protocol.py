"""The protocol, which holds everything that is fixed before the first call. It is saved as protocol.json."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from harness.config.base import Settings
from harness.config.model import Model
from harness.config.tables import Budget, Claim, Faults, Pooling, Role, Simulation, models_by_role

FORMAT_VERSION = 2
"""Each format only adds events and fields, and a field's default always means what earlier formats did."""


class Calibration(Settings):
    """What the tests did on the untouched files and with the gold patch."""

    status: Literal["calibrated", "uncalibrated", "ungradeable"]
    reason: str | None = None
    targets: list[str] = Field(default_factory=list)
    """Tests that fail at the start and pass with gold."""
    kept: list[str] = Field(default_factory=list)
    """Tests that pass in both, and must go on passing."""
    flaky: list[str] = Field(default_factory=list)
    """Tests set aside for all arms, because their result varied."""


class FrozenTask(Settings):
    id: str
    digest: str | None = None
    prompt: str | None = None
    visible_test: str | None = None
    calibration: Calibration = Calibration(status="uncalibrated")

    @property
    def gradeable(self) -> bool:
        return self.calibration.status != "ungradeable"


class FrozenArm(Settings):
    """An arm with every default filled in. An imported arm has a policy of "imported" and little else."""

    policy: str
    source_digest: str | None = None
    source_file: str | None = None
    """For a policy in a file: its copy in the trial folder."""
    settings: dict[str, Any] = Field(default_factory=dict)
    model: Model | None = None
    budget: Budget | None = None
    roles: dict[str, Role] = Field(default_factory=dict)
    prompts: dict[str, str] = Field(default_factory=dict)

    @property
    def models(self) -> list[Model]:
        """The arm's model and its roles' models."""
        return list(models_by_role(self.model, self.roles).values())


class Origin(Settings):
    """Where imported results came from."""

    files: dict[str, str]
    """The SHA-256 of each file, by name."""
    credit: str | None = None


class FrozenTrial(Settings):
    """A changed protocol is a new trial."""

    format: int = FORMAT_VERSION
    name: str
    seed: int = 1
    repeats: int = 1
    sandbox: str | None = None
    claims: list[Claim] = Field(default_factory=list)
    pooling: Pooling = Pooling()
    faults: dict[str, Faults] = Field(default_factory=dict)
    simulation: Simulation | None = None
    imported: Origin | None = None
    run_ungradeable: bool = False
    arms: dict[str, FrozenArm]
    plugins: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each plug-in file's copy, by its path in the trial folder."""
    tasks: list[FrozenTask]
    """In the seeded random order in which they are run, and in which early stopping reads them."""

    @property
    def tasks_to_run(self) -> list[FrozenTask]:
        """The gradeable tasks, or all tasks if the trial also runs the ungradeable ones."""
        return [task for task in self.tasks if task.gradeable or self.run_ungradeable]

    def changes_to(self, other: "FrozenTrial") -> list[str]:
        """Describe each difference in `other`. Calibration is ignored, because it follows from the rest."""
        before = self.model_dump(exclude={"format", "tasks"})
        after = other.model_dump(exclude={"format", "tasks"})
        return [*differences(before, after), *self.task_changes_to(other)]

    def task_changes_to(self, other: "FrozenTrial") -> list[str]:
        """Describe each task that `other` adds, removes or changes."""
        before = {task.id: task.digest for task in self.tasks}
        after = {task.id: task.digest for task in other.tasks}
        changes = []
        for task_id in sorted(before | after):
            if task_id not in before:
                changes.append(f"task {task_id} was added")
            elif task_id not in after:
                changes.append(f"task {task_id} was removed")
            elif before[task_id] != after[task_id]:
                changes.append(f"task {task_id} was changed")
        return changes


def differences(before: Any, after: Any, at: str = "") -> Iterator[str]:
    """Yield a line of the form `path: before → after` for each difference between two JSON values."""
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before = dict(enumerate(before))
        after = dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(before.get(key), after.get(key), f"{at}.{key}" if at else str(key))
    elif before != after:
        yield f"{at}: {before!r:.60} → {after!r:.60}"
