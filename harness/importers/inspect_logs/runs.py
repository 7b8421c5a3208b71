"""Turns Inspect logs into imported runs: a log is an arm, a sample is a task, and an epoch is a repeat."""

import logging
from pathlib import Path

from harness.errors import BadInput
from harness.importers.inspect_logs.agents import SCORER
from harness.importers.inspect_logs.names import arm_names, benchmarks_of
from harness.importers.inspect_logs.retries import latest_logs
from harness.importers.inspect_logs.samples import Evaluation, read_evaluation
from harness.importers.inspect_logs.scores import choose_scorer, score_of
from harness.importers.rows import ImportedRun
from harness.importers.warning import warn
from harness.ledger.trial_events import RunKey
from harness.text import printable

logger = logging.getLogger("pairtrial")


def inspect_runs(
    paths: list[Path], scorer: str | None, drafts: Path
) -> tuple[list[ImportedRun], dict[str, list[str]]]:
    """Return the runs of these logs, and `Origin.reducers`. Transcripts are written in the folder `drafts`."""
    logs = latest_logs([read_evaluation(path, drafts) for path in paths])
    benchmarks = benchmarks_of(logs)
    arms = arm_names(benchmarks)
    runs: dict[RunKey, ImportedRun] = {}
    for prefix, members in benchmarks.items():
        chosen = choose_scorer(members, scorer)
        for log in members:
            logger.info(printable(f'{log.path}: is the arm "{arms[log]}"'))
            _warn_of_gaps(log)
            for run in log.runs:
                key = RunKey(prefix + run.id, arms[log], run.epoch)
                if key in runs:
                    raise BadInput(
                        f"{log.path}: repeats the run {key}. Give each arm's log a name of its own."
                    )
                facts = {
                    "score": score_of(log, run, chosen),
                    "outcome": run.outcome,
                    "wall_seconds": run.wall_seconds,
                    "simulated": log.header.eval.model.startswith("mockllm/"),
                }
                roles = {role.role: role for role in run.roles}
                runs[key] = ImportedRun(
                    key, facts, roles, why_unknown=run.why_unscored, transcript=run.transcript
                )
    # With partial credit the report compares scores, as Inspect's accuracy does.
    if all(run.facts["score"] in (None, 0, 1) for run in runs.values()):
        for each in runs.values():
            each.facts["resolved"] = None if each.facts["score"] is None else each.facts["score"] == 1
    if any(SCORER in run.roles for run in runs.values()):
        warn(
            f'a scorer called a model. As in Inspect, its tokens count in the totals, as the role "{SCORER}".'
        )
    return list(runs.values()), _reducers_of(arms)


def _reducers_of(arms: dict[Evaluation, str]) -> dict[str, list[str]]:
    used = {(arm, name) for log, arm in arms.items() for name in log.header.eval.config.epochs_reducer or ()}
    reducers: dict[str, list[str]] = {}
    for arm, name in sorted(used):
        if name != "mean":
            reducers.setdefault(arm, []).append(name)
    return reducers


def _warn_of_gaps(log: Evaluation) -> None:
    if log.header.status != "success":
        warn(f'{log.path}: has the status "{log.header.status}", so it may lack some samples.')
