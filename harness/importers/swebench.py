"""Reads SWE-bench result files. Each file holds one arm, which is named after the file.

SWE-bench's own score counts whatever is not resolved as a failure. Here an instance fails only if its patch was
empty or was tested, because a stopped or broken evaluation says nothing about the arm.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config.reader import read_text
from harness.errors import BadInput
from harness.ledger.outcomes import Outcome
from harness.text import listed

TALLIES = ("resolved_by_repo.json", "resolved_by_time.json")
"""These lie beside the leaderboard's results.json, and hold only counts."""

_COMMON_NAMES = ("results", "report", "per_instance_details")


@dataclass(frozen=True)
class Result:
    """What a file says about one instance. `resolved` and `cost_usd` are cells, which are checked later."""

    resolved: object = None
    outcome: str | None = None
    why_unknown: str | None = None
    cost_usd: object = None


_RESOLVED = Result(True, Outcome.DELIVERED.value)
_FAILED = Result(False, Outcome.DELIVERED.value)
_EMPTY = Result(False, Outcome.EMPTY_PATCH.value)
_NOT_EVALUATED = Result(why_unknown="not evaluated: SWE-bench has no result for it")
# The summary does not say whether the patch did not apply, the tests timed out or the evaluation was stopped.
_ERROR = Result(
    outcome="evaluation_error", why_unknown="not evaluated: SWE-bench met an error or was stopped"
)
_BROKEN = Result(outcome="evaluation_error", why_unknown="not evaluated: SWE-bench's environment failed")

# An instance may be in several lists, and the last of them decides. `incomplete_ids` is not read: it holds the
# data set's instances that have no prediction, which the arm never ran.
_LISTS = {
    "submitted_ids": _NOT_EVALUATED,
    "completed_ids": _FAILED,
    "unresolved_ids": _FAILED,
    "error_ids": _ERROR,
    "infra_failure_ids": _BROKEN,
    "empty_patch_ids": _EMPTY,
    "resolved_ids": _RESOLVED,
    # These are the lists of the leaderboard's results.json.
    "generated": _FAILED,
    "no_logs": _NOT_EVALUATED,
    "test_errored": _ERROR,
    "install_fail": _BROKEN,
    "reset_failed": _BROKEN,
    "no_generation": _EMPTY,
    "resolved": _RESOLVED,
}


def swebench_results(path: Path, content: dict[str, Any], tried: Sequence[str]) -> dict[str, Result] | None:
    """Read an evaluation's summary or a map from instance to result. Return None for any other JSON."""
    entries = content.values()
    if all(isinstance(entry, dict) for entry in entries) and any("resolved" in entry for entry in entries):
        return {task: _instance_result(entry) for task, entry in content.items()}
    lists = {key: content[key] for key in _LISTS if isinstance(content.get(key), list)}
    if not lists.keys() & {"resolved_ids", "resolved"}:
        return None
    results = {str(task): _LISTS[key] for key, tasks in lists.items() for task in tasks}
    if lists.keys() & {"submitted_ids", "unresolved_ids", "generated"}:
        return results
    _check_task_list(path, results, tried)
    return dict.fromkeys(tried, _FAILED) | results


def _check_task_list(path: Path, results: dict[str, Result], tried: Sequence[str]) -> None:
    """Refuse a list that is not the one on which a leaderboard entry ran, since the rest count as its failures."""
    if not tried:
        raise BadInput(
            f"{path}: lists what was resolved but not what was tried, so there is no denominator. "
            "Name a file that lists the benchmark's tasks (--tasks), or import per_instance_details.json."
        )
    cure = "Give the tasks of the split that it ran on (--tasks)."
    if strays := sorted(results.keys() - {*tried}):
        raise BadInput(f"{path}: has results for tasks that the list lacks: {listed(strays, 3)}. {cure}")
    tally = path.with_name(TALLIES[0])
    try:
        total = sum(counts["total"] for counts in json.loads(read_text(tally)).values())
    except (BadInput, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return  # The results were taken without their tally.
    if total != len(tried):
        raise BadInput(f"{tally}: counts {total:,} tasks, but the list has {len(tried):,}. {cure}")


def arm_name(path: Path, results: dict[str, Result]) -> str:
    """Name the arm after the file or, if every evaluation has a file of that name, after its folder."""
    if path.stem not in _COMMON_NAMES:
        return path.stem
    # An instance's own report.json lies in MODEL/INSTANCE/.
    folders = reversed(path.resolve().parent.parts)
    return next((name for name in folders if name != "results" and name not in results), "")


def _instance_result(entry: dict[str, Any]) -> Result:
    resolved = entry.get("resolved")
    cost_usd = entry.get("cost")
    if not resolved and (entry.get("patch_is_None") or entry.get("patch_exists") is False):
        return Result(False, _EMPTY.outcome, cost_usd=cost_usd)
    if not resolved and entry.get("infra_failure"):
        return Result(None, _BROKEN.outcome, _BROKEN.why_unknown, cost_usd)
    return Result(resolved, why_unknown=_NOT_EVALUATED.why_unknown, cost_usd=cost_usd)
