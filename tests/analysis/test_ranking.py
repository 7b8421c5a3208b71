import numpy as np
import pytest
from scipy import stats

import harness
from harness.config.model import Model, Price
from harness.config.protocol import Calibration, FrozenArm, FrozenTask
from harness.config.tables import Budget
from harness.stats.effects import bounded_mean_interval, effect_is_above, effect_sequence
from support.ledgers_by_hand import agent, as_json, imported, printed, trial


def rows_of(arms, tasks=60):
    """Each of `arms` is (how many of every ten tasks it resolves, dollars for each run)."""
    return [
        {"arm": arm, "task": f"t{task:02}", "resolved": task % 10 < tenths, "cost_usd": dollars}
        for arm, (tenths, dollars) in arms.items()
        for task in range(tasks)
    ]


def changed(rows, arm, tasks, **values):
    return [row | values if row["arm"] == arm and int(row["task"][1:]) in tasks else row for row in rows]


def beaten_by(folder, **options):
    return {rank["arm"]: rank["beaten_by"] for rank in as_json(folder, **options)["ranking"]}


def ranks(folder):
    return {rank["arm"]: rank for rank in as_json(folder)["ranking"]}


FOUR = {"dear": (9, 8.0), "middling": (6, 2.0), "wasteful": (3, 4.0), "cheap": (2, 0.5)}


def test_an_arm_beats_another_only_if_it_is_also_no_dearer(tmp_path):
    folder = imported(tmp_path, rows_of(FOUR))
    assert list(beaten_by(folder).items()) == [
        ("dear", []),
        ("middling", []),
        ("wasteful", ["middling"]),
        ("cheap", []),
    ]
    assert ranks(folder)["cheap"]["worse_than"] == ["dear", "middling"]


def test_the_figures_are_those_of_a_textbook(tmp_path):
    folder = imported(tmp_path, rows_of(FOUR))
    middling = ranks(folder)["middling"]
    exact = stats.binomtest(36, 60).proportion_ci()

    assert middling["quality"]["value"] == pytest.approx(0.6)
    assert middling["quality"]["interval"] == pytest.approx({"low": exact.low, "high": exact.high}, abs=1e-3)
    assert middling["cost"]["value"] == 2
    steps = [(entry["arm"], entry["step"]) for entry in as_json(folder)["front"]]
    assert [(arm, step and step["cost_per_extra_resolved"]["low"]) for arm, step in steps] == [
        ("cheap", None),
        ("middling", pytest.approx((120 - 30) / (36 - 12))),
        ("dear", pytest.approx((480 - 120) / (54 - 36))),
    ]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_every_format_shows_the_ranking_first(tmp_path, form):
    folder = imported(tmp_path / "out", rows_of(FOUR))
    if form == "html":
        harness.write_page(folder, tmp_path / "page.html")
        text = (tmp_path / "page.html").read_text()
    else:
        text = harness.render_report(harness.load_report(folder), form, full=True)
    text = " ".join(text.replace("\\", "").split())

    assert text.index("3 of 4 arms are not shown to be beaten: dear, middling, cheap.") < text.index(
        "did better"
    )
    assert "From cheap to middling: +40.0 points on 60 tasks, at $3.75 per extra resolved task." in text
    assert text.index("3. wasteful") < text.index("dear against cheap") < text.index("At equal spend")


def test_a_cheaper_arm_beats_an_equal_one_once_it_is_shown_within_the_margin(tmp_path):
    arms = {"a-dear": (5, 2.0), "b-cheap": (5, 1.0), "c-poor": (0, 0.1)}
    # With no discordant task, a loss of 5 points is ruled out at 0.05 / 6 once 0.95 ** tasks is below that: at 94.
    assert beaten_by(imported(tmp_path / "few", rows_of(arms, 90)))["a-dear"] == []
    enough = beaten_by(imported(tmp_path / "enough", rows_of(arms, 98)))
    assert list(enough.items()) == [("b-cheap", []), ("a-dear", ["b-cheap"]), ("c-poor", [])]


def test_a_lead_that_three_arms_show_is_not_enough_among_twelve(tmp_path):
    # Nine wins to none have a sign test's p of 0.0039, between 0.05 / 66 and 0.05 / 3.
    for count, expected in ((3, ["best"]), (12, [])):
        arms = {"best": (9, 1.0)} | {f"arm{number}": (0, 1.0) for number in range(1, count)}
        assert ranks(imported(tmp_path / str(count), rows_of(arms, 10)))["arm1"]["worse_than"] == expected


