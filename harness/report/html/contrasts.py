"""Gathers what the page shows of each comparison of two arms."""

from dataclasses import dataclass

from harness.analysis.comparison import Comparison
from harness.analysis.report import Report
from harness.report.comparison import Fact, facts_of
from harness.report.decision import leading_comparisons
from harness.report.html.charts.gauges import Gauge, gauges_of
from harness.report.html.differences import TextDifference, text_differences
from harness.report.outline import title_of


@dataclass(frozen=True)
class Contrast:
    """A comparison with its charts. One that the report does not lead with is shown folded."""

    id: str
    comparison: Comparison
    title: str
    leads: bool
    gauges: list[Gauge]
    facts: list[Fact]
    texts: list[TextDifference]


def contrasts_of(report: Report) -> list[Contrast]:
    leading = leading_comparisons(report)
    contrasts = []
    for number, comparison in enumerate(report.comparisons, 1):
        facts = list(facts_of(comparison))
        if comparison.claim and len(leading) == 1:
            del facts[0]  # The page's header has just given this claim.
        contrasts.append(
            Contrast(
                id=f"contrast-{number}",
                comparison=comparison,
                title=title_of(comparison),
                leads=comparison in leading,
                gauges=gauges_of(report, comparison),
                facts=facts,
                texts=text_differences(comparison),
            )
        )
    return contrasts
