"""A ledger's events as dictionaries, for programs that want more than the report holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from harness.ledger.reader import read_ledger


def read_events(folder: str | Path) -> Iterator[dict[str, Any]]:
    """Yield the events of trial.jsonl, and then those of each run's file in the order in which the runs began.

    Args:
        folder: A trial's folder, finished or not.

    Yields:
        One dictionary for each line. "event" is its kind, and every field of that kind is there, with its
        default if the line leaves it out. A run's events also have its "task", "arm", "repeat" and "file".
        Every value is one that JSON can hold, so a patch is in base64.

    Raises:
        BadInput: The folder holds no trial.
        DamagedLedger: A line is not as it was written. A run's file is checked against its seal at its end.
    """
    ledger = read_ledger(Path(folder))
    for trial_event in ledger.events:
        yield _as_dict(trial_event)
    for attempt in ledger.attempts.values():
        run = {**attempt.key._asdict(), "file": attempt.file}
        for run_event in ledger.events_of(attempt):
            yield _as_dict(run_event) | run


def _as_dict(record: msgspec.Struct) -> dict[str, Any]:
    kind = record.__struct_config__.tag
    fields = {name: _as_plain(value) for name, value in msgspec.structs.asdict(record).items()}
    return {"event": kind, **fields} if kind else fields


def _as_plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return _as_dict(value)
    if isinstance(value, list):
        return [_as_plain(item) for item in value]
    return msgspec.to_builtins(value)
