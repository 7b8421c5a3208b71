import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from harness.stats.p_values import holm, sign_flip_test, sign_test, within_tasks_test

seeded = settings(derandomize=True, deadline=None, max_examples=30)


def test_the_sign_test_gives_the_published_p_values():
    assert sign_test(3, 0) == 0.25  # SWE-arena, from tangle-network/agent-runtime
    assert sign_test(0, 0) == 1


def test_the_sign_test_is_scipys_binomial_test():
    for losses, gains in itertools.product([0, 1, 2, 7, 28, 54, 900], [1, 3, 8, 60, 1000]):
        assert sign_test(losses, gains) == pytest.approx(stats.binomtest(gains, losses + gains).pvalue)


@seeded
@given(st.lists(st.integers(-12, 12), min_size=1, max_size=10))
def test_a_small_sign_flip_test_counts_every_flip(twelfths):
    sums = np.array(list(itertools.product([-1, 1], repeat=len(twelfths)))) @ twelfths
    expected = np.mean(abs(sums) >= abs(sum(twelfths)))
    assert sign_flip_test([value / 12 for value in twelfths], seed=1) == pytest.approx(expected)


@seeded
@given(
    st.lists(st.tuples(st.lists(st.integers(0, 12), min_size=4, max_size=4), st.integers(1, 3)), max_size=3)
)
def test_a_small_test_within_tasks_counts_every_relabelling(tasks):
    def sixfold_difference(runs, cut):
        return 6 * sum(runs[cut:]) // (4 - cut) - 6 * sum(runs[:cut]) // cut

    each = [[sixfold_difference(order, cut) for order in itertools.permutations(runs)] for runs, cut in tasks]
    observed = abs(sum(sixfold_difference(*task) for task in tasks))
    expected = np.mean([abs(sum(choice)) >= observed for choice in itertools.product(*each)])
    baseline = [[run / 12 for run in runs[:cut]] for runs, cut in tasks]
    candidate = [[run / 12 for run in runs[cut:]] for runs, cut in tasks]
    assert within_tasks_test(baseline, candidate, seed=1) == pytest.approx(expected)


@pytest.mark.parametrize("repeats", [1, 3, 10])
def test_a_sampled_test_agrees_with_the_normal_limit_and_ignores_order_and_arm(repeats):
    random = np.random.default_rng(repeats)
    baseline, candidate = random.random((2, 300, repeats))
    candidate += 0.03 / repeats**0.5
    variance = (np.hstack([baseline, candidate]).var(axis=1, ddof=1) * 2 / repeats).sum()
    expected = 2 * stats.norm.sf(abs((candidate - baseline).mean(axis=1).sum()) / variance**0.5)

    p = within_tasks_test(baseline.tolist(), candidate.tolist(), seed=7)

    assert p == pytest.approx(expected, abs=0.03)
    assert p == within_tasks_test(candidate[::-1, ::-1].tolist(), baseline[::-1].tolist(), seed=7)


def test_a_sampled_p_value_is_never_zero():
    assert 0 < sign_flip_test(np.linspace(0.1, 1, 60) ** 0.5, seed=-1) < 1e-4


@seeded
@given(st.lists(st.floats(-1, 1), max_size=30), st.randoms())
def test_the_sign_flip_test_ignores_order_and_arm(differences, random):
    swapped = [-difference for difference in random.sample(differences, len(differences))]
    assert sign_flip_test(differences, seed=3) == sign_flip_test(swapped, seed=3)


def test_holm_steps_down_keeps_the_order_given_and_stops_at_one():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.9, 0.6]) == [1, 1]
    assert holm([]) == []
