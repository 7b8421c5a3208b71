"""Chooses what the charts measure, and whether arms may be drawn together at all."""

from harness.analysis.report import Report
from harness.analysis.runs import Cost, Metric
from harness.report import numbers

_UNITS: dict[Cost, str] = {"tokens": "{}", "cost_usd": "${}", "wall_seconds": "{} s"}


def metric_of(report: Report) -> Metric:
    """Returns the grade on which the report compares its arms."""
    for comparison in report.comparisons:
        if comparison.effect:
            return comparison.effect.metric
    return "resolved"


def cost_to_draw(report: Report) -> Cost | None:
    """Chooses between dollars and tokens, and returns None if neither was recorded.

    Dollars are drawn if a claim is about them, or if there is no claim and every arm's dollars are known.
    Otherwise tokens are preferred.
    """
    arms = report.arms.values()
    claims = [comparison.claim for comparison in report.comparisons if comparison.claim]
    if any(claim.cost == "cost_usd" for claim in claims):
        return "cost_usd"
    prefer_dollars = not claims and all(arm.cost_usd.total for arm in arms)
    if not prefer_dollars and any(numbers.recorded(arm.tokens) for arm in arms):
        return "tokens"
    return "cost_usd" if any(numbers.recorded(arm.cost_usd) for arm in arms) else None


def same_work(report: Report) -> bool:
    """Returns whether all arms ran the same work. If they did not, a chart would invite a false comparison."""
    if len({rank.tasks for rank in report.ranking}) > 1:
        return False
    return not any(comparison.refusal or comparison.left_out for comparison in report.comparisons)


def tick_format(cost: Cost) -> numbers.Format:
    return lambda value: _UNITS[cost].format(_short(value))


def _short(value: float) -> str:
    """Writes a tick's value briefly, so that 1,500,000 is "1.5M"."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
