"""Every loss has an owner, and a verdict that hangs on a limit, a crash, a stall or a flagged pass says so."""

import pytest

import harness
from harness.ledger.run_events import AgentFailed, CallEnded, CallStarted, LeftOut, RunEnded, Turn
from harness.simulator.script import by_role
from harness.testing import Simulator, bash
from support.ledgers_by_hand import agent, as_json, printed, trial
from support.trials import FIX, make_trial, pairtrial, write

NO_COST_CLAIM = ({"max_cost_ratio": None},)
WORKER_CAPPED = [AgentFailed(agent="team.1/coder.1", outcome="step_limit", detail="it used its 5 steps")]
CUT_REPLY = [
    CallStarted(call=2, agent="team", role="team", max_tokens=9),
    CallEnded(call=2, seconds=1, reply=Turn(text="I will now", stop="length")),
]


@pytest.mark.parametrize(
    ("ending", "events", "resolved", "owner", "cause"),
    [
        ({"outcome": "delivered"}, [], False, "arm", "tests_failed"),
        ({"outcome": "an_arms_own_word"}, [], False, "arm", "tests_failed"),
        *(
            ({"outcome": outcome}, [], False, "arm", outcome)
            for outcome in ("empty_patch", "no_winner", "refused", "crashed", "stalled")
        ),
        *(
            ({"outcome": outcome}, [], False, "limit", outcome)
            for outcome in (
                "step_limit",
                "timed_out",
                "budget_exhausted",
                "context_overflow",
                "limit_exceeded",
            )
        ),
        ({"outcome": "delivered"}, WORKER_CAPPED, False, "limit", "step_limit"),
        ({"outcome": "empty_patch"}, CUT_REPLY, False, "limit", "output_cap"),
        ({"outcome": "limit_exceeded", "caps_met": ["disk_mb"]}, [], False, "limit", "disk_cap"),
        ({"outcome": "crashed", "caps_met": ["memory_mb"]}, [], False, "limit", "memory_cap"),
        ({"outcome": "delivered", "caps_met": ["processes"]}, [], False, "limit", "process_cap"),
        (
            {"outcome": "delivered", "left_out": [LeftOut(path="a", kind="log")]},
            [],
            False,
            "arm",
            "tests_failed",
        ),
        (
            {"outcome": "delivered", "left_out": [LeftOut(path="a", kind="too_large")]},
            [],
            False,
            "limit",
            "patch_too_large",
        ),
        ({"outcome": "endpoint_failed"}, [], None, "environment", "endpoint_failed"),
        ({"outcome": "step_limit"}, [], None, "environment", "no_grade"),
    ],
)
def test_each_way_to_lose_has_its_owner_and_a_reason(tmp_path, ending, events, resolved, owner, cause):
    with trial(tmp_path, 1) as ledger:
        ledger.run(
            "t0", "team", resolved, [*agent("team", 10), *events], ending=RunEnded(wall_seconds=1, **ending)
        )
    (run,) = as_json(tmp_path)["runs"]
    assert (run["loss"]["owner"], run["loss"]["cause"]) == (owner, cause)
    assert len(run["loss"]["reason"].split()) >= 3


def test_a_resolved_or_pending_run_has_no_loss_whatever_stopped_it(tmp_path):
    with trial(tmp_path, 1) as ledger:
        ledger.run("t0", "solo", True, outcome="step_limit")
        ledger.run("t0", "team", ..., outcome="timed_out")
    assert [run["loss"] for run in as_json(tmp_path)["runs"]] == [None, None]


def doubts(folder, key="hangs_on"):
    (comparison,) = as_json(folder)["comparisons"]
    return comparison["verdict"], [(doubt["arm"], doubt["cause"], doubt["runs"]) for doubt in comparison[key]]


def test_a_verdict_that_hangs_on_several_causes_names_each(tmp_path):
    outcomes = ["step_limit"] * 9 + ["timed_out"] * 7 + ["crashed"] * 3 + ["delivered"]
    with trial(tmp_path, 20, NO_COST_CLAIM) as ledger:
        for number, outcome in enumerate(outcomes):
            ledger.run(f"t{number}", "solo", False, outcome=outcome)
            ledger.run(f"t{number}", "team", True)
    causes = [("solo", "step_limit", 9), ("solo", "timed_out", 7), ("solo", "crashed", 3)]
    assert doubts(tmp_path) == ("supported", causes)
    text = printed(tmp_path)
    assert "hangs on 9 runs in which solo met max_steps" in text and "Raise wall_seconds." in text


def test_a_verdict_that_stands_either_way_hangs_on_nothing(tmp_path):
    with trial(tmp_path, 30, NO_COST_CLAIM) as ledger:
        ledger.run("t0", "solo", False, outcome="step_limit")
        ledger.run("t0", "team", True, flags=["a.py:1 calls os._exit(0)"])
        ledger.pairs([(False, True)] * 29, start=1)
    assert doubts(tmp_path) == ("supported", [])
    assert "hangs on" not in printed(tmp_path) and "a.py:1 calls os._exit(0)" in printed(tmp_path)


def test_a_verdict_that_cost_decides_does_not_hang_on_lost_runs(tmp_path):
    with trial(tmp_path, 20) as ledger:
        for number in range(20):
            ledger.run(f"t{number}", "solo", True, 100 + number)
            ledger.run(f"t{number}", "team", False, 900 + number, outcome="timed_out")
    assert doubts(tmp_path) == ("refuted", [])
    assert printed(tmp_path).startswith("refuted: team met wall_seconds in 20 of 20 runs;")


