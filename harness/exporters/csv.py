"""Writes runs and calls as CSV. A blank cell is unknown. Importing runs.csv gives the same figures."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.analysis.runs import RunSummary
from harness.analysis.spend import Spend
from harness.ledger.reader import Attempt, Ledger
from harness.ledger.records import all_records
from harness.ledger.run_events import CallEnded, CallStarted
from harness.ledger.tally import Tally
from harness.ledger.trial_events import Imported, RunKey

RUN_COLUMNS = """task arm repeat role tokens known_tokens unknown_calls max_tokens cost_usd wall_seconds outcome
gradeable resolved score tests_passed tests_total visible_passed review_verdict simulated"""
CALL_COLUMNS = """task arm repeat run_attempt interrupted call agent role parent attempt started_seconds
queue_seconds seconds status error late served_model tokens input output cache_read cache_write reasoning
max_tokens cost_usd simulated"""

Row = dict[str, object]


def write_csv(ledger: Ledger, runs: list[RunSummary], simulated: bool, folder: Path) -> list[Path]:
    """Write runs.csv, and calls.csv unless the results were imported. Return the files written."""
    reported = {
        (run.key, part.role): {"reported_tokens": part.reported_tokens}
        for run in ledger.all(Imported)
        for part in run.roles
        if run.has_reported_tokens
    }
    run_columns = f"{RUN_COLUMNS} reported_tokens" if reported else RUN_COLUMNS
    sheets = [("runs.csv", run_columns, _run_rows(runs, reported))]
    if ledger.attempts:
        sheets.append(("calls.csv", CALL_COLUMNS, _call_rows(ledger)))
    return [_write(folder / name, columns, rows, simulated) for name, columns, rows in sheets]


def write_totals(runs: list[RunSummary], simulated: bool, folder: Path) -> list[Path]:
    """Write totals.csv. It has one row for each finished run, so that any of its columns can be summed."""
    rows = (_run_row(run, run.tokens, run.cost_usd) for run in runs if run.finished)
    return [_write(folder / "totals.csv", RUN_COLUMNS.replace(" role ", " "), rows, simulated)]


def _write(path: Path, columns: str, rows: Iterable[Row], simulated: bool) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns.split())
        writer.writeheader()
        for row in rows:
            row["simulated"] = simulated
            writer.writerow({key: _cell(value) for key, value in row.items()})
    return path


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@", "'")):
        return f"'{value}"  # The apostrophe stops a spreadsheet from running it as a formula.
    return value


def _run_rows(
    runs: Iterable[RunSummary], reported: dict[tuple[RunKey, str], dict[str, int | None]]
) -> Iterator[Row]:
    for run in runs:
        if not run.finished:
            continue
        for role, spend in sorted(run.roles.items()) or [("all", Spend(tokens=Tally(), cost_usd=Tally()))]:
            yield {
                **_run_row(run, spend.tokens, spend.cost_usd),
                **reported.get((run.key, role), {}),
                "role": role,
            }


def _run_row(run: RunSummary, tokens: Tally, cost_usd: Tally) -> Row:
    """Describe a run, with the spend of one of its roles or of them all."""
    grade = {key: getattr(run.grade, key, None) for key in ("tests_passed", "tests_total", "visible_passed")}
    return {
        **run.key._asdict(),
        **grade,
        "tokens": tokens.total,
        "known_tokens": tokens.known if tokens.missing else None,
        "unknown_calls": tokens.missing or None,
        "max_tokens": tokens.high if tokens.missing else None,
        "cost_usd": cost_usd.total,
        "wall_seconds": run.wall_seconds.total,
        "outcome": run.outcome,
        "gradeable": run.gradeable,
        "resolved": run.grade and run.grade.resolved,
        "score": run.grade and run.grade.score,
        "review_verdict": run.review,
    }


def _call_rows(ledger: Ledger) -> Iterator[Row]:
    for record in all_records(ledger):
        lost = {event.call for event in record.lost if isinstance(event, CallStarted)}
        for attempt in record.attempts:
            for call, row in _calls_of(ledger, attempt).items():
                interrupted = call in lost or not record.last.finished
                yield {
                    **attempt.key._asdict(),
                    "run_attempt": attempt.number,
                    "interrupted": interrupted,
                } | row


def _calls_of(ledger: Ledger, attempt: Attempt) -> dict[int, Row]:
    rows: dict[int, Row] = {}
    for event in ledger.events_of(attempt):
        if isinstance(event, CallStarted):
            rows[event.call] = _fields(event, "call agent role parent attempt queue_seconds max_tokens")
            rows[event.call]["started_seconds"] = event.t
        elif isinstance(event, CallEnded) and event.call in rows:
            rows[event.call] |= _fields(event, "seconds status error late served_model cost_usd")
            if event.usage:
                rows[event.call] |= _fields(
                    event.usage, "tokens input output cache_read cache_write reasoning"
                )
    return rows


def _fields(source: object, names: str) -> Row:
    return {name: getattr(source, name) for name in names.split()}
