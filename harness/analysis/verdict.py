"""Turns intervals into a verdict, and estimates how many more pairs an open claim needs."""

import math
from typing import Literal, NamedTuple

from harness.analysis.cost import Ratio
from harness.analysis.effect import Effect, FilledGrades, Inference
from harness.analysis.pairs import Pair
from harness.config.tables import Claim
from harness.stats.power import more_tasks_to_settle
from harness.stats.ratios import FEWEST_TASKS, FEWEST_TASKS_TO_STOP

Verdict = Literal["supported", "refuted", "inconclusive", "exploratory", "cannot_compare"]
ClaimStatus = Literal["holds", "fails", "open"]
Direction = Literal["better", "worse", "unclear"]

_MAX_EXTRA_TASKS = 100_000


def in_scope(effect: Effect, claim: Claim | None) -> Inference | None:
    """Return the interval that the claim is about. The default is the one across tasks."""
    return effect.within_tasks if claim and claim.scope == "within_tasks" else effect.across_tasks


def direction_of(interval: Inference | None) -> Direction:
    if interval is None:
        return "unclear"
    if interval.low > 0:
        return "better"
    if interval.high < 0:
        return "worse"
    return "unclear"


def findings_of(claim: Claim, effect: Effect, ratio: Ratio) -> dict[str, ClaimStatus]:
    """Decide each part of the claim. The intervals already allow for missing grades and unknown spend."""
    findings: dict[str, ClaimStatus] = {"effect": "open"}
    gain = in_scope(effect, claim)
    if gain:
        findings["effect"] = _status(holds=gain.low >= claim.min_effect, fails=gain.high < claim.min_effect)
    limit = claim.max_cost_ratio
    if limit is not None:
        findings["cost"] = _status(holds=ratio.any_case.high <= limit, fails=ratio.any_case.low > limit)
    return findings


def _status(*, holds: bool, fails: bool) -> ClaimStatus:
    if holds:
        return "holds"
    return "fails" if fails else "open"


def verdict_of(findings: dict[str, ClaimStatus]) -> Verdict:
    """A claim is refuted if any part fails, and supported only if every part holds."""
    if "fails" in findings.values():
        return "refuted"
    if "open" in findings.values():
        return "inconclusive"
    return "supported"


class _Forecast(NamedTuple):
    """How an open part of a claim would be settled if further tasks were like those seen."""

    more_tasks: int | None
    fails: bool = False


def more_pairs(
    claim: Claim, tasks: list[list[Pair]], effect: Effect, ratio: Ratio, alpha: float
) -> int | None:
    """Estimate the further pairs for a verdict as ledger format 1 did, by taking the estimates for the truth."""
    findings = findings_of(claim, effect, ratio)
    forecasts = []
    if findings["effect"] == "open":
        forecasts.append(_forecast_effect(claim, tasks, effect, alpha))
    if findings.get("cost") == "open":
        forecasts.append(_forecast_cost(claim, len(tasks), ratio))

    # One failing part refutes the claim, but supporting it takes every part.
    known = [part.more_tasks for part in forecasts if part.more_tasks is not None]
    refuting = [part.more_tasks for part in forecasts if part.fails and part.more_tasks is not None]
    if refuting:
        more_tasks = min(refuting)
    elif known and len(known) == len(forecasts):
        more_tasks = max(known)
    else:
        return None
    return max(1, math.ceil(more_tasks * sum(map(len, tasks)) / len(tasks)))


def _forecast_effect(claim: Claim, tasks: list[list[Pair]], effect: Effect, alpha: float) -> _Forecast:
    gain = in_scope(effect, claim)
    if effect.estimate is None or gain is None:
        return _Forecast(None)
    if claim.scope == "across_tasks" and claim.stop == "fixed":
        differences = FilledGrades.of(tasks, claim.metric, best=False).differences
        needed = more_tasks_to_settle(differences, claim.min_effect, alpha)
    else:
        needed = _tasks_to_exclude(len(tasks), effect.estimate, gain.low, gain.high, claim.min_effect)
    return _Forecast(needed, fails=effect.estimate < claim.min_effect)


def _forecast_cost(claim: Claim, tasks: int, ratio: Ratio) -> _Forecast:
    limit = claim.max_cost_ratio
    if ratio.value is None or limit is None:
        return _Forecast(None)
    if ratio.interval is None:
        # It takes at least enough tasks to compute an interval.
        fewest = FEWEST_TASKS_TO_STOP if claim.stop == "early" else FEWEST_TASKS
        return _Forecast(fewest - tasks if tasks < fewest else None)
    needed = _tasks_to_exclude(tasks, ratio.value, ratio.interval.low, ratio.interval.high, limit)
    return _Forecast(needed, fails=ratio.value > limit)


def _tasks_to_exclude(tasks: int, value: float, low: float, high: float, limit: float) -> int | None:
    """Estimate the extra tasks for an interval to exclude `limit`, if it shrinks with their square root."""
    if value == limit:
        return None
    reach = value - low if limit < value else high - value
    more = math.ceil(tasks * (reach / (value - limit)) ** 2) - tasks
    return more if more < _MAX_EXTRA_TASKS else None
