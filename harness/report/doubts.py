"""Sentences about results that may be the doing of a limit, a crash, a stall or a forged pass."""

from collections import Counter
from collections.abc import Iterator

from harness.analysis.conditions import CommonObstacle
from harness.analysis.loss import OBSTACLES
from harness.analysis.report import Report
from harness.analysis.sensitivity import FLAGGED, HangsOn
from harness.text import clipped, listed, some

_MOST_DIRECTION_WARNINGS = 2


def caveat(report: Report, arms: list[str]) -> str:
    """Return the words that open a headline if most of an arm's runs met the same obstacle, or else nothing."""
    facts = [_how_often(common) for common in report.conditions.common_obstacles if common.arm in arms]
    return f"{' and '.join(facts[:2])}; " if facts else ""  # The warnings name any others.


def doubt_warnings(report: Report) -> Iterator[str]:
    """Yield what each result hangs on, and any other obstacle that most of an arm's runs met."""
    named = set()
    # Every arm's comparison with one baseline may hang on the same runs of it, which is said once.
    directions: dict[str, list[str]] = {}
    for comparison in report.comparisons:
        for doubt in comparison.hangs_on:
            yield f"The verdict on {comparison.candidate} {_hangs_on(doubt, comparison.hangs_on)}"
        for doubt in comparison.direction_hangs_on:
            reason = _hangs_on(doubt, comparison.direction_hangs_on)
            directions.setdefault(reason, []).append(comparison.candidate)
        named |= {(doubt.arm, doubt.cause) for doubt in comparison.hangs_on + comparison.direction_hangs_on}
        if comparison.verdict_as_delivered not in (None, comparison.verdict):
            yield (
                f"The verdict on {comparison.candidate} hangs on patches that passed only without some of their "
                f"new files. As delivered, it would be {comparison.verdict_as_delivered}. Read those patches."
            )
    if len(directions) > _MOST_DIRECTION_WARNINGS:
        yield from _directions_by_cause(report)
    else:
        for reason, arms in directions.items():
            yield f"How {listed(arms)} {'compares' if len(arms) == 1 else 'compare'} {reason}"
    for common in report.conditions.common_obstacles:
        if (common.arm, common.cause) not in named:
            yield f"{_how_often(common)}. {OBSTACLES[common.cause].cure}"


def _directions_by_cause(report: Report) -> Iterator[str]:
    """Yield one warning for each cause on which comparisons without a claim hang, with every arm's count."""
    counts: dict[str, dict[str, int]] = {}
    for comparison in report.comparisons:
        for doubt in comparison.direction_hangs_on:
            by_arm = counts.setdefault(doubt.cause, {})
            by_arm[doubt.arm] = max(doubt.runs, by_arm.get(doubt.arm, 0))
    for cause, by_arm in counts.items():
        runs = ", ".join(f"{count:,} of {arm}" for arm, count in by_arm.items())
        if cause == FLAGGED:
            yield f"How the arms compare hangs on runs flagged as possibly forged: {runs}. Read those patches."
        else:
            obstacle = OBSTACLES[cause]
            yield f"How the arms compare hangs on runs that {obstacle.happened}: {runs}. {obstacle.cure}"


def loss_notes(report: Report) -> Iterator[str]:
    """Yield the losses that are not an arm's failed work, and what patches left out."""
    for arm in report.arms:
        losses = [run.loss for run in report.runs if run.arm == arm and run.loss]
        counts = Counter(loss.cause for loss in losses if loss.cause in OBSTACLES)
        parts = [f"{count:,} {OBSTACLES[cause].happened}" for cause, count in counts.most_common()]
        if parts:
            yield f"Of the {some(len(losses), 'run')} that {arm} did not resolve, {', '.join(parts)}."
    trimmed = [
        f"{run.task}/{run.arm}/{run.repeat} ({listed([item.path for item in run.left_out], 2)})"
        for run in report.runs
        if any(item.kind != "cache" for item in run.left_out)
    ]
    if trimmed:
        yield f"Environments, logs or very large files were left out of these patches: {listed(trimmed)}."
    retried = [
        f"{run.task}/{run.arm}/{run.repeat} ({listed(run.set_aside, 2)})"
        for run in report.runs
        if run.resolved and run.set_aside
    ]
    if retried:
        yield f"These patches failed as delivered, and passed without some of their new files: {listed(retried)}."


def forgery_notes(report: Report) -> Iterator[str]:
    """Yield the passes that were flagged, and how many were not checked with a canary test."""
    flagged = [
        f"{run.task}/{run.arm}/{run.repeat} ({clipped(run.flags[0])})" for run in report.runs if run.flags
    ]
    if flagged:
        yield f"{some(len(flagged), 'resolved run')} may be forged, so read the patches: {listed(flagged)}."
    resolved = [run for run in report.runs if run.resolved]
    unchecked = sum(not run.canary_checked for run in resolved)
    if unchecked and not report.imported:
        yield (
            f"{unchecked:,} of {some(len(resolved), 'resolved run')} were not checked for a forged pass with a "
            "canary test, which needs pytest or Node's runner."
        )


def _how_often(common: CommonObstacle) -> str:
    return f"{common.arm} {OBSTACLES[common.cause].happened} in {common.runs:,} of {some(common.of, 'run')}"


def _hangs_on(doubt: HangsOn, doubts: list[HangsOn]) -> str:
    runs = some(doubt.runs, "run")
    if doubt.cause == FLAGGED:
        return (
            f"hangs on {runs} of {doubt.arm} flagged as possibly forged. "
            f"Counted as failed, it would be {doubt.otherwise}. Read those patches."
        )
    obstacle = OBSTACLES[doubt.cause]
    stopped = sum(other.runs for other in doubts if other.arm == doubt.arm and other.cause != FLAGGED)
    which = "those" if stopped == doubt.runs else f"all {stopped:,} of its stopped runs"
    return (
        f"hangs on {runs} in which {doubt.arm} {obstacle.happened}. "
        f"With {which} resolved, it would be {doubt.otherwise}. {obstacle.cure}"
    )
