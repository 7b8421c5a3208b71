"""The tables of a trial file. Each attribute's docstring is its help in an editor."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness.config.base import Count, NotNegative, Positive, Settings, Share
from harness.config.model import Model

GIVE_UP_BELOW = 0.1


class Claim(Settings):
    """What the trial sets out to show, fixed before the first call."""

    baseline: str
    """The arm to beat."""
    candidate: str
    """The arm that is claimed to be better."""
    min_effect: Annotated[float, Field(strict=True)] = 0.0
    """The least gain that counts, as a share (0.10 is ten points). Zero or less tests "no worse than"."""
    max_cost_ratio: Positive | None = None
    """The most that the candidate may cost, over the baseline. Unset, cost is reported but not claimed."""
    cost: Literal["tokens", "cost_usd", "wall_seconds"] = "tokens"
    """What `max_cost_ratio` measures. It must be "cost_usd" when the arms' models differ."""
    cost_rule: Literal["jackknife", "capped"] = "jackknife"
    """How `max_cost_ratio` is judged. A new trial gets "capped", which allows for runaways that it did not see."""
    metric: Literal["resolved", "score"] = "resolved"
    """All tests pass, or the share of target tests that pass."""
    scope: Literal["across_tasks", "within_tasks"] = "across_tasks"
    """Whether the claim is about tasks like these, or these tasks only (three repeats or more)."""
    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The accepted chance of a false verdict, shared by all of the trial's claims."""
    stop: Literal["fixed", "early"] = "fixed"
    """Run every task, or end the claim once it is settled or a verdict has become unlikely."""
    looks: Literal["planned", "every_task"] = "every_task"
    """When stop = "early" reads the results. A new trial gets "planned": up to ten looks, evenly spaced."""
    give_up_below: Annotated[float, Field(ge=0, le=0.5)] = GIVE_UP_BELOW
    """A planned look gives up on the claim if the chance of a verdict is below this. At 0 it never does."""
    seen_tasks: list[str] = Field(default_factory=list)
    """IDs of tasks whose results suggested the claim. Its verdict comes from the other tasks alone."""

    @property
    def has_planned_looks(self) -> bool:
        return self.stop == "early" and self.looks == "planned"

    @field_validator("min_effect")
    @classmethod
    def _is_a_share(cls, value: float) -> float:
        if not -1 < value < 1:
            raise ValueError("it should be a share between -1 and 1: write 0.10 for ten points")
        return value

    @field_validator("scope", mode="before")
    @classmethod
    def _short_scope(cls, value: object) -> object:
        return f"{value}_tasks" if value in ("across", "within") else value

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.baseline == self.candidate:
            raise ValueError("baseline and candidate should be two different arms")
        if self.stop == "early" and self.scope == "within_tasks":
            raise ValueError('stop = "early" leaves tasks out, so it needs scope = "across_tasks"')
        if self.give_up_below != GIVE_UP_BELOW and not self.has_planned_looks:
            raise ValueError(
                'give_up_below needs stop = "early" and looks = "planned". Set those, or remove it'
            )
        if self.looks == "planned" and self.stop == "fixed":
            raise ValueError('looks needs stop = "early". Set that, or remove it')
        return self


