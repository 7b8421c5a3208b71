"""Reads the list of a benchmark's tasks, for result files that do not say what was tried."""

import csv
import io
import json
from pathlib import Path

from harness.config.reader import read_text
from harness.errors import BadInput
from harness.importers.tables import MAX_TABLE_BYTES, MAX_TITLE_ROWS, column_name

_FORMS = "Give one ID a line, or a table or JSON rows with an instance_id."


def read_task_list(path: Path) -> list[str]:
    """Return the IDs in a file of one ID a line, or of rows."""
    text = read_text(path, MAX_TABLE_BYTES).strip()
    try:
        ids = _from_json(text) if text.startswith(("{", "[")) else _from_lines(text)
    except (ValueError, RecursionError, csv.Error) as error:
        raise BadInput(f"{path}: is no list of tasks: {error}. {_FORMS}") from None
    if not ids or not all(isinstance(id, str) and len(id.split()) == 1 for id in ids):
        raise BadInput(f"{path}: is no list of tasks. {_FORMS}")
    return list(dict.fromkeys(map(str, ids)))


def _from_json(text: str) -> list[object]:
    try:
        whole = json.loads(text)
    except json.JSONDecodeError:
        whole = [json.loads(line) for line in text.split("\n") if line.strip()]
    if isinstance(whole, dict):
        # This is one row, or rows by their IDs.
        whole = [whole] if "instance_id" in whole else [id for id in whole if isinstance(whole[id], dict)]
    return [item.get("instance_id") if isinstance(item, dict) else item for item in whole]


def _from_lines(text: str) -> list[object]:
    """Return the column under a header such as instance_id, or else the lines themselves."""
    for delimiter in ",;\t":
        rows = [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if "".join(row).strip()]
        for number, row in enumerate(rows[:MAX_TITLE_ROWS], 1):
            header = list(map(column_name, row))
            if "task" in header:
                column = header.index("task")
                return [row[column].strip() if column < len(row) else None for row in rows[number:]]
    return [" ".join(row).strip() for row in csv.reader(io.StringIO(text)) if "".join(row).strip()]
