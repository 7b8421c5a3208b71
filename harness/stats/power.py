"""Computes how many pairs a question needs, with one run per task and a yes/no grade.

Discordance is the share of tasks that exactly one arm solves. It is never less than the effect's size.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from harness.stats.effects import Floats, binary_interval_is_below, highest_mean

USUAL_POWER = 0.8
MOST_PAIRS = 1_000_000
"""The search for a sample size gives up at this number."""

_Event = Callable[[Floats, Floats], NDArray[np.bool_]]


def pairs_to_detect(
    discordance: float, effect: float, power: float = USUAL_POWER, alpha: float = 0.05
) -> int | None:
    """Return the pairs that the sign test needs to tell `effect` from zero, or None if no number will do."""
    from scipy.special import betainc  # Imported here because scipy is slow to load.

    def rejects(losses: Floats, gains: Floats) -> NDArray[np.bool_]:
        return (losses > gains) & (2 * betainc(losses, gains + 1, 0.5) <= alpha)

    return fewest(lambda pairs: _chance(rejects, pairs, discordance, -abs(effect)) >= power)


def pairs_to_decide(
    discordance: float,
    min_effect: float,
    expected_effect: float,
    power: float = USUAL_POWER,
    alpha: float = 0.05,
) -> int | None:
    """Return the pairs needed for the right verdict with probability `power`, or None if none will do."""
    if math.isclose(expected_effect, min_effect, abs_tol=1e-9):
        return None
    return fewest(
        lambda pairs: chance_to_decide(pairs, discordance, min_effect, expected_effect, alpha) >= power
    )


def chance_to_decide(
    pairs: int, discordance: float, min_effect: float, expected_effect: float, alpha: float = 0.05
) -> float:
    """Return the exact probability that the interval lies wholly on the true side of `min_effect`."""
    if expected_effect > min_effect:  # to support a claim is to refute its mirror image
        min_effect = -min_effect
        expected_effect = -expected_effect

    def refutes(losses: Floats, gains: Floats) -> NDArray[np.bool_]:
        return binary_interval_is_below(losses, gains, pairs, min_effect, alpha)

    return _chance(refutes, pairs, discordance, expected_effect)


def more_tasks_to_settle(differences: Sequence[float], min_effect: float, alpha: float) -> int | None:
    """Estimate how many more tasks like these give a verdict four times in five, or None if none would."""
    if not len(differences):
        return None
    values = np.sort(np.asarray(differences, dtype=float))
    if values.mean() > min_effect:
        values = -values[::-1]
        min_effect = -min_effect
    sampling_margin = NormalDist().inv_cdf(USUAL_POWER) * float(values.std())

    def settles(more: int) -> bool:
        tasks = len(values) + more
        return (
            highest_mean(values, alpha, copies=tasks / len(values)) + sampling_margin / math.sqrt(tasks)
            < min_effect
        )

    return fewest(settles)


def _chance(happens: _Event, pairs: int, discordance: float, effect: float) -> float:
    """Return the probability of an event that is a function of (losses, gains).

    The event must never become true when a loss turns into a gain.
    """
    from scipy.special import bdtr  # Imported here because scipy is slow to load.

    reach = 7 * math.sqrt(pairs * discordance * (1 - discordance)) + 7
    middle = pairs * discordance
    discordant = np.arange(max(0, int(middle - reach)), min(pairs, int(middle + reach)) + 1)
    chances = np.diff(bdtr(discordant, pairs, discordance), prepend=0.0)
    # For each number of discordant pairs, bisect for the most gains with which it still happens.
    most = np.full_like(discordant, -1)
    too_many = discordant + 1
    while np.any(too_many - most > 1):
        unresolved = too_many - most > 1
        gains = np.maximum((most + too_many) // 2, 0)
        holds = happens((discordant - gains).astype(float), gains.astype(float))
        most = np.where(unresolved & holds, gains, most)
        too_many = np.where(unresolved & ~holds, gains, too_many)
    gain_share = min(1.0, max(0.0, (1 + effect / discordance) / 2)) if discordance else 0.5
    return float(chances @ np.where(most < 0, 0.0, bdtr(np.maximum(most, 0), discordant, gain_share)))


def fewest(suffices: Callable[[int], bool], most: int = MOST_PAIRS) -> int | None:
    """Find a number that suffices where one fewer does not, or None if `most` does not suffice."""
    too_few = 0
    enough = 1
    while not suffices(enough):
        if enough == most:
            return None
        too_few = enough
        enough = min(4 * enough, most)
    return bisect.bisect_left(range(enough), True, lo=too_few + 1, key=suffices)
