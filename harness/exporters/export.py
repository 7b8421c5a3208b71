"""Writing a trial's runs in formats that other tools read."""

from pathlib import Path

from harness.analysis.runs import summarise
from harness.errors import BadInput
from harness.exporters.csv import write_csv
from harness.exporters.otel import write_binary_spans, write_spans
from harness.exporters.swebench import write_predictions
from harness.ledger.reader import read_ledger
from harness.text import suggest

FORMATS = ("csv", "otel", "otel-proto", "swebench")


def export_trial(folder: str | Path, format: str = "csv", out: str | Path | None = None) -> list[Path]:
    """Write a verified ledger as "csv", "otel", "otel-proto" or "swebench" into `out`, or `folder`/exports."""
    if format not in FORMATS:
        raise BadInput(f'--format "{format}" is not known. {suggest(format, FORMATS)}')
    ledger = read_ledger(Path(folder))
    if ledger.protocol.imported and format != "csv":
        raise BadInput(f"{folder}: holds imported results, which have no calls or patches. Use --format csv.")
    runs, target = summarise(ledger), Path(out) if out else Path(folder, "exports")
    simulated = ledger.protocol.simulation is not None or any(run.simulated for run in runs)
    try:
        target.mkdir(parents=True, exist_ok=True)
        if format == "csv":
            return write_csv(ledger, runs, simulated, target)
        if format == "swebench":
            return write_predictions(ledger, target)
        return (write_spans if format == "otel" else write_binary_spans)(ledger, simulated, target)
    except OSError as error:
        raise BadInput(
            f"{target}: cannot be written: {error.strerror}. Name another folder with --out."
        ) from None
