"""What an earlier trial says about the size and the cost of the next."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from harness.analysis.report import RunReport, load_report
from harness.errors import BadInput
from harness.stats.interval import Interval


@dataclass(frozen=True)
class Pilot:
    """The first comparison of a trial. A cost is None if any part of it is unknown."""

    baseline: str
    candidate: str
    simulated: bool
    interim: bool
    min_effect: float | None
    alpha: float
    graded_pairs: int
    discordant_pairs: int
    discordance_interval: Interval | None
    """Clopper and Pearson's, at 95%. None with repeats, whose pairs are not independent."""
    attempted_pairs: int
    tokens_per_pair: float | None
    cost_usd_per_pair: float | None
    seconds_per_pair: float | None
    """A pair's runs start together, so it lasts as long as the slower."""


def read_pilot(folder: str | Path) -> Pilot:
    report = load_report(folder)
    if not report.comparisons:
        raise BadInput(f"{folder}: a pilot needs two arms, and this trial has one. Name another folder.")
    comparison = report.comparisons[0]
    if comparison.refusal:
        raise BadInput(f"{folder}: cannot compare: {comparison.refusal}. Name another folder.")
    pairs = comparison.pairs
    if not pairs.attempted:
        raise BadInput(f"{folder}: no pair has finished yet. Run the trial first.")
    discordant, graded = pairs.baseline_only + pairs.candidate_only, pairs.gradeable - pairs.ungraded

    def per_pair(cost: str) -> float | None:
        ratio = next(ratio for name, ratio in comparison.ratios.items() if name == cost)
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
    from scipy.special import betaincinv

    low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
    return Interval(low, float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0)


def _seconds_per_pair(runs: list[RunReport], baseline: str, candidate: str) -> float | None:
    baseline_times, candidate_times = (
        {(run.task, run.repeat): run.wall_seconds for run in runs if run.arm == arm}
        for arm in (baseline, candidate)
    )
    pairs = [
        (baseline_times[key], candidate_times[key]) for key in baseline_times.keys() & candidate_times.keys()
    ]
    if not pairs or any(first.missing or second.missing for first, second in pairs):
        return None
    return fmean(max(first.known, second.known) for first, second in pairs)
