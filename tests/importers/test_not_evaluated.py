"""What was not evaluated is imported as unknown, and never as a failure."""

import json

import pytest

import harness
from support.trials import write

TASKS = [f"t{number:02}" for number in range(40)]


def summary(evaluated, **lists):
    """Return the report of an arm that resolves every other task, of which only some were evaluated."""
    graded = {"completed_ids": evaluated, "resolved_ids": evaluated[::2], "unresolved_ids": evaluated[1::2]}
    return {"submitted_ids": TASKS, **graded, **lists}


def imported(folder, files):
    write(folder, {name: json.dumps(content) for name, content in files.items()})
    return harness.import_results([folder / name for name in files], folder / "out")


@pytest.mark.parametrize("rest", [{}, {"error_ids": TASKS[10:]}])
def test_a_stopped_evaluation_does_not_make_one_of_two_equal_arms_worse(tmp_path, rest):
    report = imported(tmp_path, {"a.json": summary(TASKS), "b.json": summary(TASKS[:10], **rest)})

    unknown = [run for run in report.runs if run.resolved is None]
    assert [(run.arm, run.task) for run in unknown] == [("b", task) for task in TASKS[10:]]
    assert all(run.reason.startswith("not evaluated") for run in unknown)
    pairs = report.comparisons[0].pairs
    assert (pairs.ungraded, pairs.baseline_only, pairs.candidate_only) == (30, 0, 0)
    text = harness.render_report(report, "text")
    assert "not evaluated" in text and "did worse" not in text


SUMMARY = {
    "submitted_ids": ["pass", "fail", "empty", "error", "broken"],
    "completed_ids": ["pass", "fail", "error", "broken"],
    "incomplete_ids": ["never run"],
    "resolved_ids": ["pass"],
    "unresolved_ids": ["fail", "broken"],
    "infra_failure_ids": ["broken"],
    "empty_patch_ids": ["empty"],
    "error_ids": ["error"],
}
LEADERBOARD = {
    "generated": ["pass", "fail", "error", "broken"],
    "no_generation": ["empty"],
    "no_logs": ["error"],
    "install_fail": ["broken"],
    "resolved": ["pass"],
}
BY_INSTANCE = {
    "pass": {"resolved": True},
    "fail": {"resolved": False, "patch_exists": True, "infra_failure": False},
    "empty": {"resolved": False, "patch_is_None": True},
    "error": {"cost": 0.5},
    "broken": {"resolved": False, "patch_exists": True, "infra_failure": True},
}
CELLS = {"pass": "yes", "fail": "no", "empty": "no", "error": "", "broken": "n/a"}


def test_only_a_tested_or_empty_patch_fails_in_any_kind_of_file(tmp_path):
    table = [{"task": task, "arm": "table", "resolved": cell} for task, cell in CELLS.items()]
    files = {"a.json": SUMMARY, "b/results/results.json": LEADERBOARD, "c.json": BY_INSTANCE, "d.json": table}
    files |= {
        f"logs/model/{task}/report.json": {task: {"resolved": None} | entry}
        for task, entry in BY_INSTANCE.items()
    }

    report = imported(tmp_path, files)

    assert sorted(report.arms) == ["a", "b", "c", "model", "table"]
    for arm in report.arms:
        grades = {run.task: run.resolved for run in report.runs if run.arm == arm}
        assert grades == {"pass": True, "fail": False, "empty": False, "error": None, "broken": None}
    assert all(run.reason for run in report.runs if run.resolved is None)
