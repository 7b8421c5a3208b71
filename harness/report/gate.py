"""Decides whether a report meets `--require`, and says why."""

import math
from collections.abc import Iterator
from typing import Literal

from harness.analysis.comparison import Comparison
from harness.analysis.report import Report
from harness.analysis.verdict import in_scope
from harness.config.tables import Claim
from harness.errors import CheckFailed
from harness.report.numbers import COST_NAMES, level, times
from harness.report.sentences import NOTHING_RESOLVED, headline, resolves_nothing
from harness.text import printable, some

Requirement = Literal["supported", "not-refuted"]


def check(report: Report, required: Requirement) -> list[str]:
    """Raise CheckFailed unless the report meets the requirement, and return the lines that go with a pass."""
    if report.experiments:
        raise CheckFailed(f"--require {required}: the experiments of `why` give no verdict on a claim.")
    if not report.comparisons:
        raise CheckFailed(f"--require {required}: the trial has only one arm, so it has no verdict.")
    claimed = [comparison for comparison in report.comparisons if comparison.claim]
    for comparison in claimed or report.comparisons:
        if required == "supported":
            failure = None if comparison.verdict == "supported" else headline(report, comparison)
        else:
            failure = _why_not_clear(report, comparison)
        if failure:
            raise CheckFailed(f"--require {required} is not met. {printable(failure)}")
    doubts = [printable(line) for comparison in claimed for line in _doubts(comparison, required)]
    if required == "supported":
        return doubts
    lines = [line for comparison in claimed for line in _not_ruled_out(comparison)]
    return [
        f"--require {required} is met.{' (Simulated.)' if report.simulated else ''}",
        *map(printable, lines),
        *doubts,
    ]


def _why_not_clear(report: Report, comparison: Comparison) -> str | None:
    """Say why a comparison fails "not-refuted". It must not pass merely because nothing could be refuted."""
    claim = comparison.claim
    if comparison.verdict in ("refuted", "cannot_compare"):
        return headline(report, comparison)
    if claim is None or comparison.verdict == "exploratory":
        return (
            f"{headline(report, comparison)} Only a frozen [claim] says what counts as a regression, "
            "and none applies to this comparison."
        )
    if report.interim:
        return (
            f"The trial is unfinished, with {some(report.pending_runs, 'run')} pending and "
            f"{report.pending_grades:,} not yet graded. Run it again to go on."
        )
    if report.conditions.unsealed:
        return "The ledger has no closing seal, so it may be unfinished. `pairtrial judge` closes it."
    return _why_incomparable(comparison, claim) if comparison.findings else headline(report, comparison)


def _why_incomparable(comparison: Comparison, claim: Claim) -> str | None:
    arms = f"{comparison.candidate} and {comparison.baseline}"
    effect = comparison.effect
    assert effect, "only a refused comparison has none"
    mend_grades = "`run --retry` takes up runs that the endpoint failed, and `judge --again` grades anew."
    if comparison.pairs.gradeable == comparison.pairs.ungraded:
        return f"{arms} have no pair with both grades. {mend_grades}"
    if in_scope(effect, claim) is None:
        return f"{arms} cannot be compared within tasks, which needs three repeats of each."
    ratio = comparison.ratios[claim.cost]
    name = COST_NAMES[claim.cost]
    cost_unknown = claim.max_cost_ratio is not None and ratio.value is None
    if cost_unknown and comparison.findings["cost"] != "holds" and ratio.bound is None:
        return f"{arms} cannot be compared in {name}, as the ratio is unknown and has no bound."
    if comparison.verdict_at_worst == "refuted":
        unknowns = [some(effect.missing_grades, "missing grade")] if effect.missing_grades else []
        unknowns += [f"the unknown {name}"] if cost_unknown else []
        return (
            f"{' and '.join(unknowns).capitalize()} may hide a regression: at worst, the claim on "
            f"{comparison.candidate} is refuted. {mend_grades if effect.missing_grades else ''}"
        ).strip()
    return None


def _not_ruled_out(comparison: Comparison) -> Iterator[str]:
    """Yield the worst regression that a comparison's intervals leave open."""
    claim = comparison.claim
    gain = in_scope(comparison.effect, claim) if comparison.effect else None
    assert claim and gain, "the gate fails without them"
    basis = f"{level(comparison.alpha)} confidence, {some(comparison.pairs.tasks, 'task')}"
    if gain.low < 0:
        loss = f"{-gain.low * 100:.1f} points worse than {comparison.baseline}"
        yield f"Not ruled out: {comparison.candidate} may be up to {loss} ({basis})."
    else:
        yield f"Ruled out: that {comparison.candidate} is any worse than {comparison.baseline} ({basis})."
    if claim.max_cost_ratio is not None:
        highest = comparison.ratios[claim.cost].any_case.high
        spend = f"the {COST_NAMES[claim.cost]} of {comparison.baseline}"
        amount = f"any multiple of {spend}"
        if math.isfinite(highest):
            amount = f"up to {times(highest)} {spend}, or more through runaways dearer than any run seen"
        yield f"Not ruled out: {comparison.candidate} may take {amount}."
    if comparison.verdict == "inconclusive":
        yield (
            f"The gate asks only that the claim on {comparison.candidate} is not refuted. "
            "The report's advice is on showing that it holds."
        )


def _doubts(comparison: Comparison, required: Requirement) -> Iterator[str]:
    """Yield the reasons why a pass may mean less than it seems to."""
    if resolves_nothing(comparison):
        yield f"The pass says nothing of quality: {NOTHING_RESOLVED}."
    for doubt in comparison.hangs_on:
        if required == "supported" or doubt.otherwise == "refuted":
            yield (
                f"The pass hangs on {some(doubt.runs, 'run')} of {doubt.arm} ({doubt.cause}), without which the "
                f"claim would be {doubt.otherwise}. See the report's warnings."
            )