class Race(Settings):
    """Drops an arm once another is shown to beat it. It needs no claim."""

    by: Literal["quality_and_cost", "quality"] = "quality_and_cost"
    """With "quality", an arm is dropped once another is shown better, whatever the price."""
    margin: Annotated[float, Field(strict=True)] = 0.05
    """How much worse a cheaper arm may be and still beat another, as a share (0.05 is five points)."""
    metric: Literal["resolved", "score"] = "resolved"
    """All tests pass, or the share of target tests that pass."""
    cost: Literal["tokens", "cost_usd", "wall_seconds"] | None = None
    """What "cheaper" measures. Unset, it is "cost_usd", or "tokens" if all arms use one unpriced model."""
    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The accepted chance that any arm is dropped wrongly."""

    @field_validator("margin")
    @classmethod
    def _is_a_share(cls, value: float) -> float:
        if not 0 <= value < 1:
            raise ValueError("it should be a share from 0 to below 1: write 0.05 for five points")
        return value


class Budget(Settings):
    """What one run may use, shared by all of its agents."""

    tokens: Count = 5_000_000
    wall_seconds: Positive = 1800.0
    cost_usd: Positive | None = None
    stall_seconds: Positive = 1.0
    """How long an arm may wait with no model call or command under way. A new trial gets 600."""
    max_steps: Count = 250
    """Model calls per agent."""
    max_continues: Count = 3
    """How often in a row an agent is asked to go on, if [model] ask_to_go_on is set."""
    command_seconds: Positive = 120.0
    """The longest that one shell command may take, unless the agent asks for longer."""
    output_bytes: Annotated[int, Field(ge=200, le=1_000_000)] = 16_000
    """How much of a command's output an agent sees: its head and its tail."""
    memory_mb: Count = 8192
    processes: Count = 2048
    disk_mb: Count | None = None
    """The disk that a run may fill, beyond its copies of the starting files. A new trial gets 10,240."""


class Limits(Settings):
    """How hard this launch may push. Not frozen: recorded at each launch, and flagged if they differ."""

    concurrency: Count = 4
    """Pairs at once."""
    test_suites: Count | None = None
    """Test suites at once, in calibrating and grading. By default, one for each CPU that the process may use."""
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    max_attempts: Count = 6
    """Tries of one call, at an endpoint that serves others, before its run ends as `endpoint_failed`."""
    outage_seconds: NotNegative = 600.0
    """How long runs wait for a lost endpoint before the trial halts."""
    total_cost_usd: Positive | None = None
    """The trial halts once it has spent this much, over all launches."""


class Role(Settings):
    """What one role of an arm has of its own. Unset values are the arm's."""

    model: Model | None = None
    tools: list[Literal["bash", "view_file", "edit_file", "write_file"]] | None = None
    max_steps: Count | None = None
    instructions: str | None = None
    """Replaces what the arm tells this role in its system prompt."""


def model_of_role(arm_model: Model | None, roles: Mapping[str, Role], role: str) -> Model | None:
    """Return the model that a role calls: its own if it has one, and otherwise the arm's."""
    return models_by_role(arm_model, roles).get(role, arm_model)


def models_by_role(arm_model: Model | None, roles: Mapping[str, Role]) -> dict[str | None, Model]:
    """Return an arm's own model under the key None, followed by the model of each role that has one."""
    models: dict[str | None, Model] = {}
    if arm_model:
        models[None] = arm_model
    for name, role in roles.items():
        if role.model:
            models[name] = role.model
    return models


class Faults(Settings):
    """Trouble injected into one role, to see how an arm copes."""

    failure_rate: Share = 0.0
    """The chance that an agent in this role fails after doing its work."""
    latency_seconds: NotNegative = 0.0
    """Added to each call."""
    missing_usage_rate: Share = 0.0
    """The chance that a reply's usage is lost."""


class Simulation(Settings):
    """Replaces the model with scripted agents. Every result is then labelled simulated."""

    skill: Share = 0.65
    """The chance that an agent solves a task of middling difficulty."""
    latency_seconds: NotNegative = 0.05
    """The usual time of one reply."""
    shared_luck: Share = 0.7
    """The chance that all arms meet the same luck on a task and repeat. Otherwise each draws its own."""
    brief_loss: Share = 0.0
    """The chance that a planner or supervisor leaves each of the task's requirements out of its briefs."""
    review_skill: Share = 0.5
    """The chance that a reviewer or judge sees what is wrong. At 0 it approves anything."""


class Pooling(Settings):
    """How alike main agents and sub-agents must be for the report to pool them."""

    latency_share: Positive = 0.10
    """The largest difference in mean latency, as a share of the main agents' mean."""
    success_share: Positive = 0.05
    """The largest difference in success rate."""
