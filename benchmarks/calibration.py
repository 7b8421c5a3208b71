"""How often each interval covers the truth, in seeded simulated trials whose truth is known.

    python benchmarks/calibration.py [--trials N]

Prints the tables of docs/statistics.md, and exits with 1 if a promise in them is broken.
"""

import argparse
import bisect
import functools
import itertools
import sys
from dataclasses import dataclass

import numpy as np
from scipy import stats

from harness.stats.effects import (
    binary_interval,
    bounded_mean_interval,
    effect_sequence,
    within_tasks_interval,
)
from harness.stats.power import pairs_to_decide, pairs_to_detect
from harness.stats.ratios import FEWEST_TASKS_TO_STOP, ratio_interval, ratio_sequence

ALPHA = 0.05
LEAST_COVERAGE = 0.94
MOST_WIDTH = 1.5
SIZES = (10, 30, 200)
PLANS = [(0.3, 0.1, 0.3), (0.3, 0.1, 0.0), (0.4, 0.1, -0.3), (0.2, -0.1, 0.0)]


@dataclass(frozen=True)
class Population:
    """A mix of task kinds. Each is (share of tasks, baseline's mean score, candidate's mean score)."""

    kinds: list[tuple[float, float, float]]
    tests: int = 1
    """A score is the share of this many tests that pass, so with one it is yes or no."""

    @property
    def effect(self):
        return sum(share * (candidate - baseline) for share, baseline, candidate in self.kinds)

    def draw(self, random, tasks, repeats):
        """Each arm's scores by task and repeat, and the true effect on the tasks drawn."""
        kinds = np.array(self.kinds)
        means = kinds[random.choice(len(kinds), tasks, p=kinds[:, 0]), 1:].T
        baseline, candidate = random.binomial(self.tests, means[..., None], (2, tasks, repeats)) / self.tests
        return baseline, candidate, float(np.mean(means[1] - means[0]))


POPULATIONS = {
    "yes/no, evenly matched": Population([(0.3, 0.1, 0.1), (0.4, 0.5, 0.5), (0.3, 0.9, 0.9)]),
    "yes/no, candidate better": Population([(0.3, 0.05, 0.2), (0.4, 0.4, 0.7), (0.3, 0.9, 0.95)]),
    "yes/no, mostly tied": Population([(0.45, 0, 0), (0.43, 1, 1), (0.12, 0.05, 0.9)]),
    "scores, mostly tied": Population([(0.3, 0, 0), (0.5, 1, 1), (0.2, 0.2, 0.7)], tests=10),
    "scores, skewed": Population([(0.92, 0.8, 0.88), (0.08, 0.95, 0.02)], tests=20),
}


@dataclass(frozen=True)
class Costs:
    """Log-normal costs. Tasks vary in size, runs vary by `noise`, and a few candidate runs may cost far more."""

    noise: tuple[float, float]
    runaway_share: float = 0.0
    runaway_factor: float = 1.0

    @property
    def ratio(self):
        return 2 * (1 + self.runaway_share * (self.runaway_factor - 1))

    def draw(self, random, tasks):
        size, baseline, candidate = (random.lognormal(-(s**2) / 2, s, tasks) for s in (0.8, *self.noise))
        runaways = np.where(random.random(tasks) < self.runaway_share, self.runaway_factor, 1)
        return size * baseline, 2 * size * candidate * runaways


COSTS = {
    "steady": Costs((0.3, 0.3)),
    "noisy": Costs((0.5, 0.7)),
    "one arm far noisier": Costs((0.3, 1.0)),
}
RUNAWAY_COSTS = {
    "5% of runs cost 10×": Costs((0.3, 0.3), 0.05, 10),
    "2% of runs cost 50×": Costs((0.3, 0.3), 0.02, 50),
}


