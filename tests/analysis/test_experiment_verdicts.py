"""The test behind `confirmed`, against SciPy's."""

import pytest
from scipy.stats import binomtest

from harness.analysis.experiments import ALPHA, Branches, _interval, _sign_test, pairs_to_confirm


def branches(results):
    return [Branches(f"t{n}", 1, "", *result) for n, result in enumerate(results)]


@pytest.mark.parametrize("changes", [1, 3])
def test_the_p_value_is_scipy_s_and_the_interval_agrees_with_it(changes):
    for wins in range(1, 12):
        for losses in range(4):
            results = branches([(True, False)] * wins + [(False, True)] * losses + [(True, True)] * 3)
            p = binomtest(wins, wins + losses, alternative="greater").pvalue
            assert _sign_test(results) == pytest.approx(p)
            assert (_interval(results, changes, False).low > 0) == (changes * p <= ALPHA)


def test_a_missing_grade_never_helps_a_change():
    known = [(True, False)] * 5
    assert _sign_test(branches([*known, (None, None)])) == _sign_test(branches([*known, (False, True)]))
    assert _sign_test(branches([*known, (True, None)])) == _sign_test(branches(known))


@pytest.mark.parametrize("changes", range(1, 9))
def test_the_stated_number_of_pairs_is_the_fewest_that_can_confirm(changes):
    pairs = pairs_to_confirm(changes)
    assert changes * 0.5**pairs <= ALPHA < changes * 0.5 ** (pairs - 1)
