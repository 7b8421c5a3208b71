"""Ray listens on every address and calls out, so its tests run in namespaces that have only loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.real


@pytest.mark.timeout(900)
@pytest.mark.parametrize("chosen", ["not long", pytest.param("real", marks=pytest.mark.long)])
def test_trials_on_a_real_cluster(tmp_path, chosen):
    assert Path(sys.executable).with_name("ray").exists(), "Ray is missing: run scripts/real/ray"
    shut_in = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    shut_in += ["--map-root-user"] if os.geteuid() else []
    shut_in += ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"; exit', "sh"]
    scenarios = [Path(__file__).with_name("ray_scenarios.py"), "-m", chosen, f"--basetemp={tmp_path}/inner"]
    # Ray puts the driver's folder on the nodes' path, and the clone's egg-info would hide their version.
    done = subprocess.run([*shut_in, sys.executable, "-m", "pytest", *scenarios], cwd=tmp_path)
    assert done.returncode == 0
