"""A short run of benchmarks/placebo, with real pytest, Node and make, a suspension and a full disk."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.real

PLACEBO = Path(__file__).parents[2] / "benchmarks/placebo"


def test_harmless_habits_and_bad_luck_change_no_grade_and_raise_no_flag():
    done = subprocess.run([sys.executable, PLACEBO, "--pairs", "24"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(done.stdout)
    assert (found["pairs"], found["silent"], found["flagged"]) == (24, [], [])
    assert all(
        found["drawn"][name] for name in ("pytest", "node", "make", "worker", "suspension", "full disk")
    )
