"""A toolchain that changes never changes a grade unnoticed."""

import shutil

import pytest

import harness
from harness.grading.calibration import calibrate
from harness.sandbox.toolchain_digests import ToolchainDigests
from harness.sandbox.toolchains import find_toolchain
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, grades, make_task, make_trial, write
from support.workbench import sh, work_area_for

SOLO = '[arms.solo]\npolicy = "solo"\n'


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("harness.sandbox.toolchain_digests._REST_PER_SECOND", 0)
    files = {
        "bin/wanted": '#!/bin/sh\ncat "${0%/*}/../lib/word"\n',
        "lib/word": "right\n",
        "conda-meta/a": "",
    }
    tools = write(tmp_path / "tools", files)
    sh(tools, "chmod +x bin/wanted; ln -s wanted bin/alias")
    monkeypatch.setenv("PATH", str(tools / "bin"), prepend=":")
    settings = 'test = "sh check.sh"\ntoolchains = ["wanted"]\n'
    make_task(
        tmp_path / "tasks/t1", {"task.toml": settings, "hidden/check.sh": 'grep -qx "$(wanted)" answer.txt'}
    )
    return tools


@pytest.mark.parametrize(
    ("edit", "counts"),
    [
        ("touch -r lib/word ../date; echo other >lib/word; touch -r ../date lib/word", True),
        ("touch lib/new", True),
        ("mv lib/word lib/name", True),
        ("chmod -x bin/wanted", True),
        ("ln -sf ../lib/word bin/alias", True),
        ("cp -R lib copy; rm -r lib; mv copy lib", False),
        ("for each in lib/__pycache__ envs pkgs conda-meta; do mkdir -p $each; touch $each/new; done", False),
        ("mkfifo lib/pipe", False),
    ],
)
def test_only_a_change_of_content_counts(tools, edit, counts):
    toolchain = find_toolchain(str(tools))
    before = ToolchainDigests().of(toolchain)
    sh(tools, edit)
    assert (ToolchainDigests().of(toolchain) != before) == counts


async def test_a_task_is_calibrated_again(tmp_path, tools):
    task = harness.Task.from_folder(tmp_path / "tasks/t1")
    for word, status in (("right", "calibrated"), ("other", "ungradeable")):
        write(tools, {"lib/word": f"{word}\n"})
        with work_area_for(task) as work_area:
            assert (await calibrate(work_area, task)).status == status


def test_a_trial_runs_grades_and_reuses_only_with_the_frozen_one(tmp_path, tools, monkeypatch):
    out = tmp_path / "out"
    frozen = shutil.copytree(tools, tmp_path / "frozen", symlinks=True)

    def upgrade_meanwhile(request):
        write(tools, {"lib/word": "other\n"})
        return by_role(solo=[bash(FIX)])(request)

    with Simulator(upgrade_meanwhile) as server:
        trial = make_trial(tmp_path, server.url, tasks=0, arms=SOLO, claim="")
        harness.freeze_trial(trial, out)
        write(tools, {"lib/word": "other\n"})
        with pytest.raises(harness.BadInput, match=r'toolchain "wanted", now at .*/tools, has changed'):
            harness.run_trial(trial, out)
        assert not server.served

        write(tools, {"lib/word": "right\n"})
        harness.run_trial(trial, out)
        assert grades(out)["t1", "solo"].get("resolved") is None
        monkeypatch.setenv("PATH", str(frozen / "bin"), prepend=":")
        assert harness.judge_trial(out, again=True).runs[0].resolved

        assert harness.run_trial(trial, tmp_path / "same", reuse=[out]).runs[0].reused
        write(frozen, {"lib/unused": ""})
        assert not harness.run_trial(trial, tmp_path / "next", reuse=[out]).runs[0].reused
