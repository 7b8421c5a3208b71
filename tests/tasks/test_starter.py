import json
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from support.trials import TWO_ARMS, pairtrial, write

ROOT = Path(__file__).parents[2]
STARTER = ROOT / "tasks/starter"
FEATURES = sorted(STARTER.glob("feature-*"))


def test_every_starter_task_calibrates_with_tests_to_mend_and_tests_to_keep(tmp_path):
    write(tmp_path, {"trial.toml": f'[simulation]\n[tasks]\nsuite = "starter"\n{TWO_ARMS}'})
    done = pairtrial("freeze", "trial.toml", "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    tasks = json.loads((tmp_path / "out/protocol.json").read_text())["tasks"]
    assert len(tasks) >= 12 and len(FEATURES) >= len(tasks) / 3
    for task in tasks:
        calibration = task["calibration"]
        assert calibration["status"] == "calibrated" and calibration["targets"] and calibration["kept"], task
        written = (STARTER / task["id"] / "hidden/tests/test_hidden.py").read_text().count("\ndef test_")
        assert len(calibration["targets"] + calibration["kept"]) == written, (
            "gold must pass every hidden test"
        )


@pytest.mark.parametrize("task", FEATURES, ids=lambda task: task.name)
def test_a_feature_has_one_numbered_requirement_for_each_file_that_gold_changes(task):
    stated = re.findall(r"^\d\. In `(.+?)`", (task / "prompt.md").read_text(), re.MULTILINE)
    changed = re.findall(r"^\+\+\+ b/(.+)", (task / "gold.patch").read_text(), re.MULTILINE)
    assert sorted(stated) == sorted(changed) and len(changed) >= 3


def test_every_file_of_the_suite_ships_in_the_wheel(tmp_path):
    source, litter = tmp_path / "source", shutil.ignore_patterns("__pycache__", ".*_cache")
    for folder in ("harness", "arms", "judges", "tasks"):
        shutil.copytree(ROOT / folder, source / folder, ignore=litter)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    expected = [path.relative_to(source) for path in (source / "tasks/starter").rglob("*") if path.is_file()]

    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert expected and {f"harness/{path}" for path in expected} - set(wheel.namelist()) == set()


@pytest.mark.long
@pytest.mark.parametrize("task", sorted(STARTER.iterdir()), ids=lambda task: task.name)
def test_the_visible_tests_pass_at_the_start(tmp_path, task):
    checkout = shutil.copytree(task / "repo", tmp_path / "repo")
    command = tomllib.loads((task / "task.toml").read_text())["visible_test"]
    environment = {"PATH": str(Path(sys.executable).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(command.split(), cwd=checkout, env=environment, check=True)
