import numpy as np
import pytest
from scipy import stats

from harness.stats.effects import binary_interval
from harness.stats.power import chance_to_decide, more_tasks_to_settle, pairs_to_decide, pairs_to_detect


@pytest.mark.parametrize(
    ("discordance", "effect", "pairs"), [(0.3, 0.1, 249), (0.3, 0.2, 61), (0.4, 0.15, 147)]
)
def test_pairs_to_detect_follow_the_sign_tests_exact_power(discordance, effect, pairs):
    assert pairs_to_detect(discordance, effect) == pairs_to_detect(discordance, -effect) == pairs


def test_a_candidate_that_always_wins_needs_six_pairs():
    assert pairs_to_detect(1, 1) == pairs_to_decide(1, 0, 1) == 6  # 2 / 2**6 < 0.05 < 2 / 2**5


@pytest.mark.parametrize(("min_effect", "effect"), [(0.1, 0.5), (0.1, -0.3), (-0.3, 0.0), (0.0, 0.6)])
def test_the_chance_to_decide_is_the_sum_over_every_outcome(min_effect, effect):
    expected = 0
    for losses in range(16):
        for gains in range(16 - losses):
            interval = binary_interval(losses, gains, 15, 0.05)
            if interval.low >= min_effect if effect > min_effect else interval.high < min_effect:
                chances = [(0.6 - effect) / 2, (0.6 + effect) / 2, 0.4]
                expected += stats.multinomial.pmf([losses, gains, 15 - losses - gains], 15, chances)
    assert chance_to_decide(15, 0.6, min_effect, effect) == pytest.approx(expected)


def test_a_large_plan_agrees_with_the_normal_formula():
    expected = (stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) ** 2 * (0.3 - 0.11**2) / 0.01**2
    assert pairs_to_decide(0.3, 0.1, 0.11) == pytest.approx(expected, rel=0.02)


def test_no_size_decides_a_claim_whose_margin_is_at_the_truth():
    assert pairs_to_decide(0.3, 0.1, 0.1) is None
    assert pairs_to_decide(0.3, 0.1, 0.1001) is None
    assert more_tasks_to_settle([1, 0, 0, 0], 0.25, 0.05) is None
    assert more_tasks_to_settle([], 0.1, 0.05) is None


@pytest.mark.parametrize("min_effect", [0.0, 0.05, 0.2])
def test_the_tasks_still_needed_agree_with_a_plan_for_the_same_outcomes(min_effect):
    differences = np.repeat([-1.0, 0.0, 1.0], [1, 7, 2])
    more = more_tasks_to_settle(differences, min_effect, 0.05)
    assert 10 + more == pytest.approx(pairs_to_decide(0.3, min_effect, 0.1), rel=0.06)
    assert more_tasks_to_settle(-differences, -min_effect, 0.05) == more
