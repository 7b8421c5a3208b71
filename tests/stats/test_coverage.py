"""A quick run of benchmarks/calibration.py, whose full run gives the figures in docs/statistics.md."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/calibration.py")))

each_population = pytest.mark.parametrize(
    "population", simulation.POPULATIONS.values(), ids=simulation.POPULATIONS
)


def assert_sound(records):
    """So few trials are too noisy to judge one by one: hold their mean to the promise, and each near it."""
    assert np.mean([record.coverage for record in records]) >= 0.94
    assert np.mean([record.false_verdicts for record in records]) <= 0.05
    assert min(record.coverage for record in records) >= 0.9


@each_population
def test_intervals_across_tasks_cover_and_are_not_wasteful(population):
    cells = {
        (n, repeats): simulation.across_tasks(population, n, repeats, 80)
        for n in (10, 30, 200)
        for repeats in (1, 3)
    }
    assert_sound([record for record, _ in cells.values()])
    assert max(cells[200, repeats][1] for repeats in (1, 3)) <= 1.5


@each_population
def test_intervals_cover_with_early_stopping(population):
    assert_sound(
        [
            simulation.with_early_stopping(population, n, repeats, 40)
            for n in (10, 30, 200)
            for repeats in (1, 3)
        ]
    )


@each_population
def test_intervals_within_tasks_cover(population):
    assert_sound([simulation.within_tasks(population, n, 3, 150) for n in (10, 30, 200)])


@pytest.mark.parametrize("costs", simulation.COSTS.values(), ids=simulation.COSTS)
def test_cost_intervals_cover(costs):
    assert_sound([simulation.cost_ratio(costs, n, 500) for n in (5, 10, 30, 200)])
    assert_sound([simulation.cost_ratio_with_early_stopping(costs, 60, 80)])


def test_the_simulation_sees_a_method_fail():
    assert not simulation.cost_ratio(simulation.RUNAWAY_COSTS["2% of runs cost 50×"], 10, 100).is_sound


def test_early_stopping_refutes_a_far_worse_candidate_within_25_pairs():
    assert np.median(simulation.pairs_until_refuted(60)) <= 25


@pytest.mark.parametrize("plan", simulation.PLANS)
def test_trials_of_the_planned_size_reach_a_verdict_as_often_as_planned(plan):
    _, share = simulation.share_decided(*plan, 1000)
    assert share == pytest.approx(0.8, abs=0.05)
