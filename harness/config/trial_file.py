"""Reading and checking a trial file. Each arm inherits the shared tables and may override their settings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from harness.config.base import Count, Settings
from harness.config.defaults import newer_defaults
from harness.config.implied import with_implied_settings
from harness.config.model import Model
from harness.config.origin import origin_of, without_credentials
from harness.config.protocol import FORMAT_VERSION
from harness.config.reader import read_toml, validate
from harness.config.sweep import expand_sweeps
from harness.config.tables import (
    Budget,
    Claim,
    Faults,
    Limits,
    Pooling,
    Race,
    Role,
    Simulation,
    models_by_role,
)
from harness.errors import BadInput
from harness.text import listed, suggest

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

    @property
    def models(self) -> list[Model]:
        """The arm's model and its roles' models."""
        return list(models_by_role(self.model, self.roles).values())

    def map_models(self, change: Callable[[Model], Model]) -> Self:
        """Return a copy in which each model is replaced by `change(model)`."""
        model = change(self.model)
        roles = dict(self.roles)
        for name, role in self.roles.items():
            if role.model:
                roles[name] = role.model_copy(update={"model": change(role.model)})
        return self.model_copy(update={"model": model, "roles": roles})


class SharedTables(Settings):
    """The tables that every arm inherits."""

    model: Model
    budget: Budget = Budget()


class TrialFile(SharedTables):
    """A trial file."""

    name: str = "trial"
    seed: Annotated[int, Field(strict=True)] = 1
    repeats: Annotated[Count, Field(le=1000)] = 1
    sandbox: SandboxName = "auto"
    claim: list[Claim] = Field(default_factory=list)
    race: Race | None = None
    tasks: TaskSelection
    limits: Limits = Limits()
    pooling: Pooling = Pooling()
    faults: dict[str, Faults] = Field(default_factory=dict)
    simulation: Simulation | None = None
    arms: dict[ArmName, ArmTable]

    @property
    def models(self) -> list[Model]:
        """The distinct models of all arms and roles, in the order in which they first appear."""
        distinct = []
        for arm in self.arms.values():
            for model in arm.models:
                if model not in distinct:
                    distinct.append(model)
        return distinct

    def map_models(self, change: Callable[[Model], Model]) -> Self:
        """Return a copy in which each model of each arm and role is replaced by `change(model)`."""
        arms = {name: arm.map_models(change) for name, arm in self.arms.items()}
        return self.model_copy(update={"arms": arms})

    @field_validator("claim", mode="before")
    @classmethod
    def _one_claim_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, dict) else value

    @field_validator("arms", mode="before")
    @classmethod
    def _plain_names(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        for name in value:
            if not re.fullmatch(_ARM_NAME, name):
                raise ValueError(f'"{name}" cannot name an arm: use up to 64 letters, digits, "_" and "-"')
        return value

    @model_validator(mode="after")
    def _arms_and_claims_agree(self) -> Self:
        if not self.arms:
            raise ValueError("a trial needs at least one arm: add an [arms.NAME] table")
        for claim in self.claim:
            self._check_claim(claim)
        if len({(claim.alpha, claim.stop, claim.looks) for claim in self.claim}) > 1:
            raise ValueError("the claims form one family: give each the same alpha, stop and looks")
        if self.race:
            self._check_race(self.race)
        if self.simulation is None and not all(model.base_url for model in self.models):
            raise ValueError('[model] needs "base_url", such as "http://127.0.0.1:8080/v1". Add it')
        return self

    def _check_race(self, race: Race) -> None:
        if len(self.arms) < 2:
            raise ValueError("[race] needs at least two arms: add an [arms.NAME] table, or a sweep")
        names = sorted({model.name for model in self.models})
        if len(names) > 1 and race.cost not in (None, "cost_usd"):
            raise ValueError(
                f"[race] compares different models ({listed(names)}), whose spend is alike only in dollars. "
                'Set cost = "cost_usd"'
            )

    def _check_claim(self, claim: Claim) -> None:
        for name in (claim.baseline, claim.candidate):
            if name not in self.arms:
                raise ValueError(
                    f'[claim] names the arm "{name}", which has no table. {suggest(name, self.arms)}'
                )
        models = self.arms[claim.baseline].models + self.arms[claim.candidate].models
        names = {model.name for model in models}
        if len(names) > 1 and claim.cost != "cost_usd":
            raise ValueError(
                f"[claim] compares different models ({', '.join(sorted(names))}), "
                'whose spend is alike only in dollars. Set cost = "cost_usd"'
            )
        if claim.scope == "within_tasks" and self.repeats < 3:
            raise ValueError('[claim] scope = "within_tasks" needs repeats = 3 or more')


def read_trial_file(
    path: Path, ledger_format: int = FORMAT_VERSION, edit: Callable[[dict[str, Any]], None] | None = None
) -> TrialFile:
    """Read and validate a trial file, filling in each arm's model and budget from the shared tables.

    A trial that is already frozen keeps the defaults of its `ledger_format`. `edit` may change the file's tables
    before they are checked, once its sweeps have made their arms.
    """
    table = read_toml(path)
    if isinstance(table.get("arms"), dict):
        table["arms"] = _with_swept_arms(table["arms"], table.get("claim"), path)
    if edit:
        edit(table)
    for owner in _model_owners(table):
        owner["model"] = with_implied_settings(owner["model"], ledger_format)
    if "simulation" in table:
        table["model"] = _overlay({"name": "simulated"}, table.get("model", {}))
    table["budget"] = _with_newer_defaults("budget", table.get("budget", {}), ledger_format)
    if "model" in table:
        table["model"] = _with_newer_defaults("model", table["model"], ledger_format)
    claims = table.get("claim")
    for claim in claims if isinstance(claims, list) else [claims]:
        if isinstance(claim, dict):
            if claim.get("stop") == "early":
                claim.update(newer_defaults("early claim", ledger_format) | claim)
            claim.update(newer_defaults("claim", ledger_format) | claim)
    # The shared tables are checked alone first, so that a mistake in one is not reported once per arm.
    shared = {key: value for key, value in table.items() if key in SharedTables.model_fields}
    if "model" in shared:
        validate(SharedTables, shared, path)
    arms = table.get("arms")
    if isinstance(arms, dict):
        unset_model = newer_defaults("model", ledger_format) | {"name": "unset"}
        inherited: dict[str, Any] = {"model": unset_model} | shared
        origin = _shared_origin(inherited["model"], list(arms.values()))
        table["arms"] = {name: _inherit(inherited, origin, arm) for name, arm in arms.items()}
    return validate(TrialFile, table, path)


def _with_swept_arms(arms: dict[str, Any], claims: object, path: Path) -> dict[str, Any]:
    """Replace each arm that has a sweep by the arms that it makes. A claim must name one of those."""
    expanded = expand_sweeps(arms, path)
    tables = {name: table for made in expanded.values() for name, table in made.items()}
    for claim in claims if isinstance(claims, list) else [claims]:
        names = [claim.get("baseline"), claim.get("candidate")] if isinstance(claim, dict) else []
        for name in names:
            if isinstance(name, str) and name in expanded and name not in tables:
                raise BadInput(
                    f'{path}: [claim] names "{name}", which is a sweep. '
                    f"Name one of its arms: {listed(list(expanded[name]))}."
                )
    return tables


def _model_owners(table: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the tables that have a `model` table of their own, among the file, its arms and their roles."""

    def tables_in(value: object) -> list[dict[str, Any]]:
        return [each for each in value.values() if isinstance(each, dict)] if isinstance(value, dict) else []

    arms = tables_in(table.get("arms"))
    roles = [role for arm in arms for role in tables_in(arm.get("roles"))]
    return [owner for owner in (table, *arms, *roles) if "model" in owner]


