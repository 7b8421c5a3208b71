"""A simulated sweep, run as a race by the command."""

import os
import signal
import subprocess
import time

import pytest

import harness
from support.simulation import make_feature
from support.trials import PAIRTRIAL, write

TASKS = 26
TRIAL = """
[race]
margin = 0.5

[simulation]
skill = 0.95
shared_luck = 1.0
latency_seconds = 0.01

[tasks]
path = "tasks"

[arms.team]
sweep.policy = ["solo", "team"]
sweep.budget.max_steps = [1, 30, 60]
"""


def kill_after(trial, out, event, times):
    """Start the trial, and kill it once its ledger holds an event that many times."""
    ledger = out / "trial.jsonl"
    command = [PAIRTRIAL, "run", trial, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        while not ledger.exists() or ledger.read_text().count(f'"{event}"') < times:
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)


def standings(report):
    return [(r.arm, r.beaten_by, r.worse_than, r.dropped, r.tasks, r.quality) for r in report.ranking]


@pytest.mark.long
def test_a_sweep_of_six_arms_that_is_killed_and_resumed_or_reused_gives_the_same_ranking(tmp_path):
    for number in range(TASKS):
        make_feature(tmp_path / "tasks" / f"t{number}", 1)
    trial = write(tmp_path, {"trial.toml": TRIAL}) / "trial.toml"
    whole = harness.run_trial(trial, tmp_path / "whole")

    kill_after(trial, tmp_path / "killed", "attempt_sealed", 20)
    kill_after(trial, tmp_path / "killed", "arm_stopped", 1)
    assert harness.load_report(tmp_path / "killed").interim
    resumed = harness.run_trial(trial, tmp_path / "killed")

    assert len(whole.ranking) == 6 and whole.ranking[-1].dropped and not whole.ranking[0].dropped
    assert len(whole.runs) < 6 * TASKS
    assert standings(resumed) == standings(whole)

    again = harness.run_trial(trial, tmp_path / "reused", reuse=[tmp_path / "whole"])
    assert standings(again) == standings(whole)
    assert again.reuse.spent_tokens.total == 0
