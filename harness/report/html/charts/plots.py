"""Lays out the two plots of the arms: quality against cost, and the share resolved within each spend."""

import math
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from harness.analysis.arms import ArmReport
from harness.analysis.ranking.figures import Estimate
from harness.analysis.ranking.ranking import Rank
from harness.analysis.report import Report
from harness.analysis.runs import Cost, Metric
from harness.ledger.tally import Tally
from harness.report.html.charts.axis import Axis, Extent, Tick
from harness.report.html.charts.markers import Marker, in_a_column, with_room
from harness.report.html.charts.measures import cost_to_draw, metric_of, same_work, tick_format
from harness.report.numbers import COST_FORMS, COST_NAMES, UNKNOWN, level, maybe, percent
from harness.report.tables import resolved_count
from harness.text import listed

HEIGHT = 220
"""The height of a plot in pixels. Heights are measured from its top."""

_QUALITY_NAMES: dict[Metric, str] = {"resolved": "Runs resolved", "score": "Mean score"}
_MOST_TICKS = 6
_MOST_CURVES = 8
_CURVES_WIDTH = 0.88
"""The share of a plot's width that its curves take. The rest is for their numbers."""


class _Figures(NamedTuple):
    """An arm's cost for each run and its quality in percent. An unknown figure covers all that it may be."""

    number: int
    arm: str
    label: str
    cost: Extent
    quality: Extent
    interval: Extent | None = None


@dataclass(frozen=True)
class Series:
    """One arm in a plot. It has a point, with `x` and `y` as its range, or else a curve."""

    number: int
    arm: str
    label: str
    marker: Marker
    x: Extent | None = None
    y: Extent | None = None
    interval: Extent | None = None
    curve: list[tuple[float, float]] = field(default_factory=list)
    best_case: list[tuple[float, float]] = field(default_factory=list)
    """Where the curve would be if every unknown went the arm's way. It is empty if that is no different."""


@dataclass(frozen=True)
class Plot:
    """A plot with its key."""

    title: str
    across: list[Tick]
    down: list[Tick]
    series: list[Series]
    notes: list[str]


def quality_against_cost(report: Report) -> Plot | None:
    """Returns the plot, or None if there is nothing that can fairly be drawn."""
    metric = metric_of(report)
    if basis := report.ranking_basis:
        cost: Cost | None = basis.standard.cost
        ranks, notes = _on_the_same_tasks(report)
        arms = [_ranked(place, rank) for place, rank in ranks.items()]
        notes.insert(0, f"Each upright line is a {level(basis.standard.alpha)} interval.")
    else:
        cost = cost_to_draw(report)
        arms = _unranked(report, metric, cost) if cost and _all_runs_are_compared(report) else []
        notes = []
    all_unknown = all(arm.quality == (0, 100) for arm in arms) or all(
        arm.cost == (0, math.inf) for arm in arms
    )
    if cost is None or all_unknown:
        return None

    across = Axis.over(0, *(1.1 * end for arm in arms for end in arm.cost))
    # Intervals show the scale of chance, so only a plot that has them may leave out part of the axis.
    down = Axis.over(*chain.from_iterable(arm.interval or (0, 100) for arm in arms))
    boxes = [(across.extent(*arm.cost), _heights(down, arm.quality)) for arm in arms]
    markers = with_room([Marker(x.low, (y.low + y.high) / 2) for x, y in boxes], HEIGHT)
    series = [
        Series(arm.number, arm.arm, arm.label, marker, x, y, arm.interval and _heights(down, arm.interval))
        for arm, marker, (x, y) in zip(arms, markers, boxes, strict=True)
    ]
    title = f"{_QUALITY_NAMES[metric]} against {COST_NAMES[cost]} per run; up and left is better"
    return Plot(title, across.ticks(tick_format(cost)), _percent_ticks(down), series, notes)


