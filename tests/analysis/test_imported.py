"""The SWE-arena figures are from the replay fixture of tangle-network/agent-runtime (commit 4074488)."""

import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import harness
from support.ledgers_by_hand import as_json, imported, printed

# task, gradeable, then for each arm: resolved, seconds, tokens; and the supervisor's reported and workers' tokens
SWE_ARENA = [
    ("flask-5014", True, True, 116, 30738, True, 261, 15731, 15731, 46737),
    ("requests-2931", False, False, 166, 23145, False, 1058, 54894, 54894, 124545),
    ("requests-2317", False, False, 131, 38719, False, 682, 26076, 26076, 57555),
    ("requests-1766", True, True, 34, 19500, True, 352, 38224, 38224, 67541),
    ("sympy-23534", True, True, 150, 39965, True, 212, 26274, 26274, 36119),
    ("sympy-14976", True, True, 212, 60193, True, 337, 28694, 28694, 55937),
    ("astropy-13033", True, True, 350, 59496, False, 1550, 122399, 0, 180000),
    ("xarray-4687", True, False, 322, 56098, False, 504, 27341, 27341, 64243),
    ("django-11532", True, True, 293, 65706, False, 1704, 125857, None, 287038),
    ("pytest-6197", True, False, 755, 133032, False, 248, 32192, 0, None),
    ("matplotlib-20826", True, True, 1000, 109119, False, 1702, 62872, None, 242121),
    ("sphinx-9658", True, False, 240, 39701, False, 514, 0, 0, None),
]


def swe_arena():
    rows = []
    for (
        task,
        gradeable,
        solved,
        seconds,
        tokens,
        team_solved,
        team_seconds,
        own,
        reported,
        workers,
    ) in SWE_ARENA:
        solo = {
            "task": task,
            "gradeable": gradeable,
            "arm": "solo",
            "resolved": solved,
            "wall_seconds": seconds,
        }
        team = solo | {"arm": "supervisor", "resolved": team_solved, "wall_seconds": team_seconds}
        rows.append(solo | {"tokens": tokens, "reported_tokens": tokens})
        rows.append(team | {"tokens": own, "reported_tokens": reported})
        if workers:
            rows.append(team | {"role": "worker", "tokens": workers, "reported_tokens": workers})
    return rows


def test_the_published_swe_arena_figures_come_out_of_the_text_and_the_json(tmp_path):
    report = as_json(imported(tmp_path, swe_arena()))
    text = printed(tmp_path)

    for figure in (
        "12 attempted, 10 gradeable",
        "only solo 3, only supervisor 0",
        "exact sign test p = 0.25",
        "2.55× (1,722,390 over 675,412; 12 attempted pairs)",
        "0.83× if the workers were forgotten",
        "2.42× (9,124 s over 3,769 s; 12 attempted pairs)",
        "solo 12 7 of 10 675,412",
        "supervisor 12 4 of 10 1,722,390 9,124 s · supervisor 560,554 33% · worker 1,161,836 67%",
        "on 4 tasks: astropy-13033, django-11532, matplotlib-20826, pytest-6197.",
        "Excluded from quality: requests-2317, requests-2931",
    ):
        assert figure in text
    found = report["comparisons"][0]
    roles = report["arms"]["supervisor"]["roles"]
    assert (found["verdict"], found["direction"]) == ("exploratory", "unclear")
    assert [found["effect"]["estimate"], found["effect"]["across_tasks"]["p"]] == pytest.approx([-0.3, 0.25])
    assert roles["worker"]["tokens"] == {"known": 1_161_836, "missing": 0, "total": 1_161_836}
    assert found["ratios"]["tokens"]["without_sub_agents"] == pytest.approx(0.83, abs=0.005)
    assert [gap["arm"] for gap in report["telemetry_gaps"]] == ["supervisor"] * 4