@dataclass(frozen=True)
class Record:
    coverage: float
    false_verdicts: float
    """For the claim that is most often misjudged: one whose margin is at the truth."""

    @classmethod
    def of(cls, intervals, truths):
        too_low = np.mean(np.array([interval.high for interval in intervals]) < truths)
        too_high = np.mean(np.array([interval.low for interval in intervals]) > truths)
        return cls(1 - too_low - too_high, max(too_low, too_high))

    @property
    def is_sound(self):
        return self.coverage >= LEAST_COVERAGE and self.false_verdicts <= ALPHA

    def __str__(self):
        return f"{self.coverage:.1%} ({self.false_verdicts:.1%})"


def _differences(population, tasks, repeats, trials):
    random = np.random.default_rng([1, tasks, repeats])
    draws = (population.draw(random, tasks, repeats) for _ in range(trials))
    return [(candidate - baseline).mean(axis=1) for baseline, candidate, _ in draws]


@functools.cache
def _fixed_interval(sorted_differences):
    return bounded_mean_interval(sorted_differences, ALPHA)


def across_tasks(population, tasks, repeats, trials):
    """Measure the fixed-size interval's coverage, and its mean width relative to a t interval."""
    samples = _differences(population, tasks, repeats, trials)
    intervals = [_fixed_interval(tuple(np.sort(sample))) for sample in samples]
    t_width = 2 * stats.t.ppf(1 - ALPHA / 2, tasks - 1) * stats.sem(samples, axis=1).mean()
    width = np.mean([interval.high - interval.low for interval in intervals])
    return Record.of(intervals, population.effect), width / t_width


def with_early_stopping(population, tasks, repeats, trials):
    """Measure the confidence sequence's coverage. Excluding the truth after any task counts as a miss."""
    intervals = []
    for sample in _differences(population, tasks, repeats, trials):
        # What is once excluded stays so while the estimate keeps away. So one look at the last time that
        # the estimate stood on each side of the truth finds every earlier miss.
        means = sample.cumsum() / np.arange(1, tasks + 1)
        sides = (means < population.effect, means > population.effect)
        looks = [
            effect_sequence(sample[: np.flatnonzero(side)[-1] + 1], ALPHA) for side in sides if side.any()
        ]
        intervals.append(_first_miss(looks or [effect_sequence(sample, ALPHA)], population.effect))
    return Record.of(intervals, population.effect)


def within_tasks(population, tasks, repeats, trials):
    random = np.random.default_rng([2, tasks, repeats])
    draws = [population.draw(random, tasks, repeats) for _ in range(trials)]
    intervals = [within_tasks_interval(one.tolist(), two.tolist(), ALPHA) for one, two, _ in draws]
    return Record.of(intervals, np.array([truth for _, _, truth in draws]))


def cost_ratio(costs, tasks, trials):
    random = np.random.default_rng([3, tasks])
    return Record.of([ratio_interval(*costs.draw(random, tasks), ALPHA) for _ in range(trials)], costs.ratio)


def cost_ratio_with_early_stopping(costs, tasks, trials):
    random = np.random.default_rng([4, tasks])
    intervals = []
    for _ in range(trials):
        baseline, candidate = (arm.tolist() for arm in costs.draw(random, tasks))
        lengths = range(FEWEST_TASKS_TO_STOP, tasks + 1)
        looks = (ratio_sequence(baseline[:length], candidate[:length], ALPHA) for length in lengths)
        intervals.append(_first_miss(looks, costs.ratio))
    return Record.of(intervals, costs.ratio)


def _first_miss(intervals, truth):
    """The first interval that excludes the truth, or else the last."""
    for interval in intervals:
        if not interval.low <= truth <= interval.high:
            break
    return interval


def _chances(discordance, effect):
    return [(discordance - effect) / 2, 1 - discordance, (discordance + effect) / 2]


def pairs_until_refuted(trials):
    """Count the pairs needed to refute +10 points for a candidate 30 points worse, at discordance 0.4."""
    samples = np.random.default_rng(5).choice([-1.0, 0.0, 1.0], (trials, 249), p=_chances(0.4, -0.3))

    def stop(sample):
        return bisect.bisect_left(
            range(249), True, key=lambda n: effect_sequence(sample[:n], ALPHA).high < 0.1
        )

    return [stop(sample) for sample in samples]


