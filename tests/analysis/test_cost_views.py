import itertools
from statistics import fmean

import pytest

import harness
from harness.ledger.run_events import AgentFailed, CallEnded, CallStarted, Delegated, Usage, WorkEnded
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.ledgers_by_hand import agent, as_json, printed, trial
from support.trials import FIX, make_trial


def team(main=(100,), worker=(300,), main_seconds=1.0, worker_seconds=1.0):
    sub = agent("lead.1/worker.1", *worker, parent="lead.1", first_call=50, seconds=worker_seconds)
    return agent("lead.1", *main, seconds=main_seconds) + sub


def test_an_arm_pays_for_all_its_agents_and_its_failures(tmp_path):
    with trial(tmp_path, 4) as ledger:
        for task in range(4):
            ledger.run(f"t{task}", "solo", True, agent("solo", 200, usd=0.5), tests_passed=5)
            ledger.run(f"t{task}", "team", task == 0, team(), tests_passed=2)

    arms = as_json(tmp_path)["arms"]
    text = printed(tmp_path)
    assert arms["team"]["unit_tokens"] == {"per_run": 400, "per_resolved": 1600, "per_test_passed": 200}
    assert arms["solo"]["unit_cost_usd"] == {"per_run": 0.5, "per_resolved": 0.5, "per_test_passed": 0.1}
    assert (arms["team"]["main_share"], arms["team"]["median_wall_seconds"]) == (0.25, 10)
    assert "2.00× (1,600 over 800; 4 attempted pairs)" in text
    assert "it would read 0.50× if the workers were forgotten" in text
    assert "solo 200 $0.50 200 $0.50 10.0 s" in text


def test_a_call_that_never_ended_or_has_no_usage_is_unknown_and_bounded(tmp_path):
    crashed = CallStarted(call=9, agent="team", role="team", max_tokens=70)
    with trial(tmp_path, 1) as ledger:
        ledger.run("t0", "solo", True, agent("solo", 100, Usage(input=0, output=0)))
        ledger.run("t0", "team", True, [*agent("team", 100, None, most=500), crashed])

    report = as_json(tmp_path)
    assert report["arms"]["solo"]["tokens"] == {"known": 100, "missing": 0, "total": 100}
    assert report["arms"]["team"]["tokens"] == {"known": 100, "missing": 2, "total": None}
    assert report["arms"]["team"]["tokens_bound"] == {"low": 100, "high": 670}
    assert [(gap["task"], gap["arm"]) for gap in report["telemetry_gaps"]] == [("t0", "team")]
    assert "(100 to 670 over 100; 1 attempted pair) bound: 1.00× to 6.70×" in printed(tmp_path)


@pytest.mark.parametrize("fault", [{"usage": False}, {"cut": True}, {"status": 429}])
def test_against_a_servers_own_count_a_lost_usage_is_bounded_and_a_refusal_is_free(tmp_path, fault):
    faults = [Reply(**fault)]
    script = by_role(solo=[bash(FIX)], supervisor=[bash(FIX)])

    def faulty(request):
        return faults.pop() if request.role == "supervisor" and faults else script(request)

    with Simulator(faulty) as server:
        report = harness.run_trial(make_trial(tmp_path, server.url), tmp_path / "out")

    true = server.tokens_by_role()
    ratio = report.comparisons[0].ratios["tokens"]
    true_ratio = true["supervisor"] / true["solo"]
    assert report.arms["solo"].tokens.total == true["solo"]
    if "status" in fault:
        assert (ratio.value, ratio.bound) == (true_ratio, None)
    else:
        assert (report.arms["supervisor"].tokens.total, ratio.value) == (None, None)
        assert ratio.bound.low <= true_ratio <= ratio.bound.high


def test_cached_and_reasoning_tokens_are_shown_apart_and_not_added_again(tmp_path):
    with trial(tmp_path, 1) as ledger:
        ledger.run(
            "t0", "solo", True, agent("solo", Usage(input=900, output=100, cache_read=800, reasoning=60))
        )
        ledger.run("t0", "team", True)

    arms = as_json(tmp_path)["arms"]
    assert arms["solo"]["tokens"]["total"] == 1000
    assert arms["team"]["roles"]["team"]["cache_read_tokens"]["total"] is None
    assert "input (cache reads) output (reasoning) solo 900 800 100 60 team 90 unknown 10" in printed(
        tmp_path
    )