def test_one_blank_token_count_keeps_the_subtotal_and_voids_the_total_and_every_ratio_of_it(tmp_path):
    rows = swe_arena()
    rows[2]["tokens"] = None

    report = as_json(imported(tmp_path, rows))
    text = printed(tmp_path)
    team = report["arms"]["supervisor"]
    ratios = report["comparisons"][0]["ratios"]
    assert team["tokens"] == {"known": 1_722_390 - 46_737, "missing": 1, "total": None}
    assert [ratios["tokens"][key] for key in ("value", "interval", "bound", "without_sub_agents")] == [
        None
    ] * 4
    assert (team["main_share"], team["unit_tokens"]["per_run"]) == (None, None)
    assert "tokens unknown (at least 1,675,653 over 675,412; 12 attempted pairs)" in text
    assert "0.83×" not in text and "2.48×" not in text and "2.42×" in text


def test_blank_scores_leave_exact_cost_ratios_and_only_a_bound_on_the_effect(tmp_path):
    scores = {"solo": [0.5, None, 0.75], "team": [None, None, 0.25]}
    rows = [
        {"task": task, "arm": arm, "repeat": n, "score": score, "cost_usd": 0.1 if arm == "solo" else 0.146}
        | ({"review_verdict": "APPROVE" if n else "CHANGES"} if arm == "team" else {})
        for task in "ab"
        for arm in scores
        for n, score in enumerate(scores[arm])
    ]

    found = as_json(imported(tmp_path, rows))["comparisons"][0]
    text = printed(tmp_path)
    assert (found["effect"]["metric"], found["effect"]["estimate"]) == ("score", None)
    assert found["effect"]["bound"] == pytest.approx({"low": (0.25 - 2.25) / 3, "high": (2.25 - 1.25) / 3})
    assert "bound: between −66.7 and +33.3 points" in text
    assert "cost 1.46× ($0.88 over $0.60; 6 attempted pairs)" in text
    assert "Reviews gave 4 approvals: team 4 of 6 (2 of them unresolved)." in text


def runs(arm, tasks, repeats=1):
    return [
        {"task": f"t{task}", "arm": arm, "repeat": repeat, "resolved": arm == "solo", "tokens": 10 * task}
        for task in tasks
        for repeat in range(1, repeats + 1)
    ]


@pytest.mark.parametrize(
    ("team", "cause"),
    [
        (runs("team", [1, 2, 3, 4, 8, 9]), "team ran 2 tasks that solo did not (t8, t9)"),
        (
            runs("team", [1, 2, 3, 4], repeats=2),
            "the arms ran different numbers of repeats (t1: solo 1 against",
        ),
    ],
)
def test_unequal_work_is_refused_in_every_output_unless_the_common_tasks_are_asked_for(tmp_path, team, cause):
    report = harness.load_report(imported(tmp_path, runs("solo", [1, 2, 3, 4]) + team))

    refused = report.to_dict()["comparisons"][0]
    assert (refused["verdict"], refused["effect"], refused["ratios"]) == ("cannot_compare", None, {})
    assert refused["refusal"].startswith(cause)
    for text in (printed(tmp_path), harness.render_report(report, "markdown")):
        assert text.lstrip("*").startswith(f"cannot compare: {cause}")
        assert "--common-tasks for the 4 pairs" in text
        assert "×" not in text and "points" not in text

    common = as_json(tmp_path, common_tasks=True)["comparisons"][0]
    assert (common["pairs"]["attempted"], common["ratios"]["tokens"]["value"]) == (4, 1)
    assert f"Only the 4 pairs that both arms ran are compared: {cause}" in printed(
        tmp_path, common_tasks=True
    )


def test_arms_with_no_task_in_common_are_refused_even_so(tmp_path):
    imported(tmp_path, runs("solo", [1]) + runs("team", [2]))

    assert printed(tmp_path, common_tasks=True).startswith(
        "cannot compare: solo ran 1 task that team did not"
    )


