"""Measures the candidate's cost over the baseline's. It uses pairs, so both sums cover the same work."""

import math
from dataclasses import dataclass

from harness.analysis.pairs import Pair
from harness.analysis.runs import Cost
from harness.ledger.tally import Tally
from harness.stats.interval import Interval
from harness.stats.ratios import ratio_interval, ratio_sequence

COSTS: tuple[Cost, ...] = ("tokens", "wall_seconds", "cost_usd")


@dataclass(frozen=True)
class Ratio:
    """The candidate's total cost divided by the baseline's, with the two totals and its uncertainty."""

    value: float | None
    pairs: int
    baseline: Tally
    candidate: Tally
    interval: Interval | None
    bound: Interval | None
    """Where an unknown `value` must lie, if the unknown spend is limited."""
    any_case: Interval
    """The interval that a verdict uses. It allows for any value of the unknown spend, so its upper end may
    be infinite.
    """
    without_sub_agents: float | None
    """The token ratio of main agents alone. It is given only when `value` is known and differs from it."""


def measure_ratio(units: list[list[Pair]], cost: Cost, alpha: float, *, sequential: bool) -> Ratio:
    """Measure one cost ratio. Each of `units` is a group of pairs that is independent of the others."""
    baseline_costs = [Tally.sum(pair.baseline.cost(cost) for pair in unit) for unit in units]
    candidate_costs = [Tally.sum(pair.candidate.cost(cost) for pair in unit) for unit in units]
    baseline = Tally.sum(baseline_costs)
    candidate = Tally.sum(candidate_costs)
    value = quotient(candidate.total, baseline.total)
    interval_of = ratio_sequence if sequential else ratio_interval

    def estimate(denominators: list[float | None], numerators: list[float | None]) -> Interval | None:
        known_denominators = [amount for amount in denominators if amount is not None]
        known_numerators = [amount for amount in numerators if amount is not None]
        if len(known_denominators) < len(units) or len(known_numerators) < len(units):
            return None
        return interval_of(known_denominators, known_numerators, alpha)

    # Unknown spend is taken first in the candidate's favour, and then against it.
    unknown = baseline.missing or candidate.missing
    best = estimate([tally.high for tally in baseline_costs], [tally.known for tally in candidate_costs])
    worst = best
    if unknown:
        worst = estimate([tally.known for tally in baseline_costs], [tally.high for tally in candidate_costs])
    low = quotient(candidate.known, baseline.high)
    high = quotient(candidate.high, baseline.known)
    return Ratio(
        value=value,
        pairs=sum(map(len, units)),
        baseline=baseline,
        candidate=candidate,
        interval=None if unknown else best,
        bound=Interval(low, high) if unknown and low is not None and high is not None else None,
        any_case=Interval(best.low if best else 0.0, worst.high if worst else math.inf),
        without_sub_agents=_without_sub_agents(units, value) if cost == "tokens" else None,
    )


def quotient(numerator: float | None, denominator: float | None) -> float | None:
    """Divide, or return None if either number is unknown or the denominator is zero."""
    return numerator / denominator if numerator is not None and denominator else None


def _without_sub_agents(units: list[list[Pair]], value: float | None) -> float | None:
    pairs = [pair for unit in units for pair in unit]
    baseline = Tally.sum(pair.baseline.main_tokens for pair in pairs)
    candidate = Tally.sum(pair.candidate.main_tokens for pair in pairs)
    main_only = quotient(candidate.total, baseline.total)
    return None if value is None or main_only == value else main_only
