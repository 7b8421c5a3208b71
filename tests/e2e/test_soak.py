"""A short run of benchmarks/soak, which exits with 1 at the first audit that fails."""

import json
import subprocess
import sys
from pathlib import Path

SOAK = Path(__file__).parents[2] / "benchmarks/soak"


def test_a_trial_that_is_killed_under_faults_resumes_and_reconciles_with_the_server():
    command = [sys.executable, SOAK, "--kills", "4", "--arms", "solo", "supervisor"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["kills"] == 4 and found["resumes"] and found["compactions"] and found["unknown calls"]
    assert 0 < found["known tokens"] < found["served tokens"] <= found["bound"]