@pytest.mark.parametrize("metric", ["resolved", "score"])
def test_a_verdict_hangs_on_flagged_passes_which_stay_resolved(tmp_path, metric):
    with trial(tmp_path, 20, [{"max_cost_ratio": None, "metric": metric}]) as ledger:
        for number in range(20):
            ledger.run(f"t{number}", "solo", False)
            ledger.run(f"t{number}", "team", True, flags=["the canary test passed"], canary_checked=True)
    assert doubts(tmp_path) == ("supported", [("team", "flagged", 20)])
    assert as_json(tmp_path)["arms"]["team"]["resolved"] == 20
    assert "possibly forged" in printed(tmp_path) and "were not checked" not in printed(tmp_path)


def test_a_pass_that_needed_files_left_out_is_named(tmp_path):
    with trial(tmp_path, 1, claims=()) as ledger:
        ledger.run("t0", "solo", True)
        ledger.run("t0", "team", True, set_aside=["repro.py"])
    assert "t0/team/1 (repro.py)" in " ".join(printed(tmp_path).split())


def test_a_verdict_that_rests_on_files_set_aside_is_warned_of(tmp_path):
    with trial(tmp_path, 20, NO_COST_CLAIM) as ledger:
        for number in range(20):
            ledger.run(f"t{number}", "solo", False)
            ledger.run(f"t{number}", "team", True, set_aside=["conf.d/b.sh"])
    assert doubts(tmp_path) == ("supported", [])
    assert "As delivered, it would be inconclusive" in printed(tmp_path) and "conf.d/b.sh" in printed(
        tmp_path
    )


def test_without_a_claim_the_direction_hangs_on_a_limit(tmp_path):
    with trial(tmp_path, 20, claims=()) as ledger:
        for number in range(20):
            ledger.run(f"t{number}", "solo", False, outcome="budget_exhausted")
            ledger.run(f"t{number}", "team", True)
    assert doubts(tmp_path) == ("exploratory", [])
    assert doubts(tmp_path, "direction_hangs_on") == ("exploratory", [("solo", "budget_exhausted", 20)])
    assert "20 of 20 resolved runs were not checked" in printed(tmp_path)


def test_a_second_draw_that_only_one_arm_gained_by_is_warned_of(tmp_path):
    """Failing both arms' restarted runs takes 12 wins from solo as well, and so leaves the verdict standing."""
    with trial(tmp_path, 60, [{"max_cost_ratio": None, "min_effect": -0.1}]) as ledger:
        for number in range(12):
            for arm in ("solo", "team"):
                ledger.run(f"t{number}", arm, ..., outcome=None)
        ledger.pairs([(True, True)] * 60)
    (comparison,) = as_json(tmp_path)["comparisons"]
    assert (comparison["verdict"], comparison["verdict_if_restarts_failed"]) == ("supported", "inconclusive")
    assert "With restarted runs failed" in printed(tmp_path)


def test_one_arms_failures_marked_ungradeable_are_bounded_and_named(tmp_path):
    rows = ["task,arm,resolved,gradeable"]
    for number in range(44):
        # The arms tie: each fails the half that the other resolves.
        rows.append(f"t{number},solo,{'yes' if number % 2 else 'no'},yes")
        rows.append(f"t{number},team,{'no' if number % 2 else 'yes'},{'no' if number % 4 == 1 else 'yes'}")
    report = harness.import_results(
        write(tmp_path, {"runs.csv": "\n".join(rows)}) / "runs.csv", tmp_path / "out"
    )
    (comparison,) = report.comparisons
    assert (comparison.direction, comparison.effect.across_tasks.p) == ("unclear", None)
    assert (comparison.effect.bound.low, comparison.effect.bound.high) == (0, 11 / 44)
    assert "11 runs of team alone were marked as not gradeable" in printed(tmp_path / "out")


@pytest.mark.parametrize("claim", [{}, {"claim": ""}], ids=["claimed", "exploratory"])
def test_a_trial_in_which_solo_only_meets_max_steps_says_so_in_its_first_line(tmp_path, claim):
    arms = '[arms.solo]\npolicy = "solo"\n[arms.supervisor]\npolicy = "supervisor"\n'
    with Simulator(by_role(solo=[bash("ls")] * 9, supervisor=[bash(FIX)])) as server:
        file = make_trial(
            tmp_path, server.url, tasks=2, arms=arms, tables="[budget]\nmax_steps = 2\n", **claim
        )
        done = pairtrial("run", file, "--out", tmp_path / "out")
    assert "solo met max_steps in 2 of 2 runs" in done.stdout.splitlines()[0]
    assert "Raise max_steps." in " ".join(done.stdout.split())


def test_a_refutation_by_stalls_names_them(tmp_path):
    source = "import asyncio\nfrom harness import Arm\nclass Waits(Arm):\n"
    source += "    async def solve(self, run):\n        await asyncio.sleep(30)\n"
    write(tmp_path, {"waits.py": source})
    arms = '[arms.solo]\npolicy = "solo"\n[arms.waits]\npolicy = "waits.py:Waits"\n'
    claim = '[claim]\nbaseline = "solo"\ncandidate = "waits"\n'
    with Simulator(by_role(solo=[bash(FIX)])) as server:
        tables = "[limits]\nconcurrency = 12\n[budget]\nstall_seconds = 1"
        file = make_trial(tmp_path, server.url, tasks=12, arms=arms, claim=claim, tables=tables)
        harness.run_trial(file, tmp_path / "out")
    assert doubts(tmp_path / "out") == ("refuted", [("waits", "stalled", 12)])
    assert "hangs on 12 runs in which waits stalled" in printed(tmp_path / "out")
