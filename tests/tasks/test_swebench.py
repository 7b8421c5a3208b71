import json
import sys

import pytest

import harness
from harness.tasks.swebench import SweBench
from support.histories import commit, git, swebench_row
from support.trials import write


@pytest.fixture(scope="module")
def row(tmp_path_factory):
    return swebench_row(tmp_path_factory.mktemp("calc"), problem_statement="One line\u2028and the same line.")


def load(folder, content, **settings):
    text = content if isinstance(content, str) else json.dumps(content)
    return SweBench(**settings).load(write(folder, {"rows.json": text}) / "rows.json")


def test_every_layout_of_rows_gives_the_same_tasks(tmp_path, row):
    rows = [row, row | {"instance_id": "acme__calc-2"}]
    layouts = [
        json.dumps(rows, indent=2),
        "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
        {row["instance_id"]: row for row in rows},
        [row | {key: json.loads(row[key]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS")} for row in rows],
    ]
    (digests,) = {tuple(task.digest() for task in load(tmp_path, layout)) for layout in layouts}
    assert len(set(digests)) == 2


def test_an_agent_is_told_the_problem_statement_and_no_hint(tmp_path, row):
    assert load(tmp_path, row)[0].prompt == row["problem_statement"]


def test_a_repositorys_own_table_overrides_the_shared_environment(tmp_path, row):
    rows = [row, row | {"instance_id": "django__django-1", "repo": "django/django"}]
    calc, django = load(tmp_path, rows, setup="make", repos={"acme/calc": {"requirements": ["pytest"]}})
    assert (calc.image, calc.requirements, calc.setup) == (None, ["pytest"], "make")
    assert (calc.repo, calc.commit) == ("https://github.com/acme/calc", row["base_commit"])
    assert django.image.endswith("django_1776_django-1:latest") and django.repo is None
    assert django.test.endswith(" test_calc") and calc.test.endswith(" tests/test_calc.py")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: json.dumps(row) + "\n{oops", "line 2 is not JSON"),
        (lambda row: [row, {"instance_id": "x", "model_patch": ""}], "row 2 has no repo"),
        (lambda row: [row | {"FAIL_TO_PASS": "test_a, test_b"}], "row 1: FAIL_TO_PASS"),
        (lambda row: [row, 7], "row 2 should be an object"),
        (lambda row: "\n", "holds no rows"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, change, message):
    with pytest.raises(harness.BadInput, match=message):
        load(tmp_path, change(row))


def test_a_table_for_a_repository_that_has_no_row_is_a_slip(tmp_path, row):
    with pytest.raises(harness.BadInput, match="Choose from: acme/calc"):
        load(tmp_path, row, repos={"acme/calk": {}})


def test_without_the_extra_rows_are_listed_and_all_else_names_the_cure(tmp_path, row, monkeypatch):
    for module in ("swebench", "swebench.harness.utils", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, module, None)
    write(tmp_path, {"rows.jsonl": json.dumps(row), "rows.parquet": ""})
    assert [task.id for task in harness.list_tasks(tmp_path / "rows.jsonl")] == ["acme__calc-1"]
    for attempt in (
        lambda: harness.check_tasks(tmp_path / "rows.jsonl"),
        lambda: harness.list_tasks(tmp_path / "rows.parquet"),
        lambda: SweBench(dataset="acme/rows").load(None),
    ):
        with pytest.raises(harness.BadInput, match=r"pip install '\.\[swebench\]'"):
            attempt()


def test_paths_that_git_quotes_are_protected_and_run_unless_they_are_removed(tmp_path, row):
    repo = tmp_path / "repo"
    commit(repo, "Start", {"gone_é.py": "a = 1\n", "old_é.py": "b = 2\n", "plain.py": "c = 3\n"})
    git(repo, "rm", "gone_é.py")
    git(repo, "mv", "old_é.py", "moved.py")
    git(repo, "mv", "plain.py", "moved_é.py")
    commit(repo, "Test", {'new "é" one.py': "d = 4\n"})
    patch = git(repo, "-c", "core.quotePath=true", "diff", "--find-renames", "HEAD~")

    (task,) = load(tmp_path, row | {"test_patch": patch})

    assert task.test == """python -m pytest -rA moved.py 'moved_é.py' 'new "é" one.py'"""
    names = ["gone_é.py", "moved.py", "moved_é.py", 'new "é" one.py', "old_é.py", "plain.py"]
    assert [pattern[1:] for pattern in task.protected if pattern.startswith("/")] == names


REBENCH = {
    "docker_image": "swerebench/sweb.eval.x86_64.acme_1776_calc-1",
    "install_config": {
        "test_cmd": "pytest -rA --tb=line",
        "log_parser": "parse_log_pytest_v2",
        "env_vars": None,
    },
}


@pytest.mark.parametrize(
    ("columns", "image"),
    [
        ({}, "docker.io/swerebench/sweb.eval.x86_64.acme_1776_calc-1"),
        ({"docker_image": None, "image_name": "swerebench/calc:latest"}, "docker.io/swerebench/calc:latest"),
        ({"docker_image": "mirror.example:5000/calc"}, "mirror.example:5000/calc"),
        ({"docker_image": "localhost/calc"}, "localhost/calc"),
    ],
)
def test_a_swe_rebench_row_has_its_own_image_command_and_parser(tmp_path, row, columns, image):
    (task,) = load(tmp_path, row | REBENCH | columns)
    assert (task.image, task.unsupported) == (image, None)
    assert task.test == "pytest -rA --tb=line tests/test_calc.py"
    assert task.details["log_parser"] == "parse_log_pytest_v2"


@pytest.mark.parametrize(
    ("columns", "reason"),
    [({"docker_image": None}, "no docker_image"), ({"language": "c"}, "SWE-rebench V2")],
)
def test_a_swe_rebench_row_gets_no_invented_image_and_runs_as_before_in_a_given_environment(
    tmp_path, row, columns, reason
):
    assert reason in load(tmp_path, row | REBENCH | columns)[0].unsupported
    given, plain = (load(tmp_path, each, requirements=["pytest"]) for each in (row | REBENCH | columns, row))
    assert given[0].digest() == plain[0].digest()
