import json
import os

import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from harness.tasks.swebench import SweBench, official_image
from support.histories import swebench_row
from support.trials import GOLD, TWO_ARMS, grades, pairtrial, write

pytestmark = pytest.mark.real

GIVEN = """
[tasks]
source = "swebench"
path = "rows.jsonl"
requirements = ["pytest==9.2.0"]
repo = "clones/{name}"
"""


def test_rows_are_graded_in_a_given_environment_and_swebench_reads_the_predictions(tmp_path):
    from swebench.harness.utils import get_predictions_from_file

    row = swebench_row(tmp_path / "clones/calc")
    # The worker mends the code and adds a test of its own where the row's test patch goes.
    fix = bash("sed -i 's,//,/,' calc.py; echo 'def test_own(): pass' >> tests/test_calc.py")
    skip = bash(
        """printf 'import pytest\\ndef half(n): return n // 2 if n == 4 else pytest.skip()\\n' > calc.py"""
    )
    spawn = Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
    with Simulator(by_role(solo=[skip], supervisor=[spawn], worker=[fix])) as server:
        model = f'[model]\nbase_url = "{server.url}"\nname = "scripted"\n'
        write(tmp_path, {"rows.jsonl": json.dumps(row), "trial.toml": model + GIVEN + TWO_ARMS})
        harness.run_trial(tmp_path / "trial.toml", out := tmp_path / "out")

    assert {arm: grade["resolved"] for (_, arm), grade in grades(out).items()} == {
        "solo": False,
        "supervisor": True,
    }
    (resolved,) = [grade for grade in grades(out).values() if grade["resolved"]]
    assert resolved["canary_checked"] and not resolved.get("flags")
    _, file = harness.export_trial(out, "swebench", tmp_path / "predictions")
    (prediction,) = get_predictions_from_file(str(file), str(tmp_path / "rows.jsonl"), "test")
    assert prediction["instance_id"] == "acme__calc-1" and "+    return n / 2" in prediction["model_patch"]


def test_a_row_is_ungradeable_if_gold_misses_one_test_of_the_official_lists(tmp_path):
    listed = ["tests/test_calc.py::test_even", "tests/test_calc.py::test_gone"]
    row = swebench_row(tmp_path / "clones/calc", PASS_TO_PASS=listed)
    write(tmp_path, {"rows.jsonl": json.dumps(row), "trial.toml": GIVEN})
    (task,) = harness.check_tasks(tmp_path / "trial.toml")
    assert task.calibration.status == "ungradeable" and "test_gone" in task.calibration.reason


def test_a_swebench_5_row_runs_its_own_script_in_its_own_image(tmp_path):
    check = "grep -qx right answer.txt && test -f library.built && echo PASSED answer || echo FAILED answer"
    test_patch = f"--- /dev/null\n+++ b/check.sh\n@@ -0,0 +1 @@\n+{check}\n"
    script = [
        *("#!/bin/bash", "set -uxo pipefail", "cd /testbed", "git show", f"git checkout {'a' * 40} || exit"),
        f"git apply -v - <<'EOF_1'\n{test_patch}\nEOF_1",
        *(": '>>>>> Start Test Output'", "sh check.sh", ": '>>>>> End Test Output'"),
    ]
    row = {
        "instance_id": "acme__answer-1",
        "repo": "acme/answer",
        "base_commit": "a" * 40,
        "problem_statement": "Make it right.",
        "patch": GOLD,
        "test_patch": test_patch,
        "FAIL_TO_PASS": ["answer"],
        "PASS_TO_PASS": [],
        "image": "localhost/pairtrial-test",
        "eval_script": "\n".join(script),
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
    }
    (task,) = harness.check_tasks(
        write(tmp_path, {"rows.json": json.dumps(row)}) / "rows.json", sandbox="podman"
    )
    assert (task.calibration.reason, task.calibration.targets) == (None, ["answer"])


def test_parquet_and_the_hubs_loader_give_the_rows_that_json_does(tmp_path):
    import pyarrow.parquet

    row = swebench_row(tmp_path / "calc")
    write(tmp_path, {"rows.json": json.dumps(row), "set/.keep": "", "broken.parquet": "{}"})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "set/test.parquet")
    assert SweBench().load(tmp_path / "set/test.parquet") == SweBench().load(tmp_path / "rows.json")
    with pytest.raises(harness.BadInput, match="cannot be read as Parquet"):
        harness.list_tasks(tmp_path / "broken.parquet")

    def listed(dataset):  # the loader takes a folder in place of a name
        write(tmp_path, {"trial.toml": f'[tasks]\nsource = "swebench"\ndataset = "{dataset}"\n'})
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(tmp_path / "hub")}
        return pairtrial("tasks", "list", tmp_path / "trial.toml", env=os.environ | offline)

    assert listed(tmp_path / "set").stdout.startswith("acme__calc-1")
    assert (absent := listed("acme/absent")).returncode == 2 and "cannot be loaded" in absent.stderr


def test_an_older_rows_image_has_the_name_that_swebench_gives_it():
    from swebench.image_builder.image_spec import ImageSpec

    assert (
        official_image("Acme__calc-1") == "docker.io/" + ImageSpec("Acme__calc-1", "FROM x", "swebench").name
    )


def test_a_swe_rebench_row_runs_its_own_command_in_the_image_that_it_names(tmp_path):
    check = "print('PASSED' if open('answer.txt').read() == 'right\\n' else 'FAILED', 'answer')"
    row = {
        "instance_id": "acme__answer-1",
        "repo": "acme/answer",
        "base_commit": "a" * 40,
        "problem_statement": "Make it right.",
        "patch": GOLD,
        "test_patch": f"--- /dev/null\n+++ b/check.py\n@@ -0,0 +1 @@\n+{check}\n",
        "FAIL_TO_PASS": ["answer"],
        "PASS_TO_PASS": [],
        "docker_image": "localhost/pairtrial-test",
        "install_config": {"test_cmd": "python -IS", "log_parser": "parse_log_pytest"},
    }
    rows = write(tmp_path, {"rows.json": json.dumps(row)}) / "rows.json"
    (task,) = harness.check_tasks(rows, sandbox="podman")
    assert (task.calibration.reason, task.calibration.targets) == (None, ["answer"])
