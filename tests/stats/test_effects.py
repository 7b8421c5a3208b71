import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from harness.stats.effects import (
    binary_interval,
    binary_interval_is_below,
    bounded_mean_interval,
    effect_sequence,
    within_tasks_interval,
)
from harness.stats.interval import Interval

seeded = settings(derandomize=True, deadline=None, max_examples=50)
differences = st.lists(st.floats(-1, 1) | st.sampled_from([-1.0, 0.0, 1.0]), min_size=1, max_size=40)
alphas = st.sampled_from([0.5, 0.05, 0.001])
runs = st.lists(st.floats(0, 1), min_size=3, max_size=5)


def mirrored(interval):
    return Interval(-interval.high, -interval.low)


def outcomes(pairs):
    return [(losses, gains) for losses in range(pairs + 1) for gains in range(pairs + 1 - losses)]


@pytest.mark.parametrize(("gains", "pairs"), [(0, 10), (3, 10), (10, 10), (20, 30), (90, 200)])
def test_without_ties_the_interval_is_clopper_and_pearsons(gains, pairs):
    exact = stats.binomtest(gains, pairs).proportion_ci()
    interval = binary_interval(pairs - gains, gains, pairs, 0.05)
    assert (interval.low, interval.high) == pytest.approx((2 * exact.low - 1, 2 * exact.high - 1), abs=0.004)


def test_the_saddlepoint_agrees_with_drawing_the_weights():
    values = [-0.9, -0.1, 0, 0, 0, 0.05, 0.1, 0.1, 0.3]
    weights = np.random.default_rng(1).dirichlet(np.ones(10), 400_000)
    drawn = np.quantile(weights @ [*values, -1], 0.025), np.quantile(weights @ [*values, 1], 0.975)
    interval = bounded_mean_interval(values, 0.05)
    assert (interval.low, interval.high) == pytest.approx(drawn, abs=0.005)


@pytest.mark.parametrize("pairs", [5, 10, 30])
def test_the_binary_interval_covers_95_percent_whatever_the_truth(pairs):
    intervals = [binary_interval(*outcome, pairs, 0.05) for outcome in outcomes(pairs)]
    low, high = np.array([(interval.low, interval.high) for interval in intervals]).T
    counts = [(losses, gains, pairs - losses - gains) for losses, gains in outcomes(pairs)]
    for lose, gain in outcomes(32):
        chances = stats.multinomial.pmf(counts, pairs, np.array([lose, gain, 32 - lose - gain]) / 32)
        effect = (gain - lose) / 32
        assert chances[(low <= effect) & (effect <= high)].sum() >= 0.95


@pytest.mark.parametrize("alpha", [0.1, 0.05, 0.025, 0.01])
def test_the_binary_interval_excludes_zero_just_when_the_sign_test_rejects(alpha):
    losses, gains = np.array(outcomes(200), dtype=float).T
    rejects = 2 * stats.binom.cdf(gains, losses + gains, 0.5) <= alpha
    assert (binary_interval_is_below(losses, gains, 200, 0.0, alpha) == rejects).all()


def test_the_planners_shortcut_agrees_with_the_interval():
    highs = np.array([binary_interval(*outcome, 16, 0.05).high for outcome in outcomes(16)])
    losses, gains = np.array(outcomes(16), dtype=float).T
    for effect in (-0.9, -0.3, -0.1, 0, 0.1, 0.45, 0.9):
        assert (binary_interval_is_below(losses, gains, 16, effect, 0.05) == (highs < effect)).all()


@seeded
@given(differences, alphas)
def test_an_interval_holds_its_estimate_has_width_and_mirrors(values, alpha):
    for method in (bounded_mean_interval, effect_sequence):
        interval = method(values, alpha)
        assert -1 <= interval.low < interval.high <= 1
        assert interval.low - 1e-9 <= np.mean(values) <= interval.high + 1e-9
        assert method([-value for value in values], alpha) == mirrored(interval)


@seeded
@given(differences, st.randoms())
def test_the_fixed_size_interval_ignores_order(values, random):
    assert bounded_mean_interval(values, 0.05) == bounded_mean_interval(
        random.sample(values, len(values)), 0.05
    )


def test_no_tasks_leave_every_effect_open():
    assert bounded_mean_interval([], 0.05) == effect_sequence([], 0.05) == Interval(-1, 1)


def test_tasks_that_finish_after_a_stop_do_not_unsettle_it():
    values = [-1.0] * 10 + [1.0] * 6
    highs = [effect_sequence(values[:length], 0.05).high for length in range(10, 17)]
    assert max(highs) == highs[0] < 0.1


def test_the_sequence_keeps_its_promise_over_every_path_of_ten_tasks():
    paths = list(itertools.product([0.0, 1.0], repeat=10))
    lows = np.array([effect_sequence(path, 0.2).low for path in paths])
    gains = np.sum(paths, axis=1)
    for effect in (0.02, 0.1, 0.2):
        assert 0 < (effect**gains * (1 - effect) ** (10 - gains))[lows > effect].sum() <= 0.1


def test_the_interval_within_tasks_tends_to_welchs():
    baseline, candidate = np.random.default_rng(1).beta([[2], [3]], 1, (2, 5000))
    welch = stats.ttest_ind(candidate, baseline, equal_var=False).confidence_interval()
    interval = within_tasks_interval([baseline.tolist()], [candidate.tolist()], 0.05)
    assert (interval.low, interval.high) == pytest.approx(tuple(welch), abs=3e-4)


def test_the_interval_within_tasks_is_withheld_under_three_repeats():
    assert within_tasks_interval([[0, 1, 1], [0, 1]], [[1, 1, 1]] * 2, 0.05) is None
    assert within_tasks_interval([], [], 0.05) is None


def test_repeats_that_all_agree_still_leave_doubt():
    interval = within_tasks_interval([[1, 1, 1]] * 4, [[1, 1, 1]] * 4, 0.05)
    assert interval.low < -0.2 < 0.2 < interval.high


@seeded
@given(st.lists(st.tuples(runs, runs), min_size=1, max_size=6))
def test_the_interval_within_tasks_mirrors_and_ignores_order(tasks):
    baseline, candidate = zip(*tasks, strict=True)
    swapped = within_tasks_interval([cell[::-1] for cell in candidate[::-1]], baseline[::-1], 0.05)
    assert swapped == mirrored(within_tasks_interval(baseline, candidate, 0.05))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [0.5, 0.05, 1e-12])
def test_differences_a_hair_from_the_limit_give_a_number(alpha):
    for digits, tasks in itertools.product((3, 5, 8, 12, 16), (1, 500)):
        assert 1 - 10**-digits <= bounded_mean_interval([1 - 10**-digits] * tasks, alpha).high <= 1