def _with_newer_defaults(name: str, table: object, ledger_format: int) -> object:
    return newer_defaults(name, ledger_format) | table if isinstance(table, dict) else table


def _shared_origin(model: object, arms: list[object]) -> str | None:
    """Return the origin that [model]'s credentials are for: its own, or else one that all arms name."""
    if origin := _origin_in(model):
        return origin
    origins = {_origin_in(arm.get("model")) for arm in arms if isinstance(arm, dict)}
    return origins.pop() if len(origins) == 1 else None


def _origin_in(model: object) -> str | None:
    return origin_of(model.get("base_url")) if isinstance(model, dict) else None


def _inherit(shared: dict[str, Any], shared_origin: str | None, arm: object) -> object:
    """Merge the shared tables into an arm's, and the arm's model into its roles' models.

    A value of the wrong type is passed through, so that validation reports it.
    """
    if not isinstance(arm, dict):
        return arm
    merged = arm | {"budget": _overlay(shared["budget"], arm.get("budget", {}))}
    merged["model"] = _overlay_model(shared["model"], shared_origin, arm.get("model", {}))
    roles = merged.get("roles")
    if isinstance(roles, dict):
        for role in roles.values():
            if isinstance(role, dict) and "model" in role:
                role["model"] = _overlay_model(merged["model"], _origin_in(merged["model"]), role["model"])
    return merged


def _overlay_model(base: object, origin: str | None, override: object) -> object:
    """Merge two model tables. The credentials in `base` are for `origin`, and follow no URL to another."""
    moves = isinstance(override, dict) and "base_url" in override and _origin_in(override) != origin
    if moves and isinstance(base, dict):
        base = without_credentials(base)
    return _overlay(base, override)


def _overlay(base: object, override: object) -> object:
    """Merge two tables. An override that names a different model does not inherit the price."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    if override.get("name", base.get("name")) != base.get("name"):
        base = {key: value for key, value in base.items() if key != "price"}
    return base | override
