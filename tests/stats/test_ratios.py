import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from harness.stats.ratios import ratio_interval, ratio_sequence

costs = st.integers(1, 5_000_000)


@pytest.mark.parametrize("method", [ratio_interval, ratio_sequence])
@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(costs, costs), min_size=10, max_size=30), st.randoms())
def test_a_ratios_interval_holds_it_inverts_and_ignores_order(method, pairs, random):
    baseline, candidate = zip(*pairs, strict=True)
    interval = method(baseline, candidate, 0.05)
    swapped = method(candidate, baseline, 0.05)

    assert interval.low <= sum(candidate) / sum(baseline) <= interval.high
    assert (swapped.low, swapped.high) == pytest.approx((1 / interval.high, 1 / interval.low), rel=1e-12)
    assert method(*zip(*random.sample(pairs, len(pairs)), strict=True), 0.05) == interval


def test_with_many_tasks_the_interval_is_a_little_wider_than_a_paired_bootstraps():
    random = np.random.default_rng(1)
    baseline = random.uniform(1, 9, 2000)
    candidate = baseline * random.uniform(1, 3, 2000)

    def ratio(one, two, axis):
        return two.sum(axis) / one.sum(axis)

    drawn = stats.bootstrap(
        (baseline, candidate), ratio, paired=True, method="percentile", n_resamples=2000, rng=random
    ).confidence_interval
    interval = ratio_interval(baseline, candidate, 0.05)
    assert 1 <= (interval.high - interval.low) / (drawn.high - drawn.low) <= 1.1


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [([], []), ([1] * 4, [2] * 4), ([0] * 12, [2] * 12), ([1] * 12, [0] * 11 + [5])],
)
def test_a_ratios_interval_is_withheld_without_enough_tasks_that_cost(baseline, candidate):
    assert ratio_interval(baseline, candidate, 0.05) is None
    assert ratio_sequence(baseline, candidate, 0.05) is None


def test_steady_costs_end_a_trial_soon_but_not_at_once():
    assert ratio_sequence([100] * 9, [300] * 9, 0.05) is None
    assert ratio_sequence([100] * 10, [160] * 10, 0.05).low < 1.5
    assert ratio_sequence([100] * 12, [300] * 12, 0.05).low > 1.5