def test_a_pair_that_is_ungradeable_for_both_arms_is_left_out_and_is_still_paid_for(tmp_path):
    rows = runs("solo", [1, 2]) + runs("team", [1, 2])
    rows[1]["gradeable"] = rows[-1]["gradeable"] = False

    solo = as_json(imported(tmp_path, rows))["arms"]["solo"]
    assert (solo["gradeable"], solo["resolved"], solo["tokens"]["total"]) == (1, 1, 30)


@st.composite
def tables(draw):
    gaps = st.none() if draw(st.booleans()) else st.nothing()
    column, grade = draw(st.sampled_from([("resolved", st.booleans()), ("score", st.floats(0, 1))]))
    cell = st.fixed_dictionaries(
        {column: grade | gaps, "tokens": st.integers(1, 10**6) | gaps, "cost_usd": st.floats(0.01, 9)}
    )
    tasks = draw(st.integers(1, 7))
    repeats = draw(st.integers(1, 3))
    keys = [
        {"task": f"t{t}", "arm": arm, "repeat": r}
        for t in range(tasks)
        for r in range(repeats)
        for arm in "ab"
    ]
    return [key | draw(cell) for key in keys]


PROPERTY = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@PROPERTY
@given(tables(), st.integers())
def test_the_order_of_the_rows_changes_nothing(rows, seed):
    with tempfile.TemporaryDirectory() as folder:
        one = as_json(imported(Path(folder, "one"), rows))
        two = as_json(imported(Path(folder, "two"), random.Random(seed).sample(rows, len(rows))))

    assert one | {"digest": ""} == two | {"digest": ""}


@PROPERTY
@given(tables())
def test_swapping_the_arms_mirrors_every_result(rows):
    with tempfile.TemporaryDirectory() as folder:
        imported(Path(folder), rows)
        forward, swapped = (
            as_json(folder, baseline=a, candidate=b)["comparisons"][0] for a, b in ("ab", "ba")
        )

    def mirrored(value, flip):
        if isinstance(value, dict):
            return pytest.approx(value | {"low": flip(value["high"]), "high": flip(value["low"])})
        return None if value is None else pytest.approx(flip(value))

    exchanged_counts = {
        "baseline_only": swapped["pairs"]["candidate_only"],
        "candidate_only": swapped["pairs"]["baseline_only"],
        "baseline": swapped["pairs"]["candidate"],
        "candidate": swapped["pairs"]["baseline"],
    }
    assert forward["pairs"] == swapped["pairs"] | exchanged_counts
    assert (
        forward["direction"]
        == {"better": "worse", "worse": "better", "unclear": "unclear"}[swapped["direction"]]
    )
    for key in ("estimate", "across_tasks", "within_tasks", "bound"):
        assert forward["effect"][key] == mirrored(swapped["effect"][key], lambda effect: -effect)
    for cost, ratio in forward["ratios"].items():
        for key in ("value", "interval", "bound"):
            assert ratio[key] == mirrored(swapped["ratios"][cost][key], lambda ratio: 1 / ratio)


def test_a_small_p_beside_an_interval_that_holds_zero_is_explained(tmp_path):
    rows = [
        {"task": f"t{n}", "arm": arm, "score": 0.2 + gain * n}
        for n in range(1, 7)
        for arm, gain in (("solo", 0), ("team", 0.05))
    ]

    assert "p = 0.03125 the interval holds zero though p is small" in printed(imported(tmp_path, rows))


def test_a_table_of_one_arm_has_totals_and_no_comparison(tmp_path):
    assert as_json(imported(tmp_path, runs("solo", [1, 2])))["comparisons"] == []
    assert "solo 2 2 of 2 30" in printed(tmp_path)


def test_an_imported_subtotal_and_limit_give_a_bound(tmp_path):
    rows = runs("solo", [1]) + runs("team", [1])
    rows[1] |= {"tokens": None, "known_tokens": 20, "unknown_calls": 2, "max_tokens": 50}

    report = as_json(imported(tmp_path, rows))
    assert report["arms"]["team"]["tokens"] == {"known": 20, "missing": 2, "total": None}
    assert report["comparisons"][0]["ratios"]["tokens"]["bound"] == {"low": 2, "high": 5}
