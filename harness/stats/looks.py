"""Planned looks: where they fall, and the level at which each reads its intervals.

The looks share the chance of a false verdict, as Lan and DeMets proposed: by a share t of the tasks, they have
spent t² of it. Each kind of false verdict is budgeted alone, and no credit is taken for giving up, so the
levels hold whatever else ends a trial or lets it go on.
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from harness.stats.effects import Floats

MOST_LOOKS = 10
FEWEST_TASKS_PER_LOOK = 5

_GRID_POINTS = 201
_LOWEST_Z = -6.0


def look_sizes(tasks: int) -> tuple[int, ...]:
    """Return the number of tasks that each look reads. They are evenly spaced, and the last reads all."""
    looks = max(1, min(MOST_LOOKS, tasks // FEWEST_TASKS_PER_LOOK))
    return tuple(math.ceil(tasks * look / looks) for look in range(1, looks + 1))


@lru_cache(maxsize=1024)
def look_alphas(sizes: tuple[int, ...], alpha: float) -> tuple[float, ...]:
    """Return each look's alpha, such that the chance of a miss on one side at any look is alpha/2.

    A later look reads the earlier tasks again, so the alphas sum to more than `alpha`. This follows the
    density of a normal random walk that has crossed no boundary yet, from one look to the next.
    """
    if len(sizes) == 1:
        return (alpha,)
    alphas = []
    places = np.zeros(1)
    chances = np.ones(1)
    before = 0.0
    for size in sizes:
        share = size / sizes[-1]
        step = math.sqrt(share - before)
        boundary = _boundary(places, chances, step, alpha / 2 * (share**2 - before**2))
        # Rounding keeps the level the same on every machine.
        alphas.append(float(f"{2 * NormalDist().cdf(-boundary / math.sqrt(share)):.4g}"))
        grid, weights = _simpson(_LOWEST_Z * math.sqrt(share), boundary)
        moves = np.exp(-(((grid[:, None] - places) / step) ** 2) / 2) / (step * math.sqrt(2 * math.pi))
        places = grid
        chances = weights * (moves * chances).sum(axis=1)
        before = share
    return tuple(alphas)


def _boundary(places: Floats, chances: Floats, step: float, spend: float) -> float:
    """Return the height that a walk from `places` passes in its next step with chance `spend`."""
    from scipy.special import ndtr  # Imported here because scipy is slow to load.

    low = 0.0
    high = 12.0
    for _ in range(32):
        middle = (low + high) / 2
        if (chances * ndtr((places - middle) / step)).sum() > spend:
            low = middle
        else:
            high = middle
    return high


def _simpson(low: float, high: float) -> tuple[Floats, Floats]:
    """Return the points and weights of Simpson's rule."""
    weights = np.where(np.arange(_GRID_POINTS) % 2, 4.0, 2.0)
    weights[[0, -1]] = 1.0
    return np.linspace(low, high, _GRID_POINTS), weights * (high - low) / (_GRID_POINTS - 1) / 3
