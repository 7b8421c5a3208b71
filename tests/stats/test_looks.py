"""The levels of planned looks, and a quick run of benchmarks/stopping.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from harness.stats.looks import look_alphas, look_sizes

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "stopping.py")))


def test_every_size_has_rising_looks_that_end_with_its_last_task():
    for tasks in range(1, 300):
        sizes = look_sizes(tasks)
        assert sizes[-1] == tasks and len(sizes) <= 10
        assert all(np.diff(sizes) >= 5)


@pytest.mark.parametrize(("tasks", "alpha"), [(12, 0.05), (23, 0.01), (218, 0.05), (57, 0.5)])
def test_a_normal_walk_crosses_the_boundaries_as_often_as_is_spent(tasks, alpha):
    sizes = np.array(look_sizes(tasks))
    steps = np.random.default_rng(1).normal(size=(400_000, len(sizes))) * np.sqrt(np.diff(sizes, prepend=0))
    boundaries = stats.norm.isf(np.array(look_alphas(tuple(sizes), alpha)) / 2) * np.sqrt(sizes)
    crossed = np.logical_or.accumulate(steps.cumsum(axis=1) > boundaries, axis=1).mean(axis=0)
    spent = alpha / 2 * (sizes / tasks) ** 2
    assert np.all(np.abs(crossed - spent) < 4 * np.sqrt(spent / 400_000))


def test_yes_no_grades_give_at_most_half_of_alpha_in_false_verdicts_of_a_kind(simulation):
    assert 0.015 < simulation.worst_exact([7, 12, 24, 60]) <= 0.025


def test_trials_of_the_planned_size_decide_as_often_and_as_soon_as_planned(simulation):
    plan, right, length = simulation.planned_and_run(0.4, 0.1, -0.3, 1000)
    assert right == pytest.approx(0.8, abs=0.05)
    assert length == pytest.approx(plan.expected_pairs, abs=1)
    assert plan.expected_pairs < plan.max_pairs


@pytest.mark.parametrize("chance", [0.8, 0.5])
def test_more_pairs_settle_as_many_trials_as_they_promise(simulation, chance):
    def draw(random):
        shares = random.dirichlet([1, 1, 1])
        return lambda tasks: random.choice([-1.0, 0.0, 1.0], tasks, p=shares)

    settled, _ = simulation.settled_by_more_pairs(draw, 12, 0.0, 200, chance)
    assert settled == pytest.approx(chance, abs=0.1 if chance == 0.5 else 0.08)
