"""How often verdicts on cost are false, and how often a forecast's range holds, in simulated trials.

    python benchmarks/costs.py verdicts|forecasts [RESULTS.csv] [--trials N]

RESULTS.csv has several systems on the same tasks, in the columns arm, task and cost_usd. It adds rows for which a
trial draws two systems, and then their tasks with replacement. Each command prints tables of docs/statistics.md.
"""

import argparse
import csv
import heapq
import itertools
import sys
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from harness.analysis.mechanism.record import RunMechanism
from harness.analysis.runs import RunSummary
from harness.ledger.tally import Tally
from harness.ledger.trial_events import RunKey
from harness.preflight.forecast import forecast_from
from harness.stats.cost_bound import PairedCosts, proven_cap
from harness.stats.looks import look_alphas, look_sizes
from harness.stats.ratios import ratio_interval

ALPHA = 0.05
RUNAWAYS = [(0.01, 100), (0.02, 50), (0.1, 6), (0.1, 100)]
"""The share of the candidate's runs that run away, and how many times the usual they then cost."""


@dataclass(frozen=True)
class Population:
    """Each arm's usual cost on each task, scaled to a mean of 1. A share of the candidate's runs cost more."""

    baseline: np.ndarray
    candidate: np.ndarray
    share: float = 0.0
    factor: float = 1.0

    def ratio(self, baseline_cap=np.inf, candidate_cap=np.inf):
        usual = np.minimum(self.candidate, candidate_cap).mean()
        runaway = np.minimum(self.candidate * self.factor, candidate_cap).mean()
        return ((1 - self.share) * usual + self.share * runaway) / np.minimum(
            self.baseline, baseline_cap
        ).mean()

    def some_tasks(self, random, tasks):
        drawn = random.integers(len(self.baseline), size=tasks)
        return replace(self, baseline=self.baseline[drawn], candidate=self.candidate[drawn])

    def run(self, random, repeats=1):
        factors = np.where(random.random((len(self.baseline), repeats)) < self.share, self.factor, 1)
        return PairedCosts(self.baseline[:, None].repeat(repeats, axis=1), self.candidate[:, None] * factors)


def synthetic(spread):
    """Return a population of log-normal costs, whose tasks vary in size by `spread` and whose runs by half that."""
    random = np.random.default_rng(1)
    costs = random.lognormal(0, spread, 2000) * random.lognormal(0, spread / 2, (2, 2000))
    return [Population(*(costs / costs.mean(axis=1, keepdims=True)))]


def real(path):
    """Return a population for each two systems of a results table."""
    costs = defaultdict(dict)
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            costs[row["arm"]][row["task"]] = float(row["cost_usd"])
    arms = [np.array([cost for _, cost in sorted(tasks.items())]) for tasks in costs.values()]
    return [
        Population(one / one.mean(), other / other.mean()) for one, other in itertools.permutations(arms, 2)
    ]


@dataclass(frozen=True)
class Design:
    tasks: int
    repeats: int = 1
    reading: str = "fixed"

    def looks(self):
        """Return the tasks and the alpha of each reading. To save time, a sequence is read every five tasks."""
        if self.reading == "planned":
            sizes = look_sizes(self.tasks)
            return list(zip(sizes, look_alphas(sizes, ALPHA), strict=True))
        if self.reading == "sequence":
            return [(size, ALPHA) for size in range(10, self.tasks + 1, 5)]
        return [(None, ALPHA)]


DESIGNS = {
    "12 tasks": Design(12),
    "50": Design(50),
    "200": Design(200),
    "50, 3 repeats": Design(50, 3),
    "within 20, 3 repeats": Design(20, 3, "within"),
    "planned looks, 200": Design(200, reading="planned"),
    "sequence, 200": Design(200, reading="sequence"),
}


def decide(costs, limit, looks, sequential=False):
    """Return the first finding on cost and its cap, as a trial that is read at these looks reaches them."""
    for tasks, alpha in looks:
        baseline, candidate = costs.baseline[:tasks], costs.candidate[:tasks]
        if candidate.sum() < limit * baseline.sum():
            finding, seen, side_limit = "holds", PairedCosts(baseline, candidate), limit
        else:
            finding, seen, side_limit = "fails", PairedCosts(candidate, baseline), 1 / limit
        if cap := proven_cap(seen, side_limit, alpha, sequential=sequential):
            return finding, cap
    return "open", None


def _is_false(finding, ratio, limit):
    """A limit that is at the truth counts against either finding."""
    return ratio >= limit * (1 - 1e-9) if finding == "holds" else ratio <= limit * (1 + 1e-9)


def false_verdicts(populations, design, trials):
    """Return the shares of false findings: at the cap named, with both arms at that cap, and with no cap.

    Each is the worst of four limits, which run from the ratio without runaways to the ratio with them.
    """
    random = np.random.default_rng([2, design.tasks, design.repeats])
    looks = design.looks()
    steps = np.linspace(0, 1, 4 if populations[0].share else 1)
    false = np.zeros((len(steps), 3))
    for _ in range(trials):
        truth = populations[random.integers(len(populations))]
        drawn = truth.some_tasks(random, design.tasks)
        costs = drawn.run(random, design.repeats)
        if design.reading == "within":
            truth = drawn
            costs = PairedCosts(costs.baseline.reshape(-1, 1), costs.candidate.reshape(-1, 1))
        usual = replace(truth, share=0).ratio()
        for counts, limit in zip(false, usual * (truth.ratio() / usual) ** steps, strict=True):
            finding, cap = decide(costs, limit, looks, design.reading == "sequence")
            if cap:
                named = (
                    truth.ratio(candidate_cap=cap) if finding == "holds" else truth.ratio(baseline_cap=cap)
                )
                counts += [
                    _is_false(finding, ratio, limit)
                    for ratio in (named, truth.ratio(cap, cap), truth.ratio())
                ]
    return false.max(axis=0) / trials