def test_unknown_spend_is_not_cheap_and_an_unknown_grade_is_not_a_loss(tmp_path):
    folder = imported(tmp_path / "spend", changed(rows_of(FOUR), "middling", [0], cost_usd=None))
    assert beaten_by(folder)["wasteful"] == []
    assert ranks(folder)["middling"]["cost"]["value"] is None
    assert ranks(folder)["middling"]["cost"]["interval"]["high"] is None
    assert [entry["step"] and entry["step"]["start"] for entry in as_json(folder)["front"]][-2:] == [
        "wasteful",
        None,
    ]

    lost_by_it_alone = [task for task in range(60) if 3 <= task % 10 < 6]
    folder = imported(
        tmp_path / "grades", changed(rows_of(FOUR), "wasteful", lost_by_it_alone, resolved=None)
    )
    assert beaten_by(folder)["wasteful"] == []
    assert ranks(folder)["wasteful"]["quality"]["value"] is None
    assert ranks(folder)["wasteful"]["quality"]["interval"]["high"] > 0.6
    assert "Some grades of wasteful are unknown" in printed(folder)


def test_a_step_past_an_unknown_grade_has_a_range_of_prices(tmp_path):
    folder = imported(tmp_path, changed(rows_of(FOUR), "middling", [9], resolved=None))
    assert "to middling: +40.0 to +41.7 points on 60 tasks, at $3.60 to $3.75 per extra" in printed(folder)


def test_equal_arms_are_ordered_by_spend_only_where_it_clearly_differs(tmp_path):
    folder = imported(tmp_path, rows_of({"a": (5, 2.0), "b": (5, 1.01), "c": (5, 1.0)}, 10))
    assert list(beaten_by(folder)) == ["b", "c", "a"]


def test_arms_with_no_recorded_spend_are_ordered_but_none_beats_another(tmp_path):
    folder = imported(tmp_path, rows_of({"a": (1, None), "b": (9, None), "c": (5, None)}))
    assert list(beaten_by(folder).items()) == [("b", []), ("c", []), ("a", [])]
    assert ranks(folder)["a"]["worse_than"] == ["b", "c"]


def test_the_share_resolved_within_an_allowance_counts_only_runs_that_fit(tmp_path):
    rows = changed(rows_of({"a": (10, 1.0), "b": (5, 2.0), "c": (5, 4.0)}, 10), "a", range(4), cost_usd=3.0)
    found = ranks(imported(tmp_path, changed(rows, "b", [0], cost_usd=None)))
    curves = {arm: [tuple(share.values()) for share in rank["by_spend"]] for arm, rank in found.items()}
    assert curves == {
        "a": [(1, 0.6, 0.6), (2, 0.6, 0.6), (5, 1, 1)],
        "b": [(1, 0, 0.1), (2, 0.4, 0.5), (5, 0.4, 0.5)],
        "c": [(1, 0, 0), (2, 0, 0), (5, 0.5, 0.5)],
    }


def test_a_beaten_arm_that_met_a_limit_is_named(tmp_path):
    rows = changed(rows_of(FOUR), "wasteful", [0, 8, 9], outcome="budget_exhausted")
    assert "A limit of the trial stopped wasteful (2 runs)." in printed(imported(tmp_path, rows))


def test_repeats_do_not_count_as_tasks(tmp_path):
    once = rows_of({"a": (10, 1.0), "b": (0, 2.0), "c": (0, 2.0)}, 5)
    folder = imported(tmp_path, [row | {"repeat": repeat} for row in once for repeat in range(1, 11)])
    assert [rank["worse_than"] for rank in ranks(folder).values()] == [[], [], []]


def test_unequal_work_is_ranked_only_on_request_and_only_where_it_is_equal(tmp_path):
    rows = [row for row in rows_of(FOUR) if row["arm"] != "cheap" or row["task"] < "t50"]
    folder = imported(tmp_path, rows)
    assert beaten_by(folder) == {}
    assert "The arms are not ranked: dear ran 10 tasks that cheap did not" in printed(folder)
    assert [rank["tasks"] for rank in as_json(folder, common_tasks=True)["ranking"]] == [50] * 4


