"""The sentences that state a verdict and a claim, which every rendering shares.

They are plain text and may hold names from tasks, models and imported tables, so a renderer must escape them.
"""

from collections.abc import Iterator

from harness.analysis.comparison import Comparison
from harness.analysis.effect import Effect
from harness.analysis.report import Report
from harness.analysis.stopping.schedule import PlannedLook
from harness.analysis.verdict import in_scope
from harness.config.tables import Claim
from harness.report.cost_proof import cap_sentence, cure_sentence
from harness.report.doubts import caveat
from harness.report.numbers import (
    COST_NAMES,
    points,
    times,
)
from harness.text import clipped, some

NOTHING_RESOLVED = "neither arm resolves anything, so the model or the tasks need changing"


def resolves_nothing(comparison: Comparison) -> bool:
    """Returns whether both arms are known to have earned nothing at all on the grade that is compared."""
    effect = comparison.effect
    return effect is not None and effect.baseline == effect.candidate == 0


def headline(report: Report, comparison: Comparison) -> str:
    """States a comparison's verdict in a sentence that starts with the verdict's own word."""
    opening = caveat(report, [comparison.baseline, comparison.candidate])
    if comparison.effect is None:
        sentence = f"cannot compare: {comparison.refusal}."
        if comparison.pairs.attempted:
            sentence += (
                f" Use --common-tasks for the {some(comparison.pairs.attempted, 'pair')} that both ran."
            )
    elif comparison.claim is None or comparison.verdict == "exploratory":
        sentence = f"exploratory: {opening}{_exploratory_result(comparison, comparison.effect)}"
    elif not comparison.findings:
        sentence = f"inconclusive: {opening}{_unfinished(comparison, comparison.claim)}"
    else:
        if comparison.hangs_on and comparison.verdict != "inconclusive":
            opening = f"but in doubt, as {opening}" if opening else "but in doubt; "
        sentence = (
            f"{comparison.verdict}: {opening}{_claim_result(comparison, comparison.claim, comparison.effect)}"
        )
        sentence += (
            cure_sentence(comparison) if comparison.verdict == "inconclusive" else cap_sentence(comparison)
        )
    if not report.simulated:
        return sentence
    first, stop, rest = sentence.partition(". ")  # The label stays beside the verdict, however much follows.
    return f"{first}. (Simulated.) {rest}" if stop else f"{sentence} (Simulated.)"


def short_headline(report: Report, comparison: Comparison) -> str:
    """States the verdict on one of many claims, without the forecast that an open one otherwise has."""
    claim = comparison.claim
    if claim is None or comparison.verdict != "inconclusive":
        return headline(report, comparison)
    opening = caveat(report, [comparison.baseline, comparison.candidate])
    return f"inconclusive: {opening}whether {claim_sentence(claim)}.{' (Simulated.)' if report.simulated else ''}"


def _unfinished(comparison: Comparison, claim: Claim) -> str:
    """Says why a claim of an unfinished trial has no verdict yet."""
    if not claim.has_planned_looks:
        return "the trial is unfinished, and the pairs that finish first are the short ones."
    if comparison.look is None:
        return "the trial is unfinished, and has not reached its first planned look."
    return f"the trial is unfinished. These figures are from {look_name(comparison.look)}."


def look_name(look: PlannedLook) -> str:
    return f"look {look.number} of {look.looks}, after {look.tasks:,} of {some(look.planned_tasks, 'task')}"


def _exploratory_result(comparison: Comparison, effect: Effect) -> str:
    """Says what was observed in a comparison that has no claim."""
    if not comparison.pairs.tasks:
        return f"{comparison.candidate} and {comparison.baseline} have no gradeable pair."
    if comparison.direction == "unclear":
        relation = (
            f"it is unclear whether {comparison.candidate} is better or worse than {comparison.baseline}"
        )
    else:
        relation = f"{comparison.candidate} did {comparison.direction} than {comparison.baseline}"
    figures = f"{gain(effect)} on {some(comparison.pairs.tasks, 'task')}"
    if comparison.left_out:
        figures += " that both ran"
    if price := relative_price(comparison):
        figures += f", for {price}"
    return f"{relation} ({figures})."


def relative_price(comparison: Comparison) -> str | None:
    """Writes the candidate's spend as a multiple of the baseline's, in dollars if those are known."""
    for cost in ("cost_usd", "tokens"):
        if (ratio := comparison.ratios[cost].value) is not None:
            return f"{times(ratio)} the {COST_NAMES[cost]}"
    return None


def far_fewer_pairs(comparison: Comparison) -> int | None:
    """Returns the further pairs that give an even chance of a verdict, if a likely one takes twice as many."""
    even = comparison.more_pairs_for_even_chance
    return even if even and 2 * even <= (comparison.more_pairs or 0) else None