def shown(populations, tasks, limit, trials):
    """Return how often the capped bound, and the jackknife interval, show the ratio to be under `limit`."""
    random = np.random.default_rng([3, tasks])
    found = []
    for _ in range(trials):
        costs = populations[random.integers(len(populations))].some_tasks(random, tasks).run(random)
        interval = ratio_interval(costs.baseline[:, 0], costs.candidate[:, 0], ALPHA)
        found.append([decide(costs, limit, [(None, ALPHA)])[0] == "holds", interval.high <= limit])
    return np.mean(found, axis=0)


def with_runaways(populations, share, factor):
    return [replace(population, share=share, factor=factor) for population in populations]


def print_verdicts(sources, trials):
    """Print the tables of verdicts, and return whether the false ones stay within alpha."""
    _print_row("costs", "runaways", *DESIGNS, header=True)
    worst = np.zeros(3)
    for (name, populations), (share, factor) in itertools.product(sources.items(), [(0, 1), *RUNAWAYS]):
        cells = [
            false_verdicts(with_runaways(populations, share, factor), design, trials)
            for design in DESIGNS.values()
        ]
        worst = np.max([worst, *cells], axis=0)
        runaways = f"{share:.0%} at {factor}×" if share else "none"
        _print_row(name, runaways, *(f"{named:.1%} ({ignored:.0%})" for named, _, ignored in cells))
    print(
        "\nAt worst {:.1%} at the cap named, {:.1%} with both arms capped, {:.1%} with no cap.\n".format(
            *worst
        )
    )

    sizes = (25, 50, 100, 200)
    _print_row("shown under 1.5× (by the jackknife)", *(f"{tasks} tasks" for tasks in sizes), header=True)
    for (name, populations), (share, factor) in itertools.product(sources.items(), [(0, 1), (0.02, 50)]):
        changed = with_runaways(populations, share, factor)
        cells = ["{:.0%} ({:.0%})".format(*shown(changed, tasks, 1.5, trials)) for tasks in sizes]
        _print_row(f"{name}, truly {changed[0].ratio():.2f}×", *cells)
    return worst[0] <= ALPHA


def _run(cost):
    """Return a run that takes as many hours as it costs dollars."""
    spend = Tally(cost)
    return RunSummary(
        RunKey("", "", 1), {}, Tally.of(None), spend, spend, Tally(cost * 3600), RunMechanism(roles={})
    )


def _hours(costs, at_once):
    """Run pairs in order, each as soon as a place is free."""
    free = [0.0] * at_once
    for duration in np.maximum(costs.baseline, costs.candidate).ravel():
        heapq.heapreplace(free, free[0] + duration)
    return max(free)


def forecasts_held(populations, pilot_tasks, tasks, trials, at_once=4):
    """Return how often the ranges of dollars and of hours hold, and the median of the dollars' high over low."""
    random = np.random.default_rng([4, pilot_tasks, tasks])
    pending = [RunKey(str(task), arm, 1) for task in range(tasks) for arm in "ab"]
    found = []
    for _ in range(trials):
        population = populations[random.integers(len(populations))]
        pilot = population.some_tasks(random, pilot_tasks).run(random)
        seen = [
            {"a": [_run(one)], "b": [_run(other)]}
            for one, other in zip(pilot.baseline.ravel(), pilot.candidate.ravel(), strict=True)
        ]
        forecast = forecast_from(seen, pending, at_once)
        trial = population.some_tasks(random, tasks).run(random)
        dollars, hours = forecast.cost_usd, forecast.hours
        found.append(
            [
                dollars.low <= trial.baseline.sum() + trial.candidate.sum() <= dollars.high,
                hours.low <= _hours(trial, at_once) <= hours.high,
                dollars.high / dollars.low,
            ]
        )
    return *np.mean(found, axis=0)[:2], np.median(found, axis=0)[2]


def print_forecasts(sources, trials):
    """Print how often the ranges hold. Return whether they come near their level where no run is a runaway."""
    sizes = [(2, 20), (5, 5), (5, 100), (12, 100), (30, 30), (30, 300)]
    _print_row("costs", *(f"{pilot} → {tasks} tasks" for pilot, tasks in sizes), header=True)
    lowest = 1.0
    for (name, populations), (share, factor) in itertools.product(sources.items(), [(0, 1), (0.02, 50)]):
        cells = [forecasts_held(with_runaways(populations, share, factor), *size, trials) for size in sizes]
        if not share:
            lowest = min(lowest, *(held for cell in cells for held in cell[:2]))
        label = f"{name}, {share:.0%} at {factor}×" if share else name
        _print_row(label, *("{:.0%}, {:.0%} ({:.1f}×)".format(*cell) for cell in cells))
    print(
        "\nEach cell has the share of ranges that held for dollars and for hours, and the dollars' high over low."
    )
    return lowest >= 0.85


def _print_row(*cells, header=False):
    print("|", " | ".join(cells), "|", flush=True)
    if header:
        print("|" + " --- |" * len(cells))


def main():
    tables = {"verdicts": print_verdicts, "forecasts": print_forecasts}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=tables)
    parser.add_argument("results", nargs="?", help="a table of real results")
    parser.add_argument("--trials", type=int, default=500, help="simulated trials per figure")
    options = parser.parse_args()
    sources = {"log-normal": synthetic(0.6)}
    if options.results:
        sources["real"] = real(options.results)
    if not tables[options.table](sources, options.trials):
        sys.exit("A promise of docs/statistics.md is broken.")


if __name__ == "__main__":
    main()
