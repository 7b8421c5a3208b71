"""Reads a CSV, TSV, JSON Lines, JSON or xlsx file as rows of named cells."""

import csv
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from harness.config.reader import WrongEncoding, check_file, check_nesting, nested_too_deeply, read_text
from harness.errors import BadInput
from harness.importers.swebench import Result, arm_name, swebench_results

MAX_TABLE_BYTES = 100 * 2**20
MAX_ROWS = 500_000
MAX_COLUMNS = 1000
MAX_TITLE_ROWS = 50

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_ALIASES = {"task_id": "task", "instance_id": "task", "cost": "cost_usd", "cost_$": "cost_usd"}


class Percentage(float):
    """A workbook's cell that shows 80%. It holds the share, 0.8, whatever its header says."""


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """The file and the row, for messages."""
    cells: dict[str, object]
    why_unknown: str | None = None
    """Why the row has no grade, if it has none and its file tells."""


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    usual_decimal: str | None = "."
    """The decimal mark that goes with the file's kind, if one does."""

    @cached_property
    def columns(self) -> set[str]:
        return {name for row in self.rows for name in row.cells}


def read_table(path: Path, encoding: str | None = None, tried: Sequence[str] = ()) -> Table:
    """Read a file of results. `encoding` is that of delimited text. `tried` is the list of tasks, if any."""
    if os.path.isfile(path):
        _check_size(path, path.stat().st_size)
    check_file(path, MAX_TABLE_BYTES)
    if path.suffix.lower() in WORKBOOK_SUFFIXES or zipfile.is_zipfile(path):
        table = _read_workbook(path)
    else:
        text = _read_text(path, encoding)
        is_json = text.lstrip().startswith(("{", "[{", "[\n", "[ ", "[]"))
        table = Table(_read_json(path, text, tried)) if is_json else _read_delimited(path, text)
    if not table.rows:
        raise BadInput(f"{path}: has no rows of results.")
    return table


def column_name(header: object) -> str:
    """Normalise a header, so that "Wall Seconds", "wallSeconds" and "wall-seconds" are all the same."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", "" if header is None else str(header))
    name = "_".join(re.findall(r"[^\W_]+|[%$]", spaced.lower()))
    return _ALIASES.get(name, name)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise BadInput(f"{path}: holds {size:,} bytes, and a table may hold {MAX_TABLE_BYTES:,}. Split it.")


def _read_text(path: Path, encoding: str | None) -> str:
    if path.suffix.lower() in JSON_SUFFIXES:
        return read_text(path)
    try:
        return read_text(path, encoding=encoding or "UTF-8")
    except WrongEncoding as error:
        raise BadInput(
            f"{error} Or name its encoding: Excel in Western Europe and the Americas writes --encoding cp1252."
        ) from None


def _read_delimited(path: Path, text: str) -> Table:
    # The delimiter is the one that reveals a header. csv.Sniffer guesses from how often characters occur,
    # which title rows and decimal commas would mislead.
    for delimiter in ",;\t|":
        rows = _rows_under_header(f"{path}: row", _records(path, text, delimiter))
        if rows is not None:
            # A quote left open swallows the rows after it, and only a strict reading notices.
            if any("\n" in str(cell) for row in rows for cell in row.cells.values()):
                list(_records(path, text, delimiter, strict=True))
            return Table(rows, "." if delimiter == "," else None)
    raise _no_header(path)


def _records(path: Path, text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    number = 0
    spaced = delimiter != "\t"
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=strict)
    try:
        for number, record in enumerate(reader, 1):
            yield number, record
    except csv.Error as error:
        raise BadInput(f"{path}: row {number + 1}: {error}. Check its quotes.") from None


def _read_workbook(path: Path) -> Table:
    import openpyxl  # Imported here because it is slow to load and seldom needed.

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(part.file_size for part in archive.infolist()))
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            rows: list[Row] = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs save the wrong dimensions.
                lines = enumerate((list(map(_value, line)) for line in sheet.iter_rows()), 1)
                rows += _rows_under_header(f'{path}: sheet "{sheet.title}", row', lines) or []
    except BadInput:
        raise
    except Exception as error:  # openpyxl has no error class of its own for a broken file
        raise BadInput(f"{path}: cannot be read as xlsx ({error}). Save it as xlsx or CSV.") from None
    if not rows:
        raise _no_header(path)
    return Table(rows, None)


def _value(cell: Any) -> object:
    """A percent sign in a number's format scales it, unless the sign is quoted or escaped."""
    if type(cell.value) in (int, float) and "%" in re.sub(r'".*?"|\\.', "", cell.number_format):
        return Percentage(cell.value)
    return cell.value


