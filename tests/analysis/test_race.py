import re

import pytest

import harness
from harness.config.tables import Race
from harness.errors import BadInput
from harness.ledger.trial_events import ArmStopped
from harness.trial.load import load_trial
from harness.trial.scheduler import pending_groups, watch_of
from harness.trial.size_check import size_warnings
from support.ledgers_by_hand import as_json, printed, trial
from support.trials import TWO_ARMS, make_trial

# Each arm has a rule for which tasks it resolves, and the tokens that it uses.
ARMS = {
    "dear": (lambda task: True, 900),
    "cheap": (lambda task: task % 4 == 0, 100),
    "wasteful": (lambda task: False, 500),
}


def race(folder, arms=ARMS, tasks=60, claims=(), **settings):
    """Runs what the scheduler would, a task at a time, and returns each dropped arm's tasks and winners."""
    with trial(folder, tasks, claims, tuple(arms), race=Race(**settings)) as ledger:
        watch = watch_of(ledger.writer)
        while groups := pending_groups(ledger.ledger):
            for plan in groups[0]:
                run(ledger, arms, int(plan.key.task[1:]), plan.key.arm)
            watch.catch_up()
        return drops(ledger)


def run(ledger, arms, task, arm):
    resolves, tokens = arms[arm]
    ledger.run(f"t{task}", arm, resolves(task), tokens)


def drops(ledger):
    return {stop.arm: (stop.tasks, stop.by) for stop in ledger.ledger.all(ArmStopped)}


def test_a_race_drops_the_beaten_arm_and_ends_with_the_front(tmp_path):
    dropped = race(tmp_path)
    report = as_json(tmp_path)
    tasks, winners = dropped["wasteful"]

    assert dropped.keys() == {"wasteful"} and winners == ["cheap"] and tasks < 40
    assert [
        (rank["arm"], rank["beaten_by"], rank["dropped"], rank["tasks"]) for rank in report["ranking"]
    ] == [
        ("dear", [], False, 60),
        ("cheap", [], False, 60),
        ("wasteful", ["cheap"], True, tasks),
    ]
    assert [entry["arm"] for entry in report["front"]] == ["cheap", "dear"]
    assert report["arms"]["wasteful"]["runs"] == tasks
    assert printed(tmp_path).startswith("race: 2 of 3 arms are not shown to be beaten: dear, cheap.")
    assert f"The race dropped wasteful after {tasks} tasks." in printed(tmp_path)


def test_a_race_by_quality_ignores_the_price_and_ends_with_its_last_arm(tmp_path):
    dropped = race(tmp_path, by="quality")
    assert dropped["wasteful"][1] == dropped["cheap"][1] == ["dear"]
    assert dropped["wasteful"][0] < dropped["cheap"][0] == as_json(tmp_path)["arms"]["dear"]["runs"] < 30
    assert printed(tmp_path).startswith("race: of 3 arms, only dear is not shown worse than another.")


def test_a_wide_margin_lets_a_cheaper_arm_beat_an_equal_one(tmp_path):
    twins = {"dear": (lambda task: task % 2 == 0, 500), "cheap": (lambda task: task % 2 == 0, 100)}
    assert race(tmp_path / "narrow", twins, 30) == {}
    assert race(tmp_path / "wide", twins, 30, margin=0.4).keys() == {"dear"}
    assert as_json(tmp_path / "wide")["ranking"][1]["beaten_by"] == ["cheap"]


def test_drops_depend_neither_on_the_order_in_which_runs_finish_nor_on_runs_past_them(tmp_path):
    expected = race(tmp_path / "in turn", tasks=30, by="quality")
    with trial(tmp_path / "backwards", 30, [], tuple(ARMS), race=Race(by="quality")) as ledger:
        for task in reversed(range(30)):
            assert not drops(ledger)
            for arm in ARMS:
                run(ledger, ARMS, task, arm)
            watch_of(ledger.writer).catch_up()
        assert drops(ledger) == expected
    assert as_json(tmp_path / "backwards")["ranking"] == as_json(tmp_path / "in turn")["ranking"]


def test_an_arm_dropped_on_easy_tasks_is_not_ranked_by_its_mean_on_them(tmp_path):
    arms = {
        "best": (lambda task: task < 25, 100),
        "first-out": (lambda task: task % 3 == 0, 100),
        "second-out": (lambda task: task < 25 and task % 3 < 2, 100),
        "twin": (lambda task: task < 25, 100),
    }
    assert race(tmp_path / "out", arms, 80, by="quality").keys() == {"first-out"}
    ranking = as_json(tmp_path / "out")["ranking"]

    assert [rank["arm"] for rank in ranking] == ["best", "twin", "second-out", "first-out"]
    assert ranking[-1]["quality"]["value"] > ranking[0]["quality"]["value"]
    assert "do not compare rows whose tasks differ" in printed(tmp_path / "out")
    harness.write_page(tmp_path / "out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<title>best</title>" in page and "<title>first-out</title>" not in page
    assert "Not drawn, for having run fewer tasks: first-out." in page


def test_a_missing_grade_never_helps_to_drop_its_arm(tmp_path):
    assert race(tmp_path, {"good": (lambda task: True, 100), "unknown": (lambda task: None, 900)}, 25) == {}


def test_the_arms_of_an_open_claim_are_not_dropped(tmp_path):
    claim = {"baseline": "cheap", "candidate": "dear", "max_cost_ratio": None}
    assert race(tmp_path, tasks=30, claims=[claim], by="quality").keys() == {"wasteful"}
    [claimed, _] = as_json(tmp_path)["comparisons"]
    assert (claimed["verdict"], claimed["pairs"]["tasks"]) == ("supported", 30)


def test_a_claim_that_ends_early_frees_its_arms_but_does_not_end_the_race(tmp_path):
    claim = {
        "baseline": "wasteful",
        "candidate": "dear",
        "max_cost_ratio": None,
        "stop": "early",
        "looks": "planned",
    }
    assert race(tmp_path, claims=[claim]).keys() == {"wasteful"}
    report = as_json(tmp_path)
    assert (report["comparisons"][0]["verdict"], report["interim"]) == ("supported", False)
    assert report["arms"]["dear"]["runs"] == 60


def test_a_long_name_is_not_cut_where_it_tells_two_arms_apart(tmp_path):
    names = [f"supervisor-tokens-2000000-max_workers-1{digit}" for digit in "26"]
    race(tmp_path, dict.fromkeys(names, ARMS["dear"]), 1)
    assert f"1. {names[0]}" in printed(tmp_path)


def load(folder, table, arms=TWO_ARMS):
    return load_trial(
        make_trial(folder, "http://127.0.0.1:9/v1", claim="", tables=f"[race]\n{table}", arms=arms)
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("margin = 5", "write 0.05 for five points"),
        ("margin = -0.05", "write 0.05 for five points"),
        ('by = "cost"', "it should be 'quality_and_cost' or 'quality'"),
        ("margins = 0.1", 'Did you mean "margin"?'),
        ('cost = "tokens"', "whose spend is alike only in dollars"),
    ],
)
def test_a_mistake_in_the_table_is_named(tmp_path, table, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(tmp_path, table, f'{TWO_ARMS}model.name = "other"')


def test_a_race_that_could_never_show_an_arm_cheaper_says_so_before_it_spends(tmp_path):
    two_models = f'{TWO_ARMS}model.name = "other"'
    assert '"other" has no price' in size_warnings(load(tmp_path, "", two_models).protocol)[0]
    assert not size_warnings(load(tmp_path, 'by = "quality"', two_models).protocol)
    assert not size_warnings(load(tmp_path, "").protocol)
