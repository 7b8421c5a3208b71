"""Gathers what the page shows of `why`: each experiment's charts, and the first text that its change alters."""

import math
from dataclasses import dataclass

from harness.analysis.experiments import LEAST_WORTHWHILE, Experiment
from harness.analysis.report import Report
from harness.report.document import Section
from harness.report.html.charts.axis import Axis, Tick
from harness.report.html.charts.bars import Part, Stack
from harness.report.html.charts.gauges import Gauge, round_points
from harness.report.html.differences import TextDifference, marked
from harness.report.html.transcript import Transcript
from harness.report.numbers import points, span, tally
from harness.text import some


@dataclass(frozen=True)
class ShownExperiment:
    """An experiment that altered some run, with the report's section on it."""

    experiment: Experiment
    section: Section
    gauge: Gauge
    spend: Stack


def shown_experiments(report: Report, sections: list[Section]) -> list[ShownExperiment]:
    """Returns the experiments that have a section. All share their axes, so that they can be compared."""
    by_title = {section.title: section for section in sections}
    shown = [each for each in report.experiments if each.change in by_title]
    gains = Axis.over(
        -0.05, 0.25, *(end for each in shown for end in (each.interval.low, each.interval.high))
    )
    most = max((each.inherited_tokens.known + each.new_tokens.known for each in shown), default=0) or 1
    return [
        ShownExperiment(each, by_title[each.change], _gauge(each, gains), _spend(each, Axis(0, most, most)))
        for each in shown
    ]


def _gauge(experiment: Experiment, axis: Axis) -> Gauge:
    interval = experiment.interval
    complete = all(None not in (each.resolved_with, each.resolved_without) for each in experiment.branches)
    # After an early stop the counts cover other pairs than the interval does.
    has_estimate = complete and not experiment.stopped_early
    gain = (experiment.resolved_with - experiment.resolved_without) / max(experiment.pairs, 1)
    return Gauge(
        title="Losses mended, beyond a second try",
        figure=f"{experiment.resolved_with:,} against {experiment.resolved_without:,}",
        unit=f"of {some(experiment.pairs, 'lost pair')}",
        caption=f"{span(interval.low, interval.high, points)} points",
        finding=None,
        ticks=axis.ticks(round_points),
        parity=axis.at(0),
        estimate=axis.at(gain) if has_estimate else None,
        interval=axis.extent(interval.low, interval.high),
        unbounded=False,
        bound=None,
        claimed=axis.extent(LEAST_WORTHWHILE, math.inf),
        margin=Tick(axis.at(LEAST_WORTHWHILE), f"worth having: {round_points(LEAST_WORTHWHILE)} or more"),
    )


def _spend(experiment: Experiment, axis: Axis) -> Stack:
    inherited = experiment.inherited_tokens
    new = experiment.new_tokens
    parts = [
        Part("inherited, and not paid for:", tally(inherited), axis.extent(0, inherited.known), "tint-3"),
        Part("new:", tally(new), axis.extent(inherited.known, inherited.known + new.known), "tint-0"),
    ]
    return Stack(experiment.changed_arm, "", parts)


def first_alteration(control: Transcript, changed: Transcript) -> TextDifference | None:
    """Returns the first text that differs between two branches before either has had a new reply.

    Whatever differs later may do so by chance.
    """
    for (name, without), (other, altered) in zip(control.opening, changed.opening, strict=False):
        if (name, without.title) != (other, altered.title):
            return None
        if without.text != altered.text:
            what = "message" if without.title == "asked" else without.title
            return TextDifference(f"{name}'s {what}", *marked(without.text, altered.text))
    return None
