"""Every committed ledger replays, and the published figures come out of its report."""

import csv
import json
import re
from pathlib import Path

import pytest

import harness
from support.trials import pairtrial

LEDGERS = Path(__file__).parents[2] / "ledgers"
DIGESTS = dict(
    re.findall(r"^\| `([\w.-]+)` \|.*`([0-9a-f]{64})`", (LEDGERS / "README.md").read_text(), re.MULTILINE)
)


@pytest.mark.parametrize("name", sorted(folder.name for folder in LEDGERS.iterdir() if folder.is_dir()))
def test_a_committed_ledger_replays_to_its_published_digest(name):
    done = pairtrial("replay", LEDGERS / name, "--execute", "--expect", DIGESTS[name])
    assert done.returncode == 0, done.stderr
    assert DIGESTS[name] in done.stdout


def both_forms(name, **contrast):
    report = harness.load_report(LEDGERS / name, **contrast)
    text = " ".join(harness.render_report(report, "text", full=True).split())
    return text, json.loads(harness.render_report(report, "json"))


def test_swe_arena_gives_its_published_figures():
    text, report = both_forms("swe-arena")
    for figure in (
        "12 attempted, 10 gradeable",
        "7 of 10",
        "4 of 10",
        "only solo 3, only supervisor 0",
        "p = 0.25",
        "2.55× (1,722,390 over 675,412; 12 attempted pairs)",
        "560,554",
        "1,161,836",
        "0.83×",
        "2.42× (9,124 s over 3,769 s",
        "tangle-network/agent-runtime",
    ):
        assert figure in text
    (comparison,) = report["comparisons"]
    assert comparison["effect"]["across_tasks"]["p"] == 0.25
    assert [round(comparison["ratios"][cost]["value"], 2) for cost in ("tokens", "wall_seconds")] == [
        2.55,
        2.42,
    ]
    assert report["arms"]["supervisor"]["roles"]["worker"]["tokens"]["total"] == 1_161_836
    gaps = {gap["task"] for gap in report["telemetry_gaps"]}
    assert {task.split("__")[1].split("-")[0] for task in gaps} == {
        "astropy",
        "django",
        "matplotlib",
        "pytest",
    }
    assert all(task in text for task in gaps)


@pytest.mark.parametrize(
    ("baseline", "candidate", "points", "p"),
    [
        ("solo", "team", "−31.2", 0.0625),
        ("team", "team-full", "+22.4", 0.03125),
        ("team", "team-spec", "+28.5", 0.03125),
        ("solo", "team-spec", "−2.7", 0.65625),
    ],
)
def test_the_swarm_tax_means_give_their_published_contrasts(baseline, candidate, points, p):
    text, report = both_forms("swarm-tax-means", baseline=baseline, candidate=candidate)
    effect = report["comparisons"][0]["effect"]
    assert f"{points} points" in text and f"p = {p}" in text
    assert effect["estimate"] == pytest.approx(float(points.replace("−", "-")) / 100, abs=0.00051)
    assert effect["across_tasks"]["p"] == p


def test_the_swarm_tax_runs_give_exact_cost_ratios_and_only_a_bound_on_the_effect():
    text, report = both_forms("swarm-tax-runs")
    ratios = {
        each["candidate"]: round(each["ratios"]["cost_usd"]["value"], 2) for each in report["comparisons"]
    }
    assert ratios == {"team": 1.46, "team-full": 3.71, "team-spec": 1.58}
    effect = report["comparisons"][0]["effect"]
    assert (effect["estimate"], round(effect["bound"]["low"], 3), round(effect["bound"]["high"], 3)) == (
        None,
        -0.585,
        0.137,
    )
    for figure in ("1.46×", "3.71×", "1.58×", "between −58.5 and +13.7 points", "24 approvals"):
        assert figure in text


def test_with_one_token_value_blanked_the_subtotal_stands_and_the_total_and_ratio_are_null(tmp_path):
    (table,) = harness.export_trial(LEDGERS / "swe-arena", out=tmp_path)
    again = harness.import_results(table, tmp_path / "whole")
    assert again.telemetry_gaps == harness.load_report(LEDGERS / "swe-arena").telemetry_gaps
    rows = list(csv.reader(table.open()))
    with table.open("w") as file:
        csv.writer(file).writerows([["" if cell == "46737" else cell for cell in row] for row in rows])
    report = harness.import_results(table, tmp_path / "out").to_dict()
    assert report["arms"]["supervisor"]["tokens"] == {
        "known": 1_722_390 - 46_737,
        "missing": 1,
        "total": None,
    }
    assert report["comparisons"][0]["ratios"]["tokens"]["value"] is None
