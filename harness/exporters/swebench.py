"""Writes a trial's patches as SWE-bench predictions."""

import json
from collections import defaultdict
from pathlib import Path

from harness.errors import BadInput
from harness.ledger.reader import Ledger
from harness.ledger.run_events import RunEnded


def write_predictions(ledger: Ledger, simulated: bool, folder: Path) -> list[Path]:
    """Write a file for each arm and repeat, because SWE-bench keeps only an instance's last prediction."""
    label = "simulated." if simulated else ""
    predictions: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    for key, attempt in sorted(ledger.finished().items(), key=lambda run: run[0]):
        (patch,) = [event.patch for event in ledger.events_of(attempt) if isinstance(event, RunEnded)]
        name = f"{label}{key.arm}.{key.repeat}"
        # The format holds text only. A byte that is not UTF-8 is escaped rather than lost.
        text = patch.decode(errors="surrogateescape")
        predictions[name].append({"instance_id": key.task, "model_name_or_path": name, "model_patch": text})
    if not predictions:
        raise BadInput(f"{ledger.folder}: has no patches: no run has finished.")
    files = {folder / f"{name}.jsonl": rows for name, rows in sorted(predictions.items())}
    for file, rows in files.items():
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return list(files)
