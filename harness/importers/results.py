"""Makes a ledger from results that were recorded elsewhere."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from hashlib import file_digest
from itertools import pairwise
from pathlib import Path

from harness.analysis.report import Report, load_report
from harness.config.protocol import Calibration, FrozenArm, FrozenTask, FrozenTrial, Origin
from harness.config.tables import Simulation
from harness.errors import BadInput
from harness.importers.files import result_files
from harness.importers.inspect_logs.log import is_inspect_log
from harness.importers.inspect_logs.runs import inspect_runs
from harness.importers.rows import COLUMNS, ImportedRun, gather_runs
from harness.importers.tables import read_table
from harness.importers.task_list import read_task_list
from harness.ledger.reader import TRANSCRIPTS_FOLDER
from harness.ledger.trial_events import SealedFile, TrialClosed, TrialEvent
from harness.ledger.writer import create_ledger, lock_folder, run_file_name
from harness.text import printable_lines

logger = logging.getLogger("pairtrial")


def import_results(
    files: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    name: str | None = None,
    credit: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    scorer: str | None = None,
    tasks: str | Path | None = None,
) -> Report:
    """Import results into a new ledger. If any row is refused, nothing is imported.

    Columns that are not recognised are named in a warning on the "pairtrial" logger.

    Args:
        files: One or more tables (CSV, TSV, JSON, JSON Lines or xlsx), Inspect logs or SWE-bench
            result files, or folders that hold them.
        out: The folder for the new ledger.
        name: The trial's name. The default is the first file's name without its suffix, or its folder's
            if a folder was named.
        credit: The source of the results, which every report will name.
        decimal: The decimal mark, "." or ",". By default it is inferred from each table.
        encoding: The encoding of CSV and TSV files that have no byte order mark, such as "cp1252". The
            default is UTF-8.
        scorer: The scorer of Inspect logs that gives the grades. The default is the one that the logs lead with.
        tasks: A file that lists the benchmark's tasks, which the SWE-bench leaderboard's results.json needs.

    Returns:
        The report of the new ledger.

    Raises:
        BadInput: A file or a row cannot be read, the results have only one arm, or `out` already holds a
            trial or cannot be written.
    """
    if isinstance(files, str | Path):
        files = [files]
    paths = result_files([Path(file) for file in files])
    out = Path(out)
    if decimal not in (None, ".", ","):
        raise BadInput('The decimal mark (--decimal) must be "." or ",".')
    _check_encoding(encoding)
    logs = [path for path in paths if is_inspect_log(path)]
    if scorer is not None and not logs:
        raise BadInput("Only Inspect logs have scorers, and none of these files is one. Leave out --scorer.")
    tried = read_task_list(Path(tasks)) if tasks else []
    first = Path(files[0])
    name = name or (first.resolve().name if first.is_dir() else paths[0].stem)
    with tempfile.TemporaryDirectory() as drafts:
        runs = _table_runs([path for path in paths if path not in logs], decimal, encoding, tried)
        logged_runs, reducers = inspect_runs(logs, scorer, Path(drafts))
        runs += logged_runs
        runs.sort(key=lambda run: run.key)
        for run, following in pairwise(runs):
            if run.key == following.key:
                raise BadInput(
                    f"The run {run.key} is in a table and in an Inspect log. Import only one of them."
                )
        _write_ledger(out, name, runs, Origin(files=_digests(paths), credit=credit, reducers=reducers))
    return load_report(out)


def _table_runs(
    paths: list[Path], decimal: str | None, encoding: str | None, tried: list[str]
) -> list[ImportedRun]:
    tables = [read_table(path, encoding, tried) for path in paths]
    columns = {column for table in tables for column in table.columns}
    unread = sorted(columns - {*COLUMNS, ""})
    if unread:
        logger.warning(printable_lines(f"warning: these columns are not read: {', '.join(unread):.300}"))
    return gather_runs(tables, decimal)


def _write_ledger(out: Path, name: str, runs: list[ImportedRun], origin: Origin) -> None:
    protocol = FrozenTrial(
        name=name,
        repeats=max(Counter(run.key[:2] for run in runs).values()),
        simulation=Simulation() if any(run.facts.get("simulated") for run in runs) else None,
        imported=origin,
        arms={arm: FrozenArm(policy="imported") for arm in _arms(runs)},
        tasks=_tasks(runs),
    )
    events: list[TrialEvent] = []
    copies = {}
    for number, run in enumerate(runs, 1):
        sealed = None
        if draft := run.transcript:
            file = run_file_name(number, run.key, TRANSCRIPTS_FOLDER)
            sealed = SealedFile(file=file, lines=draft.lines, last_hash=draft.last_hash)
            copies[file] = draft.path
        events += [run.event(sealed), run.grade()]
    with lock_folder(out):
        create_ledger(out, protocol, plugins={}, events=[*events, TrialClosed()], copies=copies)


def _check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "UTF-8")
    except (LookupError, ValueError):
        raise BadInput(
            f'The encoding "{encoding}" is not known (--encoding). Name one such as cp1252, cp1250 or shift_jis.'
        ) from None


def _digests(paths: list[Path]) -> dict[str, str]:
    """Hash each file. Files that share a name are told apart by their position."""
    names = Counter(path.name for path in paths)
    digests = {}
    for number, path in enumerate(paths, 1):
        label = path.name if names[path.name] == 1 else f"{path.name} ({number})"
        with path.open("rb") as file:
            digests[label] = file_digest(file, "sha256").hexdigest()
    return digests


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