def test_two_arms_have_no_ranking(tmp_path):
    folder = imported(tmp_path, rows_of({"a": (9, 1.0), "b": (1, 2.0)}))
    assert as_json(folder)["ranking"] == []
    assert "Ranking" not in printed(folder)


def run_three(ledger, tasks, usd=(None, None, None)):
    """Only "good" resolves tasks, and it uses the fewest tokens."""
    for task in tasks:
        for arm, tokens, dollars in zip(("good", "bad", "worse"), (100, 400, 800), usd, strict=True):
            ledger.run(f"t{task}", arm, arm == "good", agent(arm, tokens, usd=dollars))


def arms_on(*models, **fields):
    pairs = zip(("good", "bad", "worse"), models, strict=True)
    return {arm: FrozenArm(policy="solo", model=model, **fields) for arm, model in pairs}


@pytest.mark.parametrize(
    ("names", "usd", "price", "winners"),
    [
        ("mmm", (None, None, None), None, ["good"]),
        ("mmm", (0.0, 0.0, 0.0), Price(input=0, output=0), ["good"]),
        ("abc", (None, None, None), None, []),
        ("abc", (9.0, 1.0, 1.0), None, []),
        ("abc", (1.0, 9.0, 9.0), None, ["good"]),
        ("abc", (0.0, 0.0, 0.0), Price(input=0, output=0), ["good"]),
    ],
)
def test_tokens_stand_for_cost_only_on_one_model(tmp_path, names, usd, price, winners):
    with trial(tmp_path, 15, [], arms_on(*(Model(name=name, price=price) for name in names))) as ledger:
        run_three(ledger, range(15), usd)
    assert beaten_by(tmp_path)["bad"] == winners


@pytest.mark.parametrize(("budget", "proven_outright"), [(200, True), (5_000_000, False)])
def test_a_win_names_its_cap_unless_the_budget_is_within_it(tmp_path, budget, proven_outright):
    with trial(tmp_path, 15, [], arms_on(*[Model(name="m")] * 3, budget=Budget(tokens=budget))) as ledger:
        run_three(ledger, range(15))
    assert (as_json(tmp_path)["ranking_basis"]["cost_proven_up_to"] is None) == proven_outright
    assert ("proven for runs capped at" in printed(tmp_path)) != proven_outright


def test_an_ungradeable_task_counts_for_cost_alone(tmp_path):
    states = ["ungradeable", "calibrated"]
    tasks = [FrozenTask(id=f"t{n}", calibration=Calibration(status=state)) for n, state in enumerate(states)]
    with trial(tmp_path, tasks, [], ("good", "bad", "worse"), run_ungradeable=True) as ledger:
        for arm in ("good", "bad", "worse"):
            ledger.run("t0", arm, None, 300)
        run_three(ledger, [1])
    good = ranks(tmp_path)["good"]
    assert (good["quality"]["value"], good["cost"]["value"]) == (1, 200)


def test_a_trial_that_is_unfinished_or_may_stop_gets_no_ordinary_interval(tmp_path):
    early = {"baseline": "bad", "candidate": "good", "stop": "early"}
    lows = {}
    for name, planned, claims in (("fixed", 12, []), ("interim", 30, []), ("early", 12, [early])):
        with trial(tmp_path / name, planned, claims, ("good", "bad", "worse")) as ledger:
            run_three(ledger, [*range(12), *range(20, planned)])
        good = ranks(tmp_path / name)["good"]
        assert good["tasks"] == 12
        lows[name] = good["quality"]["interval"]["low"]

    assert lows["fixed"] == pytest.approx(0.025 ** (1 / 12), abs=0.005)
    assert lows["interim"] == lows["early"] < lows["fixed"] - 0.05


@pytest.mark.parametrize("interval_of", [bounded_mean_interval, effect_sequence])
def test_the_quick_test_of_an_effect_agrees_with_its_interval(interval_of):
    random = np.random.default_rng(0)
    for tasks in range(5, 200, 10):
        leads = random.choice([-1, -0.5, 0, 1], tasks, p=[0.1, 0.1, 0.5, 0.3])
        low = interval_of(leads.tolist(), 0.01).low
        sequential = interval_of is effect_sequence
        assert effect_is_above(leads, low - 1e-4, 0.01, sequential=sequential)
        assert not effect_is_above(leads, low + 1e-4, 0.01, sequential=sequential)
