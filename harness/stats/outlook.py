"""Forecasts whether more tasks would settle a claim. A forecast ends or sizes a trial, but never gives a verdict.

The chances are predictive: they average over all true values that the tasks seen leave open, from a flat prior.
Taking the estimate for the truth would promise too much, since an estimate that is near its limit is mostly luck.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from harness.stats.effects import Floats, critical_z

FEWEST_TASKS_TO_GIVE_UP = 20
"""Fewer tasks say too little about how much the tasks vary."""

_STAKES = (0.03, 0.9)
"""The least and the most that a confidence sequence bets on one task."""
_SPREAD_OF_BETS = 3.0
"""A sequence spreads its wealth over several stakes, so its best must win about this many times more."""

Numbers = float | Floats


class Chances(NamedTuple):
    """The chances that a claim, or one part of it, will be shown to hold and to fail."""

    holds: Numbers
    fails: Numbers

    @classmethod
    def of_all(cls, parts: Sequence["Chances"]) -> Self:
        """Combine parts, as if they were independent. All must hold, and any may fail."""
        holds: Numbers = 1.0
        none_fails: Numbers = 1.0
        for part in parts:
            holds = holds * part.holds
            none_fails = none_fails * (1 - part.fails)
        return cls(holds, 1 - none_fails)

    @property
    def either(self) -> Numbers:
        return self.holds + self.fails


@dataclass(frozen=True)
class Leads:
    """By how much the tasks seen are on the claim's side of a limit. The claim holds if the true mean is 0 or more.

    The mean and the variance may be arrays, with an entry for each of many trials.
    """

    tasks: int
    mean: Numbers
    variance: Numbers
    most_behind: float
    """How far one task can fall short of the limit."""
    most_ahead: float

    @classmethod
    def of(cls, leads: Sequence[float], most_behind: float, most_ahead: float) -> Self:
        mean = fmean(leads)
        variance = fmean((lead - mean) ** 2 for lead in leads)
        return cls(len(leads), mean, variance, most_behind, most_ahead)

    def chances(self, growth: float, alpha: float, *, sequential: bool) -> Chances:
        """Forecast what an interval shows once there are `growth` times the tasks, those seen included."""
        from scipy.special import ndtr  # Imported here because scipy is slow to load.

        # A quarter of a task at each extreme keeps a run of ties from looking like certainty.
        variance = self.variance + (self.most_behind**2 + self.most_ahead**2) / 4 / self.tasks
        drift = np.sqrt(variance / self.tasks * (1 - 1 / growth)) + 1e-12
        reach = _reach_of_sequence if sequential else _reach_of_interval
        tasks = self.tasks * growth
        return Chances(
            holds=ndtr((self.mean - reach(variance, tasks, self.most_behind, alpha)) / drift),
            fails=ndtr((-self.mean - reach(variance, tasks, self.most_ahead, alpha)) / drift),
        )


def _reach_of_interval(variance: Numbers, tasks: float, extreme: float, alpha: float) -> Numbers:
    """Approximate how far Gaffke's interval reaches from the estimate, towards its imagined `extreme` task."""
    z = critical_z(alpha)
    reach: Numbers = (extreme + z * np.sqrt(tasks * variance + extreme**2)) / tasks
    return reach


def _reach_of_sequence(variance: Numbers, tasks: float, extreme: float, alpha: float) -> Numbers:
    """Approximate the same for a betting confidence sequence, by the growth of its best stake."""
    goal = math.log(_SPREAD_OF_BETS * 2 / alpha)
    stake = np.clip(extreme * np.sqrt(2 * goal / (tasks * variance)), *_STAKES)
    reach: Numbers = extreme * goal / (stake * tasks) + stake * variance / (2 * extreme)
    return reach
