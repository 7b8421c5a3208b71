"""Intervals for the effect: the mean over tasks of candidate minus baseline, each between -1 and 1.

Only one end of each is ever computed. The other is the same computation with the arms swapped, so
swapping them mirrors the interval exactly.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean

import numpy as np
from numpy.typing import NDArray

from harness.stats.interval import Interval

Floats = NDArray[np.float64]

FEWEST_REPEATS = 3

# The fractions of wealth that the confidence sequence bets on each task. Large bets settle a large
# effect in a few tasks, and small bets last long enough to settle a small one.
_STAKES = np.array([0.03, 0.08, 0.16, 0.27, 0.4, 0.55, 0.68, 0.8, 0.9])[:, None]


def binary_interval(baseline_only: int, candidate_only: int, pairs: int, alpha: float) -> Interval:
    """Return `bounded_mean_interval` for yes/no grades. It excludes zero when the sign test rejects."""
    ties = pairs - baseline_only - candidate_only
    return bounded_mean_interval([-1.0] * baseline_only + [0.0] * ties + [1.0] * candidate_only, alpha)


def bounded_mean_interval(differences: Sequence[float], alpha: float) -> Interval:
    """Return Gaffke's interval, which assumes no distribution. For two values it is Clopper-Pearson's."""
    values = np.asarray(differences, dtype=float)
    return Interval(0.0 - highest_mean(-values, alpha), highest_mean(values, alpha))


def highest_mean(differences: Floats, alpha: float, copies: float = 1.0) -> float:
    """Return the upper end of `bounded_mean_interval`, as if each task had been seen `copies` times.

    Add one task with the best possible difference, weight all tasks at random (uniformly over the
    simplex), and take the 1 - alpha/2 quantile of the weighted mean.
    """
    seen, times = np.unique(differences, return_counts=True)
    if not len(seen) or seen[0] >= 1 - 1e-6:
        return 1.0
    values = np.append(seen, 1.0)
    counts = np.append(times * copies, 1.0)
    z = critical_z(alpha)
    tilt = _bisect(lambda tilt: bool(_saddlepoint(values, counts, tilt)[1] >= z), steps=36)
    return 1.0 if tilt == 1 else round(float(_saddlepoint(values, counts, tilt)[0]), 9)


def binary_interval_is_below(
    baseline_only: Floats, candidate_only: Floats, pairs: int, effect: float, alpha: float
) -> NDArray[np.bool_]:
    """Say whether `binary_interval` lies below `effect`, for many outcomes at once, as planning needs."""
    losses = baseline_only
    ties = pairs - baseline_only - candidate_only
    gains = candidate_only + 1
    # With three values, the tilt that moves the mean to `effect` solves a quadratic.
    gap = effect * (pairs + 1) - (gains - losses)
    spread = losses * (1 + effect) + gains * (1 - effect)
    with np.errstate(all="ignore"):  # where the gap is not positive, the answer is no
        tilt = 2 * gap / (spread + np.sqrt(spread**2 + 4 * gap * effect * ties))
        values = np.array([-1.0, 0.0, 1.0])
        counts = np.stack([losses, ties, gains], axis=-1)
        return (gap > 1e-3) & (_saddlepoint(values, counts, tilt[..., None])[1] > critical_z(alpha))


def within_tasks_interval(
    baseline: Sequence[Sequence[float]], candidate: Sequence[Sequence[float]], alpha: float
) -> Interval | None:
    """Return Welch's interval from the spread of each task's repeats, or None with fewer than three.

    It allows for one more run that goes wholly the other way, since repeats that all agree would
    otherwise give it no width.
    """
    from scipy.special import stdtrit  # Imported here because scipy is slow to load.

    cells = [*baseline, *candidate]
    repeats = min(map(len, cells), default=0)
    if repeats < FEWEST_REPEATS:
        return None
    tasks = len(baseline)
    effect = math.fsum(fmean(c) - fmean(b) for b, c in zip(baseline, candidate, strict=True)) / tasks
    variances = [_variance_of_mean(cell) / tasks**2 for cell in cells]
    one_run = 1 / (tasks * repeats)
    variance = math.fsum(variances) + one_run**2
    welch_denominator = math.fsum(
        part**2 / (len(cell) - 1) for part, cell in zip(variances, cells, strict=True)
    )
    degrees_of_freedom = variance**2 / welch_denominator if welch_denominator else math.inf
    half_width = one_run + float(stdtrit(min(degrees_of_freedom, 1e9), 1 - alpha / 2)) * math.sqrt(variance)
    return Interval(max(-1.0, effect - half_width), min(1.0, effect + half_width))


def effect_sequence(differences_in_frozen_order: Sequence[float], alpha: float) -> Interval:
    """A betting confidence sequence: the chance that it ever misses, at any length, is at most alpha.

    An effect ruled out after some task stays ruled out, unless the estimate itself comes back to it.
    """
    values = np.asarray(differences_in_frozen_order, dtype=float)
    if not len(values):
        return Interval(-1.0, 1.0)
    return Interval(0.0 - _sequence_upper_end(-values, alpha), _sequence_upper_end(values, alpha))


def effect_is_above(differences: Floats, effect: float, alpha: float, *, sequential: bool) -> bool:
    """Say whether `effect_sequence`, or else `bounded_mean_interval`, lies above `effect`. This is far quicker."""
    if not len(differences) or differences.mean() <= effect:
        return False
    if sequential:
        return _rejection_test(-differences, alpha)((1 - effect) / 2)
    return -highest_mean(-differences, alpha) > effect


def _sequence_upper_end(differences: Floats, alpha: float) -> float:
    """Return the highest effect not yet rejected."""
    return max(2 * _bisect(_rejection_test(differences, alpha), steps=20) - 1, fmean(differences.tolist()))


def _rejection_test(differences: Floats, alpha: float) -> Callable[[float], bool]:
    """Return a test of the effect 2 * place - 1. Bets that multiply wealth by 2/alpha reject an effect."""
    shortfalls, order = np.unique(1 - differences, return_inverse=True)
    goal = len(_STAKES) * 2 / alpha

    def is_rejected(place: float) -> bool:
        fair_shortfall = 2 * (1 - place)
        returns = np.log1p(_STAKES * (shortfalls / fair_shortfall - 1))
        wealth = returns.take(order, axis=1).cumsum(axis=1)
        return bool(wealth.max() >= math.log(goal) or np.exp(wealth).sum(axis=0).max() >= goal)

    return is_rejected


def _saddlepoint(values: Floats, counts: Floats, tilt: float | Floats) -> tuple[Floats, Floats]:
    """Return a quantile of the randomly weighted mean, and its level as a z-score.

    Both rise with `tilt` in (0, 1). This is Barndorff-Nielsen's r*, which needs no seed and is far more
    accurate than sampling would be.
    """
    room = 1 - tilt * values
    mean = (counts * values / room).sum(-1, keepdims=True) / (counts / room).sum(-1, keepdims=True)
    pull = tilt * (values - mean) / room
    r = np.sqrt(-2 * (counts * np.log1p(pull)).sum(-1))
    u = np.sqrt((counts * pull**2).sum(-1))
    return mean[..., 0], r + np.log(u / r) / r


def _bisect(holds: Callable[[float], bool], steps: int) -> float:
    """Find the point in (0, 1] from which `holds` is true. Importing scipy's solvers would take longer."""
    low = 0.0
    high = 1.0
    for _ in range(steps):
        middle = (low + high) / 2
        if holds(middle):
            high = middle
        else:
            low = middle
    return high


def critical_z(alpha: float) -> float:
    """Return the z-score that leaves alpha/2 in each tail."""
    return -NormalDist().inv_cdf(alpha / 2)


def _variance_of_mean(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1) / len(values)
