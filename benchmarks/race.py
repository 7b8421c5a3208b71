"""What a race saves against running every arm on every task, and how often it drops an arm wrongly.

    python benchmarks/race.py [--trials N] [--results TABLE.csv]

Each trial draws its tasks from a population whose truth is known, and is decided by the product's own rule at the
product's own looks. The populations are synthetic, or else taken from a table with the columns arm, task, resolved
and cost_usd, in which every arm has run every task. Prints the table of docs/race.md, and exits with 1 if a promise
in it is broken.
"""

import argparse
import csv
import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from harness.analysis.ranking.race import RaceRule
from harness.analysis.ranking.results import Bounds, Results
from harness.analysis.ranking.standard import Standard
from harness.config.protocol import FrozenArm, FrozenTask, FrozenTrial
from harness.config.tables import Limits, Race

ARMS = 5
LEAST_SAVING = 0.35
POPULATION = 20_000
IN_FLIGHT = Limits().concurrency
"""The further tasks that an arm has started, and pays for, by the time that it is dropped."""


@dataclass(frozen=True)
class Population:
    """Grades and dollars, with a row for each arm and a column for each task."""

    grades: np.ndarray
    costs: np.ndarray

    def of_arms(self, rows):
        return Population(self.grades[rows], self.costs[rows])

    def draw(self, random, tasks):
        """Tasks are drawn with replacement, so that the population's means are the truth."""
        columns = random.integers(self.grades.shape[1], size=tasks)
        return Population(self.grades[:, columns], self.costs[:, columns])

    def results(self, arm):
        grades = self.grades[arm, :, None]
        costs = self.costs[arm, :, None]
        return Results(Bounds(grades, grades), Bounds(costs, costs))

    def truly_wins(self, arm, other, race):
        lead = self.grades[arm].mean() - self.grades[other].mean()
        saving = round(self.costs[other].mean() - self.costs[arm].mean(), 9)
        if race.by == "quality":
            return lead > 0
        return (lead > 0 and saving >= 0) or (saving > 0 and lead > -race.margin)


def synthetic(shares, dollars):
    """Arms that resolve exactly these shares at exactly these mean costs. All find the same tasks hard."""
    random = np.random.default_rng(0)
    shape = (len(shares), POPULATION)
    difficulty = random.normal(size=POPULATION) + 0.6 * random.normal(size=shape)
    places = difficulty.argsort(axis=1).argsort(axis=1)
    grades = places < np.round(np.array(shares) * POPULATION)[:, None]
    costs = np.exp(0.3 * difficulty + 0.5 * random.normal(size=shape))
    costs *= np.array(dollars)[:, None] / costs.mean(axis=1, keepdims=True)
    return Population(grades.astype(float), costs)


