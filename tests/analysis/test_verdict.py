import pytest
from scipy import stats

from harness.ledger.trial_events import TrialHalted
from support.ledgers_by_hand import agent, as_json, printed, trial

WIN = (False, True)
LOSS = (True, False)
BOTH = (True, True)
NEITHER = (False, False)
CLEAR_WIN = [WIN] * 20 + [BOTH] * 10


def run(folder, grades, tokens=(100, 100), **claim):
    with trial(folder, len(grades), [claim]) as ledger:
        ledger.pairs(grades, tokens)
    return as_json(folder)["comparisons"][0]


@pytest.mark.parametrize(
    ("grades", "tokens", "claim", "sentence"),
    [
        (CLEAR_WIN, (100, 120), {}, "supported: team beats solo by at least 10 points, for at most 1.5× the"),
        (CLEAR_WIN, (100, 300), {}, "refuted: team takes 2.98× the tokens of solo, over the 1.5× claimed."),
        (
            CLEAR_WIN,
            (100, 300),
            {"max_cost_ratio": None},
            "supported: team beats solo by at least 10 points.",
        ),
        (
            [LOSS, BOTH] * 10,
            (9, 9),
            {},
            "refuted: team stands at −50.0 points against solo, short of the +10",
        ),
        (
            [BOTH] * 60,
            (100, 100),
            {"min_effect": -0.1},
            "supported: team is at most 10 points worse than solo",
        ),
        ([WIN, LOSS, WIN, BOTH] * 3, (100, 100), {}, "inconclusive: 12 pairs cannot tell whether team beats"),
        (
            CLEAR_WIN,
            (100, 100),
            {"cost": "cost_usd"},
            "inconclusive: team is as good as claimed, but 30 pairs",
        ),
    ],
)
def test_the_report_opens_with_the_verdict_in_a_sentence(tmp_path, grades, tokens, claim, sentence):
    assert run(tmp_path, grades, tokens, **claim)["verdict"] == sentence.split(":")[0]
    assert printed(tmp_path).startswith(sentence)


def test_the_paired_counts_and_the_sign_test_agree_with_scipy(tmp_path):
    found = run(tmp_path, [WIN] * 9 + [LOSS] * 2 + [BOTH] * 3 + [NEITHER])

    counts = {"attempted": 15, "both": 3, "neither": 1, "baseline_only": 2, "candidate_only": 9}
    assert found["pairs"].items() >= counts.items()
    assert found["effect"]["estimate"] == pytest.approx(7 / 15)
    assert found["effect"]["across_tasks"]["p"] == pytest.approx(stats.binomtest(2, 11).pvalue)
    assert "both 3, neither 1, only solo 2, only team 9" in printed(tmp_path)


