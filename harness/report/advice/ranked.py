"""Advice on a ranking of arms. An arm that is not shown to be beaten is not thereby shown to be as good."""

from itertools import combinations

from harness.analysis.ranking.ranking import Rank, RankingBasis
from harness.analysis.report import Report
from harness.analysis.sensitivity import FLAGGED, HangsOn
from harness.report.advice import steps
from harness.report.document import Advice
from harness.report.numbers import level
from harness.report.ranking import by_quality, limited_losers, lost_to, unbeaten
from harness.text import listed


def action(report: Report, basis: RankingBasis) -> str:
    if report.interim:
        return "Decide nothing yet: the trial is unfinished."
    if _resolves_nothing(report):
        return "Choose none: no arm resolves anything, so the model or the tasks need changing."
    left = unbeaten(report, basis)
    choice = _choice(left, basis)
    if stopped := sorted({each.arm for each in report.conditions.common_obstacles}):
        return (
            f"Do not judge {listed(stopped)} yet: half or more of the runs were cut short. "
            f"For the arms as they ran here: {choice}"
        )
    if doubted := sorted({doubt.arm for doubt in _doubts(report, basis)}):
        return (
            f"Do not judge {listed(doubted)} yet: see the warnings above. "
            f"For the arms as they ran here: {choice}"
        )
    beaten = [rank.arm for rank in report.ranking if rank not in left]
    return f"Drop {listed(beaten)}. {choice}" if beaten and len(left) > 1 else choice


def _unordered(left: list[Rank]) -> tuple[str, str] | None:
    """Return the first two arms of which neither is shown to be the better, if there are any."""
    for one, other in combinations(left, 2):
        if one.arm not in other.worse_than and other.arm not in one.worse_than:
            return one.arm, other.arm
    return None


def _doubts(report: Report, basis: RankingBasis) -> list[HangsOn]:
    """Return the runs that may have decided who is beaten: a winner's flagged passes, or a loser's stopped runs."""
    winners = {arm for rank in report.ranking for arm in lost_to(rank, basis)}
    losers = {rank.arm for rank in report.ranking if lost_to(rank, basis)}
    doubts = [doubt for comparison in report.comparisons for doubt in comparison.direction_hangs_on]
    return [doubt for doubt in doubts if doubt.arm in (winners if doubt.cause == FLAGGED else losers)]


def _resolves_nothing(report: Report) -> bool:
    return all(rank.quality.value == 0 for rank in report.ranking)


def _choice(left: list[Rank], basis: RankingBasis) -> str:
    if len(left) == 1:
        outdone = "shown to be worse" if by_quality(basis) else "beaten"
        return f"Use {left[0].arm}: every other arm is {outdone}."
    names = listed([rank.arm for rank in left])
    qualities = {rank.arm: rank.quality.value for rank in left if rank.quality.value is not None}
    costs = {rank.arm: rank.cost.value for rank in left if rank.cost.value is not None}
    same_tasks = len({rank.tasks for rank in left}) == 1
    if not (same_tasks and len(qualities) == len(costs) == len(left)):
        unknown = "" if len(qualities) == len(costs) == len(left) else " Some costs or grades are unknown."
        return f"The choice among {names} is open, which is not a tie.{unknown}"
    cheapest = min(costs, key=lambda arm: (costs[arm], -qualities[arm]))
    best = min(qualities, key=lambda arm: (-qualities[arm], costs[arm]))
    if best == cheapest:
        return f"No winner is proven. If you must choose now, take {best}: none left did better or cost less."
    if any(rank.arm == cheapest and best in rank.worse_than for rank in left):
        return f"Choose among {names} by budget: {cheapest} is cheapest, and {best} is better but costs more."
    return (
        f"No winner is proven. If you must choose now, {cheapest} is the cheapest arm left. {best} did best, "
        "but its lead may be chance."
    )


def how_sure(report: Report, basis: RankingBasis) -> str:
    standard = basis.standard
    margin = f"{standard.margin * 100:.4g} points (tasks in 100)"
    rule = f"another arm is better and no dearer, or cheaper and at most {margin} worse"
    if by_quality(basis):
        rule = "another arm does better"
    sentences = [f"{level(standard.alpha)} sure wherever an arm is called beaten, which means that {rule}."]
    if arms := _unordered(unbeaten(report, basis)):
        sentences.append(f"It is not proven which of {' and '.join(arms)} is better.")
    if limited_losers(report, basis):
        sentences.append("Some beaten arms lost runs to a limit, and might do better without it.")
    if basis.cost_proven_up_to is not None and not by_quality(basis):
        sentences.append("A rare, very costly run could change who beats whom.")
    if report.reuse:
        sentences.append("That assumes that no reused task was chosen for its results.")
    return " ".join(sentences)


def next_step(report: Report, basis: RankingBasis) -> Advice:
    if report.interim:
        return steps.finish(report)
    if obstacles := report.conditions.common_obstacles:
        return steps.remove_obstacle(report, obstacles[0].cause)
    if doubts := _doubts(report, basis):
        if doubts[0].cause == FLAGGED:
            return steps.read_runs(report, "Read the patches in doubt.")
        return steps.remove_obstacle(report, doubts[0].cause)
    if _resolves_nothing(report):
        return steps.change_and_run(report, "Choose a stronger model or easier tasks.")
    if _unordered(unbeaten(report, basis)):
        return steps.extend(report, "more tasks to tell the arms apart")
    return steps.share(report)
