import math

import numpy as np
import pytest

from harness.stats.cost_bound import PairedCosts, cap_that_would_prove, lowest_limit, proven_cap

either_test = pytest.mark.parametrize("sequential", [False, True])


def costs(baseline, candidate):
    return PairedCosts.of([[cost] for cost in baseline], [[cost] for cost in candidate])


def noisy(seed, tasks, ratio=0.7):
    random = np.random.default_rng(seed)
    baseline = random.lognormal(0, 0.5, tasks)
    return baseline, baseline * ratio * random.lognormal(0, 0.4, tasks)


@pytest.mark.parametrize("tasks", [5, 12, 200, 5000])
@pytest.mark.parametrize("alpha", [0.0005, 0.05, 0.5])
def test_equal_savings_prove_the_cap_of_the_closed_form(tasks, alpha):
    # A sum of n exponentials is under N times another with chance (N / (N + saving)) ** n.
    exact = 299 / ((2 / alpha) ** (1 / tasks) - 1)
    found = proven_cap(costs([100] * tasks, [1] * tasks), 3, alpha, sequential=False)
    assert found == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("tasks", [15, 30, 100])
def test_the_cap_is_the_quantile_that_sampling_finds(tasks):
    baseline, candidate = noisy(tasks, tasks)
    weights = np.random.default_rng(0).exponential(size=(60_000, tasks + 1))
    sampled = np.quantile(weights[:, 1:] @ (2 * baseline - candidate) / weights[:, 0], 0.025)
    assert proven_cap(costs(baseline, candidate), 2, 0.05, sequential=False) == pytest.approx(
        sampled, rel=0.03
    )


@either_test
def test_the_cap_follows_the_unit_and_ignores_the_order(sequential):
    baseline, candidate = noisy(1, 80)
    cap = proven_cap(costs(baseline, candidate), 1.5, 0.05, sequential=sequential)
    assert proven_cap(costs(baseline[::-1], candidate[::-1]), 1.5, 0.05, sequential=sequential) == cap
    for unit in (1e-6, 1e9):
        scaled = proven_cap(costs(baseline * unit, candidate * unit), 1.5, 0.05, sequential=sequential)
        assert scaled == pytest.approx(cap * unit, rel=1e-4)


@either_test
@pytest.mark.parametrize("seed", range(5))
def test_every_limit_above_the_lowest_is_proven_and_none_below(seed, sequential):
    sample = costs(*noisy(seed, 10 * 2**seed))
    lowest = lowest_limit(sample, 0.05, sequential=sequential)
    for factor in (0.1, 0.9, 0.999, 1.001, 1.5, 1000):
        assert (proven_cap(sample, lowest * factor, 0.05, sequential=sequential) is not None) == (factor > 1)


@either_test
def test_a_runaway_of_the_candidate_must_be_under_the_cap_but_one_of_the_baseline_need_not(sequential):
    assert proven_cap(costs([10] * 40, [10] * 39 + [90]), 1.5, 0.05, sequential=sequential) is None
    assert proven_cap(costs([10] * 39 + [9000], [10] * 40), 1.5, 0.05, sequential=sequential) < 9000


def test_repeats_never_count_as_tasks():
    once = proven_cap(PairedCosts.of([[10]] * 20, [[5]] * 20), 1.5, 0.05, sequential=False)
    thrice = proven_cap(PairedCosts.of([[10] * 3] * 20, [[4, 5, 6]] * 20), 1.5, 0.05, sequential=False)
    assert thrice == pytest.approx(once, rel=1e-4)


@either_test
def test_too_few_tasks_or_free_arms_prove_only_what_they_can(sequential):
    for sample in (
        costs([], []),
        costs([900] * 4, [1] * 4),
        costs([0] * 9, [0] * 9),
        costs([0] * 9, [1] * 9),
    ):
        assert lowest_limit(sample, 0.05, sequential=sequential) == math.inf
        assert cap_that_would_prove(sample, 1.5, 0.05, sequential=sequential) is None
    assert proven_cap(costs([10] * 30, [0] * 30), 1, 0.05, sequential=sequential) > 10


def test_the_cap_that_would_prove_a_limit_cuts_few_runs():
    cap = cap_that_would_prove(costs([10] * 40, [10] * 39 + [900]), 1.5, 0.05, sequential=False)
    assert proven_cap(costs([10] * 40, [10] * 39 + [cap]), 1.5, 0.05, sequential=False)
    assert not proven_cap(costs([10] * 40, [10] * 39 + [cap * 1.01]), 1.5, 0.05, sequential=False)
    assert cap_that_would_prove(costs([10] * 40, [10] * 30 + [900] * 10), 1.5, 0.05, sequential=False) is None


@either_test
def test_a_limit_at_the_observed_ratio_is_open_however_the_sums_round(sequential):
    for seed in range(200):
        baseline, candidate = noisy(seed, 12)
        limit = candidate.sum() / baseline.sum()
        assert proven_cap(costs(baseline, candidate), limit, 0.05, sequential=sequential) is None
