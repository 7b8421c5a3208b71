"""Estimates what the baseline would score if it spent the candidate's cost on several attempts."""

from dataclasses import dataclass
from math import comb, fsum
from statistics import fmean

from harness.analysis.pairs import Pair
from harness.analysis.runs import Metric

FEWEST_ATTEMPTS = 2
MOST_ATTEMPTS = 6

_Attempt = tuple[float, bool | None]
"""An attempt's grade, and whether it passed the task's visible test."""


@dataclass(frozen=True)
class BestOfK:
    """The grade of the best of k attempts, averaged over every k of a task's repeats, then over tasks."""

    k: int
    matched_k: int
    """The cost ratio, rounded. `k` is smaller than this if there are too few repeats."""
    tasks: int
    tasks_with_selector: int
    selected: float | None
    """The first attempt that passes the task's visible test. None if no task has one."""
    oracle: float
    """The best attempt by the hidden tests: an upper bound that no real selector reaches."""


def best_of_k(tasks: list[list[Pair]], metric: Metric, cost_ratio: float | None) -> BestOfK | None:
    """Return the estimate, or None if repeats, the cost ratio or any baseline grade is missing."""
    if cost_ratio is None or not tasks:
        return None
    repeats = min(map(len, tasks))
    if repeats < FEWEST_ATTEMPTS:
        return None
    matched = min(max(int(cost_ratio + 0.5), FEWEST_ATTEMPTS), MOST_ATTEMPTS)
    k = min(matched, repeats)

    by_task: list[list[_Attempt]] = []
    with_selector = 0
    for task in tasks:
        attempts: list[_Attempt] = []
        for run, _ in task:
            value = run.quality(metric)
            if value is None or run.grade is None:
                return None
            attempts.append((value, run.grade.visible_passed))
        by_task.append(attempts)
        if any(passed is not None for _, passed in attempts):
            with_selector += 1
    return BestOfK(
        k=k,
        matched_k=matched,
        tasks=len(tasks),
        tasks_with_selector=with_selector,
        selected=fmean(_selected(attempts, k) for attempts in by_task) if with_selector else None,
        oracle=fmean(_best(attempts, k) for attempts in by_task),
    )


def _selected(attempts: list[_Attempt], k: int) -> float:
    """Return the expected grade of the first of k attempts to pass the visible test."""
    # Attempts have no special order, so each passing attempt is equally likely to be the first.
    passing = [value for value, passed in attempts if passed]
    failing = [value for value, passed in attempts if not passed]
    if not (passing and failing):
        return fmean(passing or failing)
    none_passes = comb(len(failing), k) / comb(len(attempts), k)
    return (1 - none_passes) * fmean(passing) + none_passes * fmean(failing)


def _best(attempts: list[_Attempt], k: int) -> float:
    """Return the expected highest grade among k attempts."""
    values = sorted(value for value, _ in attempts)
    # A value is the highest in each subset whose other k - 1 members rank below it.
    total = fsum(value * comb(rank, k - 1) for rank, value in enumerate(values))
    return total / comb(len(values), k)
