"""Proves a limit on a cost ratio for runs up to a cap, which bounds the runaways that a trial did not see.

For "the candidate costs at most `limit` times the baseline", each task has an excess: the candidate's cost minus
`limit` times the baseline's. If no run of the candidate costs more than a cap, no excess does, so the mean excess
can be tested as any bounded mean is. The higher the cap, the more tasks that takes. The baseline needs no cap,
since its runaways only help the claim. To prove the opposite, swap the arms and invert the limit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.stats.effects import Floats, critical_z
from harness.stats.ratios import FEWEST_TASKS, FEWEST_TASKS_TO_STOP

# The fractions of wealth that a sequential test bets on each task. The cap is far above most excesses, so
# large bets do best.
_STAKES = np.array([0.2, 0.5, 0.8, 0.99])[:, None]
_STEPS = 22
_HIGHEST_LIMIT = 1e6


@dataclass(frozen=True)
class PairedCosts:
    """What each run of two arms cost, with a row for each independent task and a column for each repeat."""

    baseline: Floats
    candidate: Floats

    @classmethod
    def of(cls, baseline: Sequence[Sequence[float]], candidate: Sequence[Sequence[float]]) -> "PairedCosts":
        """Take each arm's costs by task. A task with fewer repeats is filled with zeros, so it weighs less."""
        repeats = max(map(len, baseline), default=1)

        def table(tasks: Sequence[Sequence[float]]) -> Floats:
            rows = [[*runs, *[0.0] * (repeats - len(runs))] for runs in tasks]
            return np.array(rows, dtype=float).reshape(-1, repeats)

        return cls(table(baseline), table(candidate))


def proven_cap(costs: PairedCosts, limit: float, alpha: float, *, sequential: bool) -> float | None:
    """Return the highest cap on the candidate's runs under which it is shown to cost at most `limit` times as much.

    It is None if that cap would be below the candidate's dearest run. The chance of a false proof is at most
    alpha/2. If `sequential`, that holds though the costs are read after every task.
    """
    # Sorting makes the sums the same in any order of tasks.
    excess = np.sort((costs.candidate - limit * costs.baseline).mean(axis=1))
    if len(excess) < (FEWEST_TASKS_TO_STOP if sequential else FEWEST_TASKS) or excess.sum() >= 0:
        return None
    # Caps are worked out as multiples of the dearest run. A candidate that costs nothing needs another unit.
    dearest = float(costs.candidate.max() or -excess[0] * 1e-6)
    if -excess.sum() <= dearest:  # One more run like the dearest would undo the whole saving.
        return None
    highest_cap = _highest_by_betting if sequential else _highest_by_gaffke
    multiple = highest_cap(excess / dearest, alpha)
    return multiple * dearest if multiple >= 1 else None


def lowest_limit(costs: PairedCosts, alpha: float, *, sequential: bool) -> float:
    """Return the lowest limit for which there is a `proven_cap`, or infinity if there is none."""

    def is_proven(limit: float) -> bool:
        return proven_cap(costs, limit, alpha, sequential=sequential) is not None

    if not is_proven(_HIGHEST_LIMIT):
        return math.inf
    return _edge(is_proven, inside=_HIGHEST_LIMIT, outside=1 / _HIGHEST_LIMIT)


def cap_that_would_prove(costs: PairedCosts, limit: float, alpha: float, *, sequential: bool) -> float | None:
    """Return the highest cap at which the limit would be proven, had it cut the candidate's dearest runs short.

    It is None if that would cut more than a tenth of the runs, since the arm would then no longer be the same.
    """

    def is_proven(cap: float) -> bool:
        capped = PairedCosts(costs.baseline, np.minimum(costs.candidate, cap))
        return proven_cap(capped, limit, alpha, sequential=sequential) is not None

    runs = np.sort(costs.candidate[costs.candidate > 0])
    if not len(runs):
        return None
    lowest = float(runs[-1 - len(runs) // 10])
    return _edge(is_proven, inside=lowest, outside=float(runs[-1])) if is_proven(lowest) else None


def _highest_by_gaffke(excess: Floats, alpha: float) -> float:
    """Return the cap at which Gaffke's upper bound on the mean excess is zero, or a number under 1.

    That is the alpha/2 quantile of -sum(e * excess) / e0, where each e is a standard exponential. It is
    found by saddlepoint (r*), which needs no seed. As the tilt rises, the cap falls and its z-score rises.
    """
    goal = critical_z(alpha)

    def cap_and_z(tilt: float) -> tuple[float, float]:
        tilted = excess / (1 - tilt * excess)
        saving = -float(tilted.sum())  # At the saddlepoint, the imagined task's tilted excess cancels this.
        if saving <= 0:
            return 0.0, math.inf
        cap = saving / (1 + tilt * saving)
        r_squared = 2 * (float(np.log1p(-tilt * excess).sum()) - math.log1p(tilt * saving))
        if r_squared < 1e-6:  # Rounding would swamp r* here.
            return cap, 0.0
        r = math.sqrt(r_squared)
        u = tilt * math.sqrt(float(tilted @ tilted) + saving**2)
        return cap, r + math.log(u / r) / r

    # The tilt is under 1 / cap, and the cap under the whole saving, which gives the range to search.
    least_tilt = -1e-3 / float(excess.sum())
    tilt = _edge(lambda tilt: cap_and_z(tilt)[1] >= goal, inside=1.0, outside=least_tilt)
    return 0.0 if tilt == 1 else cap_and_z(tilt)[0]


def _highest_by_betting(excess: Floats, alpha: float) -> float:
    """Return the highest cap at which bets on a saving multiply wealth by 2/alpha, or 0 if 1 is too high."""
    goal = math.log(len(_STAKES) * 2 / alpha)

    def wins(cap: float) -> bool:
        log_wealth = np.log1p(-_STAKES * excess / cap).sum(axis=1)
        return bool(np.logaddexp.reduce(log_wealth) >= goal)

    return _edge(wins, inside=1.0, outside=-float(excess.sum())) if wins(1.0) else 0.0


def _edge(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """Bisect between two positive numbers, on the log scale. Return the nearest to `outside` that holds."""
    for _ in range(_STEPS):
        middle = math.sqrt(inside * outside)
        if holds(middle):
            inside = middle
        else:
            outside = middle
    return inside
