"""Reads SWE-bench result files as rows. Each file holds one arm, which is named after the file."""

from pathlib import Path
from typing import Any

from harness.errors import BadInput
from harness.ledger.outcomes import Outcome

_COMMON_NAMES = ("results", "report", "per_instance_details")

# By SWE-bench's own rule, all but the resolved count as not resolved.
_OUTCOMES: dict[str, str | None] = {
    "submitted_ids": None,
    "generated": None,
    "unresolved_ids": Outcome.DELIVERED.value,
    "error_ids": "evaluation_error",
    "no_logs": "evaluation_error",
    "empty_patch_ids": Outcome.EMPTY_PATCH.value,
    "no_generation": Outcome.EMPTY_PATCH.value,
    "resolved_ids": Outcome.DELIVERED.value,
    "resolved": Outcome.DELIVERED.value,
}


def swebench_rows(path: Path, content: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Read an evaluation's summary or a map from instance to result. Return None for any other JSON."""
    folder = next((part for part in reversed(path.resolve().parent.parts) if part != "results"), "")
    arm = folder if path.stem in _COMMON_NAMES else path.stem
    if content and all(isinstance(result, dict) and "resolved" in result for result in content.values()):
        return [
            {"task": task, "arm": arm, "resolved": result["resolved"], "cost_usd": result.get("cost")}
            for task, result in content.items()
        ]
    lists = {key: list(map(str, content[key])) for key in _OUTCOMES if isinstance(content.get(key), list)}
    if not lists.keys() & {"resolved_ids", "resolved"}:
        return None
    if not lists.keys() & {"submitted_ids", "unresolved_ids", "generated"}:
        raise BadInput(
            f"{path}: lists what was resolved but not what was tried, so there is no denominator. "
            "Import the evaluation's own report, or per_instance_details.json."
        )
    resolved = {*lists.get("resolved_ids", ()), *lists.get("resolved", ())}
    outcomes = {task: _OUTCOMES[key] for key, tasks in lists.items() for task in tasks}
    return [
        {"task": task, "arm": arm, "resolved": task in resolved, "outcome": outcome}
        for task, outcome in outcomes.items()
    ]
