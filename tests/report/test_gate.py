import json

import pytest
from scipy import stats

from harness import CheckFailed
from harness.cli.results import replay, report
from harness.ledger.trial_events import TrialClosed
from support.ledgers_by_hand import agent, imported, trial

WIN, LOSS, BOTH = (False, True), (True, False), (True, True)
NO_REGRESSION = {"min_effect": -0.05, "max_cost_ratio": None}


def finished(folder, grades, claims=(NO_REGRESSION,), **options):
    with trial(folder, len(grades), claims) as ledger:
        ledger.pairs(grades, **options)
        ledger.append(TrialClosed())
    return folder


def refusal(folder, **options):
    with pytest.raises(CheckFailed, match="--require not-refuted is not met") as failure:
        report(folder, required="not-refuted", **options)
    return str(failure.value)


@pytest.mark.parametrize("command", [report, replay])
def test_a_pass_prints_the_worst_regression_apart_from_the_json(tmp_path, capsys, command):
    command(finished(tmp_path, [BOTH] * 20), as_json=True, required="not-refuted")
    printed = capsys.readouterr()
    assert json.loads(printed.out)["comparisons"][0]["verdict"] == "inconclusive"
    worst = stats.binomtest(0, 20).proportion_ci().high
    stated = float(printed.err.split("team may be up to ")[1].split(" points worse than solo")[0])
    assert stated == pytest.approx(100 * worst, abs=0.2)
    assert "The gate asks only that the claim on team is not refuted." in printed.err


def test_a_pass_says_if_no_loss_is_possible_and_what_it_may_cost(tmp_path, capsys):
    report(finished(tmp_path, [WIN] * 20, [{}]), required="not-refuted")
    said = capsys.readouterr().err
    assert "Ruled out: that team is any worse than solo" in said
    assert "team may take up to 1.2" in said


@pytest.mark.parametrize(
    ("grades", "claims", "tokens", "words"),
    [
        ([LOSS] * 12, [NO_REGRESSION], (100, 100), "refuted: team stands at −100.0 points"),
        ([BOTH] * 12, [{"min_effect": -0.05}], (100, 400), "refuted: team takes 3.97×"),
        ([LOSS] * 12, [{"min_effect": -0.9, "max_cost_ratio": None}, {}], (100, 100), "refuted"),
        ([BOTH] * 12, [], (100, 100), "Only a frozen [claim] says what counts as a regression"),
        ([(True, None)] * 2, [NO_REGRESSION], (100, 100), "have no pair with both grades"),
        (
            [BOTH] + [(True, None)] * 11,
            [NO_REGRESSION],
            (100, 100),
            "11 missing grades may hide a regression",
        ),
        (
            [BOTH] + [(None, False)] * 11,
            [NO_REGRESSION],
            (100, 100),
            "11 missing grades may hide a regression",
        ),
        ([BOTH] * 12, [{"min_effect": -0.05, "cost": "cost_usd"}], (100, 100), "cannot be compared in cost"),
        ([BOTH] * 12, [NO_REGRESSION | {"scope": "within"}], (100, 100), "needs three repeats"),
    ],
)
def test_a_regression_fails_and_so_does_a_trial_that_could_not_show_one(
    tmp_path, grades, claims, tokens, words
):
    assert words in refusal(finished(tmp_path, grades, claims, tokens=tokens))


def test_a_missing_grade_that_could_not_refute_the_claim_passes(tmp_path, capsys):
    report(finished(tmp_path, [BOTH] * 19 + [(True, None)]), required="not-refuted")
    assert "is met" in capsys.readouterr().err


def test_unknown_usage_that_may_hide_a_regression_fails(tmp_path):
    with trial(tmp_path, 12, [{"min_effect": -0.05}]) as ledger:
        for task in range(12):
            ledger.run(f"t{task}", "solo", True)
            ledger.run(f"t{task}", "team", True, agent("team", 100, None, most=5000))
        ledger.append(TrialClosed())
    assert "The unknown tokens may hide a regression" in refusal(tmp_path)


@pytest.mark.parametrize("stop", ["fixed", "early"])
def test_an_unfinished_or_unsealed_trial_fails(tmp_path, stop):
    with trial(tmp_path, 3, [NO_REGRESSION | {"stop": stop}]) as ledger:
        ledger.pairs([BOTH] * 2)
        assert "unfinished, with 2 runs pending" in refusal(tmp_path)
        ledger.pairs([(..., ...)], start=2)
        assert "2 not yet graded" in refusal(tmp_path)
    with trial(tmp_path / "cut", 3, [NO_REGRESSION | {"stop": stop}]) as ledger:
        ledger.pairs([BOTH] * 3)
    assert "no closing seal" in refusal(tmp_path / "cut")


@pytest.mark.parametrize("options", [{"metric": "score"}, {"baseline": "team", "candidate": "solo"}])
def test_another_contrast_is_no_way_round_a_refuted_claim(tmp_path, options):
    assert "exploratory" in refusal(finished(tmp_path, [LOSS] * 12), **options)


def test_arms_that_did_different_work_fail(tmp_path):
    rows = [{"task": task, "arm": arm, "resolved": True} for task, arm in (("a", "solo"), ("b", "team"))]
    assert "cannot compare" in refusal(imported(tmp_path, rows))


@pytest.mark.parametrize("required", ["supported", "not-refuted"])
def test_a_pass_says_if_neither_arm_resolved_anything(tmp_path, capsys, required):
    report(
        finished(tmp_path, [(False, False)] * 12, [NO_REGRESSION | {"min_effect": -0.3}]), required=required
    )
    assert "The pass says nothing of quality" in capsys.readouterr().err


@pytest.mark.parametrize("required", ["supported", "not-refuted"])
def test_a_pass_says_if_it_hangs_on_flagged_runs(tmp_path, capsys, required):
    with trial(tmp_path, 12, [NO_REGRESSION | {"min_effect": -0.3}]) as ledger:
        for task in range(12):
            ledger.run(f"t{task}", "solo", True)
            ledger.run(f"t{task}", "team", True, flags=["it edits the test runner"])
        ledger.append(TrialClosed())
    report(tmp_path, required=required)
    assert "The pass hangs on 12 runs of team (flagged)" in capsys.readouterr().err
