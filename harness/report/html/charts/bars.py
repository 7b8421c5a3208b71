"""Lays out the charts that have a bar for each arm: spend by role, and the progress of a race."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from harness.analysis.arms import ArmReport
from harness.analysis.report import Report
from harness.analysis.runs import Cost
from harness.ledger.reader import Ledger
from harness.ledger.tally import Tally
from harness.ledger.trial_events import ArmStopped
from harness.report import numbers
from harness.report.html.charts.axis import Axis, Extent
from harness.report.html.charts.measures import cost_to_draw, same_work
from harness.report.numbers import COST_FORMS, UNKNOWN
from harness.text import listed, some

_TINTS = 4


class Part(NamedTuple):
    """One segment of an arm's bar. The key lists it if it has a name, and `paint` is its CSS class."""

    name: str
    label: str
    extent: Extent
    paint: str


@dataclass(frozen=True)
class Stack:
    """One arm's bar, and the words that sum it up."""

    arm: str
    total: str
    parts: list[Part]


def spend_by_role(report: Report) -> tuple[Cost, list[Stack]] | None:
    """Returns a bar for each arm, in tokens, or in dollars if only those were recorded."""
    if cost_to_draw(report) is None or not same_work(report):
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
    for place, (role, spend) in enumerate(arm.roles.items()):
        used: Tally = getattr(spend, cost)
        extent = axis.extent(start, start + used.known)
        parts.append(
            Part(
                role if len(arm.roles) > 1 else "",
                numbers.tally(used, form),
                extent,
                f"tint-{place % _TINTS}",
            )
        )
        start += used.known

    total: Tally = getattr(arm, cost)
    if total.missing:
        limit = "with no bound" if total.high is None else f"up to {form(total.high)} in all"
        extent = axis.extent(start, math.inf if total.high is None else total.high)
        parts.append(Part(f"{UNKNOWN},", limit, extent, "unknown"))
    return Stack(name, numbers.tally(total, form), parts)


def race_progress(report: Report, ledger: Ledger) -> list[Stack]:
    """Returns a bar for each arm of a race, as long as the tasks on which it has been read."""
    if ledger.protocol.race is None:
        return []
    planned = len(ledger.protocol.tasks_to_run)
    axis = Axis(0, planned, planned)
    winners = {stop.arm: stop.by for stop in ledger.all(ArmStopped)}
    stacks = []
    for rank in report.ranking:
        tasks = f"{rank.tasks:,} of {some(planned, 'task')}"
        if rank.dropped:
            total = f"dropped after {tasks}; lost to {listed(winners[rank.arm], 3)}"
        else:
            total = f"still in, after {tasks}" if report.interim else f"stayed in, for {tasks}"
        part = Part("", "", axis.extent(0, rank.tasks), "tint-3" if rank.dropped else "tint-0")
        stacks.append(Stack(rank.arm, total, [part]))
    return stacks
