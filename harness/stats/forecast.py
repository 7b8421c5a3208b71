"""Forecasts what further tasks will take in all, from a sample of tasks like them."""

import math
from collections.abc import Sequence

import numpy as np

from harness.stats.interval import Interval

RANGE_LEVEL = 0.9
FEWEST_PILOT_TASKS = 2


def range_around(likely: float, sample: Sequence[float], further_tasks: float) -> Interval:
    """Return the range of a total over `further_tasks`, whose `likely` value is in proportion to the sample's mean.

    It is a t prediction interval on the log scale, so it allows for the luck of both the sample and the further
    tasks. Costs are skewed, and a small sample tends to lack the dearest, so the upper end also allows for one
    more task at three times the dearest seen.
    """
    from scipy.special import stdtrit  # Imported here because scipy is slow to load.

    values = np.asarray(sample, dtype=float)
    if not values.any():
        return Interval(likely, likely)

    def factor(seen: Sequence[float]) -> float:
        spread = float(np.std(seen, ddof=1) / np.mean(seen)) * math.sqrt(1 / len(seen) + 1 / further_tasks)
        return math.exp(float(stdtrit(len(seen) - 1, (1 + RANGE_LEVEL) / 2)) * spread)

    with_dearer = [*sample, 3 * max(sample)]
    return Interval(likely / factor(sample), likely * max(factor(sample), factor(with_dearer)))


def time_to_finish(durations: Sequence[float], jobs: int, at_once: int) -> float:
    """Return the mean time for `jobs` like those in `durations`, if each starts as soon as a place is free.

    All places are busy until the last job starts, and then the slowest of those under way sets the end.
    """
    places = min(jobs, at_once)
    ordered = np.sort(durations)
    chance_of_slowest = np.diff(np.linspace(0, 1, len(ordered) + 1) ** places)
    return float((jobs - places) * ordered.mean() / places + ordered @ chance_of_slowest)
