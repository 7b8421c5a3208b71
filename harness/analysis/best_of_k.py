"""What one agent would get for the team's money, from the baseline's own repeats."""

from dataclasses import dataclass
from math import comb, fsum
from statistics import fmean

from harness.analysis.pairs import Pair
from harness.analysis.runs import Metric

FEWEST_ATTEMPTS, MOST_ATTEMPTS = 2, 6


@dataclass(frozen=True)
class BestOfK:
    """Means over every k-subset of a task's repeats, and then over tasks."""

    k: int
    matched_k: int
    """The cost ratio, rounded. `k` is less if there are too few repeats."""
    tasks: int
    tasks_with_selector: int
    selected: float | None
    """The first attempt that passes the task's visible test. None if no task has one."""
    oracle: float
    """The best attempt by the hidden tests: an upper bound that no real selector reaches."""


def best_of_k(tasks: list[list[Pair]], metric: Metric, cost_ratio: float | None) -> BestOfK | None:
    """None without repeats, a known cost ratio and all of the baseline's grades."""
    if cost_ratio is None or not tasks or (repeats := min(map(len, tasks))) < FEWEST_ATTEMPTS:
        return None
    matched = min(max(int(cost_ratio + 0.5), FEWEST_ATTEMPTS), MOST_ATTEMPTS)
    k, attempts = min(matched, repeats), list[list[tuple[float, bool | None]]]()
    for task in tasks:
        attempts.append([])
        for run, _ in task:
            if (value := run.quality(metric)) is None or run.grade is None:
                return None
            attempts[-1].append((value, run.grade.visible_passed))
    with_selector = sum(any(passed is not None for _, passed in task) for task in attempts)
    return BestOfK(
        k=k,
        matched_k=matched,
        tasks=len(tasks),
        tasks_with_selector=with_selector,
        selected=fmean(_selected(task, k) for task in attempts) if with_selector else None,
        oracle=fmean(_best([value for value, _ in task], k) for task in attempts),
    )


def _selected(attempts: list[tuple[float, bool | None]], k: int) -> float:
    """Attempts come in no special order, so the first to pass is any of those that pass."""
    passing, failing = (
        [value for value, passed in attempts if bool(passed) == side] for side in (True, False)
    )
    if not (passing and failing):
        return fmean(passing or failing)
    none_passes = comb(len(failing), k) / comb(len(attempts), k)
    return (1 - none_passes) * fmean(passing) + none_passes * fmean(failing)


def _best(values: list[float], k: int) -> float:
    """A value is the best of the subsets that take their other k - 1 from below it."""
    return fsum(value * comb(below, k - 1) for below, value in enumerate(sorted(values))) / comb(
        len(values), k
    )
