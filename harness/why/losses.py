"""Chooses the arm whose losses are tested, and finds those losses."""

from collections.abc import Sequence

from harness.analysis.report import check_arm
from harness.analysis.runs import RunSummary, summarise
from harness.analysis.stopping.extent import Extent
from harness.errors import BadInput
from harness.ledger.reader import Ledger
from harness.text import listed


def lost_runs(source: Ledger, arm: str | None) -> tuple[str, list[RunSummary]]:
    """Return the arm, and in the frozen order its runs that failed where a rival's run was resolved."""
    protocol = source.protocol
    if protocol.imported:
        raise BadInput(f"{source.folder}: holds imported results, which cannot be run again.")
    if protocol.why:
        raise BadInput(
            f"{source.folder}: holds the experiments of `why`. Name the trial that they are about."
        )
    if not source.closed:
        raise BadInput(f"{source.folder}: is not finished. Finish it first (`pairtrial run`).")
    check_arm(arm, list(protocol.arms), "--arm")
    extent = Extent.of(source)
    runs = [run for run in summarise(source) if run.finished and extent.includes(run.key)]
    losses = {name: _lost_by(name, rivals_of(source, name), runs) for name in protocol.arms}
    arm = arm or _only_loser(source, [name for name, lost in losses.items() if lost])
    if not losses[arm]:
        raise BadInput(f"{source.folder}: {arm} lost no pair, so there is nothing to test.")
    places = {task.id: place for place, task in enumerate(protocol.tasks)}
    return arm, sorted(losses[arm], key=lambda run: (places[run.key.task], run.key.repeat))


def rivals_of(source: Ledger, arm: str) -> list[str]:
    """Return the arms that this one was claimed to beat, or else all the others."""
    baselines = [claim.baseline for claim in source.protocol.claims if claim.candidate == arm]
    return baselines or [name for name in source.protocol.arms if name != arm]


def _lost_by(arm: str, rivals: Sequence[str], runs: Sequence[RunSummary]) -> list[RunSummary]:
    """In a trial of one arm, every run that failed is a loss."""
    solved = {(run.key.task, run.key.repeat) for run in runs if run.key.arm in rivals and run.resolved}
    failed = [run for run in runs if run.key.arm == arm and run.resolved is False]
    return [run for run in failed if not rivals or (run.key.task, run.key.repeat) in solved]


def _only_loser(source: Ledger, losers: list[str]) -> str:
    """Return the arm that was meant: the one candidate that lost a pair, or else the one team or arm that did."""
    if not losers:
        raise BadInput(f"{source.folder}: no arm lost a pair, so there is nothing to test.")
    protocol = source.protocol
    candidates = [name for name in losers if any(claim.candidate == name for claim in protocol.claims)]
    teams = [name for name in losers if protocol.arms[name].policy != "solo"]
    choices = candidates or teams or losers
    if len(choices) > 1:
        raise BadInput(f"{source.folder}: {listed(choices)} all lost pairs. Choose one with --arm NAME.")
    return choices[0]
