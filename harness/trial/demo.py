"""A whole trial on the starter suite, against the simulated endpoint."""

import logging
import tempfile
from pathlib import Path

from harness.analysis.report import Report
from harness.errors import BadInput
from harness.ledger.writer import lock_folder
from harness.sandbox.bubblewrap import Bubblewrap
from harness.trial.launch import run_trial

logger = logging.getLogger("pairtrial")


def run_demo(out: str | Path | None = None) -> Report:
    """Run a trial on the starter suite with simulated agents. It needs no model and no key.

    Args:
        out: The folder for the trial file and the ledger. By default it is a new temporary folder.

    Returns:
        The trial's report, which is labelled as simulated.

    Raises:
        BadInput: `out` is in use, or holds a different trial.
        Halted: The demo was interrupted. Calling again with the same folder resumes it.
    """
    folder = Path(out or tempfile.mkdtemp(prefix="pairtrial-demo-"))
    text = Path(__file__).with_name("demo.toml").read_text()
    if problem := Bubblewrap().problem():
        # Going without a sandbox is safe only because every command comes from Pairtrial's own scripts.
        logger.warning("warning: %s. The demo runs without a sandbox; a real trial would not.", problem)
        text = text.replace('sandbox = "auto"', 'sandbox = "none"')
    trial_file = folder / "demo.toml"
    with lock_folder(folder):
        if not trial_file.exists():
            trial_file.write_text(text)
        elif trial_file.read_text() != text:
            raise BadInput(
                f"{trial_file}: is not the demo's. "
                "Run it as a trial (`pairtrial run`), or choose another output folder (--out)."
            )
    report = run_trial(trial_file, folder)
    # A caller who named no folder has no other way to learn it, so that notice must not be filtered out.
    logger.log(logging.INFO if out else logging.WARNING, "The demo's ledger is in %s", folder)
    return report
