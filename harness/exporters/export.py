"""Writes a trial's runs in formats that other tools read."""

from pathlib import Path

from harness.analysis.runs import summarise
from harness.errors import BadInput
from harness.exporters.csv import write_csv, write_totals
from harness.exporters.otel import write_binary_spans, write_spans
from harness.exporters.swebench import write_predictions
from harness.ledger.reader import read_ledger
from harness.text import suggest

FORMATS = ("csv", "csv-totals", "otel", "otel-proto", "swebench")


def export_trial(folder: str | Path, format: str = "csv", out: str | Path | None = None) -> list[Path]:
    """Verify a trial's ledger, and write it in another tool's format.

    Args:
        folder: The trial's folder.
        format: "csv" for tables of runs by role and of calls, "csv-totals" for a table with one row for each run,
            "otel" or "otel-proto" for OpenTelemetry spans in JSON or protobuf, or "swebench" for SWE-bench
            predictions.
        out: The folder to write into. The default is `exports` inside the trial's folder.

    Returns:
        The paths of the files that were written.

    Raises:
        BadInput: The format is unknown or needs an extra that is not installed, the folder holds no trial,
            the trial lacks the calls or patches that the format needs, or `out` cannot be written.
        DamagedLedger: The ledger is not as it was written.
    """
    if format not in FORMATS:
        raise BadInput(f'The format "{format}" is not known (--format). {suggest(format, FORMATS)}')
    ledger = read_ledger(Path(folder))
    if ledger.protocol.imported and format not in ("csv", "csv-totals"):
        raise BadInput(
            f"{folder}: holds imported results, which have no calls or patches. Export them as CSV (--format csv)."
        )
    runs = summarise(ledger)
    target = Path(out) if out else Path(folder, "exports")
    simulated = ledger.protocol.simulation is not None or any(run.simulated for run in runs)
    try:
        target.mkdir(parents=True, exist_ok=True)
        if format == "csv":
            return write_csv(ledger, runs, simulated, target)
        if format == "csv-totals":
            return write_totals(runs, simulated, target)
        if format == "swebench":
            return write_predictions(ledger, simulated, target)
        if format == "otel":
            return write_spans(ledger, simulated, target)
        return write_binary_spans(ledger, simulated, target)
    except OSError as error:
        raise BadInput(
            f"{target}: cannot be written: {error.strerror}. Choose another output folder (--out)."
        ) from None
