import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from harness.config.protocol import FrozenArm
from harness.config.tables import Budget, Faults
from harness.config.trial_file import read_trial_file
from harness.ledger.run_events import RunEnded
from harness.stats.cost_bound import PairedCosts
from support.ledgers_by_hand import agent, as_json, printed, trial
from support.trials import make_trial

TASKS = 30
simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/costs.py")))


def judged(folder, solo, team, claim=None, budgets=({}, {}), **protocol):
    """The team wins every task, so cost decides. Each arm has a list of its runs' events or tokens."""
    arms = {
        name: FrozenArm(policy=name, budget=Budget(**budget))
        for name, budget in zip(("solo", "team"), budgets, strict=True)
    }
    with trial(folder, len(solo), [claim or {}], arms, **protocol) as ledger:
        for task, (one, other) in enumerate(zip(solo, team, strict=True)):
            ledger.run(f"t{task}", "solo", False, one)
            ledger.run(f"t{task}", "team", True, other)
    return as_json(folder)["comparisons"][0]


def exact_cap(saving):
    """The cap that equal savings on every task prove, at alpha/2 = 1/40."""
    return saving / (40 ** (1 / TASKS) - 1)


@pytest.mark.parametrize(
    ("team", "verdict", "cap", "sentence"),
    [
        (1000, "supported", exact_cap(1500 - 1000), "team takes over 3,790 tokens."),
        (3000, "refuted", exact_cap(3000 / 1.5 - 1000), "solo takes over 7,590 tokens."),
    ],
)
def test_the_headline_names_the_cap_and_whose_runs_it_is_on(tmp_path, team, verdict, cap, sentence):
    found = judged(tmp_path, [1000] * TASKS, [team] * TASKS)
    assert (found["verdict"], found["cost_proven_up_to"]) == (verdict, pytest.approx(cap, rel=0.01))
    assert f"as long as no run of {sentence}" in printed(tmp_path).split(" team against solo")[0]


@pytest.mark.parametrize(
    ("team", "budgets", "outright"),
    [
        (1000, ({}, {"tokens": 2700}), True),
        (1000, ({}, {"tokens": 2900}), False),  # One more call of 1,000 would pass the cap.
        (1000, ({"tokens": 2700}, {}), False),
        (3000, ({"tokens": 6000}, {}), True),
        (3000, ({}, {"tokens": 6000}), False),
    ],
)
def test_a_budget_within_the_cap_with_one_call_to_spare_proves_it_outright(tmp_path, team, budgets, outright):
    found = judged(tmp_path, [1000] * TASKS, [team] * TASKS, budgets=budgets)
    assert found["findings"]["cost"] != "open"
    assert (found["cost_proven_up_to"] is None) == outright
    assert ("takes over" not in printed(tmp_path)) == outright


@pytest.mark.parametrize(
    ("cost", "budget", "words"),
    [
        ("cost_usd", {}, "takes over $0.37."),
        ("cost_usd", {"cost_usd": 0.25}, None),
        ("wall_seconds", {}, "takes over 37.9 s."),
        ("wall_seconds", {"wall_seconds": 35}, None),
    ],
)
def test_dollars_and_time_are_proven_against_their_own_budgets(tmp_path, cost, budget, words):
    runs = [agent("any", 100, usd=0.1)] * TASKS
    found = judged(tmp_path, runs, runs, {"cost": cost}, (budget, budget))
    assert (found["verdict"], found["cost_proven_up_to"] is None) == ("supported", words is None)
    assert (words or "supported") in printed(tmp_path)


def test_time_held_apart_from_the_deadline_counts_as_an_overrun(tmp_path):
    arms = {name: FrozenArm(policy=name, budget=Budget(wall_seconds=35)) for name in ("solo", "team")}
    with trial(tmp_path, TASKS, [{"cost": "wall_seconds"}], arms) as ledger:
        ledger.pairs(
            [(False, True)] * TASKS, ending=RunEnded(outcome="delivered", wall_seconds=10, held_seconds=5)
        )
    assert as_json(tmp_path)["comparisons"][0]["cost_proven_up_to"] == pytest.approx(exact_cap(5), rel=0.01)


def test_a_verdict_that_the_effect_decides_names_no_cap(tmp_path):
    with trial(tmp_path, TASKS) as ledger:
        ledger.pairs([(True, False)] * TASKS)
    assert printed(tmp_path).startswith("refuted") and "takes over" not in printed(tmp_path)