@pytest.mark.parametrize(
    ("team_tokens", "k", "cost"),
    [(110, 2, "tokens"), (250, 3, "tokens"), (2000, 5, "tokens"), (400, 4, "wall_seconds")],
)
def test_best_of_k_equals_trying_every_order_of_every_subset(tmp_path, team_tokens, k, cost):
    attempts = [
        [(0.2, True), (0.9, False), (0.6, True), (0.0, False), (0.1, False)],
        [(0.5, False), (0.3, False), (1.0, False), (0.3, False), (0.0, False)],
    ]
    with trial(tmp_path, 2, [{"metric": "score", "cost": cost}], repeats=5) as ledger:
        for task, repeats in enumerate(attempts):
            for n, (score, visible) in enumerate(repeats, 1):
                ledger.run(f"t{task}", "solo", score == 1, repeat=n, score=score, visible_passed=visible)
                ledger.run(f"t{task}", "team", True, team_tokens, repeat=n)

    orders = [order for task in attempts for order in itertools.permutations(task, k)]
    selected = fmean(next((score for score, passed in order if passed), order[-1][0]) for order in orders)
    oracle = fmean(max(score for score, _ in order) for order in orders)
    found = as_json(tmp_path)["comparisons"][0]["best_of_k"]
    text = printed(tmp_path)
    assert [found["k"], found["selected"], found["oracle"]] == pytest.approx([k, selected, oracle])
    assert f"oracle {oracle:.1%}, an upper bound" in text
    assert ("matching the spend would take 6 repeats" in text) == (team_tokens == 2000)


def test_best_of_k_says_when_there_is_no_selector(tmp_path):
    with trial(tmp_path, 1, repeats=2) as ledger:
        for repeat, arm in itertools.product((1, 2), ("solo", "team")):
            ledger.run("t0", arm, repeat == 1, repeat=repeat)

    assert as_json(tmp_path)["comparisons"][0]["best_of_k"]["selected"] is None
    assert "there is no selector" in printed(tmp_path)


def test_main_agents_and_sub_agents_are_reported_apart(tmp_path):
    worker = "lead.1/worker.1"
    second = "lead.1/worker.2"
    retry = {"agent": worker, "role": "worker", "parent": "lead.1", "max_tokens": 9}
    events = [
        *team(main=(1, 1), worker=(1,), main_seconds=2.0, worker_seconds=5.0),
        CallStarted(call=60, attempt=2, queue_seconds=3.0, **retry),
        CallEnded(call=60, seconds=99.0, usage=Usage(input=0, output=0), error="HTTP 429"),
        CallStarted(call=61, **retry | {"role": "(probe)"}),
        CallEnded(call=61, seconds=99.0, usage=Usage(input=3, output=1)),
        *agent(second, parent="lead.1"),
        Delegated(delegation="d", state="running", agent=worker, queue_seconds=4.0),
        WorkEnded(delegation="d", brief=1, attempt=1, agent=worker, status="failed", seconds=1),
        WorkEnded(delegation="d", brief=1, attempt=2, agent=second, status="returned", seconds=1),
    ]
    with trial(tmp_path, 1) as ledger:
        ledger.run("t0", "team", True, events)

    arm = as_json(tmp_path)["arms"]["team"]
    assert list(arm["populations"]["main"].values()) == [1, 2, 2.0, 0.0, None, 1.0, 1.0, None]
    assert list(arm["populations"]["sub"].values()) == [2, 2, 5.0, 1.5, 4.0, 0.5, 2.0, 2.0]
    assert arm["tokens"]["total"] == 7
    assert "· sub-agents 2 50.0% 2 5.00 s 1.50 s 2.00 4.00 s 2.00" in printed(tmp_path)


@pytest.mark.parametrize(
    ("runs", "worker_seconds", "failures", "why_not", "words"),
    [
        (29, lambda n: 1, 0, ["too_few_pairs"] * 2, "not pooled, as that takes 30 pairs and there are 29"),
        (30, lambda n: 1, 0, [None, None], "latency is 1.00 s pooled (30 pairs); success is 100.0% pooled"),
        (30, lambda n: 1.01, 0, ["test_rejects", None], "latency is not pooled, as the two differ (p <"),
        (30, lambda n: 1 if n else 31, 0, ["over_threshold", None], "1.00 s is not under the frozen 0.10 s"),
        (30, lambda n: 1, 12, [None, "test_rejects"], "success is not pooled, as the two differ"),
        (30, lambda n: 1, 3, [None, "over_threshold"], "10.0 points is not under the frozen 5.0 points"),
    ],
)
def test_latency_and_success_are_each_pooled_only_if_alike(
    tmp_path, runs, worker_seconds, failures, why_not, words
):
    with trial(tmp_path, runs) as ledger:
        for n in range(runs):
            failure = [AgentFailed(agent="lead.1/worker.1", outcome="step_limit")] * (n < failures)
            ledger.run(f"t{n}", "team", True, team(worker_seconds=worker_seconds(n)) + failure)

    found = as_json(tmp_path)["arms"]["team"]["populations"]
    pooled = [found["pooled_latency"], found["pooled_success"]]
    assert [one["why_not"] for one in pooled] == why_not
    assert [one["value"] is None for one in pooled] == [bool(why) for why in why_not]
    assert words in printed(tmp_path)
