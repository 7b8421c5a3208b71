"""A published MCP server, installed from PyPI into the sandbox, serves an agent in a trial."""

import os
import shutil

import pytest

from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, grades, lines, make_trial, pairtrial, write

pytestmark = pytest.mark.real

ARMS = """
[arms.solo]
policy = "solo"
[arms.with_git]
policy = "solo"
mcp.git.command = "mcp-server-git"
mcp.git.requirements = ["mcp-server-git==2026.10.19"]
"""


@pytest.mark.long
def test_a_published_server_serves_an_agent_and_the_trial_replays_with_it_gone(tmp_path):
    calls = [("git__git_diff_unstaged", {"repo_path": "."}), ("git__git_show", {"repo_path": "."})]
    out = tmp_path / "out"
    variables = os.environ | {"PAIRTRIAL_CACHE": str(tmp_path / "cache")}
    with Simulator(by_role(solo=[bash(FIX), Reply(calls=calls)])) as server:
        done = pairtrial(
            "run", make_trial(tmp_path, server.url, arms=ARMS, claim=""), "--out", out, env=variables
        )
    assert done.returncode == 0, done.stderr
    _, diff, error = (line["output"] for line in lines(out, "with_git", "tool_used"))
    assert "-wrong\n+right" in diff and error.startswith("Error:") and "revision" in error
    assert grades(out)["t1", "with_git"]["resolved"]

    shutil.rmtree(tmp_path / "cache")
    no_sdk = write(tmp_path / "no-sdk", {"mcp.py": "raise ImportError('the SDK is gone')"})
    done = pairtrial("replay", out, "--execute", env=variables | {"PYTHONPATH": str(no_sdk)})
    assert done.returncode == 0 and "drove 2 runs again" in done.stderr, done.stderr
