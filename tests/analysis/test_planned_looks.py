"""Claims with planned looks, in ledgers that are written by hand and watched by the real rule."""

import shutil

import pytest
from scipy import stats

import harness
from harness.config.protocol import Calibration, FrozenTask
from harness.config.trial_file import read_trial_file
from harness.ledger.trial_events import ArmStopped, ClaimEnded, Graded, JudgingStarted, Looked, StoppedEarly
from harness.ledger.writer import open_writer
from harness.trial.scheduler import pending_groups, watch_of
from support.ledgers_by_hand import as_json, printed, trial
from support.trials import CLAIM, make_trial

PLANNED = {"stop": "early", "looks": "planned", "min_effect": 0.0, "max_cost_ratio": None}
LOSS = (True, False)
WIN = (False, True)
TIE = (True, True)


def look(ledger):
    watch_of(ledger.writer).catch_up()
    return [(ending.tasks, ending.cause) for ending in ledger.ledger.all(ClaimEnded)]


def first(folder):
    return as_json(folder)["comparisons"][0]


def regrade(ledger, resolved_by):
    ledger.append(JudgingStarted(judging=2))
    for key in ledger.ledger.finished():
        resolved = resolved_by(int(key.task[1:]))[key.arm == "team"]
        ledger.append(Graded(**key._asdict(), judging=2, resolved=resolved, score=float(resolved)))


def test_a_verdict_waits_for_a_planned_look_and_has_that_looks_level(tmp_path):
    with trial(tmp_path, 100, [PLANNED]) as ledger:
        ledger.pairs([LOSS] * 9)
        assert look(ledger) == []
        assert "has not reached its first planned look" in printed(tmp_path)
        # Ten losses have a p of 1/1024, and the first look may spend only 0.025 / 100.
        ledger.pairs([LOSS] * 10, start=9)
        assert look(ledger) == []
        waiting = first(tmp_path)
        assert "These figures are from look 1 of 10, after 10 of 100 tasks." in printed(tmp_path)
        ledger.pairs([LOSS] * 4, start=19)
        assert look(ledger) == [(20, "settled")]

    found = first(tmp_path)
    assert (waiting["verdict"], waiting["pairs"]["attempted"]) == ("inconclusive", 10)
    assert (found["verdict"], found["pairs"]["attempted"], found["alpha"]) == ("refuted", 20, 0.05)
    clopper_pearson = stats.beta.ppf(1 - found["look"]["alpha"] / 2, 1, 20)
    assert found["effect"]["across_tasks"]["high"] == pytest.approx(2 * clopper_pearson - 1, abs=0.005)
    assert "p =" not in printed(tmp_path)


def test_a_trial_gives_up_and_says_so_unless_it_is_told_not_to(tmp_path):
    for name, claim in (("usual", {}), ("never", {"give_up_below": 0.0})):
        with trial(tmp_path / name, 50, [PLANNED | claim]) as ledger:
            ledger.pairs([WIN, LOSS, TIE, TIE, TIE] * 6)
            assert look(ledger) == ([] if claim else [(20, "gave_up")])

    report = as_json(tmp_path / "usual")
    found = report["comparisons"][0]
    assert (report["interim"], found["verdict"], found["look"]["gave_up"]) == (False, "inconclusive", True)
    assert "inconclusive: the trial gave up on the claim after 20 of 50 tasks" in printed(tmp_path / "usual")


@pytest.mark.parametrize(
    ("grades", "claim", "tokens"),
    [
        ([WIN, LOSS, TIE, TIE, (True, None)], {}, (100, 100)),
        ([WIN, LOSS, TIE, TIE, TIE], {"max_cost_ratio": 1.5}, (100, 200)),
    ],
    ids=["grades may be filled in", "the cost may refute it"],
)
def test_a_trial_does_not_give_up_while_a_verdict_may_come(tmp_path, grades, claim, tokens):
    with trial(tmp_path, 50, [PLANNED | claim]) as ledger:
        ledger.pairs(grades * 4, tokens=tokens)
        assert (20, "gave_up") not in look(ledger)


def test_new_grades_are_read_only_at_the_look_that_ended_the_claim(tmp_path):
    with trial(tmp_path, 50, [PLANNED | {"give_up_below": 0.0}]) as ledger:
        ledger.pairs([TIE] * 30)
        assert look(ledger) == []
        # These grades would have settled the claim at the looks after 15 and 20 tasks, which have passed.
        regrade(ledger, lambda task: WIN if task < 20 else LOSS)
        assert look(ledger) == []
        assert first(tmp_path)["verdict"] == "inconclusive"
        ledger.pairs([WIN, LOSS] * 10, start=30, judging=2)
        assert look(ledger) == []

    found = first(tmp_path)
    assert (found["verdict"], found["look"]["number"], found["leans"]) == ("inconclusive", 10, "supported")


