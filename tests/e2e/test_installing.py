"""Installed elsewhere, from a git URL by way of a wheel, the demo runs with nothing of the clone."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_runs_from_a_wheel_built_from_a_git_url(tmp_path):
    pip = (sys.executable, "-m", "pip", "--quiet")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, f"git+{ROOT.as_uri()}")
    run(sys.executable, "-m", "venv", "--without-pip", home := tmp_path / "elsewhere")
    run(*pip, "--python", home / "bin/python", "install", "--no-deps", *tmp_path.glob("*.whl"))
    # The libraries are borrowed, to save time. A path added this way does not bring the editable install.
    (next(home.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert str(home) in run(
        home / "bin/python", "-c", "import harness.arms as m; print(m.__file__)", cwd=tmp_path
    )

    assert (
        "simulated"
        in run(home / "bin/pairtrial", "demo", "--out", "demo", cwd=tmp_path).lower().splitlines()[0]
    )
    report = json.loads(run(home / "bin/pairtrial", "replay", "demo", "--execute", "--json", cwd=tmp_path))
    assert report["simulated"] and report["comparisons"][0]["pairs"]["gradeable"] == 12
    assert 0 < report["arms"]["solo"]["resolved"] < 12
    run(home / "bin/pairtrial", "report", "demo", "--html", "page.html", cwd=tmp_path)
    assert "<svg" in (tmp_path / "page.html").read_text()
