from contextlib import closing

import pytest

from harness.config.model import Model
from harness.config.protocol import Calibration, FrozenArm, FrozenTask
from harness.config.tables import Budget, Faults
from harness.ledger.chain import ChainWriter
from harness.ledger.run_events import Decided, Usage
from harness.ledger.trial_events import AttemptStarted, Graded, JudgingStarted, Launched, TrialClosed
from support.ledgers_by_hand import agent, as_json, printed, trial

BOTH = (True, True)


def launch(concurrency=4, endpoint="http://127.0.0.1:1/v1", sandbox="bubblewrap"):
    return Launched(version="1", limits={"concurrency": concurrency}, endpoints=[endpoint], sandbox=sandbox)


def test_an_uneventful_trial_has_no_warnings_and_no_notes(tmp_path):
    with trial(tmp_path, 6) as ledger:
        ledger.append(launch())
        ledger.pairs([BOTH] * 6, canary_checked=True)
        ledger.append(launch())
        assert "! The ledger has no closing seal" in printed(tmp_path)
        ledger.append(TrialClosed())

    text, report = printed(tmp_path), as_json(tmp_path)
    assert not any(word in text for word in ("!", "Notes", "unknown", "imulated", "$"))
    assert text.endswith(f"digest {ledger.ledger.digest}")
    assert report["definitions"]["sign_test"] in text
    assert f"scipy {report['versions']['scipy']}" in text


def test_what_differs_between_the_arms_is_listed_and_nothing_else(tmp_path):
    solo = FrozenArm(policy="solo", source_digest="a", budget=Budget(), prompts={"system": "Be good."})
    own = {
        "policy": "supervisor",
        "source_digest": "b",
        "budget": Budget(tokens=9),
        "settings": {"workers": 3},
    }
    team = solo.model_copy(update=own | {"prompts": {"system": "Be good.", "worker": "Work."}})
    with trial(tmp_path, 1, arms={"solo": solo, "team": team}) as ledger:
        ledger.pairs([BOTH])

    differences = as_json(tmp_path)["comparisons"][0]["differences"]
    assert [one["setting"] for one in differences] == ["policy", "budget.tokens", "workers"]
    assert "policy solo → supervisor; budget.tokens 5000000 → 9; workers = 3 pairs" in printed(tmp_path)


def test_the_conditions_of_a_trial_are_flagged_under_its_verdict(tmp_path):
    events = agent("team", 100, served="m-2")
    events[-1].simulated = True
    with trial(tmp_path, 1, faults={"worker": Faults(failure_rate=0.25)}) as ledger:
        ledger.append(launch())
        ledger.run("t0", "solo", True)
        ledger.append(launch(8, "http://127.0.0.1:2/v1", "none"))
        ledger.run("t0", "team", True, events)

    top = printed(tmp_path).split("team against solo")[0]
    for words in (
        "the tokens. (Simulated.)",
        "! The model was simulated",
        "There was no sandbox",
        "Faults were injected into worker: failure_rate = 0.25.",
        "The served model changed: m was answered by m-1, m-2.",
        "The 2 launches differed: concurrency 4 → 8; endpoints [http://127.0.0.1:1/v1] → [http://127.0.0.1:2/v1]",
    ):
        assert words in top


@pytest.mark.parametrize(("capped", "warns"), [(2, False), (3, True)])
def test_the_cap_warning_needs_over_a_fifth_of_the_runs(tmp_path, capped, warns):
    with trial(tmp_path, 5) as ledger:
        for n in range(5):
            ledger.run(f"t{n}", "solo", True)
            ledger.run(f"t{n}", "team", True, outcome="budget_exhausted" if n < capped else "delivered")

    assert (f"{capped} of 10 runs hit a cap" in printed(tmp_path)) == warns


