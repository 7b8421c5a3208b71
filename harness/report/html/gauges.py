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
from harness.report.html.charts import cost_to_draw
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
    unbounded: bool
    """The interval has no top."""
    bound: Extent | None
    claimed: Extent | None
    margin: Tick | None


def gauges_of(report: Report, comparison: Comparison) -> list[Gauge]:
    """All of a report's gauges of one kind share an axis, so that the eye may compare them."""
    gauges = []
    if comparison.effect and comparison.pairs.tasks:
        marks = (mark for other in report.comparisons for mark in _effect_marks(other))
        gauges.append(_effect_gauge(comparison, comparison.effect, Axis.over(-0.05, 0.05, *marks)))
    cost = comparison.claim.cost if comparison.claim else cost_to_draw(report)
    if cost and comparison.ratios and comparison.pairs.attempted:
        marks = (1.05 * mark for other in report.comparisons for mark in _ratio_marks(other, cost) if mark)
        gauges.append(_cost_gauge(comparison, cost, Axis.over(0, 1.2, *marks)))
    return gauges


def _interval(comparison: Comparison, effect: Effect) -> Inference:
    return in_scope(effect, comparison.claim) or effect.across_tasks


def _effect_marks(comparison: Comparison) -> Iterator[float]:
    if comparison.effect:
        yield from (
            _interval(comparison, comparison.effect).low,
            _interval(comparison, comparison.effect).high,
        )
    if comparison.claim:
        yield from (comparison.claim.min_effect, min(1, comparison.claim.min_effect + 0.05))


def _ratio_marks(comparison: Comparison, cost: Cost) -> Iterator[float | None]:
    if ratio := comparison.ratios.get(cost):
        yield from (
            ratio.value,
            ratio.any_case.low,
            ratio.any_case.high,
            ratio.bound.high if ratio.bound else None,
        )
    if comparison.claim and comparison.claim.cost == cost:
        yield comparison.claim.max_cost_ratio


def _effect_gauge(comparison: Comparison, effect: Effect, axis: Axis) -> Gauge:
    interval, min_effect = (
        _interval(comparison, effect),
        comparison.claim.min_effect if comparison.claim else None,
    )
    scope = "across" if interval is effect.across_tasks else "within"
    caption = f"{_interval_name(comparison)} {span(interval.low, interval.high, points)}"
    caption += ", worst case to best" * bool(effect.bound)
    return Gauge(
        title=f"{'Mean score' if effect.metric == 'score' else 'Tasks resolved'}, compared with {comparison.baseline}",
        figure=maybe(effect.estimate, points),
        unit=f"bound: {gain(effect)}" if effect.bound else "points",
        caption=f"{caption}, {scope} {some(comparison.pairs.tasks, 'task')}",
        finding=comparison.findings.get("effect"),
        ticks=axis.ticks(_round_points),
        parity=axis.at(0),
        estimate=None if effect.estimate is None else axis.at(effect.estimate),
        interval=axis.extent(interval.low, interval.high),
        unbounded=False,
        bound=axis.extent(effect.bound.low, effect.bound.high) if effect.bound else None,
        claimed=None if min_effect is None else axis.extent(min_effect, math.inf),
        margin=None
        if min_effect is None
        else Tick(axis.at(min_effect), f"claimed: {_round_points(min_effect)} or more"),
    )


def _cost_gauge(comparison: Comparison, cost: Cost, axis: Axis) -> Gauge:
    ratio, max_ratio = comparison.ratios[cost], comparison.claim.max_cost_ratio if comparison.claim else None
    any_case, pairs = ratio.any_case, some(ratio.pairs, "attempted pair")
    interval = f"{_interval_name(comparison)} {span(any_case.low, any_case.high, times)}"
    interval += ", best case to worst" * (ratio.interval is None)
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


def _round_points(share: float) -> str:
    return points(share).removesuffix(".0") if share else "0"
