import json
import os
from pathlib import Path

import pytest

import harness
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, grades, lines, make_trial, pairtrial, write

PLAN_THEN_CODE = (Path(__file__).parents[2] / "examples/plan_then_code.py").read_text()
ARMS = """
[arms.file]
policy = "mine.py:PlanThenCode"
[arms.module]
policy = "installed_arm:PlanThenCode"
share_task = false
"""


def test_an_arm_loads_from_a_file_and_from_a_module(tmp_path, monkeypatch):
    write(tmp_path, {"mine.py": PLAN_THEN_CODE, "site/installed_arm.py": PLAN_THEN_CODE})
    monkeypatch.syspath_prepend(tmp_path / "site")
    with Simulator(by_role(planner=["The plan."], coder=[bash(FIX)])) as server:
        harness.run_trial(make_trial(tmp_path, server.url, arms=ARMS, claim=""), out := tmp_path / "out")

    assert [grade["resolved"] for grade in grades(out).values()] == [True, True]
    assert lines(out, "file", "asked")[1]["text"] == "Make answer.txt right.\n\nThe plan."
    assert lines(out, "module", "asked")[1]["text"] == "The plan."


def test_an_arm_loads_from_another_distributions_entry_point(tmp_path):
    site = write(
        tmp_path / "site",
        {
            "installed_arm.py": PLAN_THEN_CODE,
            "my_arms-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: my-arms\nVersion: 1\n",
            "my_arms-1.dist-info/entry_points.txt": "[pairtrial.arms]\nmine = installed_arm:PlanThenCode\n",
        },
    )
    arms = '[arms.solo]\npolicy = "solo"\n[arms.mine]\npolicy = "mine"\n'
    trial = make_trial(tmp_path, "http://127.0.0.1:9/v1", arms=arms, claim="")
    done = pairtrial("freeze", trial, "--out", tmp_path / "out", env=os.environ | {"PYTHONPATH": str(site)})

    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "out/protocol.json").read_text())["arms"]["mine"]["settings"] == {
        "share_task": True
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('policy = "team"\ncoder = 2', 'Did you mean "coders"'),
        ('policy = "team"\ndelivery = "pick_one"', "merge_each"),
        ('policy = "team"\nroles.reviewr.max_steps = 1', 'Did you mean "reviewer"'),
        ('policy = "supervisor"\nmax_workers = 0', "max_workers"),
        ('policy = "best_of_k"\nk = true', "k = True"),
        ('policy = "specialists"\nescalation = "panic"', "'skip', 'retry', 'cancel' or 'ask'"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_spend(tmp_path, table, message):
    arms = f'[arms.solo]\npolicy = "solo"\n[arms.other]\n{table}\n'
    with Simulator(by_role()) as server, pytest.raises(harness.BadInput, match=message):
        harness.run_trial(make_trial(tmp_path, server.url, arms=arms, claim=""), tmp_path / "out")
    assert not server.served
