"""One arm's own quality and cost, and the share that it resolves within each allowance for a run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from harness.analysis.ranking.results import Bounds, Results, mean_of, present, task_means
from harness.analysis.ranking.standard import Standard
from harness.stats.effects import Floats, bounded_mean_interval, effect_sequence
from harness.stats.interval import Interval
from harness.stats.ratios import ratio_interval, ratio_sequence

_ROUND_DIGITS = (1, 2, 5)
_MOST_ALLOWANCES = 12


@dataclass(frozen=True)
class Estimate:
    """A mean, which is None if part of it is unknown, and an interval that holds whatever that part was."""

    value: float | None
    interval: Interval


@dataclass(frozen=True)
class WithinSpend:
    """The share of an arm's runs that were resolved for at most `allowed`. Unknowns make it a range."""

    allowed: float
    low: float
    high: float


def quality_of(results: Results, standard: Standard) -> Estimate:
    """Estimate an arm's mean grade over tasks."""
    interval_of = effect_sequence if standard.sequential else bounded_mean_interval

    def interval(grades: Floats) -> Interval:
        # Those intervals are for values from -1 to 1.
        found = interval_of((2 * present(task_means(grades)) - 1).tolist(), standard.alpha)
        return Interval((found.low + 1) / 2, (found.high + 1) / 2)

    grades = results.grades
    return Estimate(_known_mean(grades), Interval(interval(grades.low).low, interval(grades.high).high))


def cost_of(results: Results, standard: Standard) -> Estimate:
    """Estimate what one of an arm's runs costs, as the ratio of its spend to its number of runs."""
    interval_of = ratio_sequence if standard.sequential else ratio_interval
    costs = results.costs
    runs = (~np.isnan(costs.low)).sum(axis=1).tolist()

    def interval(spend: Floats) -> Interval:
        totals = np.nansum(spend, axis=1)
        found = interval_of(runs, totals.tolist(), standard.alpha) if np.isfinite(totals).all() else None
        return found or Interval(0.0, math.inf)

    value = mean_of(costs.low) if costs.known else None
    return Estimate(value, Interval(interval(costs.low).low, interval(costs.high).high))


def _known_mean(grades: Bounds) -> float | None:
    return mean_of(task_means(grades.low)) if grades.known else None


def allowances(arms: Iterable[Results]) -> list[float]:
    """Return round amounts to allow a run, from the cheapest arm's median to the dearest run of all."""
    spends = [paid for results in arms if len(paid := results.costs.low[results.costs.low > 0])]
    if not spends:
        return []
    least = min(float(np.median(paid)) for paid in spends)
    most = max(float(paid.max()) for paid in spends)
    amounts = []
    for power in range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1):
        amounts += [float(f"{digit}e{power}") for digit in _ROUND_DIGITS]
    below = [amount for amount in amounts if least <= amount < most]
    enough = next((amount for amount in amounts if amount >= most), most)
    return [*below[: _MOST_ALLOWANCES - 1], enough]


def by_spend(results: Results, amounts: list[float]) -> list[WithinSpend]:
    """Count a run only if it was resolved within the amount. `results` must hold yes/no grades."""
    grades = results.grades
    costs = results.costs
    shares = []
    for allowed in amounts:
        low = mean_of(task_means(grades.low * (costs.high <= allowed)))
        high = mean_of(task_means(grades.high * (costs.low <= allowed)))
        if low is not None and high is not None:
            shares.append(WithinSpend(allowed, low, high))
    return shares