def test_the_notes_name_each_task_and_run_that_needs_care(tmp_path):
    tasks = [
        FrozenTask(id="t0"),
        FrozenTask(id="t1", calibration=Calibration(status="calibrated", flaky=["a", "b"])),
        FrozenTask(id="t2", calibration=Calibration(status="ungradeable", reason="gold fails")),
    ]
    with trial(tmp_path, tasks) as ledger:
        ledger.run("t0", "solo", True, tampered=["conftest.py"])
        ledger.run(
            "t0", "team", None, outcome="endpoint_failed", reason="the endpoint kept failing", held=6.0
        )
        ledger.pairs([BOTH], start=1)

    assert as_json(tmp_path)["excluded"] == [{"task": "t2", "reason": "gold fails"}]
    for words in (
        "Excluded from quality: t2 (gold fails).",
        "no gold patch shows they can: t0.",
        "Flaky tests were set aside for all arms: t1 (2).",
        "restored before grading: t0/solo/1 (conftest.py).",
        "team has no grade for 1 of 2 gradeable runs (the endpoint kept failing).",
        "team was held by the harness or the endpoint for 6.00 s of its 20.0 s of wall time.",
    ):
        assert words in printed(tmp_path)


def test_a_second_judging_counts_once_it_is_whole_and_shows_what_flipped(tmp_path):
    with trial(tmp_path, 1) as ledger:
        ledger.pairs([BOTH])
        ledger.append(JudgingStarted(judging=2))
        ledger.append(Graded(task="t0", arm="team", repeat=1, judging=2, resolved=False, score=0.5))
        half = as_json(tmp_path)
        ledger.append(Graded(task="t0", arm="solo", repeat=1, judging=2, resolved=True, score=1.0))

    assert (half["arms"]["team"]["resolved"], half["conditions"]["flips"]) == (1, [])
    assert as_json(tmp_path)["arms"]["team"]["resolved"] == 0
    assert "judging 2, in which 1 flipped: t0/team/1 resolved → unresolved (50.0%)." in printed(tmp_path)


@pytest.mark.parametrize(
    ("model", "cached", "warns"),
    [
        ({"api": "anthropic"}, 5, True),
        ({"api": "anthropic"}, 0, False),
        ({"quirks": {"cache_apart": True, "cache_key_field": "cache_salt"}}, 5, False),
    ],
)
def test_a_cache_that_the_arms_may_have_shared_is_noted(tmp_path, model, cached, warns):
    arms = {arm: FrozenArm(policy=arm, model=Model(name="m", **model)) for arm in ("solo", "team")}
    with trial(tmp_path, 1, arms=arms) as ledger:
        ledger.run("t0", "solo", True, agent("solo", Usage(input=9, output=1, cache_read=cached)))

    assert ("cannot keep the arms' prompt caches apart" in printed(tmp_path)) == warns


def test_a_run_that_is_still_going_shows_its_spend_apart_and_forms_no_pair(tmp_path):
    with trial(tmp_path, 1) as ledger:
        ledger.run("t0", "solo", True)
        ledger.append(AttemptStarted(task="t0", arm="team", repeat=1, attempt=1, file="runs/open.jsonl"))
        with closing(ChainWriter(tmp_path / "runs/open.jsonl")) as chain:
            for event in agent("team", 70, 30)[:-1]:
                chain.append(event)

    report = as_json(tmp_path)
    assert (report["arms"]["team"]["runs"], report["comparisons"][0]["pairs"]["attempted"]) == (0, 0)
    assert "or still going, and 0 restarts. Their 70 to 1,070 tokens are apart" in printed(tmp_path)


def test_a_runs_last_review_is_checked_against_its_grade(tmp_path):
    reviews = [Decided(kind="review", choice=choice) for choice in ("changes", "approve")]
    with trial(tmp_path, 2) as ledger:
        ledger.run("t0", "team", False, [*reviews, Decided(kind="route", choice="solo")])
        ledger.run("t1", "team", True, reviews[::-1])

    assert "Reviews gave 1 approval: team 1 of 2 (1 of them unresolved)." in printed(tmp_path)