def resolved_within_spend(report: Report) -> Plot | None:
    """Returns a curve for each ranked arm, over a logarithmic axis of the spend allowed for a run."""
    ranks, notes = _on_the_same_tasks(report)
    if len(ranks) > _MOST_CURVES:
        ranks = dict(islice(ranks.items(), _MOST_CURVES))
        notes.append(f"Only the first {_MOST_CURVES} arms of the ranking are drawn.")
    curves = [rank.by_spend for rank in ranks.values()]
    if not (report.ranking_basis and curves and all(len(curve) > 1 for curve in curves)):
        return None
    cost = report.ranking_basis.standard.cost
    amounts = [share.allowed for share in curves[0]]
    across = Axis(0, math.log(amounts[-1] / amounts[0]) / _CURVES_WIDTH, step=1)
    down = Axis.over(0, *(100 * curve[-1].high for curve in curves))
    places = [across.at(math.log(amount / amounts[0])) for amount in amounts]
    ends = [Marker(places[-1], _height(down, 100 * curve[-1].low)) for curve in curves]
    markers = in_a_column(ends, HEIGHT)

    series = []
    for (place, rank), marker in zip(ranks.items(), markers, strict=True):
        worst = [(x, _height(down, 100 * share.low)) for x, share in zip(places, rank.by_spend, strict=True)]
        best = [(x, _height(down, 100 * share.high)) for x, share in zip(places, rank.by_spend, strict=True)]
        series.append(
            Series(place, rank.arm, "", marker, curve=worst, best_case=[] if best == worst else best)
        )
    if any(each.best_case for each in series):
        notes.insert(0, "A dashed line is the best case, where grades or spend are unknown.")
    ticks = [Tick(x, tick_format(cost)(amount)) for x, amount in zip(places, amounts, strict=True)]
    title = f"Runs resolved, against the {COST_NAMES[cost]} allowed for each (log scale)"
    return Plot(title, ticks[:: math.ceil(len(ticks) / _MOST_TICKS)], _percent_ticks(down), series, notes)


def _on_the_same_tasks(report: Report) -> tuple[dict[int, Rank], list[str]]:
    """Returns by place the arms that ran the most tasks, and a note on the others, whose tasks may be easier."""
    most = max((rank.tasks for rank in report.ranking), default=0)
    ranks = {place: rank for place, rank in enumerate(report.ranking, 1) if rank.tasks == most}
    fewer = [rank.arm for rank in report.ranking if rank.tasks < most]
    notes = [f"Not drawn, for having run fewer tasks: {listed(fewer)}."] if fewer else []
    return ranks if most and len(ranks) > 1 else {}, notes


def _ranked(place: int, rank: Rank) -> _Figures:
    interval = Extent(100 * rank.quality.interval.low, 100 * rank.quality.interval.high)
    low, high = _range(rank.quality)
    return _Figures(place, rank.arm, "", _range(rank.cost), Extent(100 * low, 100 * high), interval)


def _range(estimate: Estimate) -> Extent:
    if estimate.value is None:
        return Extent(estimate.interval.low, estimate.interval.high)
    return Extent(estimate.value, estimate.value)


def _all_runs_are_compared(report: Report) -> bool:
    """Returns whether the arms' totals are the figures that are compared. In a trial under way they seldom are."""
    pairs = {comparison.pairs.attempted for comparison in report.comparisons}
    return same_work(report) and len(pairs | {arm.runs for arm in report.arms.values()}) == 1


def _unranked(report: Report, metric: Metric, cost: Cost) -> list[_Figures]:
    arms = []
    for number, (name, arm) in enumerate(report.arms.items(), 1):
        if not arm.gradeable:
            continue
        total: Tally = getattr(arm, cost)
        spent = Extent(total.known / arm.runs, math.inf if total.high is None else total.high / arm.runs)
        unit = arm.unit_tokens if cost == "tokens" else arm.unit_cost_usd
        words, quality = _quality(arm, metric)
        label = f"{words} · {maybe(unit.per_run, COST_FORMS[cost])}{' tokens' if cost == 'tokens' else ''}"
        arms.append(_Figures(number, name, label, spent, quality))
    return arms


def _quality(arm: ArmReport, metric: Metric) -> tuple[str, Extent]:
    """Returns an arm's quality as a label, and as the range of percentages in which it must lie."""
    if metric == "score":
        if arm.score is None:
            return UNKNOWN, Extent(0, 100)
        return percent(arm.score), Extent(100 * arm.score, 100 * arm.score)
    worst = 100 * arm.resolved / arm.gradeable
    best = 100 * (arm.resolved + arm.ungraded) / arm.gradeable
    return resolved_count(arm), Extent(worst, best)


def _height(axis: Axis, value: float) -> float:
    return round(HEIGHT * (1 - axis.at(value) / 100), 1)


def _heights(axis: Axis, values: Extent) -> Extent:
    return Extent(_height(axis, values.high), _height(axis, values.low))


def _percent_ticks(axis: Axis) -> list[Tick]:
    return [Tick(HEIGHT * (1 - tick.at / 100), tick.label) for tick in axis.ticks("{:g}%".format)]
