"""Chooses among the logs of an evaluation that was retried, and finds the samples that cost more than they hold."""

from collections import defaultdict
from dataclasses import replace

from harness.errors import BadInput
from harness.importers.inspect_logs.samples import Evaluation, SampleRun
from harness.importers.inspect_logs.spend import known_tokens, with_unknown_call
from harness.importers.warning import warn


def latest_logs(logs: list[Evaluation]) -> list[Evaluation]:
    """Drop each log that a retry took up, since the retry's log holds its finished samples too."""
    tries: defaultdict[object, list[Evaluation]] = defaultdict(list)
    for log in sorted(logs, key=lambda log: (log.header.status == "success", log.header.eval.created)):
        tries[log.header.eval.task_id or log.path, log.header.eval.model].append(log)
    latest = {}
    for *earlier, log in tries.values():
        for each in earlier:
            warn(f"{each.path}: is left out, as {log.path} is a retry or a copy of it.")
        if not log.runs:
            raise BadInput(f"{log.path}: holds no samples, as its evaluation did not finish. Leave it out.")
        latest[log] = _with_lost_spend(log, earlier)
    return [latest[log] for log in logs if log in latest]


def _with_lost_spend(log: Evaluation, earlier: list[Evaluation]) -> Evaluation:
    """Return the log with an unknown call in each run that may have spent more than its sample holds."""
    doubtful: set[tuple[str, int]] = set()
    in_failed_tries = 0
    for each in earlier:
        if each.header.eval.run_id == log.header.eval.run_id:
            continue  # It is a copy, and no other try.
        failed = [run for run in each.runs if run.outcome == "error"]
        doubtful |= _keys(failed)
        in_failed_tries += _tokens(failed)
        if each.header.status == "started":  # It was killed, and recorded none of the samples under way.
            doubtful |= _keys(log.runs) - _keys(each.runs)
    whole = sum(usage.total_tokens for usage in log.header.stats.model_usage.values())
    in_no_sample = whole - _tokens(log.runs)
    if in_no_sample > 0:
        warn(
            f"{log.path}: {in_no_sample:,} of its {whole:,} tokens are in no sample, as after a retry. "
            "They are not among the report's known tokens, so the arm used at least those."
        )
        is_placed = in_no_sample <= in_failed_tries and not doubtful.isdisjoint(_keys(log.runs))
        if not is_placed and not any(run.was_retried for run in log.runs):
            # Any run may have spent them, and a comparison may take only some runs.
            doubtful = _keys(log.runs)
    runs = [
        replace(run, roles=with_unknown_call(run.roles))
        if (run.id, run.epoch) in doubtful and not run.was_retried
        else run
        for run in log.runs
    ]
    return replace(log, runs=runs)


def _keys(runs: list[SampleRun]) -> set[tuple[str, int]]:
    return {(run.id, run.epoch) for run in runs}


def _tokens(runs: list[SampleRun]) -> int:
    return sum(known_tokens(role) for run in runs for role in run.roles)
