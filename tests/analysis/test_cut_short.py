"""A run that the endpoint cut short looks cheap. That must decide no verdict and no ranking."""

import pytest

import harness
from harness.ledger.trial_events import StoppedEarly
from support.ledgers_by_hand import as_json, imported, printed, trial

TASKS = 60


def compared(folder, tokens, cut_arm, claim):
    """The team is far better. In half the tasks, a run of `cut_arm` is cut short at a tenth of its tokens."""
    with trial(folder, TASKS, [{"min_effect": -0.3} | claim]) as ledger:
        for task in range(TASKS):
            for arm, used in tokens.items():
                if arm == cut_arm and task % 2:
                    ledger.run(f"t{task}", arm, None, used // 10, outcome="endpoint_failed")
                else:
                    ledger.run(f"t{task}", arm, arm == "team", used + task)
    return as_json(folder)["comparisons"][0]


@pytest.mark.parametrize("claim", [{}, {"cost_rule": "jackknife"}, {"stop": "early"}])
@pytest.mark.parametrize(
    ("team", "cut_arm", "true_verdict"), [(1000, "solo", "supported"), (1700, "team", "refuted")]
)
def test_the_verdict_waits_for_the_runs_to_be_finished(tmp_path, claim, team, cut_arm, true_verdict):
    tokens = {"solo": 1000, "team": team}
    whole, cut = (compared(tmp_path / str(arm), tokens, arm, claim) for arm in (None, cut_arm))

    assert (whole["verdict"], cut["verdict"], cut["leans"]) == (true_verdict, "inconclusive", None)
    interval = cut["ratios"]["tokens"]["any_case"]
    assert interval["low"] <= whole["ratios"]["tokens"]["value"] <= interval["high"]
    assert cut["ratios"]["tokens"]["value"] is not None  # What was billed is still known.


def test_a_cost_far_from_the_limit_is_decided_all_the_same(tmp_path):
    assert compared(tmp_path, {"solo": 1000, "team": 9000}, "team", {})["verdict"] == "refuted"


def test_an_arm_that_was_cut_short_is_not_shown_to_be_the_cheaper(tmp_path):
    rows = []
    for task in range(200):
        rows += [
            {"task": f"t{task}", "arm": arm, "resolved": False, "cost_usd": 1.0} for arm in ("weak", "other")
        ]
        cut = {"outcome": "endpoint_failed", "cost_usd": 0.0}
        rows.append(
            {"task": f"t{task}", "arm": "dear"} | (cut if task % 2 else {"resolved": True, "cost_usd": 1.2})
        )
    assert not any(rank["beaten_by"] for rank in as_json(imported(tmp_path, rows))["ranking"])


def test_an_early_stop_gives_each_arm_its_own_grades_and_asks_for_no_retry_past_it(tmp_path):
    with trial(tmp_path, 40, [{"stop": "early"}]) as ledger:
        ledger.pairs([(True, False)] * 20)
        ledger.pairs([(True, None)], start=20)
        ledger.run("t21", "solo", None, outcome="endpoint_failed")
        ledger.append(StoppedEarly(tasks=21))
    text = printed(tmp_path)
    assert "solo 21 of 21 (100%)" in text and "team 0 of 21, 1 unknown" in text
    assert "Take up the 1 run" in harness.render_report(harness.load_report(tmp_path))
