"""Making a ledger from results that were recorded elsewhere."""

import sys
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from harness.analysis.report import Report, load_report
from harness.config.protocol import Calibration, FrozenArm, FrozenTask, FrozenTrial, Origin
from harness.config.tables import Simulation
from harness.errors import BadInput
from harness.importers.rows import COLUMNS, ImportedRun, gather_runs
from harness.importers.tables import read_table
from harness.ledger.trial_events import TrialClosed
from harness.ledger.writer import create_ledger, lock_folder
from harness.text import printable_lines


def import_results(
    files: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    name: str | None = None,
    credit: str | None = None,
    decimal: str | None = None,
) -> Report:
    """Import tables or SWE-bench result files into the new ledger `out`. If any row is refused, none is taken.

    `credit` names their source in every report. `decimal` is "." or ",", for numbers that read either way.
    """
    paths, out = [Path(file) for file in ([files] if isinstance(files, str | Path) else files)], Path(out)
    if not paths or decimal not in (None, ".", ","):
        raise BadInput('--decimal is "." or ",".' if paths else "Name at least one file to import.")
    tables = [read_table(path) for path in paths]
    if unread := sorted({name for table in tables for name in table.columns} - {*COLUMNS, ""}):
        print(
            printable_lines(f"warning: these columns are not read: {', '.join(unread):.300}"), file=sys.stderr
        )
    runs = gather_runs(tables, decimal)
    protocol = FrozenTrial(
        name=name or paths[0].stem,
        repeats=max(Counter(run.key[:2] for run in runs).values()),
        simulation=Simulation() if any(run.facts.get("simulated") for run in runs) else None,
        imported=Origin(files=_digests(paths), credit=credit),
        arms={arm: FrozenArm(policy="imported") for arm in _arms(runs)},
        tasks=_tasks(runs),
    )
    events = [event for run in runs for event in (run.event(), run.grade())]
    with lock_folder(out):
        create_ledger(out, protocol, plugins={}, events=[*events, TrialClosed()])
    return load_report(out)


def _digests(paths: list[Path]) -> dict[str, str]:
    names = Counter(path.name for path in paths)
    return {
        path.name if names[path.name] == 1 else f"{path.name} ({number})": sha256(
            path.read_bytes()
        ).hexdigest()
        for number, path in enumerate(paths, 1)
    }


def _arms(runs: list[ImportedRun]) -> list[str]:
    arms = sorted({run.key.arm for run in runs})
    if len(arms) < 2:
        raise BadInput(f'The results have only the arm "{arms[0]}". Import the other arm\'s file with them.')
    return arms


def _tasks(runs: list[ImportedRun]) -> list[FrozenTask]:
    gradeable = {run.key.task for run in runs if run.facts.get("gradeable", True)}
    set_aside = Calibration(status="ungradeable", reason="marked as not gradeable in the imported results")
    return [
        FrozenTask(id=task) if task in gradeable else FrozenTask(id=task, calibration=set_aside)
        for task in sorted({run.key.task for run in runs})
    ]
