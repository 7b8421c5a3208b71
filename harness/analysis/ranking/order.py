"""Puts arms in order. Two arms are only ever compared on the tasks that both ran."""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping
from itertools import permutations

import numpy as np

from harness.analysis.ranking.results import Results, on_shared_tasks, present, task_means

_CLEARLY_DEARER = 1.1
"""Spend orders arms of equal quality only past this ratio, so that a few stray tokens cannot swap two twins."""


def best_first(
    arms: Mapping[str, Results], lost_to: Mapping[str, list[str]], dropped: Container[str]
) -> list[str]:
    """Order arms by quality and then by cost, but never above one that they lost to. Dropped arms come last."""

    def is_behind(arm: Results, other: Results) -> bool:
        if _least_quality(arm) != _least_quality(other):
            return _least_quality(arm) < _least_quality(other)
        return _spend(arm) > _spend(other) * _CLEARLY_DEARER

    behind = _times_behind(arms, is_behind)
    waiting = sorted(arms, key=lambda arm: (arm in dropped, behind[arm], arm))
    order = []
    while waiting:
        free = (arm for arm in waiting if set(lost_to[arm]).isdisjoint(waiting))
        # Findings on different numbers of tasks could form a circle, and then no arm is free.
        chosen = next(free, waiting[0])
        order.append(chosen)
        waiting.remove(chosen)
    return order


def cheapest_first(arms: Mapping[str, Results]) -> list[str]:
    """Order arms by cost and then by quality."""

    def is_behind(arm: Results, other: Results) -> bool:
        return (_spend(arm), -_least_quality(arm)) > (_spend(other), -_least_quality(other))

    behind = _times_behind(arms, is_behind)
    return sorted(arms, key=lambda arm: (behind[arm], arm))


def _times_behind(arms: Mapping[str, Results], is_behind: Callable[[Results, Results], bool]) -> Counter[str]:
    """Count, for each arm, the others that it is behind on the tasks that the two share."""
    pairs = permutations(arms, 2)
    return Counter(arm for arm, other in pairs if is_behind(*on_shared_tasks(arms[arm], arms[other])))


def _least_quality(results: Results) -> float:
    """Return the sum of an arm's grades, rounded so that thirds of a task cannot break a tie."""
    return round(math.fsum(present(task_means(results.grades.low)).tolist()), 9)


def _spend(results: Results) -> float:
    """Return an arm's known spend, or infinity if nothing limits the rest."""
    if np.isinf(results.costs.high).any():
        return math.inf
    return math.fsum(present(results.costs.low).tolist())
