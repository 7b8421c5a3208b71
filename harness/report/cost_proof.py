"""Sentences about the cap up to which a claim on cost is proven, and about the setting that would close one."""

import math
from collections.abc import Iterator

from harness.analysis.comparison import Comparison
from harness.analysis.report import Report
from harness.analysis.runs import Cost
from harness.report.numbers import COST_FORMS
from harness.text import some


def proven_cap(comparison: Comparison) -> tuple[str, str] | None:
    """Return an arm and the spend per run of it up to which the verdict holds, if it holds only so far."""
    claim = comparison.claim
    cap = comparison.cost_proven_up_to
    if not (claim and cap and _rests_on_cost(comparison)):
        return None
    arm = comparison.candidate if comparison.verdict == "supported" else comparison.baseline
    return arm, _amount(cap, claim.cost)


def cap_sentence(comparison: Comparison) -> str:
    """Return the sentence that a headline ends with if its verdict holds only up to a cap, or else nothing."""
    cap = proven_cap(comparison)
    return " The finding on cost holds as long as no run of {} takes over {}.".format(*cap) if cap else ""


def cure_sentence(comparison: Comparison) -> str:
    """Return the sentence that names the setting which keeps a claim on cost open, or else nothing."""
    because = comparison.cost_open_because
    if because is None or comparison.claim is None:
        return ""
    calls = some(because.count, "call")
    if because.value is not None:
        return (
            f" The cost would be proven with {because.arm}'s runs capped at "
            f"{_amount(because.value, comparison.claim.cost)}, which {some(because.count, 'run')} passed: "
            f"set [budget] {because.setting} below that in a new trial."
        )
    if because.cause == "no_price":
        return f" Nothing prices {calls} of {because.arm}: set [model] price in a new trial."
    if because.cause == "no_usage":
        return (
            f" No call of {because.arm} reported its usage: try [model] stream = false, "
            "and check it with `pairtrial doctor`."
        )
    table = "[faults]" if because.setting == "missing_usage_rate" else "[model]"
    return (
        f" The cost would be settled but for {calls} of {because.arm} with unknown usage, counted at the most "
        f"possible: lower {table} {because.setting} in a new trial."
    )


def unproven_cost_warnings(report: Report) -> Iterator[str]:
    """Yield a warning for each verdict of the jackknife rule that the bound for runaways does not bear out."""
    for comparison in report.comparisons:
        if comparison.cost_proven_up_to == 0 and _rests_on_cost(comparison):
            yield (
                f"The verdict on {comparison.candidate} rests on a cost interval that ignores unseen runaways, as "
                'the trial froze it. With cost_rule = "capped" it would be inconclusive.'
            )


def _rests_on_cost(comparison: Comparison) -> bool:
    if comparison.verdict == "refuted":
        return comparison.findings["effect"] != "fails"
    return comparison.verdict == "supported"


def _amount(cap: float, cost: Cost) -> str:
    """Write a cap to the digits that the report shows. It is rounded down, as a higher one is not proven."""
    magnitude = math.floor(math.log10(cap))
    if cost == "cost_usd":
        step = 10.0 ** min(-2, magnitude - 1)
    else:
        step = max(10.0 ** (magnitude - 2), 1 if cost == "tokens" else 0.01)
    written = COST_FORMS[cost](math.floor(cap / step) * step)
    return f"{written} tokens" if cost == "tokens" else written
