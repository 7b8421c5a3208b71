import pytest

from harness.analysis.stopping.watch import Watch
from harness.ledger.trial_events import ArmStopped, StoppedEarly
from harness.trial.scheduler import pending_groups, watch_of
from support.ledgers_by_hand import as_json, printed, trial

EARLY = {"stop": "early"}
LOSS = (True, False)
WIN = (False, True)


def settled_prefix(ledger, watch=None):
    (watch or watch_of(ledger.writer)).catch_up()
    return next((stop.tasks for stop in ledger.ledger.all(StoppedEarly)), None)


def test_tasks_count_in_their_frozen_order_and_not_as_they_finish(tmp_path):
    with trial(tmp_path, 60, [EARLY]) as ledger:
        ledger.pairs([LOSS] * 40, start=1)
        assert settled_prefix(ledger) is None
        assert as_json(tmp_path)["comparisons"][0]["verdict"] == "inconclusive"

        ledger.pairs([LOSS])
        assert 1 < settled_prefix(ledger) < 15


def test_where_a_trial_stops_does_not_depend_on_how_often_it_is_asked(tmp_path):
    with trial(tmp_path / "often", 60, [EARLY]) as ledger:
        watch = watch_of(ledger.writer)
        answers = []
        for task in range(40):
            ledger.pairs([LOSS if task % 2 else (True, True)], start=task)
            answers.append(settled_prefix(ledger, watch))
    with trial(tmp_path / "once", 60, [EARLY]) as ledger:
        ledger.pairs([(True, True), LOSS] * 20)
        stop = settled_prefix(ledger)

    assert answers == [None] * (stop - 1) + [stop] * (41 - stop)


def test_a_run_is_read_only_once(tmp_path):
    with trial(tmp_path, 60, [EARLY]) as ledger:
        watch = watch_of(ledger.writer)
        ledger.pairs([LOSS] * 2)
        assert settled_prefix(ledger, watch) is None
        for file in tmp_path.glob("runs/*"):
            file.unlink()
        ledger.pairs([LOSS] * 20, start=2)
        assert settled_prefix(ledger, watch)


@pytest.mark.parametrize(
    "claims", [[{}], [EARLY, {"min_effect": 0.2}], [EARLY, EARLY | {"min_effect": -0.99}], []]
)
def test_a_trial_goes_on_unless_every_claim_may_stop_and_is_settled(tmp_path, claims):
    with trial(tmp_path, 60, claims) as ledger:
        ledger.pairs([LOSS] * 30)
        assert settled_prefix(ledger) is None


def test_cost_ends_a_trial_only_through_its_own_sequence(tmp_path):
    for name, claim in (("early", EARLY), ("fixed", {})):
        with trial(tmp_path / name, 60 if claim else 6, [claim]) as ledger:
            ledger.pairs([WIN, LOSS] * 3, tokens=(100, 400))
            assert settled_prefix(ledger) is None
            if claim:
                ledger.pairs([WIN, LOSS] * 10, tokens=(100, 400), start=6)
                assert settled_prefix(ledger) > 6

    assert as_json(tmp_path / "fixed")["comparisons"][0]["findings"] == {"effect": "open", "cost": "fails"}


def test_the_report_reads_the_prefix_and_says_what_was_saved_and_what_was_spent_beyond_it(tmp_path):
    with trial(tmp_path, 100, [EARLY]) as ledger:
        ledger.pairs([LOSS] * 12, tokens=(99, 99))
        stop = settled_prefix(ledger)
        ledger.pairs([WIN] * 18, tokens=(99, 99), start=12)

    report = as_json(tmp_path)
    text = printed(tmp_path)
    found = report["comparisons"][0]
    beyond = report["stopped_early"]["beyond"]
    assert (report["interim"], found["verdict"], found["effect"]["estimate"]) == (False, "refuted", -1)
    assert found["pairs"]["attempted"] == found["ratios"]["tokens"]["pairs"] == stop
    assert beyond["tokens"]["total"] + 2 * found["ratios"]["tokens"]["baseline"]["total"] == 6000
    assert f"Stopped early, after {stop} of 100 tasks. That saved 140 runs, about 14,000 tokens." in text
    assert f"{60 - 2 * stop} runs on later tasks" in text
    assert "95% confidence sequence" in text and "p =" not in text


class StopsArms:
    """A rule that stops the given arm at each of its looks."""

    def __init__(self, arms_by_look):
        self.looks = arms_by_look

    def stops(self, look):
        return [ArmStopped(arm=self.looks[look.tasks], tasks=look.tasks, cause="beaten")]


def test_one_arm_stops_while_the_others_go_on(tmp_path):
    with trial(tmp_path, 10, [], arms=("solo", "team", "third")) as ledger:
        ledger.pairs([WIN] * 6, tokens=(99, 99))
        for task in range(5):
            ledger.run(f"t{task}", "third", task == 4, 1000)
        Watch(ledger.ledger, ledger.append, [StopsArms({4: "third"})]).catch_up()
        pending = [plan.key for group in pending_groups(ledger.ledger) for plan in group]
        assert {key.arm for key in pending} == {"solo", "team"}
        assert as_json(tmp_path)["pending_runs"] == len(pending) == 8
        ledger.pairs([WIN] * 4, start=6)

    report = as_json(tmp_path)
    team, third = report["comparisons"]
    stop = report["stopped_early"]
    assert not report["interim"]
    assert (team["pairs"]["attempted"], team["effect"]["method"]) == (10, "sign")
    assert (third["pairs"]["attempted"], third["effect"]["method"]) == (4, "sequence")
    assert (stop["tasks"], stop["runs_saved"], stop["tokens_saved"], stop["beyond"]["runs"]) == (
        10,
        5,
        5000,
        1,
    )
    assert "Stopped early: third after 4 of 10 tasks." in printed(tmp_path)


def test_a_trial_ends_when_one_arm_is_left(tmp_path):
    with trial(tmp_path, 10, [], arms=("solo", "team", "third")) as ledger:
        ledger.pairs([WIN] * 8)
        for task in range(3):
            ledger.run(f"t{task}", "third", False)
        watch = Watch(ledger.ledger, ledger.append, [StopsArms({3: "third", 7: "solo"})])
        assert settled_prefix(ledger, watch) == 7
        assert not pending_groups(ledger.ledger)
    assert "third after 3, the rest after 7 of 10 tasks" in printed(tmp_path)
