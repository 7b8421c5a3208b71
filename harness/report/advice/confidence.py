"""Says how sure a comparison is, in words that need no statistics. The figures are those that the verdict read."""

import math

from harness.analysis.comparison import Comparison
from harness.analysis.effect import Inference
from harness.analysis.verdict import in_scope
from harness.config.tables import Claim
from harness.report.cost_proof import proven_cap
from harness.report.numbers import COST_NAMES, level, span, times
from harness.stats.ratios import FEWEST_TASKS_TO_STOP


def confidence(comparison: Comparison) -> str:
    """Give the range in which the true gap lies, and then that of the cost if the claim limits it."""
    claim = comparison.claim if comparison.verdict != "exploratory" else None
    effect = comparison.effect
    assert effect, "only a refused comparison has none"
    gap = in_scope(effect, claim)
    if not comparison.pairs.tasks:
        return "Not at all: no task has been graded for both arms."
    if gap is None:
        return "Not at all: a claim within tasks needs three repeats of each."
    tasks = "these very tasks" if claim and claim.scope == "within_tasks" else "tasks like these"
    point = "1% of the full score" if effect.metric == "score" else "1 task in 100"
    sentences = [
        f"{level(comparison.alpha)} sure that, on {tasks}, {comparison.candidate} is {_range(gap)} than "
        f"{comparison.baseline} (a point is {point})."
    ]
    if effect.missing_grades:
        sentences.append("That holds whatever the missing grades were.")
    if claim:
        sentences.append(f"Your claim {_bar(claim)}.")
        if claim.max_cost_ratio is not None:
            sentences.append(_cost(comparison, claim))
    if cap := proven_cap(comparison):
        arm, amount = cap
        sentences.append(f"Rare runs of {arm} over {amount}, if it has any, could change that.")
    return " ".join(sentences)


def _range(gap: Inference) -> str:
    low = f"{abs(gap.low) * 100:.1f}"
    high = f"{abs(gap.high) * 100:.1f}"
    if gap.low >= 0:
        return f"{low} to {high} points better"
    if gap.high <= 0:
        return f"{high} to {low} points worse"
    return f"anywhere from {low} points worse to {high} points better"


def _bar(claim: Claim) -> str:
    margin = f"{abs(claim.min_effect) * 100:.4g}"
    if claim.min_effect > 0:
        return f"needs at least {margin} points better"
    return f"allows at most {margin} points worse" if claim.min_effect else "needs it to be no worse"


def _cost(comparison: Comparison, claim: Claim) -> str:
    ratio = comparison.ratios[claim.cost].any_case
    name = COST_NAMES[claim.cost]
    allowed = f"your claim allows {claim.max_cost_ratio:g}×"
    if not ratio.low and math.isinf(ratio.high):
        if comparison.ratios[claim.cost].value and comparison.pairs.tasks < FEWEST_TASKS_TO_STOP:
            return f"These tasks are too few to put a limit on its {name}; {allowed}."
        return f"These runs put no limit on its {name}; {allowed}."
    amount = f"at least {times(ratio.low)}" if math.isinf(ratio.high) else span(ratio.low, ratio.high, times)
    return f"{comparison.candidate} takes {amount} the {name} of {comparison.baseline}; {allowed}."
