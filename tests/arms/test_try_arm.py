import re
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.arms.solo import Solo
from harness.testing import try_arm
from support.trials import lines, write

GUIDE = (Path(__file__).parents[2] / "docs/own-arm.md").read_text()


def test_the_guides_files_pass_their_test_and_run_as_a_trial(tmp_path):
    write(tmp_path, dict(re.findall(r"Save this as `(.+?)`.*?```\w+\n(.*?)```", GUIDE, re.S)))

    command = [sys.executable, "-m", "pytest", "test_critic.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout

    harness.run_trial(tmp_path / "critic.toml", out := tmp_path / "out")
    assert [line["outcome"] for line in lines(out, "critic", "run_ended")] == ["delivered"] * 2
    assert [line["kind"] for line in lines(out, "critic", "decided")] == ["review"] * 2


def test_a_misspelt_budget_is_refused():
    with pytest.raises(harness.BadInput, match='Did you mean "tokens"'):
        try_arm(Solo(), {}, budget={"token": 1})


def test_one_reply_needs_no_list():
    class Echo(harness.Arm):
        async def solve(self, run):
            run.decide("heard", (await run.agent("coder").ask("Go.")).text)

    assert try_arm(Echo(), {"coder": "All of it."}).decisions == [("heard", "All of it.")]
