"""Reading a trial folder. It needs no network, no model and no task files."""

from pathlib import Path

from harness.analysis.report import Report, build_report
from harness.analysis.runs import Metric
from harness.ledger.reader import read_ledger


def load_report(
    folder: str | Path,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> Report:
    """The report of a trial, finished or not. Every line of the ledger is verified on the way.

    `baseline` and `candidate` pick a contrast. With `common_tasks`, arms that ran different work are
    compared on what both ran. A `metric` other than a claim's makes its contrast exploratory.
    """
    ledger = read_ledger(Path(folder))
    return build_report(
        ledger, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
