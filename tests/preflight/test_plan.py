import json

import pytest
from scipy import stats

import harness
from harness.config.protocol import Calibration, FrozenArm, FrozenTask, FrozenTrial
from harness.config.tables import Claim
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from harness.trial.size_check import size_warnings
from support.trials import FIX, make_trial, pairtrial


def run_pilot(folder, solo):
    """Three tasks, all of which the supervisor's worker solves. Gives the server's own count of tokens."""
    spawn = Reply(calls=[("spawn_worker", {"brief": "fix it"})])
    with Simulator(by_role(solo=[bash(solo)], supervisor=[spawn], worker=[bash(FIX)])) as server:
        harness.run_trial(make_trial(folder, server.url, tasks=3), folder / "out")
    return folder / "out", sum(server.tokens_by_role().values())


def protocol(tasks, repeats=1, claims=1, ungradeable=0, **claim):
    broken = Calibration(status="ungradeable")
    return FrozenTrial(
        name="sized",
        repeats=repeats,
        arms={},
        claims=[Claim(baseline="solo", candidate=f"team{n}", **claim) for n in range(claims)],
        tasks=[FrozenTask(id=f"t{n}") for n in range(tasks)]
        + [FrozenTask(id=f"u{n}", calibration=broken) for n in range(ungradeable)],
    )


def test_the_command_prints_both_sizes_and_leads_with_the_one_that_decides():
    options = ("plan", "--discordance", 0.3, "--min-effect", 0.1, "--expected-effect", -0.05)
    plan, text = json.loads(pairtrial(*options, "--json").stdout), pairtrial(*options).stdout

    assert plan["pairs_to_detect"] == 249
    assert text.startswith(f"{plan['pairs_to_decide']} pairs decide")
    assert "249 pairs detect" in text


def test_without_an_expected_effect_a_plan_shows_truths_on_both_sides():
    plan = harness.plan_trial(0.3, 0.1)
    verdicts = {scenario.expected_effect: scenario.verdict for scenario in plan.scenarios}
    assert plan.pairs_to_decide is None
    assert (verdicts[0], verdicts[0.2]) == ("refuted", "supported")


def test_a_no_worse_than_claim_may_have_a_margin_beyond_the_discordance():
    plan = harness.plan_trial(0.05, -0.1, 0.0)
    assert plan.pairs_to_detect is None
    assert 36 < plan.pairs_to_decide < 100  # 36 ties alone would be needed: 0.9**36 < 0.025


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"discordance": 30}, "--discordance"),
        ({"discordance": float("nan")}, "--discordance"),
        ({"discordance": None}, "--pilot"),
        ({"discordance": 0.05}, r"Raise the discordance \(--discordance\)"),
        ({"min_effect": 10}, "--min-effect"),
        ({"min_effect": None}, "--min-effect"),
        ({"expected_effect": -0.5}, "--expected-effect"),
        ({"power": 80}, "--power"),
        ({"alpha": 0}, "--alpha"),
        ({"concurrency": 0}, "--concurrency"),
    ],
)
def test_an_impossible_plan_is_refused_by_option(options, named):
    with pytest.raises(harness.BadInput, match=named):
        harness.plan_trial(**{"discordance": 0.3, "min_effect": 0.1} | options)


def test_a_pilot_gives_the_discordance_the_claim_and_the_cost(tmp_path):
    out, tokens = run_pilot(tmp_path, solo="true")

    plan = harness.plan_trial(expected_effect=0.3, pilot=out, concurrency=2)

    [expected] = [scenario for scenario in plan.scenarios if scenario.expected_effect == 0.3]
    assert (plan.discordance, plan.min_effect) == (1, 0.1)
    assert plan.pilot.discordance_interval.low == pytest.approx(stats.binomtest(3, 3).proportion_ci().low)
    assert expected.tokens == round(tokens / 3 * plan.pairs_to_decide)
    assert expected.cost_usd is None  # the model has no price
    runs = harness.load_report(out).runs
    slower = sum(
        max(run.wall_seconds.total for run in runs if run.task == task) for task in ("t1", "t2", "t3")
    )
    assert expected.hours == pytest.approx(slower / 3 * plan.pairs_to_decide / 2 / 3600)
    text = pairtrial("plan", "--pilot", out).stdout
    assert "SIMULATED pilot" in text
    assert "unknown" in text


def test_a_pilot_of_ties_gives_costs_but_no_discordance(tmp_path):
    out, tokens = run_pilot(tmp_path, solo=FIX)
    with pytest.raises(harness.BadInput, match=r"Give the discordance \(--discordance\), such as"):
        harness.plan_trial(pilot=out)
    assert harness.plan_trial(0.3, pilot=out).pilot.tokens_per_pair == tokens / 3


@pytest.mark.parametrize("min_effect", [-0.9, -0.1, 0.0, 0.1, 0.9])
def test_a_small_trial_is_warned_of_and_a_large_one_is_not(min_effect):
    [warning] = size_warnings(protocol(10, min_effect=min_effect))
    assert "10 gradeable tasks" in warning
    assert size_warnings(protocol(250, min_effect=min_effect)) == []


def test_neither_repeats_nor_ungradeable_tasks_enlarge_a_trial_across_tasks():
    assert size_warnings(protocol(10, repeats=20, ungradeable=200)) == size_warnings(protocol(10))
    assert size_warnings(protocol(10, repeats=20, scope="within_tasks")) == []


def test_claims_that_share_alpha_need_more_tasks():
    assert [len(size_warnings(protocol(61, claims=claims))) for claims in (1, 3)] == [0, 3]


def test_a_claim_whose_interval_would_be_withheld_is_warned_of():
    assert "3 repeats" in size_warnings(protocol(300, repeats=2, scope="within_tasks"))[0]
    assert "max_cost_ratio" in size_warnings(protocol(4, max_cost_ratio=1.5))[-1]
    assert "fewer than 10" in size_warnings(protocol(9, max_cost_ratio=1.5, stop="early"))[-1]


@pytest.mark.parametrize(("price", "warned"), [(None, 1), ({"input": 1.0, "output": 2.0}, 0)])
def test_a_claim_in_dollars_on_a_model_without_a_price_is_warned_of(price, warned):
    arm = FrozenArm(policy="solo", model={"name": "mine", "price": price})
    sized = protocol(250, max_cost_ratio=1.5, cost="cost_usd")
    warnings = size_warnings(sized.model_copy(update={"arms": {"solo": arm, "team0": arm}}))
    assert ['"mine" has no price' in warning for warning in warnings] == [True] * warned


def test_a_plan_that_stops_early_needs_more_tasks_and_runs_fewer():
    options = ("--discordance", 0.6, "--min-effect", 0.1, "--expected-effect", -0.1, "--stop", "early")
    plan = json.loads(pairtrial("plan", *options, "--json").stdout)
    assert plan["expected_pairs"] < plan["pairs_to_decide"] < plan["max_pairs"]
    with pytest.raises(harness.BadInput, match='Did you mean "early"'):
        harness.plan_trial(0.3, 0.1, stop="erly")
