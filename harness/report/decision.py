"""Builds the decision that follows the verdict: what each arm resolved and cost, and what to do about it.

The terminal, Markdown and the page all render this one `Decision`, so they use the same words.
"""

from collections.abc import Iterator
from dataclasses import replace

from harness.analysis.comparison import Comparison
from harness.analysis.ranking.ranking import RankingBasis
from harness.analysis.report import Report
from harness.report.advice import claims, ranked, steps
from harness.report.document import Advice, Decision
from harness.report.notes import SIMULATED, warnings
from harness.report.ranking import has_results
from harness.report.results import chart_of, remarks_on, results_of

_MOST_STEPS = 2
_MOST_ROWS = 10


def decide(report: Report) -> Decision:
    """Return a report's decision."""
    comparisons = leading_comparisons(report)
    basis = report.ranking_basis if has_results(report) else None
    return Decision(
        results=results_of(report, comparisons),
        remarks=list(remarks_on(report, comparisons)),
        chart=chart_of(report),
        advice=list(_advice(report, comparisons, basis)),
    )


def abridged(decision: Decision) -> Decision:
    """Leave out the last rows of a long table, so that the advice stays on the first screen."""
    results = decision.results
    rest = len(results.rows) - _MOST_ROWS
    if rest <= 1:
        return decision
    chart = decision.chart
    dots = [dot for dot in chart.dots if dot.place <= _MOST_ROWS] if chart else []
    return replace(
        decision,
        results=replace(results, rows=results.rows[:_MOST_ROWS]),
        remarks=[f"The full report has the other {rest:,} arms.", *decision.remarks],
        chart=replace(chart, dots=dots) if chart and dots else None,
    )


def leading_comparisons(report: Report) -> list[Comparison]:
    """Return the comparisons that a report opens with: those with claims, and those that the reader asked for.

    A ranking says more than each other arm set against an arbitrary first one, so it takes their place.
    """
    comparisons = report.comparisons
    asked = len(comparisons) == 1 or any(each.baseline != next(iter(report.arms)) for each in comparisons)
    claimed = [each for each in comparisons if each.claim]
    if not has_results(report) or (asked and len(report.arms) > 2 and not claimed):
        return comparisons
    return claimed


def _advice(report: Report, comparisons: list[Comparison], basis: RankingBasis | None) -> Iterator[Advice]:
    if comparisons:
        action = claims.action(report, comparisons)
        sure = claims.how_sure(report, comparisons)
        following = list(claims.next_steps(report, comparisons))
    elif basis:
        action = ranked.action(report, basis)
        sure = ranked.how_sure(report, basis)
        following = [ranked.next_step(report, basis)]
    else:
        action = "Decide nothing from this: one arm gives no verdict."
        sure = "Not at all: there is nothing to compare it with."
        following = [steps.extend(report, "a second arm")]
    yield Advice("What to do", f"If this were not simulated: {action}" if report.simulated else action)
    # An answer that opens with "Not" claims nothing that a warning could take back.
    if not sure.startswith("Not") and any(warning != SIMULATED for warning in warnings(report)):
        sure += " This does not allow for the warnings above."
    yield Advice("How sure", sure)

    if report.interim:
        following = [steps.finish(report)]
    elif retry := list(steps.retry(report)):
        following = retry + [step for step in following if step != steps.share(report)]
    # Two steps that end in the same command are one step.
    distinct = {step.command: step for step in reversed(following)}
    chosen = [step for step in dict.fromkeys(following) if distinct[step.command] == step]
    for number, step in enumerate(chosen[:_MOST_STEPS]):
        yield step._replace(label="Then") if number else step
