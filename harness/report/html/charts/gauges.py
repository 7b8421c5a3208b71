"""Lays out the two charts of a comparison: the effect and the cost ratio, each against what was claimed."""

import math
from dataclasses import dataclass

from harness.analysis.comparison import Comparison
from harness.analysis.effect import Effect, Inference
from harness.analysis.report import Report
from harness.analysis.runs import Cost
from harness.analysis.verdict import ClaimStatus, in_scope
from harness.report import numbers
from harness.report.html.charts.axis import Axis, Extent, Tick
from harness.report.html.charts.measures import cost_to_draw
from harness.report.numbers import COST_NAMES, maybe, points, span, times
from harness.report.sentences import gain
from harness.text import some


@dataclass(frozen=True)
class Gauge:
    """A chart of one estimate and its interval, against what was claimed."""

    title: str
    figure: str
    unit: str
    caption: str
    finding: ClaimStatus | None
    ticks: list[Tick]
    parity: float
    """The position at which the arms would be equal."""
    estimate: float | None
    interval: Extent | None
    unbounded: bool
    """Whether the interval has no upper end."""
    bound: Extent | None
    """The range in which the estimate must lie, if some grades or costs are unknown."""
    claimed: Extent | None
    """The range in which the claim is met."""
    margin: Tick | None
    """The edge of that range."""


def gauges_of(report: Report, comparison: Comparison) -> list[Gauge]:
    """Returns a comparison's gauges. All gauges of one kind in a report share an axis, so they can be compared."""
    gauges = []
    if comparison.effect and comparison.pairs.tasks:
        gauges.append(_effect_gauge(comparison, comparison.effect, _effect_axis(report)))
    cost = comparison.claim.cost if comparison.claim else cost_to_draw(report)
    if cost and comparison.ratios and comparison.pairs.attempted:
        gauges.append(_cost_gauge(comparison, cost, _ratio_axis(report, cost)))
    return gauges


def _interval(comparison: Comparison, effect: Effect) -> Inference:
    """Returns the interval that the claim is judged on, or else the one across tasks."""
    return in_scope(effect, comparison.claim) or effect.across_tasks


def _effect_axis(report: Report) -> Axis:
    values = [-0.05, 0.05]
    for comparison in report.comparisons:
        if comparison.effect:
            interval = _interval(comparison, comparison.effect)
            values += [interval.low, interval.high]
        if claim := comparison.claim:
            values += [claim.min_effect, min(1, claim.min_effect + 0.05)]
    return Axis.over(*values)


def _ratio_axis(report: Report, cost: Cost) -> Axis:
    values: list[float | None] = []
    for comparison in report.comparisons:
        if ratio := comparison.ratios.get(cost):
            values += [ratio.value, ratio.any_case.low, ratio.any_case.high]
            if ratio.bound:
                values.append(ratio.bound.high)
        if comparison.claim and comparison.claim.cost == cost:
            values.append(comparison.claim.max_cost_ratio)
    return Axis.over(0, 1.2, *(1.05 * value for value in values if value))


def _effect_gauge(comparison: Comparison, effect: Effect, axis: Axis) -> Gauge:
    interval = _interval(comparison, effect)
    min_effect = comparison.claim.min_effect if comparison.claim else None
    quality = "Mean score" if effect.metric == "score" else "Tasks resolved"
    scope = "across" if interval is effect.across_tasks else "within"
    caption = f"{_interval_name(comparison)} {span(interval.low, interval.high, points)}"
    if effect.bound:
        caption += ", worst case to best"
    return Gauge(
        title=f"{quality}, compared with {comparison.baseline}",
        figure=maybe(effect.estimate, points),
        unit=f"bound: {gain(effect)}" if effect.bound else "points",
        caption=f"{caption}, {scope} {some(comparison.pairs.tasks, 'task')}",
        finding=comparison.findings.get("effect"),
        ticks=axis.ticks(round_points),
        parity=axis.at(0),
        estimate=None if effect.estimate is None else axis.at(effect.estimate),
        interval=axis.extent(interval.low, interval.high),
        unbounded=False,
        bound=axis.extent(effect.bound.low, effect.bound.high) if effect.bound else None,
        claimed=None if min_effect is None else axis.extent(min_effect, math.inf),
        margin=None
        if min_effect is None
        else Tick(axis.at(min_effect), f"claimed: {round_points(min_effect)} or more"),
    )


def _cost_gauge(comparison: Comparison, cost: Cost, axis: Axis) -> Gauge:
    ratio = comparison.ratios[cost]
    max_ratio = comparison.claim.max_cost_ratio if comparison.claim else None
    any_case = ratio.any_case
    pairs = some(ratio.pairs, "attempted pair")
    interval = f"{_interval_name(comparison)} {span(any_case.low, any_case.high, times)}"
    if ratio.value is None:
        interval += ", best case to worst"
    has_interval = bool(ratio.interval or any_case.low)
    return Gauge(
        title=f"{COST_NAMES[cost].capitalize()}, compared with {comparison.baseline}",
        figure=maybe(ratio.value, times),
        unit=f"bound: {span(ratio.bound.low, ratio.bound.high, times)}" if ratio.bound else "",
        caption=f"{interval if has_interval else 'no interval'}, over {pairs}",
        finding=comparison.findings.get("cost"),
        ticks=axis.ticks("{:g}×".format),
        parity=axis.at(1),
        estimate=None if ratio.value is None else axis.at(ratio.value),
        interval=axis.extent(any_case.low, any_case.high) if has_interval else None,
        unbounded=math.isinf(any_case.high),
        bound=axis.extent(ratio.bound.low, ratio.bound.high) if ratio.bound else None,
        claimed=None if max_ratio is None else axis.extent(0, max_ratio),
        margin=None if max_ratio is None else Tick(axis.at(max_ratio), f"claimed: {max_ratio:g}× or less"),
    )


def _interval_name(comparison: Comparison) -> str:
    sequential = comparison.effect and comparison.effect.method == "sequence"
    return f"{numbers.level(comparison.alpha)} {'confidence sequence' if sequential else 'interval'}"


def round_points(share: float) -> str:
    return points(share).removesuffix(".0") if share else "0"
