"""The labelled lines that describe one comparison. Every figure is given with its denominator."""

import re
from collections.abc import Iterator

from harness.analysis.best_of_k import BestOfK
from harness.analysis.comparison import Comparison
from harness.analysis.cost.ratio import Ratio
from harness.analysis.effect import Effect, Inference
from harness.analysis.runs import Cost
from harness.report.numbers import (
    COST_FORMS,
    COST_NAMES,
    level,
    maybe,
    p_value,
    percent,
    points,
    recorded,
    span,
    tally,
    times,
)
from harness.report.sentences import claim_sentence, gain, look_name, setting
from harness.text import contrasted, some

Fact = tuple[str, str]
"""A label and its text. An empty label continues the line above."""

# A confidence sequence has no test, because a p-value is too small if the results decided when to stop.
_TESTS = {"sign": "exact sign test", "sign_flip": "sign-flip test"}


def facts_of(comparison: Comparison) -> Iterator[Fact]:
    """Yields the claim, the differences between the arms, the pairs, the effect and the costs, in that order."""
    claim = comparison.claim
    if claim:
        yield "claim", claim_sentence(claim)
    elif comparison.effect:
        yield "claim", "none was frozen, so there is no verdict"
    if comparison.differences:
        yield "arms differ", "; ".join(_differences(comparison))
    if comparison.effect is None:
        return
    if comparison.look and comparison.look.looks > 1:
        yield "read at", f"{look_name(comparison.look)}; the intervals allow for every look"
    yield from _pairs(comparison, comparison.effect)
    if comparison.pairs.tasks:
        yield from _effect(comparison, comparison.effect)
    for cost, ratio in comparison.ratios.items():
        claimed = claim is not None and claim.cost == cost
        if claimed or recorded(ratio.baseline) or recorded(ratio.candidate):
            yield from _ratio(comparison, cost, ratio)
    if comparison.best_of_k:
        yield from _best_of_k(comparison, comparison.best_of_k)


def _differences(comparison: Comparison) -> Iterator[str]:
    for difference in comparison.differences:
        name = difference.setting
        values = (difference.baseline, difference.candidate)
        if name.startswith("source_modules.") or name == "source_digest":
            yield f"{name} differs"
        elif name.startswith("prompts.") and None in values:
            yield f"{name} is {'added' if difference.candidate else 'removed'}"
        elif name.startswith("files.") and _is_digest(difference.baseline or difference.candidate):
            if difference.baseline and difference.candidate:
                yield f"{name} differs"
            else:
                yield f"{name} is {'added' if difference.candidate else 'removed'}"
        elif difference.baseline is None:
            yield f"{name} = {setting(difference.candidate)}"
        elif None not in values and any(_is_cut(value) for value in values):
            yield f"{name} {contrasted(*map(_as_text, values))}"
        else:
            yield f"{name} {setting(difference.baseline)} → {setting(difference.candidate)}"


