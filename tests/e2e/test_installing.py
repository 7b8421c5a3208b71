"""Pairtrial works from a plain install of its wheel. tests/conftest.py builds and installs the wheel."""

import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LIST_STARTER = """
import harness, harness.tasks

print(*(task.id for task in harness.list_tasks("starter")))
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_outside_the_clone_python_imports_the_installed_package(installed, tmp_path):
    code = "import harness.arms; print(harness.arms.__file__)"
    assert str(installed) in run(installed / "bin/python", "-c", code, cwd=tmp_path)


def test_inside_the_clone_python_imports_the_task_sources_and_lists_the_starter_suite(installed):
    listed = run(installed / "bin/python", "-c", LIST_STARTER, cwd=ROOT).split()
    assert listed == sorted(task.parent.name for task in ROOT.glob("tasks/starter/*/task.toml"))
    assert len(listed) == 12


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_built_from_a_git_url(installed, demo, tmp_path):
    pairtrial = installed / "bin/pairtrial"
    assert "simulated" in demo.with_name("stdout.txt").read_text().lower().splitlines()[0]

    report = json.loads(run(pairtrial, "replay", demo, "--execute", "--json", cwd=tmp_path))
    assert report["simulated"] and report["comparisons"][0]["pairs"]["gradeable"] == 12
    assert report["comparisons"][0]["verdict"] == "refuted"
    assert 0 < report["arms"]["solo"]["resolved"] < 12

    run(pairtrial, "report", demo, "--html", "page.html", cwd=tmp_path)
    assert "<svg" in (tmp_path / "page.html").read_text()
