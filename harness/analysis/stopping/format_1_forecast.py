"""Estimates how many more pairs an open claim needs, as the reports of ledger format 1 always have.

It takes the estimates for the truth. Later formats use `pairs_to_settle` in `forecasts.py`.
"""

import math
from typing import NamedTuple

from harness.analysis.cost.ratio import Ratio
from harness.analysis.effect import Effect, FilledGrades
from harness.analysis.pairs import Pair
from harness.analysis.verdict import findings_of, in_scope
from harness.config.tables import Claim
from harness.stats.power import more_tasks_to_settle
from harness.stats.ratios import FEWEST_TASKS, FEWEST_TASKS_TO_STOP

_MAX_EXTRA_TASKS = 100_000


class _Forecast(NamedTuple):
    """How an open part of a claim would be settled if further tasks were like those seen."""

    more_tasks: int | None
    fails: bool = False


def more_pairs(
    claim: Claim, tasks: list[list[Pair]], effect: Effect, ratio: Ratio, alpha: float
) -> int | None:
    """Return the further pairs that a verdict needs, or None if no number is likely to give one."""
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
