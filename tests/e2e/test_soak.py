"""A short run of benchmarks/soak.py, which exits with 1 at the first audit that fails."""

import json
import subprocess
import sys
from pathlib import Path

SOAK = Path(__file__).parents[2] / "benchmarks/soak.py"


def test_a_trial_killed_ten_times_under_faults_reconciles_with_the_server():
    done = subprocess.run([sys.executable, SOAK, "--kills", "10"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["kills"] == 10 and found["restarts"] and found["unknown calls"]
    assert 0 < found["known tokens"] < found["served tokens"] <= found["bound"]
