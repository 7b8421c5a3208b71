"""Measures the candidate's cost over the baseline's. It uses pairs, so both sums cover the same work."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from harness.analysis.cost.cut_short import any_cut_short, as_if_finished
from harness.analysis.pairs import Pair
from harness.analysis.runs import Cost
from harness.ledger.tally import Tally
from harness.stats.cost_bound import PairedCosts, lowest_limit, proven_cap
from harness.stats.interval import Interval
from harness.stats.ratios import ratio_interval, ratio_sequence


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
    """The interval that a verdict uses. It allows for any value of the unknown spend, and for the rest of each
    run that the endpoint cut short, so its upper end may be infinite.
    """
    without_sub_agents: float | None
    """The token ratio of main agents alone. It is given only when `value` is known and differs from it."""


def shown_at_most(
    units: list[list[Pair]], cost: Cost, limit: float, alpha: float, *, sequential: bool
) -> float | None:
    """Return the cap on the candidate's runs up to which it is shown to cost at most `limit` times the baseline.

    It is None if that is not shown. Unknown spend counts against the candidate. The chance of a false showing is at
    most alpha/2, at one look or, if `sequential`, over any number. Each of `units` is a task's pairs.
    """
    costs = worst_case(units, cost)
    return proven_cap(costs, limit, alpha, sequential=sequential) if costs else None


def swapped(units: list[list[Pair]]) -> list[list[Pair]]:
    """Exchange the arms. The candidate costs over L times the baseline if the baseline costs under 1/L times it."""
    return [[Pair(pair.candidate, pair.baseline) for pair in unit] for unit in units]


def worst_case(units: list[list[Pair]], cost: Cost) -> PairedCosts | None:
    """Return each run's cost with unknown spend taken against the candidate, or None if nothing limits that."""
    units = as_if_finished(units)
    if any(pair.candidate.cost(cost).high is None for unit in units for pair in unit):
        return None
    return paired_costs(units, cost, lambda tally: tally.high or tally.known)


def paired_costs(units: list[list[Pair]], cost: Cost, of_candidate: Callable[[Tally], float]) -> PairedCosts:
    """Return the known cost of each of the baseline's runs, and what `of_candidate` makes of the candidate's."""
    return PairedCosts.of(
        [[pair.baseline.cost(cost).known for pair in unit] for unit in units],
        [[of_candidate(pair.candidate.cost(cost)) for pair in unit] for unit in units],
    )


def capped_interval(units: list[list[Pair]], cost: Cost, alpha: float, *, sequential: bool) -> Interval:
    """Return the ratios that `shown_at_most` leaves open, from either side."""

    def highest(arms: list[list[Pair]]) -> float:
        costs = worst_case(arms, cost)
        return lowest_limit(costs, alpha, sequential=sequential) if costs else math.inf

    return Interval(1 / highest(swapped(units)), highest(units))


def measure_ratio(
    units: list[list[Pair]], cost: Cost, alpha: float, *, sequential: bool, capped: bool = False
) -> Ratio:
    """Measure one cost ratio. Each of `units` is a group of pairs that is independent of the others.

    If `capped`, the interval that a verdict uses is the `capped_interval`.
    """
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
    any_case = Interval(best.low if best else 0.0, worst.high if worst else math.inf)
    if capped:
        any_case = capped_interval(units, cost, alpha, sequential=sequential)
    elif any_cut_short(units):
        any_case = measure_ratio(as_if_finished(units), cost, alpha, sequential=sequential).any_case
    low = quotient(candidate.known, baseline.high)
    high = quotient(candidate.high, baseline.known)
    return Ratio(
        value=value,
        pairs=sum(map(len, units)),
        baseline=baseline,
        candidate=candidate,
        interval=None if unknown else best,
        bound=Interval(low, high) if unknown and low is not None and high is not None else None,
        any_case=any_case,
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
