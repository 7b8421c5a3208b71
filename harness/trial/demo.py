"""A whole trial on the starter suite, against the simulated endpoint."""

import sys
import tempfile
from pathlib import Path

from harness.analysis.report import Report
from harness.errors import BadInput
from harness.ledger.writer import lock_folder
from harness.sandbox.bubblewrap import Bubblewrap
from harness.trial.launch import run_trial


def run_demo(out: str | Path | None = None) -> Report:
    """Run the demo into `out`, or into a new temporary folder. Its results are simulated."""
    folder = Path(out or tempfile.mkdtemp(prefix="pairtrial-demo-"))
    text = Path(__file__).with_name("demo.toml").read_text()
    if problem := Bubblewrap().problem():  # safe only because the demo's commands are our own scripts
        print(
            f"warning: {problem}. The demo runs without a sandbox; a real trial would not.", file=sys.stderr
        )
        text = text.replace('sandbox = "auto"', 'sandbox = "none"')
    with lock_folder(folder):
        if not (trial_file := folder / "demo.toml").exists():
            trial_file.write_text(text)
        elif trial_file.read_text() != text:
            raise BadInput(
                f"{trial_file}: is not the demo's. Use `pairtrial run` on it, or choose another --out."
            )
    report = run_trial(trial_file, folder)
    print(f"The demo's ledger is in {folder}", file=sys.stderr)
    return report
