"""Advice on comparisons of two arms. It never says more than their verdicts do."""

import math
from collections.abc import Iterator
from enum import IntEnum, auto

from harness.analysis.comparison import Comparison
from harness.analysis.loss import OBSTACLES
from harness.analysis.report import Report
from harness.analysis.sensitivity import FLAGGED
from harness.report.advice import steps
from harness.report.advice.confidence import confidence
from harness.report.document import Advice
from harness.report.numbers import COST_NAMES, level
from harness.report.sentences import NOTHING_RESOLVED, far_fewer_pairs, relative_price, resolves_nothing
from harness.text import listed, some


class Stance(IntEnum):
    """What a comparison lets a reader do. Of two claims on the same arms, the one with the lower stance decides."""

    INCOMPARABLE = auto()
    UNFINISHED = auto()
    IN_DOUBT = auto()
    NOTHING_RESOLVED = auto()
    REFUTED = auto()
    OPEN = auto()
    EXPLORATORY = auto()
    SUPPORTED = auto()


def stance_of(report: Report, comparison: Comparison) -> Stance:
    if comparison.effect is None:
        return Stance.INCOMPARABLE
    if report.interim and comparison.verdict not in ("supported", "refuted"):
        return Stance.UNFINISHED
    if _obstacles(report, comparison) or _has_other_doubts(comparison):
        return Stance.IN_DOUBT
    if resolves_nothing(comparison):
        return Stance.NOTHING_RESOLVED
    by_verdict = {"supported": Stance.SUPPORTED, "refuted": Stance.REFUTED, "inconclusive": Stance.OPEN}
    return by_verdict.get(comparison.verdict, Stance.EXPLORATORY)


def _obstacles(report: Report, comparison: Comparison) -> list[tuple[str, str]]:
    """Return the arm and cause of each limit, crash or stall that keeps a result from being a fair one.

    One that most of an arm's runs met counts even if the verdict would stand, unless that verdict is final.
    """
    doubts = comparison.hangs_on + comparison.direction_hangs_on
    found = [(doubt.arm, doubt.cause) for doubt in doubts if doubt.cause != FLAGGED]
    if comparison.verdict not in ("supported", "refuted") or resolves_nothing(comparison):
        arms = (comparison.baseline, comparison.candidate)
        found += [(each.arm, each.cause) for each in report.conditions.common_obstacles if each.arm in arms]
    return found


def _has_other_doubts(comparison: Comparison) -> bool:
    """Say whether the verdict would differ without flagged passes, files set aside, or second draws."""
    others = {comparison.verdict_as_delivered, comparison.verdict_if_restarts_failed} - {None}
    return bool(comparison.hangs_on or comparison.direction_hangs_on or others - {comparison.verdict})


def deciding(report: Report, comparisons: list[Comparison]) -> list[Comparison]:
    """Return the comparison that decides for each two arms, so that their claims give one piece of advice."""
    by_arms: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in comparisons:
        by_arms.setdefault((comparison.baseline, comparison.candidate), []).append(comparison)
    return [min(found, key=lambda each: stance_of(report, each)) for found in by_arms.values()]


def action(report: Report, comparisons: list[Comparison]) -> str:
    """Say what to do about the comparisons."""
    chosen = deciding(report, comparisons)
    if len(chosen) == 1:
        return _action(report, chosen[0])
    groups: dict[tuple[Stance, str], list[str]] = {}
    for comparison in chosen:
        groups.setdefault((stance_of(report, comparison), comparison.baseline), []).append(
            comparison.candidate
        )
    return " ".join(
        _IN_BRIEF[stance].format(arms=listed(groups[stance, baseline]), baseline=baseline)
        for stance, baseline in sorted(groups, reverse=True)
    )