def read_table(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = {(row["arm"], row["task"]): row for row in csv.DictReader(file)}
    arms = sorted({arm for arm, _ in rows})
    tasks = sorted({task for _, task in rows})

    def column(name):
        return np.array([[float(rows[arm, task][name]) for task in tasks] for arm in arms])

    return Population(column("resolved"), column("cost_usd"))


def rule_for(race, tasks):
    protocol = FrozenTrial(
        name="race",
        race=race,
        arms={str(arm): FrozenArm(policy="solo") for arm in range(ARMS)},
        tasks=[FrozenTask(id=str(task)) for task in range(tasks)],
    )
    return RaceRule(protocol, race)


def run_race(rule, sample):
    """Return how many tasks each arm ran, and each (winner, dropped arm)."""
    ran = [sample.grades.shape[1]] * ARMS
    running = {str(arm): sample.results(arm) for arm in range(ARMS)}
    wins = []
    for look in sorted(rule.looks):
        beaten = rule.beaten({arm: results.first(look) for arm, results in running.items()})
        for arm, winners in beaten.items():
            wins += [(int(winner), int(arm)) for winner in winners]
            ran[int(arm)] = look
            del running[arm]
        if len(running) < 2:
            ran[int(*running)] = look
            break
    return ran, wins


@dataclass(frozen=True)
class Scenario:
    name: str
    population: Callable[[np.random.Generator], Population]
    tasks: int = 500
    by: str = "quality"
    must_save: bool = False


def measure(scenario, trials):
    """Return the share of dollars saved, and those of trials that drop a best arm or drop any arm wrongly."""
    race = Race(by=scenario.by)
    rule = rule_for(race, scenario.tasks)
    random = np.random.default_rng(1)
    spent = 0.0
    in_full = 0.0
    best_dropped = 0
    wrong = 0
    for _ in range(trials):
        population = scenario.population(random)
        sample = population.draw(random, scenario.tasks)
        ran, wins = run_race(rule, sample)
        spent += sum(sample.costs[arm, : tasks + IN_FLIGHT].sum() for arm, tasks in enumerate(ran))
        in_full += sample.costs.sum()
        rivals = range(ARMS)
        best_dropped += any(not any(population.truly_wins(r, arm, race) for r in rivals) for _, arm in wins)
        wrong += any(not population.truly_wins(winner, arm, race) for winner, arm in wins)
    return 1 - spent / in_full, best_dropped / trials, wrong / trials


def false_rankings(population, tasks, trials):
    """Return the shares of trials of fixed size with a false "worse than", and with a false "beaten by"."""
    standard = Standard.of(Race(), ARMS, "cost_usd", sequential=False)
    pairs = list(permutations(range(ARMS), 2))
    no_better = [pair for pair in pairs if not population.truly_wins(*pair, Race(by="quality"))]
    no_winner = [pair for pair in pairs if not population.truly_wins(*pair, Race())]
    random = np.random.default_rng(2)
    worse = 0
    beaten = 0
    for _ in range(trials):
        sample = population.draw(random, tasks)
        arms = [sample.results(arm) for arm in range(ARMS)]
        worse += any(standard.is_better(arms[arm], arms[other]) for arm, other in no_better)
        beaten += any(standard.beats_up_to(arms[arm], arms[other]) for arm, other in no_winner)
    return worse / trials, beaten / trials


def scenarios(table):
    both = "quality_and_cost"
    if table:

        def five_of_the_table(random):
            return table.of_arms(random.choice(len(table.grades), ARMS, replace=False))

        best_five = table.of_arms(table.grades.mean(axis=1).argsort()[-ARMS:])
        yield Scenario("five of the table's arms, at random", five_of_the_table, must_save=True)
        yield Scenario("five of the table's arms, at random", five_of_the_table, tasks=200)
        yield Scenario("five of the table's arms, at random", five_of_the_table, by=both)
        yield Scenario("the table's best five", lambda _: best_five)
    spread = synthetic([0.7, 0.62, 0.54, 0.46, 0.38], [1] * ARMS)
    two_best = synthetic([0.65, 0.65, 0.5, 0.45, 0.4], [1] * ARMS)
    tied = synthetic([0.6] * ARMS, [1] * ARMS)
    yield Scenario("simulated: 8 points apart", lambda _: spread, must_save=True)
    yield Scenario("simulated: two tied, 15 to 25 points above the rest", lambda _: two_best)
    yield Scenario("simulated: all tied", lambda _: tied)
    yield Scenario("simulated: all tied", lambda _: tied, by=both)
    yield Scenario("simulated: each half the price, and the margin worse", lambda _: at_the_margin(), by=both)


@functools.cache
def at_the_margin():
    """Each cheaper arm only just fails to beat the one before it."""
    return synthetic([0.7, 0.6495, 0.599, 0.5485, 0.498], [16, 8, 4, 2, 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--results", help="a table of real results")
    options = parser.parse_args()
    alpha = Race().alpha
    most_errors = alpha + 2 * math.sqrt(alpha * (1 - alpha) / options.trials)
    sound = True
    print(
        "| arms | by | tasks | dollars saved | a best arm dropped | any wrong drop |\n|---|---|--:|--:|--:|--:|"
    )
    for scenario in scenarios(read_table(options.results) if options.results else None):
        saved, best, wrong = measure(scenario, options.trials)
        sound &= wrong <= most_errors and (saved >= LEAST_SAVING or not scenario.must_save)
        cells = [scenario.name, scenario.by, scenario.tasks, f"{saved:.1%}", f"{best:.1%}", f"{wrong:.1%}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print('\n| arms, with no race | tasks | false "worse than" | false "beaten by" |\n|---|--:|--:|--:|')
    for name, population in (
        ("all tied", synthetic([0.6] * ARMS, [1] * ARMS)),
        ("at the margin", at_the_margin()),
    ):
        worse, beaten = false_rankings(population, 500, options.trials)
        sound &= max(worse, beaten) <= most_errors
        print(f"| simulated: {name} | 500 | {worse:.1%} | {beaten:.1%} |", flush=True)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
