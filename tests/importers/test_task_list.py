"""The leaderboard's results.json names no failures, so it is imported with a list of the tasks."""

import json

import pytest

import harness
from harness.importers.task_list import read_task_list
from support.trials import pairtrial, write

IDS = ["a__x-1", "a__x-2", "a__x-3", "b__y-4"]
ROWS = [{"repo": "a/x", "instance_id": id, "problem_statement": "One,\ntwo\u2028three"} for id in IDS]


@pytest.fixture
def entries(tmp_path):
    tally = {"a/x": {"resolved": 1, "total": 3}, "b/y": {"resolved": 0, "total": 1}}
    files = {
        "one/results/results.json": {"no_generation": [IDS[1]], "no_logs": [IDS[2]], "resolved": [IDS[0]]},
        "one/results/resolved_by_repo.json": tally,
        "two/results/results.json": {"no_generation": [], "no_logs": [], "resolved": IDS[1:3]},
    }
    write(tmp_path, {name: json.dumps(content) for name, content in files.items()})
    return [tmp_path / "one/results", tmp_path / "two/results/results.json"]


def test_a_listed_task_that_an_entry_does_not_name_is_its_failure(tmp_path, entries):
    tasks = write(tmp_path, {"ids.txt": "\n".join(IDS)}) / "ids.txt"
    done = pairtrial("import", *entries, "--tasks", tasks, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    runs = sorted(harness.load_report(tmp_path / "out").runs, key=lambda run: (run.arm, run.task))
    assert [run.resolved for run in runs] == [True, False, None, False, False, True, True, False]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (None, "--tasks"),
        (IDS[1:], "the list lacks: a__x-1"),
        ([*IDS, "c__z-5"], "counts 4 tasks, but the list has 5"),
    ],
)
def test_a_missing_list_or_that_of_another_split_is_refused(tmp_path, entries, ids, message):
    tasks = ids and write(tmp_path, {"ids.txt": "\n".join(ids)}) / "ids.txt"
    with pytest.raises(harness.BadInput, match=message):
        harness.import_results(entries, tmp_path / "out", tasks=tasks)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + " \r\n\r\n".join([*IDS, IDS[0]]),
        "\n".join(["Instance ID", *IDS]).encode("utf-16"),
        "The Lite split\n\nrepo;instance_id;text\n" + "".join(f'a/x;{id};"one\ntwo"\n' for id in IDS),
        json.dumps(IDS),
        json.dumps(ROWS, indent=2),
        json.dumps({id: {"resolved": False} for id in IDS}),
        "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    ],
)
def test_every_form_of_a_list_gives_the_same_tasks(tmp_path, content):
    assert read_task_list(write(tmp_path, {"list": content}) / "list") == IDS


@pytest.mark.parametrize(
    "content", ["", "[1]", "[{}]", '{"resolved": ["a"]}', "{oops", "a,b\nc,d", "Some words"]
)
def test_a_file_that_lists_no_tasks_is_refused(tmp_path, content):
    with pytest.raises(harness.BadInput, match="is no list of tasks"):
        read_task_list(write(tmp_path, {"list": content}) / "list")
