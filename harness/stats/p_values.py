"""P-values against no difference. The two-sided ones do not depend on the order of tasks or of arms."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from harness.stats.effects import Floats

_Task = tuple[tuple[float, ...], tuple[float, ...]]

_MOST_SPLITS = 4_000  # Up to this many relabellings of a task (seven repeats) are listed. More are sampled.
_EXACT_WORK = 500_000  # An exact test may form this many sums.
_SAMPLED_WORK = 10_000_000  # A sampled test aims to draw this many random numbers.
_FEWEST_DRAWS = 2_000
_MOST_DRAWS = 100_000
_TIE = 1e-9  # sums this close differ only by rounding


def sign_test(baseline_only: int, candidate_only: int) -> float:
    """Test exactly whether the tasks that only one arm solved split like tosses of a fair coin."""
    from scipy.special import betainc  # Imported here because scipy is slow to load.

    fewer, more = sorted((baseline_only, candidate_only))
    return 1.0 if more - fewer <= 1 else 2 * float(betainc(more, fewer + 1, 0.5))


def sign_flip_test(differences: Sequence[float], seed: int) -> float:
    """Return the share of ways to flip the tasks' signs that give a mean at least as far from zero."""
    untied = [difference for difference in differences if abs(difference) > _TIE]
    if len({round(abs(difference), 9) for difference in untied}) <= 1:
        gains = sum(difference > 0 for difference in untied)
        return sign_test(len(untied) - gains, gains)
    # Flipping a sign is swapping the two labels of a task with one run per arm.
    return within_tasks_test([[max(-d, 0.0)] for d in untied], [[max(d, 0.0)] for d in untied], seed)


def within_tasks_test(
    baseline: Sequence[Sequence[float]], candidate: Sequence[Sequence[float]], seed: int
) -> float:
    """Return the share of ways to relabel each task's runs that give an effect at least as far from zero."""
    tasks = _in_standard_form(baseline, candidate)
    observed = abs(math.fsum(sum(right) / len(right) - sum(left) / len(left) for left, right in tasks))
    if observed <= _TIE:
        return 1.0
    if exact := _all_sums(tasks):
        sums, chances = exact
        return min(1.0, float(chances[np.abs(sums) >= observed - _TIE].sum()))
    sums = _sampled_sums(tasks, seed)
    return (1 + int((np.abs(sums) >= observed - _TIE).sum())) / (1 + len(sums))


def holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's adjustment to a family of p-values, and return them in the order given."""
    adjusted = list(p_values)
    floor = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = floor
    return adjusted


def _in_standard_form(
    baseline: Sequence[Sequence[float]], candidate: Sequence[Sequence[float]]
) -> list[_Task]:
    """Keep the tasks whose runs vary, in a canonical order, so that one seed always gives one answer."""
    tasks = [
        (tuple(sorted(left)), tuple(sorted(right)))
        for left, right in zip(baseline, candidate, strict=True)
        if len({*left, *right}) > 1
    ]
    return min(sorted(tasks), sorted((right, left) for left, right in tasks))


@functools.cache
def _splits(first: int, second: int) -> Floats | None:
    """Return a row of weights for each way to split a task's runs between the arms, or None if too many."""
    if math.comb(first + second, first) > _MOST_SPLITS:
        return None
    runs = range(first + second)
    choices = itertools.combinations(runs, first)
    rows = []
    for chosen in choices:
        rows.append([-1 / first if run in chosen else 1 / second for run in runs])
    return np.array(rows)


def _all_sums(tasks: list[_Task]) -> tuple[Floats, Floats] | None:
    """Return every sum of relabelled differences with its probability, or None if that is too much work."""
    sums = np.zeros(1)
    chances = np.ones(1)
    work = 0
    for left, right in tasks:
        splits = _splits(len(left), len(right))
        if splits is None:
            return None
        steps, step_chances = _merged(splits @ (left + right), np.full(len(splits), 1 / len(splits)))
        work += len(sums) * len(steps)
        if work > _EXACT_WORK:
            return None
        sums, chances = _merged(np.add.outer(sums, steps).ravel(), np.outer(chances, step_chances).ravel())
    return sums, chances


def _merged(values: Floats, chances: Floats) -> tuple[Floats, Floats]:
    """Merge values that are equal but for rounding, adding their probabilities."""
    _, first, group = np.unique(values.round(11), return_index=True, return_inverse=True)
    return values[first], np.bincount(group, chances).astype(np.float64)


def _sampled_sums(tasks: list[_Task], seed: int) -> Floats:
    work = sum(len(left + right) if _splits(len(left), len(right)) is None else 1 for left, right in tasks)
    draws = min(_MOST_DRAWS, max(_FEWEST_DRAWS, _SAMPLED_WORK // work))
    random = np.random.default_rng(abs(seed))
    sums = np.zeros(draws)
    for left, right in tasks:
        splits = _splits(len(left), len(right))
        if splits is not None:
            sums += (splits @ (left + right))[random.integers(len(splits), size=draws)]
        else:
            shuffled = random.permuted(np.tile(left + right, (draws, 1)), axis=1)
            sums += shuffled[:, len(left) :].mean(axis=1) - shuffled[:, : len(left)].mean(axis=1)
    return sums


def fisher_p(hits: int, trials: int, control_hits: int, control_trials: int) -> float:
    """Return Fisher's exact one-sided p-value. It is written out because `scipy.stats` is slow to import."""

    def log_ways(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    shown = hits + control_hits
    every_way = log_ways(trials + control_trials, shown)
    return math.fsum(
        math.exp(log_ways(trials, k) + log_ways(control_trials, shown - k) - every_way)
        for k in range(hits, min(trials, shown) + 1)
    )