_IN_BRIEF = {
    Stance.SUPPORTED: "Met the claim against {baseline}: {arms}.",
    Stance.EXPLORATORY: "No verdict against {baseline}, as no claim was fixed beforehand: {arms}.",
    Stance.OPEN: "Still open, which is not a tie with {baseline}: {arms}.",
    Stance.REFUTED: "Missed the claim, so keep {baseline} over: {arms}.",
    Stance.NOTHING_RESOLVED: "Resolved nothing, like {baseline}, so change the model or the tasks: {arms}.",
    Stance.IN_DOUBT: "Do not act until the warnings above are dealt with: {arms}.",
    Stance.UNFINISHED: "Wait for the trial to finish: {arms}.",
    Stance.INCOMPARABLE: "Did other work than {baseline}, so cannot be judged: {arms}.",
}


def _action(report: Report, comparison: Comparison) -> str:
    match stance_of(report, comparison):
        case Stance.INCOMPARABLE:
            return "Do not choose from these totals: the arms did different work."
        case Stance.UNFINISHED:
            return "Decide nothing yet: the trial is unfinished."
        case Stance.IN_DOUBT:
            return _doubt(report, comparison)
        case Stance.NOTHING_RESOLVED:
            return f"Choose neither: {NOTHING_RESOLVED}."
        case Stance.REFUTED:
            return _keep(comparison)
        case Stance.OPEN:
            return _hold(comparison)
        case Stance.EXPLORATORY:
            return _lead(comparison)
        case Stance.SUPPORTED:
            return _switch(comparison)


def _doubt(report: Report, comparison: Comparison) -> str:
    opening = "Do not act on this result yet."
    if obstacles := _obstacles(report, comparison):
        arm, cause = obstacles[0]
        obstacle = OBSTACLES[cause]
        limit = f"the trial's limit on {obstacle.setting}" if obstacle.setting else "a limit of the trial"
        how = obstacle.happened if obstacle.owner == "arm" else f"was cut short by {limit}"
        return f"{opening} In some runs {arm} {how}, so this may not show what it can do."
    return f"{opening} It rests on runs that may not be fair passes: see the warning above."


def _switch(comparison: Comparison) -> str:
    claim = comparison.claim
    assert claim, "only a claim is supported"
    where = " on these very tasks" if claim.scope == "within_tasks" else ""
    arms = f"{comparison.candidate} in place of {comparison.baseline}{where}"
    if claim.max_cost_ratio is None:
        price = relative_price(comparison) or "its cost"
        return f"Use {arms}, if {price} suits you. It met your claim, which set no limit on cost."
    return f"Use {arms}. It met your claim on both quality and {COST_NAMES[claim.cost]}."


def _keep(comparison: Comparison) -> str:
    keep = f"Keep {comparison.baseline}."
    candidate = comparison.candidate
    if comparison.findings["effect"] == "fails":
        how = {"worse": "is worse", "better": "is better, but by less than your claim needs"}
        return f"{keep} {candidate} {how.get(comparison.direction, 'falls short of what your claim needs')}."
    quality = {
        "better": "It does better work, so take it only if you now accept that price.",
        "worse": "It also does worse work.",
        "unclear": "Whether it does better work is not settled.",
    }
    return f"{keep} {candidate} costs more than your claim allows. {quality[comparison.direction]}"


def _hold(comparison: Comparison) -> str:
    candidate = comparison.candidate
    if comparison.findings.get("effect") == "holds":
        return f"Do not switch yet. {candidate} is good enough, but may cost more than your claim allows."
    if comparison.direction == "better":
        return f"Do not switch yet. {candidate} is better, but perhaps by less than your claim needs."
    if comparison.direction == "worse":
        return f"Do not switch yet. {candidate} is worse, and perhaps by more than your claim allows."
    return f"Do not switch yet, and do not read this as a tie. {candidate} could be better or worse."


