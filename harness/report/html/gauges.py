"""The charts of one comparison: the effect and the cost ratio, each against what was claimed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from harness.analysis.comparison import Comparison
from harness.analysis.effect import Effect, Inference
from harness.analysis.report import Report
from harness.analysis.runs import Cost
from harness.analysis.verdict import ClaimStatus, in_scope
from harness.report import numbers
from harness.report.html.axis import Axis, Extent, Tick
from harness.report.html.charts import money_of
from harness.report.numbers import COST_NAMES, maybe, points, span, times
from harness.report.sentences import gain
from harness.text import some


@dataclass(frozen=True)
class Gauge:
    """An estimate and its interval, against what was claimed."""

    title: str
    figure: str
    unit: str
    caption: str
    finding: ClaimStatus | None
    ticks: list[Tick]
    parity: float
    """Where the arms would be alike."""
    estimate: float | None
    interval: Extent | None
    endless: bool
    """The interval has no top."""
    bound: Extent | None
    claimed: Extent | None
    margin: Tick | None


def gauges_of(report: Report, one: Comparison) -> list[Gauge]:
    """All of a report's gauges of one kind share an axis, so that the eye may compare them."""
    gauges = []
    if one.effect and one.pairs.tasks:
        marks = (mark for each in report.comparisons for mark in _effect_marks(each))
        gauges.append(_effect_gauge(one, one.effect, Axis.over(-0.05, 0.05, *marks)))
    cost = one.claim.cost if one.claim else money_of(report)
    if cost and one.ratios and one.pairs.attempted:
        marks = (1.05 * mark for each in report.comparisons for mark in _ratio_marks(each, cost) if mark)
        gauges.append(_cost_gauge(one, cost, Axis.over(0, 1.2, *marks)))
    return gauges


def _interval(one: Comparison, effect: Effect) -> Inference:
    return in_scope(effect, one.claim) or effect.across_tasks


def _effect_marks(one: Comparison) -> Iterator[float]:
    if one.effect:
        yield from (_interval(one, one.effect).low, _interval(one, one.effect).high)
    if one.claim:
        yield from (one.claim.min_effect, min(1, one.claim.min_effect + 0.05))


def _ratio_marks(one: Comparison, cost: Cost) -> Iterator[float | None]:
    if ratio := one.ratios.get(cost):
        yield from (
            ratio.value,
            ratio.any_case.low,
            ratio.any_case.high,
            ratio.bound.high if ratio.bound else None,
        )
    if one.claim and one.claim.cost == cost:
        yield one.claim.max_cost_ratio


def _effect_gauge(one: Comparison, effect: Effect, axis: Axis) -> Gauge:
    interval, least = _interval(one, effect), one.claim.min_effect if one.claim else None
    scope = "across" if interval is effect.across_tasks else "within"
    caption = f"{_interval_name(one)} {span(interval.low, interval.high, points)}"
    caption += ", worst case to best" * bool(effect.bound)
    return Gauge(
        title=f"{'Mean score' if effect.metric == 'score' else 'Tasks resolved'}, compared with {one.baseline}",
        figure=maybe(effect.estimate, points),
        unit=f"bound: {gain(effect)}" if effect.bound else "points",
        caption=f"{caption}, {scope} {some(one.pairs.tasks, 'task')}",
        finding=one.findings.get("effect"),
        ticks=axis.ticks(_round_points),
        parity=axis.at(0),
        estimate=None if effect.estimate is None else axis.at(effect.estimate),
        interval=axis.extent(interval.low, interval.high),
        endless=False,
        bound=axis.extent(effect.bound.low, effect.bound.high) if effect.bound else None,
        claimed=None if least is None else axis.extent(least, math.inf),
        margin=None if least is None else Tick(axis.at(least), f"claimed: {_round_points(least)} or more"),
    )


def _cost_gauge(one: Comparison, cost: Cost, axis: Axis) -> Gauge:
    ratio, most = one.ratios[cost], one.claim.max_cost_ratio if one.claim else None
    reach, pairs = ratio.any_case, some(ratio.pairs, "attempted pair")
    interval = f"{_interval_name(one)} {span(reach.low, reach.high, times)}"
    interval += ", best case to worst" * (ratio.interval is None)
    has_interval = bool(ratio.interval or reach.low)
    return Gauge(
        title=f"{COST_NAMES[cost].capitalize()}, compared with {one.baseline}",
        figure=maybe(ratio.value, times),
        unit=f"bound: {span(ratio.bound.low, ratio.bound.high, times)}" if ratio.bound else "",
        caption=f"{interval if has_interval else 'no interval'}, over {pairs}",
        finding=one.findings.get("cost"),
        ticks=axis.ticks("{:g}×".format),
        parity=axis.at(1),
        estimate=None if ratio.value is None else axis.at(ratio.value),
        interval=axis.extent(reach.low, reach.high) if has_interval else None,
        endless=math.isinf(reach.high),
        bound=axis.extent(ratio.bound.low, ratio.bound.high) if ratio.bound else None,
        claimed=None if most is None else axis.extent(0, most),
        margin=None if most is None else Tick(axis.at(most), f"claimed: {most:g}× or less"),
    )


def _interval_name(one: Comparison) -> str:
    sequential = one.effect and one.effect.method == "sequence"
    return f"{numbers.level(one.alpha)} {'confidence sequence' if sequential else 'interval'}"


def _round_points(share: float) -> str:
    return points(share).removesuffix(".0") if share else "0"
