"""Lays out the two charts of the arms, quality against cost and spend by role, from the figures in the report."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from harness.analysis.arms import ArmReport
from harness.analysis.report import Report
from harness.analysis.runs import Cost, Metric
from harness.ledger.tally import Tally
from harness.report import numbers
from harness.report.html.axis import Axis, Extent, Tick
from harness.report.numbers import COST_FORMS, UNKNOWN, maybe
from harness.report.tables import resolved_count

_LABEL_GAP = 17.0
"""The percentage of the plot's height that a point's two lines of text take."""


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


def _same_work(report: Report) -> bool:
    """Returns whether all arms ran the same work. If they did not, a chart would invite a false comparison."""
    if len({rank.tasks for rank in report.ranking}) > 1:
        return False
    return not any(comparison.refusal or comparison.left_out for comparison in report.comparisons)


@dataclass(frozen=True)
class Point:
    """One arm on the plot. If its cost or its quality is unknown, it covers the whole possible range."""

    arm: str
    label: str
    x: Extent
    y: Extent
    label_y: float


@dataclass(frozen=True)
class Plot:
    """The plot of quality against cost per run. `quality` is the title of its vertical axis."""

    quality: str
    cost: Cost
    ticks: list[Tick]
    points: list[Point]


def quality_against_cost(report: Report) -> Plot | None:
    """Returns the plot, or None if there is nothing that can fairly be drawn."""
    cost = cost_to_draw(report)
    metric = metric_of(report)
    arms = {name: arm for name, arm in report.arms.items() if arm.gradeable}
    if cost is None or not arms or not _same_work(report):
        return None
    spent = {name: _per_run(getattr(arm, cost), arm.runs) for name, arm in arms.items()}
    axis = Axis.over(0, *(end * 1.1 for end in chain.from_iterable(spent.values())))
    points = []
    for name, arm in arms.items():
        unit = arm.unit_tokens if cost == "tokens" else arm.unit_cost_usd
        quality, y = _quality(arm, metric)
        label = f"{quality} · {maybe(unit.per_run, COST_FORMS[cost])}"
        if cost == "tokens":
            label += " tokens"
        points.append(Point(name, label, axis.extent(*spent[name]), y, (y.low + y.high) / 2))
    if all(point.y == (0, 100) for point in points):
        return None
    form = _short if cost == "tokens" else _short_dollars
    title = "Mean score" if metric == "score" else "Runs resolved"
    return Plot(title, cost, axis.ticks(form), _with_labels_apart(points))


def _per_run(total: Tally, runs: int) -> Extent:
    return Extent(total.known / runs, _upper_bound(total) / runs)


def _upper_bound(total: Tally) -> float:
    return math.inf if total.high is None else total.high


def _quality(arm: ArmReport, metric: Metric) -> tuple[str, Extent]:
    """Returns an arm's quality as a label, and as the range of percentages in which it must lie."""
    if metric == "score":
        if arm.score is None:
            return UNKNOWN, Extent(0, 100)
        return numbers.percent(arm.score), Extent(100 * arm.score, 100 * arm.score)
    worst = 100 * arm.resolved / arm.gradeable
    best = 100 * (arm.resolved + arm.ungraded) / arm.gradeable
    return resolved_count(arm), Extent(worst, best)


def _with_labels_apart(points: list[Point]) -> list[Point]:
    """Moves each label below the one above it, while leaving room above the axis for all the labels below."""
    gap = min(_LABEL_GAP, 100 / len(points))
    ceiling: float = 100
    placed = []
    for index, point in enumerate(sorted(points, key=lambda point: -point.label_y)):
        height = min(point.label_y, ceiling)
        labels_below = len(points) - 1 - index
        floor = gap * (labels_below + 0.6)
        placed.append(replace(point, label_y=max(height, floor)))
        ceiling = height - gap
    return placed


def _short(value: float) -> str:
    """Writes a tick's value briefly, so that 1,500,000 is "1.5M"."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _short_dollars(value: float) -> str:
    return f"${_short(value)}"


class Part(NamedTuple):
    """One segment of an arm's bar."""

    role: str
    label: str
    extent: Extent


@dataclass(frozen=True)
class Stack:
    """One arm's bar, with a segment for each role and one for any unknown spend."""

    arm: str
    total: str
    parts: list[Part]
    unknown: Part | None


def spend_by_role(report: Report) -> tuple[Cost, list[Stack]] | None:
    """Returns a bar for each arm, in tokens, or in dollars if only those were recorded."""
    if cost_to_draw(report) is None or not _same_work(report):
        return None
    cost: Cost = "tokens" if any(numbers.recorded(arm.tokens) for arm in report.arms.values()) else "cost_usd"
    arms = {name: arm for name, arm in report.arms.items() if arm.runs}
    totals: list[Tally] = [getattr(arm, cost) for arm in arms.values()]
    widest = max(total.known * 1.25 if total.high is None else total.high for total in totals) or 1
    axis = Axis(0, widest, widest)
    return cost, [_stack(name, arm, cost, axis) for name, arm in arms.items()]


def _stack(name: str, arm: ArmReport, cost: Cost, axis: Axis) -> Stack:
    """Lays out one bar. Unknown spend reaches to its bound, or to the chart's edge if it has none."""
    form = COST_FORMS[cost]
    parts = []
    start = 0.0
    for role, spend in arm.roles.items():
        used: Tally = getattr(spend, cost)
        parts.append(Part(role, numbers.tally(used, form), axis.extent(start, start + used.known)))
        start += used.known

    total: Tally = getattr(arm, cost)
    unknown = None
    if total.missing:
        limit = "with no bound" if total.high is None else f"up to {form(total.high)} in all"
        unknown = Part(UNKNOWN, limit, axis.extent(start, _upper_bound(total)))
    return Stack(name, numbers.tally(total, form), parts, unknown)