def _as_text(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _is_cut(value: object) -> bool:
    """Returns whether `setting` would leave out part of a value, which may be the part that differs."""
    if isinstance(value, list):
        return any(map(_is_cut, value))
    return isinstance(value, str) and setting(value) != value


def _is_digest(value: object) -> bool:
    """Tells the digest of a laid file from the value of a policy's own setting named `files`."""
    return re.fullmatch("[0-9a-f]{64}", str(value)) is not None


def _pairs(comparison: Comparison, effect: Effect) -> Iterator[Fact]:
    pairs = comparison.pairs
    ungraded = f", {pairs.ungraded:,} of them with a grade missing" if pairs.ungraded else ""
    yield (
        "pairs",
        f"{pairs.attempted:,} attempted, {pairs.gradeable:,} gradeable{ungraded}; {some(pairs.tasks, 'task')}",
    )
    graded = pairs.gradeable - pairs.ungraded
    # If the arms are compared by score and nothing was resolved, these counts would add nothing.
    informative = graded > pairs.neither if effect.metric == "score" else graded > 0
    if informative:
        yield (
            "resolved by",
            f"both {pairs.both:,}, neither {pairs.neither:,}, only {comparison.baseline} {pairs.baseline_only:,}, "
            f"only {comparison.candidate} {pairs.candidate_only:,}",
        )


def _effect(comparison: Comparison, effect: Effect) -> Iterator[Fact]:
    metric = "mean score" if effect.metric == "score" else "resolved"
    if effect.bound:
        missing = some(effect.missing_grades, "grade")
        yield "effect", f"unknown; bound: {gain(effect)}  ({metric}; {missing} missing)"
    else:
        means = f"{maybe(effect.candidate, percent)} against {maybe(effect.baseline, percent)}"
        yield "effect", f"{gain(effect)}  ({metric}: {means}; {some(comparison.pairs.tasks, 'task')})"

    def describe(inference: Inference, test: str | None) -> str:
        kind = "confidence sequence" if effect.method == "sequence" else "interval"
        text = f"{level(comparison.alpha)} {kind} {span(inference.low, inference.high, points)}"
        if effect.bound:
            text += ", worst case to best"
        if test and inference.p is not None:
            text += f"; {test} {p_value(inference.p)}"
        return text

    across = effect.across_tasks
    test = _TESTS.get(effect.method)
    scope = "across tasks: " if effect.within_tasks else ""
    yield "", scope + describe(across, test)
    significant = across.p is not None and across.p < comparison.alpha
    if test and significant and across.low <= 0 <= across.high:
        yield "", "the interval holds zero though p is small, as it allows for unseen tasks unlike these"
    if effect.within_tasks:
        yield "", f"within tasks: {describe(effect.within_tasks, 'permutation test')}"
    if comparison.p_holm is not None:
        yield "", f"with Holm's correction for the trial's several claims, {p_value(comparison.p_holm)}"


def _ratio(comparison: Comparison, cost: Cost, ratio: Ratio) -> Iterator[Fact]:
    """Yields the candidate's cost over the baseline's, and then its bound and interval where they exist."""
    form = COST_FORMS[cost]
    pairs = some(ratio.pairs, "attempted pair")
    if cost == "wall_seconds" and not comparison.started_together:
        yield COST_NAMES[cost], "withheld, because reused runs did not start together with the other arm's"
        return
    sums = f"({tally(ratio.candidate, form)} over {tally(ratio.baseline, form)}; {pairs})"
    yield COST_NAMES[cost], f"{maybe(ratio.value, times)}  {sums}"
    details = []
    if ratio.bound:
        details.append(f"bound: {span(ratio.bound.low, ratio.bound.high, times)}")
    claimed = (
        comparison.claim and comparison.claim.cost == cost and comparison.claim.max_cost_ratio is not None
    )
    if ratio.interval or (claimed and ratio.any_case.low):
        cases = ", best case to worst" if ratio.value is None else ""
        if claimed and comparison.claim and comparison.claim.cost_rule == "capped":
            cases += ", allowing for a runaway like the dearest run"
        details.append(
            f"{level(comparison.alpha)} interval {span(ratio.any_case.low, ratio.any_case.high, times)}{cases}"
        )
    elif claimed and ratio.value is not None:
        details.append("too few tasks for an interval")
    if ratio.without_sub_agents is not None:
        details.append(f"it would read {times(ratio.without_sub_agents)} if the workers were forgotten")
    if details:
        yield "", "; ".join(details)


def _best_of_k(comparison: Comparison, best: BestOfK) -> Iterator[Fact]:
    """Yields what the baseline would achieve if it spent the candidate's budget on more attempts."""
    if best.selected is None:
        chosen = "there is no selector, as no task has a visible test"
    else:
        tasks = f"{best.tasks_with_selector:,} of {some(best.tasks, 'task')} have one"
        chosen = f"{percent(best.selected)}, choosing by the visible test ({tasks})"
    yield f"best of {best.k}", f"{comparison.baseline} given {best.k} attempts: {chosen}"
    short = f"; matching the spend would take {best.matched_k} repeats" if best.k < best.matched_k else ""
    yield "", f"oracle {percent(best.oracle)}, an upper bound that chooses by the hidden tests{short}"
