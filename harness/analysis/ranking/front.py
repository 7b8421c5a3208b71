"""The arms that no other beats, from the cheapest up, and what each step buys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from harness.analysis.ranking.order import cheapest_first
from harness.analysis.ranking.results import Results, mean_of, on_shared_tasks, task_means
from harness.stats.effects import Floats
from harness.stats.interval import Interval


@dataclass(frozen=True)
class Step:
    """The move to an arm from the best cheaper one of the front, as observed on the tasks that both ran.

    Each figure is a range, whose ends differ only if some grades or spend are unknown.
    """

    start: str
    tasks: int
    gain: Interval
    """The further share of tasks resolved, or the further score."""
    extra_cost: Interval
    """For each run."""
    cost_per_extra_resolved: Interval | None
    """None unless something was gained, whatever the unknown grades were."""


@dataclass(frozen=True)
class FrontArm:
    """An arm of the front. It has no step if it is the cheapest, or if nothing limits its unknown spend."""

    arm: str
    step: Step | None


def front_of(unbeaten: Mapping[str, Results]) -> list[FrontArm]:
    front = []
    start: str | None = None
    for arm in cheapest_first(unbeaten):
        step = None if start is None else _step(start, unbeaten[start], unbeaten[arm])
        front.append(FrontArm(arm, step))
        if start is None or (step and step.cost_per_extra_resolved):
            start = arm
    return front


def _step(start: str, cheaper: Results, dearer: Results) -> Step | None:
    cheaper, dearer = on_shared_tasks(cheaper, dearer)
    gain = _means(
        task_means(dearer.grades.low) - task_means(cheaper.grades.high),
        task_means(dearer.grades.high) - task_means(cheaper.grades.low),
    )
    extra = _means(dearer.costs.low - cheaper.costs.high, dearer.costs.high - cheaper.costs.low)
    if gain is None or extra is None or extra.high < 0:
        return None
    price = Interval(max(extra.low, 0) / gain.high, extra.high / gain.low) if gain.low > 0 else None
    return Step(start, cheaper.tasks, gain, extra, price)


def _means(least: Floats, most: Floats) -> Interval | None:
    """Return the range of a mean, or None if it has no values or no limit."""
    low = mean_of(least)
    high = mean_of(most)
    if low is None or high is None or math.isinf(high - low):
        return None
    # Thirds of a task that cancel must not leave a tiny gain at a vast price.
    return Interval(round(low, 12), round(high, 12))
