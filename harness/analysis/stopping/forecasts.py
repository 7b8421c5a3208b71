"""What more tasks would do for an open claim: whether to give it up, how many would settle it, and which way."""

import math
from statistics import NormalDist, fmean
from typing import Literal

from harness.analysis.effect import Effect, FilledGrades
from harness.analysis.pairs import ByTask, gradeable_pairs
from harness.config.tables import Claim
from harness.stats.outlook import Chances, Leads
from harness.stats.power import USUAL_POWER, fewest
from harness.stats.ratios import FEWEST_TASKS_TO_STOP

Leaning = Literal["supported", "refuted"]

_MOST_MORE_TASKS = 100_000
_NEVER = Chances(holds=0.0, fails=0.0)


def chance_of_verdict(claim: Claim, pairs: ByTask, growth: float, alpha: float) -> float:
    """Forecast the chance of a verdict at level `alpha` from `growth` times these tasks.

    Missing grades are taken as would best help each verdict. They may yet be filled in, so they are no reason to
    give up.
    """
    hopeful = _effect_leads(claim, pairs, best=True).chances(growth, alpha, sequential=False)
    doubtful = _effect_leads(claim, pairs, best=False).chances(growth, alpha, sequential=False)
    parts = [Chances(hopeful.holds, doubtful.fails)]
    if claim.max_cost_ratio is not None:
        cost = _cost_leads(claim, pairs, claim.max_cost_ratio)
        parts.append(cost.chances(growth, alpha, sequential=False) if cost else _NEVER)
    return float(Chances.of_all(parts).either)


def pairs_to_settle(
    claim: Claim, pairs: ByTask, effect: Effect, alpha: float, cost_holds: bool, chance: float = USUAL_POWER
) -> int | None:
    """Return how many more pairs give that chance of a verdict, or None if these do not show that.

    A claim across tasks that is extended is read with confidence sequences, so this is the number that they need.
    """
    within = claim.scope == "within_tasks"
    gain = (
        _within_tasks_leads(claim, pairs, effect, alpha)
        if within
        else _effect_leads(claim, pairs, best=False)
    )
    if effect.missing_grades or gain is None or gain.mean == gain.variance == 0:
        return None
    parts = [gain]
    unchanging = []
    if claim.max_cost_ratio is not None:
        known = not any(
            run.cost(claim.cost).missing for task in pairs.values() for pair in task for run in pair
        )
        if known and (cost := _cost_leads(claim, pairs, claim.max_cost_ratio)):
            parts.append(cost)
        elif not cost_holds:
            unchanging.append(_NEVER)

    def suffices(more: int) -> bool:
        chances = [part.chances(1 + more / len(pairs), alpha, sequential=not within) for part in parts]
        if claim.max_cost_ratio is not None and not within and len(pairs) + more < FEWEST_TASKS_TO_STOP:
            chances[1:] = [_NEVER]  # So few tasks give the cost no confidence sequence.
        return bool(Chances.of_all(chances + unchanging).either >= chance)

    more = fewest(suffices, most=_MOST_MORE_TASKS)
    return None if more is None else math.ceil(more * fmean(map(len, pairs.values())))


def leaning(claim: Claim, effect: Effect, cost_ratio: float | None) -> Leaning | None:
    """Return the verdict that the estimates would give if they were the truth, or None if that is unknown."""
    leads = [None if effect.estimate is None else round(effect.estimate - claim.min_effect, 9)]
    if claim.max_cost_ratio is not None:
        leads.append(None if cost_ratio is None else round(claim.max_cost_ratio - cost_ratio, 9))
    if any(lead is not None and lead < 0 for lead in leads):
        return "refuted"
    return "supported" if all(leads) else None


def _effect_leads(claim: Claim, pairs: ByTask, *, best: bool) -> Leads:
    differences = FilledGrades.of(gradeable_pairs(pairs), claim.metric, best=best).differences
    margin = claim.min_effect
    return Leads.of([each - margin for each in differences], most_behind=1 + margin, most_ahead=1 - margin)


def _within_tasks_leads(claim: Claim, pairs: ByTask, effect: Effect, alpha: float) -> Leads | None:
    """Take the spread from the interval within tasks, which already allows for a contrary run."""
    if effect.within_tasks is None or effect.estimate is None:
        return None
    error = (effect.within_tasks.high - effect.within_tasks.low) / 2 / -NormalDist().inv_cdf(alpha / 2)
    mean = effect.estimate - claim.min_effect
    return Leads(len(pairs), mean, len(pairs) * error**2, most_behind=0.0, most_ahead=0.0)


def _cost_leads(claim: Claim, pairs: ByTask, limit: float) -> Leads | None:
    """Return each task's known spend under the limit, or None if no spend is known."""
    tasks = [
        [(pair.baseline.cost(claim.cost).known, pair.candidate.cost(claim.cost).known) for pair in task]
        for task in pairs.values()
    ]
    dearest_baseline = max(baseline for task in tasks for baseline, _ in task)
    dearest_candidate = max(candidate for task in tasks for _, candidate in task)
    if not (dearest_baseline or dearest_candidate):
        return None
    leads = [fmean(limit * baseline - candidate for baseline, candidate in task) for task in tasks]
    return Leads.of(
        leads,
        most_behind=dearest_candidate or dearest_baseline,
        most_ahead=limit * dearest_baseline or dearest_candidate,
    )
