"""Sizes a trial with planned looks, by simulating it with one run per task and a yes/no grade."""

from typing import NamedTuple

import numpy as np

from harness.stats.effects import binary_interval_is_below
from harness.stats.looks import look_alphas, look_sizes
from harness.stats.outlook import FEWEST_TASKS_TO_GIVE_UP, Leads
from harness.stats.power import MOST_PAIRS, fewest

_TRIALS = 8000
"""This many seeded trials give the power to about half a point."""


class Question(NamedTuple):
    """A claim about the effect, and the truth that is supposed."""

    discordance: float
    min_effect: float
    effect: float
    alpha: float
    give_up_below: float


class EarlySize(NamedTuple):
    max_pairs: int
    expected_pairs: int


def size_with_looks(question: Question, power: float, fixed_pairs: int) -> EarlySize | None:
    """Return the size that gives the right verdict with chance `power`, as `fixed_pairs` does without looks."""
    step = max(1, fixed_pairs // 200)

    def size(steps: int) -> int:
        return fixed_pairs + (steps - 1) * step

    most_steps = (MOST_PAIRS - fixed_pairs) // step + 1
    steps = fewest(lambda steps: simulate_looks(question, size(steps))[0] >= power, most_steps)
    if steps is None:
        return None
    return EarlySize(size(steps), round(simulate_looks(question, size(steps))[1]))


def simulate_looks(question: Question, pairs: int) -> tuple[float, float]:
    """Return the share of trials of at most `pairs` that give the right verdict, and their mean length."""
    discordance, margin, effect, alpha, give_up_below = question
    random = np.random.default_rng(1)
    shares = np.clip([(discordance - effect) / 2, (discordance + effect) / 2, 1 - discordance], 0, 1)
    sizes = look_sizes(pairs)
    levels = look_alphas(sizes, alpha)
    counts = np.zeros((_TRIALS, 3))  # Each row is a trial that is still going: its losses, gains and ties.
    right = 0
    pairs_run = 0
    for before, size, level in zip((0, *sizes), sizes, levels, strict=False):
        pairs_run += len(counts) * (size - before)
        counts = counts + random.multinomial(size - before, shares, len(counts))
        losses, gains, _ = counts.T
        refuted = binary_interval_is_below(losses, gains, size, margin, level)
        supported = binary_interval_is_below(gains, losses, size, -margin, level)
        right += int((supported if effect > margin else refuted).sum())
        going = ~(supported | refuted)
        if FEWEST_TASKS_TO_GIVE_UP <= size < pairs:
            mean = (gains - losses) / size
            leads = Leads(size, mean - margin, (gains + losses) / size - mean**2, 1 + margin, 1 - margin)
            going &= leads.chances(pairs / size, levels[-1], sequential=False).either >= give_up_below
        counts = counts[going]
    return right / _TRIALS, pairs_run / _TRIALS
