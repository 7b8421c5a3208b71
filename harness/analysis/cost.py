"""Cost: the candidate's over the baseline's, built from pairs so that both sums cover the same work."""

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
    value: float | None
    pairs: int
    baseline: Tally
    candidate: Tally
    interval: Interval | None
    bound: Interval | None
    """Where an unknown `value` must lie, if the unknown spend is limited."""
    any_case: Interval
    """What a verdict reads: `interval`, widened to whatever the unknown spend was. Its top may be infinite."""
    without_sub_agents: float | None
    """What `value` would be if sub-agents were forgotten. Only for tokens, and only beside a true value."""


def measure_ratio(units: list[list[Pair]], cost: Cost, alpha: float, *, sequential: bool) -> Ratio:
    """`units` are the independent groups of pairs."""
    baseline_costs, candidate_costs = (
        [Tally.sum(pair[side].cost(cost) for pair in unit) for unit in units] for side in (0, 1)
    )
    baseline, candidate = Tally.sum(baseline_costs), Tally.sum(candidate_costs)
    value = quotient(candidate.total, baseline.total)

    def estimate(denominator: list[float | None], numerator: list[float | None]) -> Interval | None:
        limited = [[one for one in side if one is not None] for side in (denominator, numerator)]
        if any(len(side) < len(units) for side in limited):
            return None
        return (ratio_sequence if sequential else ratio_interval)(limited[0], limited[1], alpha)

    best = worst = estimate([one.high for one in baseline_costs], [one.known for one in candidate_costs])
    if unknown := baseline.missing or candidate.missing:
        worst = estimate([one.known for one in baseline_costs], [one.high for one in candidate_costs])
    low, high = quotient(candidate.known, baseline.high), quotient(candidate.high, baseline.known)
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
    return numerator / denominator if numerator is not None and denominator else None


def _without_sub_agents(units: list[list[Pair]], value: float | None) -> float | None:
    baseline_costs, candidate_costs = (
        Tally.sum(pair[side].main_tokens for unit in units for pair in unit) for side in (0, 1)
    )
    main_only = quotient(candidate_costs.total, baseline_costs.total)
    return None if value is None or main_only == value else main_only
