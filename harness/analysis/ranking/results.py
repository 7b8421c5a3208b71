"""Lays out each arm's grades and costs by task, so that any two arms can be set against each other quickly."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from harness.analysis.cost.cut_short import finisher
from harness.analysis.pairs import runs_by_task
from harness.analysis.runs import Cost, Metric, RunSummary
from harness.ledger.tally import Tally
from harness.stats.effects import Floats


class Bounds(NamedTuple):
    """The least and the most that some values can be. The two are equal where a value is known."""

    low: Floats
    high: Floats

    @property
    def known(self) -> bool:
        return bool(np.array_equal(self.low, self.high, equal_nan=True))

    def first(self, tasks: int) -> "Bounds":
        return Bounds(self.low[:tasks], self.high[:tasks])


@dataclass(frozen=True)
class Results:
    """One arm's runs, with a row for each task in the frozen order and a column for each repeat.

    A cell is NaN if there is no such run. So is the grade of a run that is ungradeable for every arm.
    """

    grades: Bounds
    costs: Bounds
    costs_if_finished: Floats
    """The most that each run can have cost, with the rest of any that the endpoint cut short."""

    @property
    def tasks(self) -> int:
        return len(self.costs.low)

    def first(self, tasks: int) -> "Results":
        return Results(self.grades.first(tasks), self.costs.first(tasks), self.costs_if_finished[:tasks])


def results_of(runs: list[RunSummary], arm: str, tasks: list[str], metric: Metric, cost: Cost) -> Results:
    """Lay out an arm's finished runs on `tasks`, each of which it must have run."""
    by_task = runs_by_task(runs, arm)
    repeats = max((len(by_task[task]) for task in tasks), default=1)
    cells = np.full((5, len(tasks), repeats), np.nan)
    finish = finisher(run for task in tasks for run in by_task[task])
    for row, task in enumerate(tasks):
        for column, run in enumerate(by_task[task]):
            spent = run.cost(cost)
            bounds = spent.known, _most(spent), _most(finish(run).cost(cost))
            cells[:, row, column] = (*_grade_bounds(run, metric), *bounds)
    return Results(Bounds(cells[0], cells[1]), Bounds(cells[2], cells[3]), cells[4])


def _most(spent: Tally) -> float:
    return math.inf if spent.high is None else spent.high


def _grade_bounds(run: RunSummary, metric: Metric) -> tuple[float, float]:
    if not run.gradeable:
        return math.nan, math.nan
    grade = run.quality(metric)
    return (0.0, 1.0) if grade is None else (grade, grade)


def on_shared_tasks(first: Results, second: Results) -> tuple[Results, Results]:
    """Cut two arms' results to the tasks that both ran. Every arm starts at the first task."""
    if first.tasks == second.tasks:
        return first, second
    tasks = min(first.tasks, second.tasks)
    return first.first(tasks), second.first(tasks)


def task_means(cells: Floats) -> Floats:
    """Average each task's repeats, so that they never count as extra tasks. A task with none gives NaN."""
    if cells.shape[1] == 1:
        return cells[:, 0]
    with np.errstate(invalid="ignore"):
        means: Floats = np.nansum(cells, axis=1) / (~np.isnan(cells)).sum(axis=1)
    return means


def present(values: Floats) -> Floats:
    """Return the values that are not NaN, in their order."""
    return values[~np.isnan(values)]


def mean_of(values: Floats) -> float | None:
    """Return the mean of the values that are not NaN, or None if there is none."""
    found = present(values).tolist()
    return fmean(found) if found else None