def _claim_result(comparison: Comparison, claim: Claim, effect: Effect) -> str:
    """Says why a claim is supported, refuted or still open."""
    cost_unknown = "cost" in comparison.findings and comparison.ratios[claim.cost].value is None
    has_unknowns = bool(effect.missing_grades) or cost_unknown
    if comparison.verdict == "supported":
        qualifier = ", even in the worst case" if has_unknowns else ""
        return f"{claim_sentence(claim)}{qualifier}."
    if comparison.verdict == "refuted":
        qualifier = ", even in the best case" if has_unknowns else ""
        shortfalls = ", and ".join(_shortfalls(comparison, claim, effect))
        quality = "" if comparison.findings["effect"] == "fails" else _quality(comparison, effect)
        return f"{comparison.candidate} {shortfalls}{qualifier}.{quality}"

    if resolves_nothing(comparison):
        return f"{NOTHING_RESOLVED}."
    doubt = _open_question(comparison, claim)
    if (look := comparison.look) and look.gave_up:
        doubt = (
            f"the trial gave up on the claim after {look.tasks:,} of {look.planned_tasks:,} tasks, as the chance "
            f"of a verdict from the rest had fallen below {claim.give_up_below * 100:g}%. Its {doubt}"
        )
    if comparison.leans:
        doubt += f". It leans towards being {comparison.leans}"
    if comparison.more_pairs:
        fewer = far_fewer_pairs(comparison)
        even = f", and {fewer:,} give about an even chance of that" if fewer else ""
        more = some(comparison.more_pairs, "more pair")
        return f"{doubt}. About {more} like these would probably settle it{even}."
    if has_unknowns:
        return f"{doubt}. Some grades or costs are unknown, and the verdict must hold whatever they were."
    if in_scope(effect, claim) is None:
        return f"{doubt}. A claim within tasks needs three repeats of each."
    return f"{doubt}. These pairs do not show how many more would settle it."


def _quality(comparison: Comparison, effect: Effect) -> str:
    """Returns the sentence that gives the quality beside a verdict on cost, or nothing if that is unknown."""
    pairs = comparison.pairs
    if effect.estimate is None:
        return ""
    if effect.metric == "score":
        return f" Its score stands at {gain(effect)}."
    resolved = f"{pairs.both + pairs.candidate_only:,} of {pairs.gradeable:,}"
    return f" It resolved {resolved}, and {comparison.baseline} {pairs.both + pairs.baseline_only:,}."


def _shortfalls(comparison: Comparison, claim: Claim, effect: Effect) -> Iterator[str]:
    """Yields a clause for each part of a refuted claim that fails."""
    if comparison.findings["effect"] == "fails":
        margin = points(claim.min_effect).removesuffix(".0")
        yield f"stands at {gain(effect)} against {comparison.baseline}, short of the {margin} claimed"
    if comparison.findings.get("cost") == "fails":
        ratio = comparison.ratios[claim.cost]
        spent = f"at least {times(ratio.any_case.low)}" if ratio.value is None else times(ratio.value)
        limit = f"over the {claim.max_cost_ratio:g}× claimed"
        yield f"takes {spent} the {COST_NAMES[claim.cost]} of {comparison.baseline}, {limit}"


def _open_question(comparison: Comparison, claim: Claim) -> str:
    """Says which part of an inconclusive claim the pairs cannot settle."""
    if comparison.findings["effect"] == "holds":
        pairs = some(comparison.ratios[claim.cost].pairs, "pair")
        limit = _within_cost(claim)
        return f"{comparison.candidate} is as good as claimed, but {pairs} cannot tell if that is {limit}"
    return f"{some(comparison.pairs.gradeable, 'pair')} cannot tell whether {claim_sentence(claim)}"


def gain(effect: Effect) -> str:
    """Writes the candidate's lead in points, or its bounds if some grades are missing."""
    if effect.bound:
        return f"between {points(effect.bound.low)} and {points(effect.bound.high)} points"
    return "unknown" if effect.estimate is None else f"{points(effect.estimate)} points"


def claim_sentence(claim: Claim) -> str:
    """States a frozen claim in words, without a final full stop."""
    margin = f"{abs(claim.min_effect) * 100:.4g} points"
    if claim.min_effect > 0:
        quality = f"beats {claim.baseline} by at least {margin}"
    elif claim.min_effect < 0:
        quality = f"is at most {margin} worse than {claim.baseline}"
    else:
        quality = f"is no worse than {claim.baseline}"
    score = " in score" if claim.metric == "score" else ""
    scope = " on these tasks" if claim.scope == "within_tasks" else ""
    cost = f", {_within_cost(claim)}" if claim.max_cost_ratio is not None else ""
    return f"{claim.candidate} {quality}{score}{scope}{cost}"


def _within_cost(claim: Claim) -> str:
    return f"for at most {claim.max_cost_ratio:g}× the {COST_NAMES[claim.cost]}"


def setting(value: object) -> str:
    """Writes the value of a setting briefly, much as a trial file would."""
    if value is None:
        return "unset"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return f"[{', '.join(map(setting, value))}]"
    return clipped(str(value), 60)
