"""Reports main agents and sub-agents separately, and pools them only where they are shown to be alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from harness.analysis.event_index import EventIndex
from harness.config.tables import Pooling
from harness.ledger.outcomes import SOLVE_RETURNED
from harness.ledger.run_events import AgentFailed, AgentStarted, Delegated, RunEnded, WorkEnded
from harness.stats.p_values import sign_flip_test

MIN_PAIRS_TO_POOL = 30
POOLING_ALPHA = 0.05


class Mean(NamedTuple):
    """A mean that keeps its denominator."""

    total: float
    n: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        return cls(math.fsum(values), len(values))

    @classmethod
    def pooled(cls, means: Sequence["Mean"]) -> "Mean":
        return cls(math.fsum(mean.total for mean in means), sum(mean.n for mean in means))

    @property
    def value(self) -> float | None:
        return self.total / self.n if self.n else None


class Activity(NamedTuple):
    """The timings, successes and attempts of one population: main agents or sub-agents."""

    latency: Mean
    queue: Mean
    slot_wait: Mean
    success: Mean
    call_attempts: Mean
    brief_attempts: Mean


def activity_of(run: EventIndex) -> tuple[Activity, Activity]:
    """Return the activity of one run's main agents, and that of its sub-agents."""
    agents = run.all(AgentStarted)
    # The harness's probes of an endpoint have a role that no agent has, so they are left out.
    roles = {agent.role for agent in agents}
    work = run.all(WorkEnded)
    failed = {failure.agent for failure in run.all(AgentFailed)}
    failed |= {ended.agent for ended in work if ended.status != "returned"}
    stopped = any(ending.outcome not in SOLVE_RETURNED for ending in run.all(RunEnded))
    waits = [(event.agent, event.queue_seconds) for event in run.all(Delegated) if event.agent]

    def population(main: bool) -> Activity:
        members = {agent.agent for agent in agents if (agent.parent is None) == main}
        own = [call for call in run.calls if (call[0].parent is None) == main and call[0].role in roles]
        tries = [ended.attempt for ended in work if ended.agent in members]
        return Activity(
            latency=Mean.of([end.seconds for _, end in own if end and end.error is None]),
            queue=Mean.of([start.queue_seconds for start, _ in own]),
            slot_wait=Mean.of([wait for agent, wait in waits if agent in members and wait is not None]),
            success=Mean(0 if main and stopped else len(members - failed), len(members)),
            call_attempts=Mean(len(own), [start.attempt for start, _ in own].count(1)),
            brief_attempts=Mean(len(tries), tries.count(1)),
        )

    return population(main=True), population(main=False)


@dataclass(frozen=True)
class Population:
    """The means for one population. A mean is None if there is nothing to average."""

    agents: int
    calls: int
    """The number of model calls, counting each attempt."""
    latency_seconds: float | None
    """The duration of a call that was answered."""
    queue_seconds: float | None
    """The wait before a call, for the budget or the endpoint."""
    slot_wait_seconds: float | None
    """The wait before a worker could start."""
    success: float | None
    """The share of agents that neither failed nor were stopped."""
    attempts_per_call: float | None
    attempts_per_brief: float | None


@dataclass(frozen=True)
class Pooled:
    """A mean over both populations, or the reason why they may not be pooled.

    Here a pair is one run's main agents and the same run's sub-agents.
    """

    value: float | None
    why_not: Literal["too_few_pairs", "test_rejects", "over_threshold"] | None
    pairs: int
    p: float | None
    difference: float | None
    threshold: float | None


@dataclass(frozen=True)
class Populations:
    """An arm's main agents and sub-agents. Only `main` is set if the arm has no sub-agents."""

    main: Population
    sub: Population | None
    pooled_latency: Pooled | None
    pooled_success: Pooled | None


def populations_of(runs: list[tuple[Activity, Activity]], pooling: Pooling, seed: int) -> Populations | None:
    if not runs:
        return None
    main, sub = (_population(side) for side in zip(*runs, strict=True))
    if not (sub.agents or sub.calls):
        return Populations(main=main, sub=None, pooled_latency=None, pooled_success=None)
    threshold = None if main.latency_seconds is None else pooling.latency_share * main.latency_seconds
    return Populations(
        main=main,
        sub=sub,
        pooled_latency=_pool(runs, lambda activity: activity.latency, threshold, seed),
        pooled_success=_pool(runs, lambda activity: activity.success, pooling.success_share, seed),
    )


def _population(runs: Sequence[Activity]) -> Population:
    whole = Activity(*(Mean.pooled(means) for means in zip(*runs, strict=True)))
    return Population(
        agents=whole.success.n,
        calls=whole.queue.n,
        latency_seconds=whole.latency.value,
        queue_seconds=whole.queue.value,
        slot_wait_seconds=whole.slot_wait.value,
        success=whole.success.value,
        attempts_per_call=whole.call_attempts.value,
        attempts_per_brief=whole.brief_attempts.value,
    )


def _pool(
    runs: list[tuple[Activity, Activity]], of: Callable[[Activity], Mean], threshold: float | None, seed: int
) -> Pooled:
    """Pool one mean if there are enough pairs and their difference is both insignificant and small."""
    means = [(of(main), of(sub)) for main, sub in runs]
    differences = [sub.total / sub.n - main.total / main.n for main, sub in means if main.n and sub.n]
    pairs = len(differences)
    if pairs < MIN_PAIRS_TO_POOL or threshold is None:
        return Pooled(
            value=None, why_not="too_few_pairs", pairs=pairs, p=None, difference=None, threshold=threshold
        )
    p = sign_flip_test(differences, seed)
    difference = math.fsum(differences) / pairs
    tested = Pooled(value=None, why_not=None, pairs=pairs, p=p, difference=difference, threshold=threshold)
    if p <= POOLING_ALPHA:
        return replace(tested, why_not="test_rejects")
    if abs(difference) >= threshold:
        return replace(tested, why_not="over_threshold")
    everyone = Mean.pooled([mean for both in means for mean in both])
    return replace(tested, value=everyone.value)
