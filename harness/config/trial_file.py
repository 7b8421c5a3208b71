"""A trial file, read and checked, with each arm's overrides laid over the shared tables."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from harness.config.base import Count, Settings
from harness.config.model import Model
from harness.config.reader import read_toml, validate
from harness.config.tables import Budget, Claim, Faults, Limits, Pooling, Role, Simulation
from harness.text import suggest

SandboxName = Literal["auto", "bubblewrap", "podman", "docker", "none"]
_ARM_NAME = r"^\w[\w.+-]{0,63}$"
ArmName = Annotated[str, Field(pattern=_ARM_NAME)]


class TaskSelection(Settings):
    """Where the tasks come from and which to take. Further keys are the source's own settings."""

    model_config = ConfigDict(extra="allow")

    path: str | None = None
    """A folder or file of tasks, relative to the trial file."""
    suite: str | None = None
    """A suite that needs no path: "starter"."""
    source: str | None = None
    """How to read them: "folder" (the default), "swebench", "harbor", an entry point or "file.py:Class"."""
    ids: list[str] | None = None
    """Task IDs or patterns such as "django__*"."""
    exclude: list[str] = Field(default_factory=list)
    """Task IDs or patterns to leave out."""
    sample: Count | None = None
    """Take this many at random, by the trial's seed."""
    run_ungradeable: bool = False
    """Also spend on tasks that failed calibration. They count towards cost only."""

    @model_validator(mode="after")
    def _names_one_origin(self) -> Self:
        if self.suite and (self.path or self.source):
            raise ValueError("suite stands alone: remove it, or remove path and source")
        return self


class ArmTable(Settings):
    """One arm. Further keys are its policy's settings."""

    model_config = ConfigDict(extra="allow")

    policy: str
    """A built-in, an entry point, "package.module:Class" or "file.py:Class"."""
    model: Model
    budget: Budget
    roles: dict[str, Role] = Field(default_factory=dict)


class SharedTables(Settings):
    model: Model
    budget: Budget = Budget()


class TrialFile(SharedTables):
    """A trial file."""

    name: str = "trial"
    seed: Annotated[int, Field(strict=True)] = 1
    repeats: Annotated[Count, Field(le=1000)] = 1
    sandbox: SandboxName = "auto"
    claim: list[Claim] = Field(default_factory=list)
    tasks: TaskSelection
    limits: Limits = Limits()
    pooling: Pooling = Pooling()
    faults: dict[str, Faults] = Field(default_factory=dict)
    simulation: Simulation | None = None
    arms: dict[ArmName, ArmTable]

    @field_validator("claim", mode="before")
    @classmethod
    def _one_claim_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, dict) else value

    @field_validator("arms", mode="before")
    @classmethod
    def _plain_names(cls, value: object) -> object:
        for name in value if isinstance(value, dict) else ():
            if not re.fullmatch(_ARM_NAME, name):
                raise ValueError(f'"{name}" cannot name an arm: use up to 64 letters, digits, "_" and "-"')
        return value

    @model_validator(mode="after")
    def _arms_and_claims_agree(self) -> Self:
        if len(self.arms) < 2:
            raise ValueError("a trial needs at least two arms: add an [arms.NAME] table")
        for claim in self.claim:
            self._check(claim)
        if len({(claim.alpha, claim.stop) for claim in self.claim}) > 1:
            raise ValueError("the claims form one family: give each the same alpha and the same stop")
        if self.simulation is None and not all(m.base_url for a in self.arms.values() for m in models_of(a)):
            raise ValueError('[model] needs "base_url", such as "http://127.0.0.1:8080/v1". Add it')
        return self

    def _check(self, claim: Claim) -> None:
        pair = (claim.baseline, claim.candidate)
        for name in pair:
            if name not in self.arms:
                raise ValueError(
                    f'[claim] names the arm "{name}", which has no table. {suggest(name, self.arms)}'
                )
        names = {model.name for name in pair for model in models_of(self.arms[name])}
        if len(names) > 1 and claim.cost != "cost_usd":
            raise ValueError(
                f"[claim] compares different models ({', '.join(sorted(names))}), "
                'whose spend is alike only in dollars. Set cost = "cost_usd"'
            )
        if claim.scope == "within_tasks" and self.repeats < 3:
            raise ValueError('[claim] scope = "within_tasks" needs repeats = 3 or more')


def models_of(arm: ArmTable) -> list[Model]:
    return [arm.model, *(role.model for role in arm.roles.values() if role.model)]


def read_trial_file(path: Path) -> TrialFile:
    table = read_toml(path)
    if "simulation" in table:
        table["model"] = _overlay({"name": "simulated"}, table.get("model", {}))
    # The shared tables are checked alone first, so that a slip in one is not reported once per arm.
    shared = {key: value for key, value in table.items() if key in SharedTables.model_fields}
    if "model" in shared:
        validate(SharedTables, shared, path)
    if isinstance(arms := table.get("arms"), dict):
        inherited = {"model": {"name": "unset"}, "budget": {}} | shared
        table["arms"] = {name: _inherit(inherited, arm) for name, arm in arms.items()}
    return validate(TrialFile, table, path)


def _inherit(shared: dict[str, Any], arm: object) -> object:
    if not isinstance(arm, dict):
        return arm
    full = arm | {key: _overlay(table, arm.get(key, {})) for key, table in shared.items()}
    for role in roles.values() if isinstance(roles := full.get("roles"), dict) else ():
        if isinstance(role, dict) and "model" in role:
            role["model"] = _overlay(full["model"], role["model"])
    return full


def _overlay(base: object, override: object) -> object:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    if override.get("name", base.get("name")) != base.get("name"):
        base = {key: value for key, value in base.items() if key != "price"}  # it was another model's
    return base | override
