"""Estimating the size and cost of a trial from an earlier one, the pilot."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from harness.analysis.report import RunReport, load_report
from harness.analysis.runs import Cost
from harness.errors import BadInput
from harness.stats.interval import Interval


@dataclass(frozen=True)
class Pilot:
    """The figures of a pilot's first comparison. A cost is None if any part of it is unknown."""

    baseline: str
    candidate: str
    simulated: bool
    interim: bool
    min_effect: float | None
    alpha: float
    graded_pairs: int
    discordant_pairs: int
    discordance_interval: Interval | None
    """The 95% Clopper-Pearson interval. It is None with repeats, whose pairs are not independent."""
    attempted_pairs: int
    tokens_per_pair: float | None
    cost_usd_per_pair: float | None
    seconds_per_pair: float | None
    """A pair's runs start together, so it lasts as long as the slower."""


def read_pilot(folder: str | Path) -> Pilot:
    """Read the trial in `folder` as a pilot. Raise BadInput if it has no pairs to compare."""
    report = load_report(folder)
    if not report.comparisons:
        raise BadInput(f"{folder}: a pilot needs two arms, and this trial has one. Name another folder.")
    comparison = report.comparisons[0]
    if comparison.refusal:
        raise BadInput(f"{folder}: cannot compare: {comparison.refusal}. Name another folder.")
    pairs = comparison.pairs
    if not pairs.attempted:
        raise BadInput(f"{folder}: no pair has finished yet. Run the trial first.")
    discordant = pairs.baseline_only + pairs.candidate_only
    graded = pairs.gradeable - pairs.ungraded

    def per_pair(cost: Cost) -> float | None:
        ratio = comparison.ratios[cost]
        total = (ratio.baseline + ratio.candidate).total
        return None if total is None else total / ratio.pairs

    return Pilot(
        baseline=comparison.baseline,
        candidate=comparison.candidate,
        simulated=report.simulated,
        interim=report.interim,
        min_effect=comparison.claim.min_effect if comparison.claim else None,
        alpha=comparison.alpha,
        graded_pairs=graded,
        discordant_pairs=discordant,
        discordance_interval=_share_interval(discordant, graded) if pairs.gradeable == pairs.tasks else None,
        attempted_pairs=pairs.attempted,
        tokens_per_pair=per_pair("tokens"),
        cost_usd_per_pair=per_pair("cost_usd"),
        seconds_per_pair=_seconds_per_pair(report.runs, comparison.baseline, comparison.candidate),
    )


def _share_interval(count: int, total: int) -> Interval:
    """Return the 95% Clopper-Pearson interval for `count` out of `total`."""
    from scipy.special import betaincinv  # scipy is slow to import.

    low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
    high = float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0
    return Interval(low, high)


def _seconds_per_pair(runs: list[RunReport], baseline: str, candidate: str) -> float | None:
    """Return the mean wall time of each pair's slower run, or None if any time is unknown."""
    baseline_times = {(run.task, run.repeat): run.wall_seconds for run in runs if run.arm == baseline}
    candidate_times = {(run.task, run.repeat): run.wall_seconds for run in runs if run.arm == candidate}
    slower = []
    for key in baseline_times.keys() & candidate_times.keys():
        if baseline_times[key].missing or candidate_times[key].missing:
            return None
        slower.append(max(baseline_times[key].known, candidate_times[key].known))
    return fmean(slower) if slower else None