def share_decided(discordance, min_effect, expected_effect, trials):
    """The planned size, and how often trials of that size reach the right verdict."""
    pairs = pairs_to_decide(discordance, min_effect, expected_effect)
    counts = np.random.default_rng(6).multinomial(pairs, _chances(discordance, expected_effect), trials)
    interval_of = functools.cache(binary_interval)
    intervals = [interval_of(int(losses), int(gains), pairs, ALPHA) for losses, _, gains in counts]
    if expected_effect > min_effect:
        return pairs, np.mean([interval.low >= min_effect for interval in intervals])
    return pairs, np.mean([interval.high < min_effect for interval in intervals])


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def _print_effect_tables(trials):
    """Print the tables for the effect, and yield whether each documented guarantee holds."""
    sizes = [f"{tasks} tasks" for tasks in SIZES]
    fixed, early, within = [], [], []
    for (name, population), repeats in itertools.product(POPULATIONS.items(), (1, 3)):
        records, widths = zip(*(across_tasks(population, n, repeats, trials) for n in SIZES), strict=True)
        fixed.append([name, repeats, *records, f"{widths[-1]:.2f}×"])
        early.append([name, repeats, *(with_early_stopping(population, n, repeats, trials) for n in SIZES)])
        yield widths[-1] <= MOST_WIDTH
        if repeats > 1:
            within.append([name, repeats, *(within_tasks(population, n, repeats, trials) for n in SIZES)])
    print_table("Across tasks", ["grades", "repeats", *sizes, "width over t, at 200"], fixed)
    print_table("Across tasks, by confidence sequence", ["grades", "repeats", *sizes], early)
    print_table("Within tasks", ["grades", "repeats", *sizes], within)
    most_false = ALPHA / 2 + 3 * (ALPHA / 2 / trials) ** 0.5
    for row in fixed + early + within:
        yield from (record.is_sound and record.false_verdicts <= most_false for record in row[2:5])


def _print_cost_table(trials):
    rows = []
    for name, costs in (COSTS | RUNAWAY_COSTS).items():
        records = [cost_ratio(costs, tasks, trials) for tasks in (5, *SIZES)]
        records.append(cost_ratio_with_early_stopping(costs, SIZES[-1], trials))
        rows.append([name, *records])
        yield name in RUNAWAY_COSTS or all(record.is_sound for record in records)
    print_table("Cost ratio", ["costs", *(f"{n} tasks" for n in (5, *SIZES)), "early, up to 200"], rows)


def _print_plan_tables(trials):
    rows = []
    for plan in PLANS:
        pairs, share = share_decided(*plan, trials)
        rows.append([*plan, pairs, f"{share:.1%}"])
        yield abs(share - 0.8) <= 0.02 + 3 * (0.16 / trials) ** 0.5
    print_table("Plans at 80% power", ["discordance", "min effect", "true effect", "pairs", "decided"], rows)
    median, ninetieth = np.percentile(pairs_until_refuted(trials), [50, 90])
    print(
        f"\nThe sequence refutes +10 points for a candidate 30 points worse in a median of {median:.0f} pairs"
        f" (nine in ten by {ninetieth:.0f}), against {pairs_to_detect(0.3, 0.1)} planned."
    )
    yield median <= 25


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2000, help="simulated trials per figure")
    trials = parser.parse_args().trials
    print(f"Coverage of 95% intervals (and false verdicts), in {trials:,} simulated trials each.")
    promises = [*_print_effect_tables(trials), *_print_cost_table(trials), *_print_plan_tables(trials)]
    if not all(promises):
        sys.exit(f"{sum(not kept for kept in promises)} of {len(promises)} checks failed.")


if __name__ == "__main__":
    main()
