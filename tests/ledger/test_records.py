"""A resumption that no interruption can have led to is damage, since it could hide an arm's spend or time."""

import json
import shutil

import pytest

import harness
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.cuts import events_in, killed_copy, line_after, rewrite, run_file, trial_of
from support.trials import FIX


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resumed")
    with Simulator(by_role(solo=[bash(FIX), bash("true")])) as server:
        trial = trial_of(folder, server.url, 'policy = "solo"')
        harness.run_trial(trial, folder / "whole")
        cut = line_after(folder / "whole", lambda event: event["event"] == "call_started", nth=2)
        harness.run_trial(trial, killed_copy(folder / "whole", folder / "out", "a", cut))
    return folder / "out"


def forged(out, copy, values):
    """Copy a trial with other values in its resumption, and with hashes and seals that hold."""
    path = run_file(shutil.copytree(out, copy), "a")
    first, *rest = events_in(path)
    last_hash = rewrite(path, [first | {"resumed": first["resumed"] | values}, *rest])
    trial = events_in(copy / "trial.jsonl")
    for event in trial:
        if event["event"] == "attempt_sealed" and event["file"].endswith(path.name):
            event["last_hash"] = last_hash
    rewrite(copy / "trial.jsonl", trial)
    return copy


def test_the_forger_alters_nothing_else(resumed, tmp_path):
    assert harness.load_report(forged(resumed, tmp_path / "copy", {})).arms["a"].interrupted.resumes == 1


@pytest.mark.parametrize(
    "values",
    [
        {"kept": 0},
        {"kept": -3},
        {"kept": 2},
        {"kept": 10**15},
        {"lost_calls": [1, 2]},
        {"lost_calls": []},
        {"wall_seconds": 0.0},
        {"wall_seconds": -1e9},
        {"wall_seconds": 1e308},
        {"held_seconds": -1.0},
        {"held_seconds": 1e9},
    ],
    ids=json.dumps,
)
def test_a_forged_resumption_is_damage(resumed, tmp_path, values):
    with pytest.raises(harness.DamagedLedger, match=r"a\.1\.jsonl: line 1 resumes the run"):
        harness.load_report(forged(resumed, tmp_path / "copy", values))