def test_a_runaway_keeps_the_claim_open_and_the_budget_that_is_named_closes_it(tmp_path):
    usual = [1000] * (TASKS - 1)
    found = judged(tmp_path / "loose", [*usual, 1000], [*usual, 9000])
    because = found["cost_open_because"]
    assert (found["verdict"], found["cost_proven_up_to"]) == ("inconclusive", None)
    assert (because["cause"], because["arm"], because["count"]) == ("loose_budget", "team", 1)
    assert "which 1 run passed: set [budget] tokens below that" in printed(tmp_path / "loose")
    assert (
        judged(tmp_path / "tight", [*usual, 1000], [*usual, int(because["value"]) - 1])["verdict"]
        == "supported"
    )


@pytest.mark.parametrize(
    ("arm", "team", "faults", "setting"),
    [
        ("team", 1000, {}, "[model] max_output_tokens"),
        ("solo", 3000, {}, "[model] max_output_tokens"),
        ("team", 1000, {"team": Faults(missing_usage_rate=0.1)}, "[faults] missing_usage_rate"),
    ],
)
def test_unknown_usage_that_keeps_a_claim_open_is_named_with_its_setting(
    tmp_path, arm, team, faults, setting
):
    def with_a_lost_call(folder, most):
        runs = {"solo": [1000] * TASKS, "team": [team] * TASKS}
        runs[arm][0] = agent(arm, 1000, None, most=most)
        return judged(folder, runs["solo"], runs["team"], faults=faults)["verdict"]

    assert with_a_lost_call(tmp_path / "high", 33_000) == "inconclusive"
    assert f"but for 1 call of {arm} with unknown usage" in printed(tmp_path / "high")
    assert f"lower {setting}" in printed(tmp_path / "high")
    assert with_a_lost_call(tmp_path / "low", 1_500) != "inconclusive"


@pytest.mark.parametrize(
    ("events", "claim", "words"),
    [(1000, {"cost": "cost_usd"}, "set [model] price"), (agent("any", None), {}, "[model] stream = false")],
)
def test_spend_that_is_wholly_unknown_is_named_with_its_setting(tmp_path, events, claim, words):
    assert judged(tmp_path, [events] * 8, [events] * 8, claim)["findings"]["cost"] == "open"
    assert words in printed(tmp_path)


def test_no_setting_is_blamed_for_a_ratio_near_its_limit(tmp_path):
    team = [agent("team", 1490, None, most=5), *[1490] * (TASKS - 1)]
    found = judged(tmp_path, [1000] * TASKS, team)
    assert (found["verdict"], found["cost_open_because"]) == ("inconclusive", None)


def test_the_jackknife_rule_keeps_its_verdict_and_warns_if_the_bound_does_not_bear_it_out(tmp_path):
    runs = ([1000] * TASKS, [1400] * TASKS)
    assert judged(tmp_path / "new", *runs)["verdict"] == "inconclusive"
    old = judged(tmp_path / "old", *runs, {"cost_rule": "jackknife"})
    assert (old["verdict"], old["cost_proven_up_to"]) == ("supported", 0)
    assert "! The verdict on team rests on a cost interval that ignores unseen runaways" in printed(
        tmp_path / "old"
    )


@pytest.mark.parametrize("header", ["[claim]", "[[claim]]"])
def test_only_a_trial_frozen_from_now_on_gets_the_capped_rule(tmp_path, header):
    file = make_trial(tmp_path, "http://127.0.0.1:9/v1")
    file.write_text(file.read_text().replace("[claim]", header))
    assert [read_trial_file(file, form).claim[0].cost_rule for form in (1, 2)] == ["jackknife", "capped"]


@pytest.mark.parametrize(("stop", "ratio"), [("fixed", 0.8), ("fixed", 1.5), ("fixed", 4), ("early", 0.5)])
def test_the_benchmark_decides_as_a_report_does(tmp_path, stop, ratio):
    random = np.random.default_rng(0)
    solo, team = (random.integers(800, 1200, (2, 14)) * [[1], [ratio]]).astype(int)
    found = judged(tmp_path, solo.tolist(), team.tolist(), {"stop": stop})
    costs = PairedCosts(solo[:, None], team[:, None])
    finding, cap = simulation.decide(costs, 1.5, [(None, 0.05)], sequential=stop == "early")
    assert (found["findings"]["cost"], found["cost_proven_up_to"]) == (finding, pytest.approx(cap))


@pytest.mark.parametrize("reading", ["fixed", "planned", "sequence"])
def test_verdicts_are_seldom_false_at_their_cap_though_often_without_it(reading):
    runaways = simulation.with_runaways(simulation.synthetic(0.6), 0.02, 50)
    at_cap, _, ignoring_it = simulation.false_verdicts(runaways, simulation.Design(40, reading=reading), 60)
    assert at_cap <= 0.05 < 0.2 < ignoring_it
