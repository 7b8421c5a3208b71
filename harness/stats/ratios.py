"""Intervals for a cost ratio: the candidate's total over the baseline's, from paired costs per task.

Costs have no useful ceiling: a budget is often fifty times the usual spend, and an interval that allowed
for every run to reach it would need hundreds of tasks. So these are approximate, and assume that the
tasks seen give a fair idea of the costly ones. docs/statistics.md has their measured coverage.
"""

import math
from collections.abc import Sequence

import numpy as np

from harness.stats.interval import Interval

FEWEST_TASKS = 5
FEWEST_TASKS_TO_STOP = 10

_RUNAWAY = 10  # the sequence allows for one unseen task that costs an arm this many times its mean
_MIXTURE_PRECISION = 4.0  # makes the sequence tightest at some tens of tasks


def ratio_interval(
    baseline_costs: Sequence[float], candidate_costs: Sequence[float], alpha: float
) -> Interval | None:
    """Return a jackknife t interval on the log scale, or None if too few tasks cost anything."""
    from scipy.special import stdtrit  # Imported here because scipy is slow to load.

    tasks = len(baseline_costs)
    if tasks < FEWEST_TASKS:
        return None
    return _around_ratio(baseline_costs, candidate_costs, float(stdtrit(tasks - 1, 1 - alpha / 2)))


def ratio_sequence(
    baseline_costs: Sequence[float], candidate_costs: Sequence[float], alpha: float
) -> Interval | None:
    """Return a `ratio_interval` that may be read after every task, using the sequential t-test's boundary."""
    tasks = len(baseline_costs)
    if tasks < FEWEST_TASKS_TO_STOP:
        return None
    # The boundary is where the t likelihood ratio, mixed over normal effect sizes, reaches 1/alpha.
    prior_share = _MIXTURE_PRECISION / (tasks + _MIXTURE_PRECISION)
    level = (alpha**2 * prior_share) ** (1 / tasks)
    if level <= prior_share:
        return None
    t = math.sqrt((tasks - 1) * (1 - level) / (level - prior_share))
    # A trial that may stop would otherwise tend to stop just before its first runaway.
    return _around_ratio(baseline_costs, candidate_costs, t, margin=math.log1p((_RUNAWAY - 1) / tasks))


def _around_ratio(
    baseline_costs: Sequence[float], candidate_costs: Sequence[float], t: float, margin: float = 0.0
) -> Interval | None:
    """Return the ratios within `t` standard errors plus a margin, on the log scale."""
    baseline = math.fsum(baseline_costs)
    candidate = math.fsum(candidate_costs)
    if baseline <= max(baseline_costs) or candidate <= max(candidate_costs):
        return None
    # This is how the log of the ratio changes when each task is left out.
    log_changes = np.log1p(-np.divide(candidate_costs, candidate)) - np.log1p(
        -np.divide(baseline_costs, baseline)
    )
    spread = log_changes - math.fsum(log_changes.tolist()) / len(log_changes)
    variance = math.fsum((spread**2).tolist()) * (len(log_changes) - 1) / len(log_changes)
    # Costs are skewed, so a sample tends to lack its costliest tasks. Allow for one more like the most
    # lopsided, pulling either way.
    one_task = float(np.abs(log_changes).max())
    factor = math.exp(min(margin + one_task + t * math.sqrt(variance + one_task**2), 100.0))
    return Interval(candidate / baseline / factor, candidate / baseline * factor)