def test_new_grades_that_unsettle_a_claim_do_not_reopen_it(tmp_path):
    with trial(tmp_path, 50, [PLANNED]) as ledger:
        ledger.pairs([WIN] * 40)
        ((tasks, _),) = look(ledger)
        regrade(ledger, lambda task: TIE if task < tasks else WIN)
        assert look(ledger) == [(tasks, "settled")]
        assert not pending_groups(ledger.ledger)
    assert first(tmp_path)["verdict"] == "inconclusive"


def three_arms(folder):
    """Team is far worse than solo, and third is somewhat better. Every run is graded before any look."""
    with trial(folder, 40, [PLANNED, PLANNED | {"candidate": "third"}], ("solo", "team", "third")) as ledger:
        for task in range(40):
            solo = task % 3 > 0
            for arm, resolved in (("solo", solo), ("team", False), ("third", True)):
                ledger.run(f"t{task}", arm, resolved)
        look(ledger)
        return ledger.ledger


def test_an_arm_stops_once_its_own_claims_are_settled(tmp_path):
    ledger = three_arms(tmp_path)
    (stop,) = ledger.all(ArmStopped)
    (end,) = ledger.all(StoppedEarly)
    team, third = as_json(tmp_path)["comparisons"]
    assert (stop.arm, stop.cause) == ("team", "settled")
    assert (team["verdict"], third["verdict"]) == ("refuted", "supported")
    assert stop.tasks == team["pairs"]["attempted"] < third["pairs"]["attempted"] == end.tasks


def test_a_crash_at_any_line_of_the_looks_changes_nothing(tmp_path):
    whole = three_arms(tmp_path / "whole")
    expected = as_json(tmp_path / "whole")["comparisons"]
    lines = (tmp_path / "whole/trial.jsonl").read_bytes().splitlines(keepends=True)
    crashed = shutil.copytree(tmp_path / "whole", tmp_path / "crashed")
    for kept in range(whole.events.index(whole.all(Looked)[0]), len(lines)):
        (crashed / "trial.jsonl").write_bytes(b"".join(lines[:kept]))
        meanwhile = harness.load_report(crashed)
        for found, final in zip(meanwhile.comparisons, expected, strict=True):
            assert found.verdict == final["verdict"] or (meanwhile.interim and not found.findings)
        with open_writer(crashed) as writer:
            watch_of(writer).catch_up()
        assert as_json(crashed)["comparisons"] == expected


def test_looks_are_spaced_among_the_gradeable_tasks(tmp_path):
    statuses = ["ungradeable"] * 7 + ["calibrated"] * 15
    tasks = [
        FrozenTask(id=f"t{n}", calibration=Calibration(status=status)) for n, status in enumerate(statuses)
    ]
    with trial(tmp_path, tasks, [PLANNED], run_ungradeable=True) as ledger:
        ledger.pairs([TIE] * 22)
        look(ledger)
        assert [taken.tasks for taken in ledger.ledger.all(Looked)] == [12, 17]
    assert first(tmp_path)["look"]["tasks"] == 22


def test_a_trial_too_small_for_two_looks_has_the_fixed_interval(tmp_path):
    ends = []
    for name, claim in (("early", PLANNED), ("fixed", {})):
        with trial(tmp_path / name, 7, [claim]) as ledger:
            ledger.pairs([WIN] * 7)
        ends.append(first(tmp_path / name)["effect"]["across_tasks"]["low"])
    assert ends[0] == ends[1] > 0


@pytest.mark.parametrize(("tokens", "leans"), [((100, 100), "supported"), ((100, 160), "refuted")])
def test_an_open_claim_says_which_way_it_leans(tmp_path, tokens, leans):
    with trial(tmp_path, 6) as ledger:
        ledger.pairs([WIN, WIN, TIE, TIE, TIE, LOSS], tokens=tokens)
    assert f"It leans towards being {leans}. About" in printed(tmp_path)


def test_only_new_trials_get_planned_looks(tmp_path):
    path = make_trial(tmp_path, "http://127.0.0.1:9/v1", claim=f'{CLAIM}stop = "early"\n')
    assert [read_trial_file(path, form).claim[0].looks for form in (1, 2)] == ["every_task", "planned"]
    path.write_text(path.read_text().replace('stop = "early"', 'stop = "early"\nlooks = "every_task"'))
    assert not read_trial_file(path).claim[0].has_planned_looks
    assert read_trial_file(harness.init_trial(tmp_path / "new.toml")).claim[0].has_planned_looks


@pytest.mark.parametrize(
    "lines",
    ["give_up_below = 0", 'looks = "planned"', 'stop = "early"\nlooks = "every_task"\ngive_up_below = 0.2'],
)
def test_a_setting_that_would_do_nothing_is_refused(tmp_path, lines):
    with pytest.raises(harness.BadInput, match='needs stop = "early"'):
        read_trial_file(make_trial(tmp_path, "http://127.0.0.1:9/v1", claim=f"{CLAIM}{lines}\n"))