def _lead(comparison: Comparison) -> str:
    reason = "no claim was fixed before these results were seen"
    if comparison.direction == "unclear":
        return (
            "Neither arm is shown to be better, which is not a tie. If you must choose now, go by cost. "
            f"This is no verdict, as {reason}."
        )
    better = comparison.candidate if comparison.direction == "better" else comparison.baseline
    return f"Lean towards {better} for quality, and weigh its cost. This is no verdict, as {reason}."


def how_sure(report: Report, comparisons: list[Comparison]) -> str:
    chosen = deciding(report, comparisons)
    stances = {stance_of(report, comparison) for comparison in chosen}
    if stances == {Stance.INCOMPARABLE}:
        return "Not at all: one arm's tasks may have been easier."
    if stances == {Stance.UNFINISHED}:
        return "Not yet: short runs finish first, so the figures so far can mislead."
    if len(chosen) > 1:
        alpha = max(comparison.alpha for comparison in chosen)
        return f"What is settled above is at least {level(alpha)} sure. The full report has the ranges."
    if stances == {Stance.IN_DOUBT}:
        return "Not sure: once that is put right, the result could differ."
    return confidence(chosen[0])


def next_steps(report: Report, comparisons: list[Comparison]) -> Iterator[Advice]:
    """Yield the steps for each comparison, with the most pressing first."""
    chosen = sorted(deciding(report, comparisons), key=lambda each: stance_of(report, each))
    for comparison in chosen:
        stance = stance_of(report, comparison)
        if stance != Stance.SUPPORTED or comparison is chosen[0]:
            yield _next_step(report, comparison, stance)
        has_lost = stance == Stance.EXPLORATORY and comparison.direction == "worse"
        if has_lost or (stance == Stance.REFUTED and comparison.direction != "better"):
            yield from steps.why(report, comparison.candidate)


def _next_step(report: Report, comparison: Comparison, stance: Stance) -> Advice:
    match stance:
        case Stance.INCOMPARABLE:
            if not comparison.pairs.attempted:
                return steps.change_and_run(report, "Run both arms on the same tasks.")
            arms = [f"--baseline={comparison.baseline}", f"--candidate={comparison.candidate}"]
            return steps.compare_common_tasks(report, *(arms if len(report.comparisons) == 1 else []))
        case Stance.UNFINISHED:
            return steps.finish(report)
        case Stance.IN_DOUBT:
            if obstacles := _obstacles(report, comparison):
                return steps.remove_obstacle(report, obstacles[0][1])
            return steps.read_runs(report, "Read the patches in doubt.")
        case Stance.NOTHING_RESOLVED:
            return steps.change_and_run(report, "Choose a stronger model or easier tasks.")
        case Stance.REFUTED if comparison.findings["effect"] != "fails":
            return steps.explain_cost(report, comparison.candidate)
        case Stance.REFUTED:
            why = steps.why(report, comparison.candidate)
            return next(why, steps.explain_losses(report, comparison.candidate))
        case Stance.OPEN:
            return _settle(report, comparison)
        case Stance.EXPLORATORY if comparison.claim:
            return steps.extend(report, "new tasks for a verdict")
        case Stance.EXPLORATORY:
            return steps.state_a_claim(report)
        case Stance.SUPPORTED:
            return steps.share(report)


def _settle(report: Report, comparison: Comparison) -> Advice:
    """Return the step that would settle an inconclusive claim."""
    pairs = comparison.pairs
    if comparison.cost_open_because and comparison.findings.get("effect") == "holds":
        return steps.change_and_run(report, "Change the setting that the verdict names.")
    if comparison.claim and comparison.claim.scope == "within_tasks":
        return steps.extend(report, "more repeats")
    if comparison.more_pairs and pairs.gradeable:
        # An extension can be extended again, so it is cheaper to start with the smaller number.
        more = far_fewer_pairs(comparison) or comparison.more_pairs
        tasks = math.ceil(more * pairs.tasks / pairs.gradeable)
        return steps.extend(report, f"about {some(tasks, 'task')}")
    return steps.extend(report)