def _rows_under_header(place: str, lines: Iterator[tuple[int, Sequence[object]]]) -> list[Row] | None:
    """The rows below the first line that looks like a header, or None if no line does."""
    for number, line in islice(lines, MAX_TITLE_ROWS):
        if len(line) > MAX_COLUMNS:
            continue
        header = list(map(column_name, line))
        if "task" in header and "arm" in header:
            _refuse_duplicate_columns(f"{place} {number}", header)
            break
    else:
        return None
    rows = []
    for number, line in lines:
        if number > MAX_ROWS:
            raise BadInput(f"{place} {number}: a table may have {MAX_ROWS:,} rows. Split it.")
        if not all(map(is_blank, line[len(header) :])):
            raise BadInput(
                f"{place} {number}: has more cells than the header. Quote values that hold the separator."
            )
        cells = dict(zip(header, line, strict=False))
        repeats_header = column_name(cells.get("arm")) == "arm" and column_name(cells.get("task")) == "task"
        if not (all(map(is_blank, line)) or repeats_header):
            rows.append(Row(f"{place} {number}", dict.fromkeys(header) | cells))
    return rows


def _read_json(path: Path, text: str, tried: Sequence[str]) -> list[Row]:
    try:
        whole = _parse_json(path, text)
    except ValueError as error:
        if not str(error).startswith("Extra data"):
            raise BadInput(f"{path}: is not valid JSON: {error}.") from None
        lines = [(f"{path}: line {number}", line) for number, line in enumerate(text.split("\n"), 1)]
        return _objects((place, _parse_line(place, line)) for place, line in lines if line.strip())
    results = swebench_results(path, whole, tried) if isinstance(whole, dict) else None
    if results is not None:
        return _swebench_rows(path, results)
    items = whole if isinstance(whole, list) else [whole]
    return _objects((f"{path}: item {number}", item) for number, item in enumerate(items, 1))


def _swebench_rows(path: Path, results: dict[str, Result]) -> list[Row]:
    if len(results) > MAX_ROWS:
        raise BadInput(f"{path}: a table may have {MAX_ROWS:,} rows. Split it.")
    arm = arm_name(path, results)
    rows = []
    for task, result in results.items():
        cells = {"resolved": result.resolved, "outcome": result.outcome, "cost_usd": result.cost_usd}
        rows.append(Row(f"{path}: {task}", {"task": task, "arm": arm, **cells}, result.why_unknown))
    return rows


def _parse_json(place: object, text: str) -> object:
    try:
        value = json.loads(text)
    except RecursionError:
        raise nested_too_deeply(place) from None
    check_nesting(value, place)
    return value


def _parse_line(place: str, line: str) -> object:
    try:
        return _parse_json(place, line)
    except ValueError as error:
        raise BadInput(f"{place}: is not valid JSON: {getattr(error, 'msg', error)}.") from None


def _objects(items: Iterable[tuple[str, object]]) -> list[Row]:
    rows: list[Row] = []
    for place, item in items:
        if not isinstance(item, dict):
            raise BadInput(f'{place}: should be an object such as {{"task": …, "arm": …, "resolved": …}}.')
        if len(rows) == MAX_ROWS:
            raise BadInput(f"{place}: a table may have {MAX_ROWS:,} rows. Split it.")
        names = list(map(column_name, item))
        _refuse_duplicate_columns(place, names)
        rows.append(Row(place, dict(zip(names, item.values(), strict=True))))
    return rows


def _refuse_duplicate_columns(place: str, names: list[str]) -> None:
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise BadInput(f'{place}: has the column "{name}" twice. Remove or rename one.')
        seen.add(name)


def _no_header(path: Path) -> BadInput:
    return BadInput(
        f'{path}: has no header with the columns "task" and "arm" in its first {MAX_TITLE_ROWS} rows.'
    )


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
