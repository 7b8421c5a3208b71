"""The charts of the arms: quality against cost, and spend by role. The figures are the report's own."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from harness.analysis.arms import ArmReport
from harness.analysis.report import Report
from harness.analysis.runs import Cost, Metric
from harness.ledger.tally import Tally
from harness.report import numbers
from harness.report.html.axis import Axis, Extent, Tick
from harness.report.numbers import COST_FORMS, UNKNOWN, maybe

_LABEL_GAP = 17.0  # percent of the plot's height that a point's two lines of text take


def metric_of(report: Report) -> Metric:
    return next(
        (comparison.effect.metric for comparison in report.comparisons if comparison.effect), "resolved"
    )


def cost_to_draw(report: Report) -> Cost | None:
    """The cost to draw: the claim's, or else dollars if they are all known, or else whatever was recorded."""
    arms = report.arms.values()
    if any(comparison.claim and comparison.claim.cost == "cost_usd" for comparison in report.comparisons):
        return "cost_usd"
    priced = all(arm.cost_usd.total for arm in arms) and not any(
        comparison.claim for comparison in report.comparisons
    )
    if not priced and any(numbers.recorded(arm.tokens) for arm in arms):
        return "tokens"
    return "cost_usd" if any(numbers.recorded(arm.cost_usd) for arm in arms) else None


def _same_work(report: Report) -> bool:
    """If not there is no chart, since a chart compares whatever stands in it."""
    return not any(comparison.refusal or comparison.left_out for comparison in report.comparisons)


@dataclass(frozen=True)
class Point:
    """An arm. Where its cost or its quality is unknown, it spreads over all that they can be."""

    arm: str
    label: str
    x: Extent
    y: Extent
    label_y: float


@dataclass(frozen=True)
class Plot:
    quality: str
    cost: Cost
    ticks: list[Tick]
    points: list[Point]


def quality_against_cost(report: Report) -> Plot | None:
    cost, metric = cost_to_draw(report), metric_of(report)
    arms = {name: arm for name, arm in report.arms.items() if arm.gradeable}
    if cost is None or not arms or not _same_work(report):
        return None
    spent = {name: _per_run(getattr(arm, cost), arm.runs) for name, arm in arms.items()}
    axis = Axis.over(0, *(end * 1.1 for extent in spent.values() for end in extent))
    points = []
    for name, arm in arms.items():
        unit = arm.unit_tokens if cost == "tokens" else arm.unit_cost_usd
        quality, y = _quality(arm, metric)
        label = f"{quality} · {maybe(unit.per_run, COST_FORMS[cost])}" + " tokens" * (cost == "tokens")
        points.append(Point(name, label, axis.extent(*spent[name]), y, (y.low + y.high) / 2))
    if all(point.y == (0, 100) for point in points):
        return None
    form = _short if cost == "tokens" else lambda usd: f"${_short(usd)}"
    title = "Mean score" if metric == "score" else "Runs resolved"
    return Plot(title, cost, axis.ticks(form), _with_labels_apart(points))


def _per_run(total: Tally, runs: int) -> Extent:
    return Extent(total.known / runs, math.inf if total.high is None else total.high / runs)


def _quality(arm: ArmReport, metric: Metric) -> tuple[str, Extent]:
    if metric == "score":
        y = Extent(0, 100) if arm.score is None else Extent(100 * arm.score, 100 * arm.score)
        return maybe(arm.score, numbers.percent), y
    y = Extent(100 * arm.resolved / arm.gradeable, 100 * (arm.resolved + arm.ungraded) / arm.gradeable)
    return f"{arm.resolved:,} of {arm.gradeable:,}" + f", {arm.ungraded:,} {UNKNOWN}" * bool(arm.ungraded), y


def _with_labels_apart(points: list[Point]) -> list[Point]:
    """Push labels down from the top, then back up from the bottom."""
    ordered, gap = sorted(points, key=lambda point: -point.label_y), min(_LABEL_GAP, 100 / len(points))
    heights: list[float] = []
    for point in ordered:
        heights.append(min(point.label_y, heights[-1] - gap if heights else 100))
    floors = (gap * (below + 0.6) for below in reversed(range(len(ordered))))  # the lowest clears the axis
    return [replace(p, label_y=max(at, floor)) for p, at, floor in zip(ordered, heights, floors, strict=True)]


def _short(value: float) -> str:
    size, suffix = next((unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if value >= unit[0]), (1, ""))
    return f"{value / size:g}{suffix}"


class Part(NamedTuple):
    role: str
    label: str
    extent: Extent


@dataclass(frozen=True)
class Stack:
    arm: str
    total: str
    parts: list[Part]
    unknown: Part | None


def spend_by_role(report: Report) -> tuple[Cost, list[Stack]] | None:
    """Tokens, or dollars where only those were recorded. Unknown spend reaches to its bound, or to the edge."""
    if cost_to_draw(report) is None or not _same_work(report):
        return None
    cost: Cost = "tokens" if any(numbers.recorded(arm.tokens) for arm in report.arms.values()) else "cost_usd"
    form = COST_FORMS[cost]
    totals: dict[str, Tally] = {name: getattr(arm, cost) for name, arm in report.arms.items() if arm.runs}
    widest = max(total.known * 1.25 if total.high is None else total.high for total in totals.values()) or 1
    axis, stacks = Axis(0, widest, widest), []
    for name, total in totals.items():
        parts, start = [], 0.0
        for role, spend in report.arms[name].roles.items():
            used: Tally = getattr(spend, cost)
            parts.append(Part(role, numbers.tally(used, form), axis.extent(start, start + used.known)))
            start += used.known
        limit = "with no bound" if total.high is None else f"up to {form(total.high)} in all"
        unknown = Part(UNKNOWN, limit, axis.extent(start, math.inf if total.high is None else total.high))
        stacks.append(Stack(name, numbers.tally(total, form), parts, unknown if total.missing else None))
    return cost, stacks
