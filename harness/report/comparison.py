"""The lines that set out one comparison. Every figure stands with its denominator."""

from collections.abc import Iterator

from harness.analysis.best_of_k import BestOfK
from harness.analysis.comparison import Comparison
from harness.analysis.cost import Ratio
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
from harness.report.sentences import claim_sentence, gain, setting
from harness.text import some

Fact = tuple[str, str]

# A sequence has none: a p-value read where the results chose to stop would be too small.
_TESTS = {"sign": "exact sign test", "sign_flip": "sign-flip test"}


def facts_of(comparison: Comparison) -> Iterator[Fact]:
    if comparison.claim:
        yield "claim", claim_sentence(comparison.claim)
    elif comparison.effect:
        yield "claim", "none was frozen, so there is no verdict"
    if comparison.differences:
        yield "arms differ", "; ".join(_differences(comparison))
    if comparison.effect is None:
        return
    yield from _pairs(comparison, comparison.effect)
    if comparison.pairs.tasks:
        yield from _effect(comparison, comparison.effect)
    for cost, ratio in comparison.ratios.items():
        if (
            recorded(ratio.baseline)
            or recorded(ratio.candidate)
            or (comparison.claim and comparison.claim.cost == cost)
        ):
            yield from _ratio(comparison, cost, ratio)
    if comparison.best_of_k:
        yield from _best_of_k(comparison, comparison.best_of_k)


def _differences(comparison: Comparison) -> Iterator[str]:
    for difference in comparison.differences:
        name, baseline, candidate = difference.setting, difference.baseline, difference.candidate
        if name.startswith("prompts.") or name == "source_digest":
            yield f"{name} differs"
        else:
            yield (
                f"{name} = {setting(candidate)}"
                if baseline is None
                else f"{name} {setting(baseline)} → {setting(candidate)}"
            )


def _pairs(comparison: Comparison, effect: Effect) -> Iterator[Fact]:
    pairs = comparison.pairs
    ungraded = f", {pairs.ungraded:,} of them with a grade missing" if pairs.ungraded else ""
    yield (
        "pairs",
        f"{pairs.attempted:,} attempted, {pairs.gradeable:,} gradeable{ungraded}; {some(pairs.tasks, 'task')}",
    )
    graded = pairs.gradeable - pairs.ungraded
    if graded > (pairs.neither if effect.metric == "score" else 0):
        yield (
            "resolved by",
            f"both {pairs.both:,}, neither {pairs.neither:,}, only {comparison.baseline} {pairs.baseline_only:,}, "
            f"only {comparison.candidate} {pairs.candidate_only:,}",
        )


def _effect(comparison: Comparison, effect: Effect) -> Iterator[Fact]:
    metric = "mean score" if effect.metric == "score" else "resolved"
    if effect.bound:
        yield (
            "effect",
            f"unknown; bound: {gain(effect)}  ({metric}; {some(effect.missing_grades, 'grade')} missing)",
        )
    else:
        means = f"{maybe(effect.candidate, percent)} against {maybe(effect.baseline, percent)}"
        yield "effect", f"{gain(effect)}  ({metric}: {means}; {some(comparison.pairs.tasks, 'task')})"

    def inference(found: Inference, test: str | None) -> str:
        kind = "confidence sequence" if effect.method == "sequence" else "interval"
        cases = ", worst case to best" if effect.bound else ""
        tested = f"; {test} {p_value(found.p)}" if test and found.p is not None else ""
        return f"{level(comparison.alpha)} {kind} {span(found.low, found.high, points)}{cases}{tested}"

    across, test = effect.across_tasks, _TESTS.get(effect.method)
    yield "", "across tasks: " * bool(effect.within_tasks) + inference(across, test)
    if test and across.p is not None and across.p < comparison.alpha and across.low <= 0 <= across.high:
        yield "", "the interval holds zero though p is small, as it allows for unseen tasks unlike these"
    if effect.within_tasks:
        yield "", f"within tasks: {inference(effect.within_tasks, 'permutation test')}"
    if comparison.p_holm is not None:
        yield "", f"with Holm's correction for the trial's several claims, {p_value(comparison.p_holm)}"


def _ratio(comparison: Comparison, cost: Cost, ratio: Ratio) -> Iterator[Fact]:
    form, pairs = COST_FORMS[cost], some(ratio.pairs, "attempted pair")
    sums = f"({tally(ratio.candidate, form)} over {tally(ratio.baseline, form)}; {pairs})"
    yield COST_NAMES[cost], f"{maybe(ratio.value, times)}  {sums}"
    details = []
    if ratio.bound:
        details.append(f"bound: {span(ratio.bound.low, ratio.bound.high, times)}")
    claimed = (
        comparison.claim and comparison.claim.cost == cost and comparison.claim.max_cost_ratio is not None
    )
    if ratio.interval or (claimed and ratio.any_case.low):
        cases = "" if ratio.interval else ", best case to worst"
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
    if best.selected is None:
        chosen = "there is no selector, as no task has a visible test"
    else:
        tasks = f"{best.tasks_with_selector:,} of {some(best.tasks, 'task')} have one"
        chosen = f"{percent(best.selected)}, choosing by the visible test ({tasks})"
    yield f"best of {best.k}", f"{comparison.baseline} given {best.k} attempts: {chosen}"
    short = f"; matching the spend would take {best.matched_k} repeats" if best.k < best.matched_k else ""
    yield "", f"oracle {percent(best.oracle)}, an upper bound that chooses by the hidden tests{short}"