@pytest.mark.parametrize(("stop", "blocks"), [("fixed", 2), ("early", 2), ("early", 10)])
def test_the_further_pairs_that_an_inconclusive_trial_asks_for_do_settle_it(tmp_path, stop, blocks):
    block = [WIN, WIN, BOTH, LOSS, WIN, NEITHER]
    found = run(tmp_path / "few", block * blocks, stop=stop)
    more, even = found["more_pairs"], found["more_pairs_for_even_chance"]

    ending = f", and {even} give about an even chance of that" if 2 * even <= more else ""
    assert f"About {more} more pairs like these would probably settle it{ending}." in printed(
        tmp_path / "few"
    )
    assert run(tmp_path / "enough", block * (blocks + 1 + more // 6), stop=stop)["verdict"] == "supported"


def test_a_fixed_size_trial_is_inconclusive_until_its_last_pair_is_graded(tmp_path):
    with trial(tmp_path, 31) as ledger:
        ledger.pairs(CLEAR_WIN)
        ledger.run("t30", "solo", ...)
        ledger.append(TrialHalted(reason="the endpoint is gone"))
        report = as_json(tmp_path)
        text = printed(tmp_path)
        ledger.run("t30", "team", True)
        awaiting_judge = as_json(tmp_path)

    for one in (report, awaiting_judge):
        assert (one["interim"], one["comparisons"][0]["verdict"]) == (True, "inconclusive")
    assert (report["arms"]["solo"]["runs"], report["comparisons"][0]["ratios"]["tokens"]["pairs"]) == (31, 30)
    assert "Interim: 1 run pending, and 1 not yet graded. ! The trial halted: the endpoint is gone" in text


def test_a_trial_that_is_only_frozen_has_a_report(tmp_path):
    with trial(tmp_path, 3):
        pass

    assert as_json(tmp_path)["comparisons"][0]["effect"]["estimate"] is None
    assert printed(tmp_path).startswith("inconclusive: the trial is unfinished")


@pytest.mark.parametrize(
    ("graded", "missing", "verdict", "words"),
    [
        (CLEAR_WIN, 1, "supported", "even in the worst case"),
        (CLEAR_WIN, 12, "inconclusive", "must hold whatever they were"),
        ([LOSS] * 30, 1, "refuted", "even in the best case"),
        ([LOSS] * 10, 12, "inconclusive", "must hold whatever they were"),
    ],
)
def test_missing_grades_leave_a_bound_and_a_verdict_that_holds_either_way(
    tmp_path, graded, missing, verdict, words
):
    found = run(tmp_path, graded + [(None, None)] * missing)

    known = sum(team - solo for solo, team in graded)
    pairs = len(graded) + missing
    bound = {"low": (known - missing) / pairs, "high": (known + missing) / pairs}
    assert (found["verdict"], found["effect"]["estimate"]) == (verdict, None)
    assert found["effect"]["bound"] == pytest.approx(bound)
    assert found["effect"]["across_tasks"]["p"] is None
    assert words in printed(tmp_path)


@pytest.mark.parametrize(("most", "verdict"), [(150, "supported"), (100_000, "inconclusive")])
def test_unknown_usage_supports_a_claim_only_if_its_bound_does(tmp_path, most, verdict):
    with trial(tmp_path, 31) as ledger:
        ledger.pairs(CLEAR_WIN)
        ledger.run("t30", "solo", False)
        ledger.run("t30", "team", True, agent("team", None, most=most))

    found = as_json(tmp_path)["comparisons"][0]
    ratio = found["ratios"]["tokens"]
    assert (found["verdict"], ratio["value"], ratio["interval"]) == (verdict, None, None)
    assert ratio["bound"] == pytest.approx({"low": 3030 / 3130, "high": (3030 + most) / 3130})


def test_repeats_never_count_as_extra_tasks(tmp_path):
    claims = [{"max_cost_ratio": None}, {"max_cost_ratio": None, "scope": "within"}]
    with trial(tmp_path, 3, claims, repeats=10) as ledger:
        for task, repeat in ((f"t{task}", repeat) for task in range(3) for repeat in range(1, 11)):
            ledger.run(task, "solo", False, repeat=repeat)
            ledger.run(task, "team", True, repeat=repeat)

    across, within = as_json(tmp_path)["comparisons"]
    assert (across["pairs"]["attempted"], across["pairs"]["tasks"]) == (30, 3)
    assert across["effect"]["across_tasks"]["p"] == pytest.approx(2 / 2**3)
    assert (across["verdict"], within["verdict"]) == ("inconclusive", "supported")
    assert "supported: team beats solo by at least 10 points on these tasks." in printed(tmp_path)


def test_several_claims_share_alpha_and_get_holms_correction(tmp_path):
    claims = [{}, {"candidate": "swarm"}]
    with trial(tmp_path, 8, claims, arms=("solo", "team", "swarm", "extra")) as ledger:
        ledger.pairs([WIN] * 8)
        for task in range(8):
            ledger.run(f"t{task}", "swarm", task < 4)
            ledger.run(f"t{task}", "extra", True)

    team, swarm, extra = as_json(tmp_path)["comparisons"]
    assert [one["alpha"] for one in (team, swarm, extra)] == [0.025, 0.025, 0.05]
    assert [team["p_holm"], swarm["p_holm"]] == pytest.approx([2 * 2 / 2**8, 2 / 2**4])
    assert team["effect"]["across_tasks"]["low"] < extra["effect"]["across_tasks"]["low"]
    assert (extra["verdict"], extra["claim"]) == ("exploratory", None)
    assert as_json(tmp_path, candidate="swarm")["comparisons"] == [swarm]
    assert as_json(tmp_path, baseline="team", candidate="solo")["comparisons"][0]["verdict"] == "exploratory"
    assert "97.5% interval" in printed(tmp_path)


def test_restarts_are_charged_apart_and_the_report_says_if_they_decide_the_verdict(tmp_path):
    with trial(tmp_path, 30) as ledger:
        for task in range(15):
            ledger.run(f"t{task}", "team", ..., 10, outcome=None)
        ledger.pairs(CLEAR_WIN)

    report = as_json(tmp_path)
    text = printed(tmp_path)
    team = report["arms"]["team"]
    found = report["comparisons"][0]
    assert (team["tokens"]["total"], team["interrupted"]["tokens"]["total"]) == (3030, 150)
    assert (team["interrupted"]["restarts"], report["arms"]["solo"]["interrupted"]["restarts"]) == (15, 0)
    assert (found["verdict"], found["verdict_if_restarts_failed"]) == ("supported", "inconclusive")
    assert "With restarted runs failed and charged, the verdict on team would be inconclusive." in text
    assert "team had 15 attempts interrupted, and 15 restarts. Their 150 tokens are apart" in text


def test_a_metric_chosen_afterwards_gives_no_verdict(tmp_path):
    with trial(tmp_path, 1) as ledger:
        ledger.run("t0", "solo", False, score=0.25)
        ledger.run("t0", "team", False, score=0.75)

    (found,) = as_json(tmp_path, metric="score")["comparisons"]
    assert (found["verdict"], found["effect"]["estimate"]) == ("exploratory", 0.5)
    assert as_json(tmp_path, metric="resolved") == as_json(tmp_path)
