"""Each file in examples/, on a starter task of several parts."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

import harness
from harness.simulator.server import Simulator
from support.trials import lines

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
ROLES = {
    "supervisor": {"supervisor", "worker", "judge"},
    "team": {"planner", "coder", "reviewer"},
    "plan-only-team": {"planner", "coder", "reviewer"},
    "split": {"planner", "coder"},
    "specialists": {"planner", "implementer", "tester", "reviewer"},
    "best-of-k": {"judge"},
    "swarm": {"peer"},
    "plan-then-code": {"planner", "coder"},
    "lost-requirements": {"planner", "coder"},
    "lax-reviewer": {"planner", "coder", "reviewer"},
}


@pytest.mark.parametrize("name", ROLES)
def test_an_example_runs_and_its_tokens_by_role_equal_the_servers_count(name, tmp_path, monkeypatch):
    servers, enter = [], Simulator.__enter__
    monkeypatch.setattr(Simulator, "__enter__", lambda server: servers.append(server) or enter(server))
    trial = shutil.copytree(EXAMPLES, tmp_path / "examples") / f"{name}.toml"
    trial.write_text(trial.read_text().replace("[tasks]", '[tasks]\nids = ["feature-job-queue"]'))

    report = harness.run_trial(trial, tmp_path / "out")

    served = Counter()
    for call in servers[0].served:
        served[call.run.split("/")[1], call.role] += call.input + call.output
    recorded = {
        (arm, role): figures.tokens.total
        for arm in report.arms
        for role, figures in report.arms[arm].roles.items()
    }
    assert recorded == served
    assert {role for _, role in recorded} == {"solo", *ROLES[name]}
    assert {line["outcome"] for line in lines(tmp_path / "out", event="run_ended")} <= {
        "delivered",
        "no_winner",
    }
