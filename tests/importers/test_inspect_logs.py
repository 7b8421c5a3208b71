"""Logs that Inspect 0.3.298 and 0.3.80 wrote, by the scripts in inspect_logs/. totals.json has its own totals."""

import copy
import json
import re
import shutil
from html import unescape
from pathlib import Path

import pytest

import harness
from harness.analysis.spend import Spend
from support.trials import pairtrial

LOGS = Path(__file__).with_name("inspect_logs")
TOTALS = json.loads((LOGS / "totals.json").read_text())
GRADED = json.loads((LOGS / "graded.json").read_text())
PAIR = [LOGS / "solo.eval", LOGS / "team.eval"]


def inspects(log, key):
    return sum(usage[key] for usage in TOTALS[log]["stats"]["model_usage"].values())


def variant(folder, name, sample=None, header=None, **spec):
    """Write graded.json again, with other settings or another sample."""
    log = copy.deepcopy(GRADED) | (header or {})
    log["eval"] |= {"task_id": name, **spec}
    log["samples"][0] |= sample or {}
    (folder / f"{name}.json").write_text(json.dumps(log))
    return folder / f"{name}.json"


def test_two_logs_import_with_one_command_and_the_totals_are_inspects(tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()
    for log in PAIR:
        shutil.copy(log, folder)
    (folder / "logs.json").write_text(json.dumps({"graded.json": GRADED}))

    done = pairtrial("import", folder, "--out", tmp_path / "out", "--json")

    report = json.loads(done.stdout)
    assert report["simulated"]
    assert '"includes". --scorer can choose rubric/length, rubric/style' in done.stderr
    for arm in ("solo", "team"):
        runs = [run for run in report["runs"] if run["arm"] == arm]
        assert sorted(run["repeat"] for run in runs) == [1, 1, 1, 2, 2, 2]
        assert sum(run["resolved"] for run in runs) / 6 == pytest.approx(TOTALS[arm]["scores"]["includes"])
        spend = Spend.sum(harness.load_report(tmp_path / "out").arms[arm].roles.values())
        cached = inspects(arm, "input_tokens_cache_read")
        assert spend.tokens.total == inspects(arm, "total_tokens")
        assert spend.input_tokens.total == inspects(arm, "input_tokens") + cached
        assert spend.cache_read_tokens.total == cached
        assert spend.output_tokens.total == inspects(arm, "output_tokens")
        assert spend.reasoning_tokens.total == inspects(arm, "reasoning_tokens")
        assert spend.cost_usd.total == pytest.approx(inspects(arm, "total_cost"))
        assert spend.cache_write_tokens.total is None
    assert set(report["arms"]["team"]["roles"]) == {"lead", "adder"}


def test_partial_credit_is_compared_as_inspects_mean_and_other_numbers_are_refused(tmp_path):
    report = harness.import_results(PAIR, tmp_path / "out", scorer="rubric/style")

    assert report.comparisons[0].effect.metric == "score"
    for arm in ("solo", "team"):
        mean = sum(run.score for run in report.runs if run.arm == arm) / 6
        assert mean == pytest.approx(TOTALS[arm]["scores"]["style"])
    with pytest.raises(harness.BadInput, match=r"has 40 from .* no grade from 0 to 1"):
        harness.import_results(PAIR, tmp_path / "no", scorer="rubric/length")
    with pytest.raises(harness.BadInput, match=r'no scorer "style".*includes, rubric/'):
        harness.import_results(PAIR, tmp_path / "no", scorer="style")
    with pytest.raises(harness.BadInput, match="lead with different scorers"):
        harness.import_results([PAIR[0], LOGS / "graded.json"], tmp_path / "no")
    assert not (tmp_path / "no").exists()


def test_the_page_has_each_agents_transcript_and_an_edited_one_is_found(tmp_path):
    harness.import_results(PAIR, tmp_path / "out")
    harness.write_page(tmp_path / "out", tmp_path / "page.html")

    page = (tmp_path / "page.html").read_text()
    assert "attachment://" not in page
    assert "<b>Thinking.</b>" not in page
    for text in ("<b>Thinking.</b> Work it out", "What is 4 + 5", "Please add 2 + 3", "adder.1", "You add."):
        assert text in unescape(page)
    assert "no result" not in page
    assert "no transcripts" not in page
    transcript = min((tmp_path / "out/transcripts").iterdir())
    transcript.write_text(transcript.read_text().replace("What is", "What was"))
    with pytest.raises(harness.DamagedLedger, match=transcript.name):
        harness.load_report(tmp_path / "out")


def test_what_a_log_did_not_record_is_unknown(tmp_path, caplog):
    table = tmp_path / "other.csv"
    ids = ("plain", "crash", "retried", "cached", "endless", "outside")
    table.write_text("task,arm,resolved\n" + "".join(f"{id},other,no\n" for id in ids))

    report = harness.import_results([LOGS / "rough.eval", table], tmp_path / "out")

    runs = {run.task: run for run in report.runs if run.arm == "mockllm/model"}
    assert {id for id, run in runs.items() if run.tokens.total is not None} == {"plain", "endless"}
    assert {id for id, run in runs.items() if run.cost_usd.total is not None} == {"plain", "endless"}
    assert {id for id, run in runs.items() if run.resolved is None} == {"crash", "cached"}
    assert "the model fell over" in runs["crash"].reason
    assert runs["endless"].outcome == "step_limit"
    in_no_sample = int(re.search(r"([\d,]+) of its [\d,]+ tokens", caplog.text)[1].replace(",", ""))
    assert sum(run.tokens.known for run in runs.values()) + in_no_sample == inspects("rough", "total_tokens")


def test_an_old_archive_and_a_resaved_json_log_are_read_and_a_graders_tokens_stand_apart(tmp_path):
    scores = {"includes": {"value": "I"}}
    log = variant(tmp_path, "new", {"scores": scores})
    log.write_text(json.dumps(json.loads(log.read_text()), sort_keys=True, indent=4), encoding="utf-16")

    report = harness.import_results([LOGS / "old.eval", log], tmp_path / "out")

    assert [(run.arm, run.resolved, run.tokens.total) for run in report.runs] == [
        ("graded", False, inspects("graded", "total_tokens")),
        ("old", True, 100),
    ]
    graders = TOTALS["graded"]["stats"]["role_usage"]["grader"]["total_tokens"]
    assert report.arms["graded"].roles["scorer"].tokens.total == graders
    assert report.arms["old"].cost_usd.total is None


OTHER_BENCHMARK = {"task": "quiz", "sample": {"input": "Name a prime."}}


@pytest.mark.parametrize(
    ("logs", "runs"),
    [
        ([{"model": "a/x"}, {"model": "a/y"}], {("two", "a/x"), ("two", "a/y")}),
        ([{"solver": "one"}, {"solver": "many"}], {("two", "one"), ("two", "many")}),
        ([{}, {"task_args": {"workers": 4}}], {("two", "default"), ("two", "workers=4")}),
        ([{}, {}], {("two", "log0"), ("two", "log1")}),
        (
            [
                {"model": "x"},
                {"model": "x", "sample": {"id": 7}},
                {"model": "y"},
                {"model": "y", "sample": {"id": 7}},
            ],
            {(task, arm) for task in ("two", "7") for arm in "xy"},
        ),
        (
            [{"model": model, **task} for model in "xy" for task in ({}, OTHER_BENCHMARK)],
            {(task, arm) for task in ("graded/two", "quiz/two") for arm in "xy"},
        ),
        (
            [
                {"model": "x", "task_id": "same"},
                {"model": "x", "task_id": "same", "header": {"status": "error"}},
                {"model": "y"},
            ],
            {("two", "x"), ("two", "y")},
        ),
    ],
    ids=["models", "solvers", "arguments", "alike", "shards", "two benchmarks", "a retry"],
)
def test_arms_are_named_by_what_tells_the_logs_apart(tmp_path, logs, runs):
    paths = [variant(tmp_path, f"log{number}", **log) for number, log in enumerate(logs)]
    assert {(run.task, run.arm) for run in harness.import_results(paths, tmp_path / "out").runs} == runs


def test_samples_that_share_only_an_id_are_not_paired_and_an_invalid_one_has_no_grade(tmp_path):
    first = variant(tmp_path, "first")
    shuffled = variant(tmp_path, "second", {"input": "Name a prime.", "target": "3"})
    with pytest.raises(harness.BadInput, match='"two" has another input and target'):
        harness.import_results([first, shuffled], tmp_path / "out")
    invalid = variant(tmp_path, "second", {"invalidation": {"author": "a script"}})
    assert [run.resolved for run in harness.import_results([first, invalid], tmp_path / "out").runs] == [
        True,
        None,
    ]


def test_a_damaged_log_is_refused_by_name_and_nothing_is_written(tmp_path):
    archive = PAIR[0].read_bytes()
    damaged = {
        "cut.eval": archive[:5000],
        "empty.eval": b"",
        "flipped.eval": archive[:3000] + bytes(40) + archive[3040:],
        "cut.json": json.dumps(GRADED).encode()[:9000],
        "wrong.json": json.dumps(GRADED | {"samples": [{"id": []}]}).encode(),
        "bare.json": json.dumps(GRADED | {"samples": None}).encode(),
        "newer.json": json.dumps(GRADED | {"version": 3}).encode(),
    }
    for name, content in damaged.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(
            harness.BadInput, match=f"{name}: (cannot be read|holds no samples|has version 3)"
        ):
            harness.import_results([tmp_path / name, PAIR[1]], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_sample_without_a_total_or_with_only_its_graders_calls_is_not_free(tmp_path):
    events = GRADED["samples"][0]["events"]
    first_call = next(event for event in events if event["event"] == "model")
    graders = GRADED["samples"][0]["role_usage"]
    outside = {"events": [event for event in events if event is not first_call], "model_usage": graders}
    logs = [
        variant(tmp_path, "a", {"model_usage": {}}, model="a/no-total"),
        variant(tmp_path, "b", outside, model="a/outside"),
    ]

    report = harness.import_results(logs, tmp_path / "out")

    tokens = {run.arm: run.tokens.total for run in report.runs}
    assert tokens == {"a/no-total": inspects("graded", "total_tokens"), "a/outside": None}


@pytest.mark.parametrize(
    ("logs", "exact"),
    [
        (["cancelled", "cancelled-retry"], {"1"}),
        (["cancelled-retry"], set()),
        (["killed", "killed-retry"], {"1"}),
    ],
    ids=["cancelled", "only the retry", "killed"],
)
def test_a_retried_evaluation_used_at_least_what_its_samples_hold(tmp_path, logs, exact):
    table = tmp_path / "other.csv"
    table.write_text("task,arm,resolved,tokens\n1,other,yes,110\n2,other,yes,110\n")

    report = harness.import_results([*(LOGS / f"{log}.eval" for log in logs), table], tmp_path / "out")

    arm = report.arms["fixed/model"]
    assert (arm.tokens.known, arm.tokens.total) == (220, None)
    assert {run.task for run in report.runs if run.arm != "other" and run.tokens.total} == exact


def test_a_reducer_other_than_the_mean_is_warned_of_in_the_saved_report(tmp_path):
    harness.import_results([LOGS / "best-of-two.eval", LOGS / "mean-of-two.eval"], tmp_path / "out")

    text = " ".join(pairtrial("report", tmp_path / "out").stdout.split())
    assert re.findall(r"Inspect reduced \S+ epochs by (\w+)\.", text) == ["max"]


def test_task_arguments_that_choose_the_samples_make_benchmarks_and_others_make_arms(tmp_path):
    def imported(*names):
        report = harness.import_results([LOGS / f"{name}.eval" for name in names], tmp_path / "+".join(names))
        return {run.task for run in report.runs}, set(report.arms)

    tasks = {f"quiz(subject={subject})/{id}" for subject in ("math", "law") for id in "12"}
    assert imported("math-a", "math-b", "law-a", "law-b") == (tasks, {"mockllm/a", "mockllm/b"})
    assert imported("math-a", "prompted") == ({"1", "2"}, {"prompt=", "prompt=Give the answer. "})
    for first in ("math-a", "prompted"):
        with pytest.raises(harness.BadInput, match="do not shuffle them"):
            imported(first, "backwards")
