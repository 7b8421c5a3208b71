"""Forecasts what a trial's pending runs will probably take, from the runs of an earlier trial, the pilot."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from harness.analysis.pairs import differences_between
from harness.analysis.runs import Cost, RunSummary, summarise
from harness.config.protocol import FrozenTrial
from harness.errors import BadInput
from harness.ledger.reader import read_ledger
from harness.ledger.trial_events import RunKey
from harness.report.numbers import Format, count, dollars
from harness.stats.forecast import FEWEST_PILOT_TASKS, RANGE_LEVEL, range_around, time_to_finish
from harness.text import listed, some

PilotTask = dict[str, list[RunSummary]]
"""A task's finished runs in the pilot, by the name of the arm that they stand for."""


@dataclass(frozen=True)
class Estimate:
    """A likely total, and a range that should hold the real one nine times in ten."""

    likely: float
    low: float
    high: float

    def at_most(self, ceiling: float | None) -> "Estimate":
        if ceiling is None:
            return self
        return Estimate(min(self.likely, ceiling), min(self.low, ceiling), min(self.high, ceiling))

    def written(self, form: Format, unit: str = "") -> str:
        return f"{form(self.likely)}{unit} ({form(self.low)} to {form(self.high)})"


@dataclass(frozen=True)
class Forecast:
    """What the pending runs will probably take. A figure is None if the pilot does not give it."""

    pilot_tasks: int
    tokens: Estimate | None
    cost_usd: Estimate | None
    hours: Estimate | None

    def under(self, max_tokens: int, max_cost_usd: float | None) -> "Forecast":
        """Return the forecast with no figure above the ceiling."""
        return replace(
            self,
            tokens=self.tokens.at_most(max_tokens) if self.tokens else None,
            cost_usd=self.cost_usd.at_most(max_cost_usd) if self.cost_usd else None,
        )

    def __str__(self) -> str:
        parts = [
            self.tokens.written(count, " tokens") if self.tokens else "tokens unknown",
            self.cost_usd.written(dollars) if self.cost_usd else "dollars unknown",
            f"{_duration(self.hours)} of agents' work" if self.hours else "hours unknown",
        ]
        return f"likely {', '.join(parts)}"


def forecast_with_notes(
    folder: Path, protocol: FrozenTrial, pending: list[RunKey], at_once: int
) -> tuple[Forecast, list[str]]:
    """Forecast the pending runs from the pilot in `folder`, and say what that assumes."""
    ledger = read_ledger(folder)
    pilot = ledger.protocol
    if not pending:
        nothing = Estimate(0, 0, 0)
        return Forecast(0, nothing, nothing, nothing), []
    stand_ins = {arm: _stand_in(folder, pilot, protocol, arm) for arm in sorted({key.arm for key in pending})}
    attempts = summarise(ledger)
    tasks = _tasks_with_all(stand_ins, [run for run in attempts if run.finished])
    if len(tasks) < FEWEST_PILOT_TASKS:
        raise BadInput(
            f"{folder}: a forecast needs {FEWEST_PILOT_TASKS} tasks with a finished run of "
            f"{listed(sorted(set(stand_ins.values())))}, and this pilot has {len(tasks)}. Run it on more tasks."
        )

    notes = [
        f"The forecast is from {some(len(tasks), 'task')} of {folder}. Its {RANGE_LEVEL:.0%} ranges suppose that "
        "these tasks are like those, and miss runaways that the pilot lacked.",
        f"The time is for {at_once} at once. Set-up, running the tests and new rate limits add to it.",
        *_differences(pilot, protocol, stand_ins),
    ]
    runs = [run for task in tasks for arm_runs in task.values() for run in arm_runs]
    if any(run.simulated for run in runs) or pilot.simulation:
        notes.append("The pilot was SIMULATED, so the forecast says nothing about a real model.")
    if any(run.tokens.missing and run.tokens.high for run in runs):
        notes.append(
            "Some of the pilot's usage is unknown. Only the top of each range counts it, at its most."
        )
    if not ledger.closed:
        notes.append("The pilot is unfinished, and the first runs to finish are the cheap ones.")
    if protocol.race or any(claim.stop == "early" for claim in protocol.claims):
        notes.append("The forecast is for every pending run. A trial that stops early takes less.")
    return forecast_from(tasks, pending, at_once), notes


def forecast_from(tasks: list[PilotTask], pending: list[RunKey], at_once: int) -> Forecast:
    """Forecast the pending runs from tasks that have a run for each of their arms."""
    return Forecast(
        pilot_tasks=len(tasks),
        tokens=_spend(tasks, pending, "tokens"),
        cost_usd=_spend(tasks, pending, "cost_usd"),
        hours=_time(tasks, pending, at_once),
    )


def _stand_in(folder: Path, pilot: FrozenTrial, protocol: FrozenTrial, arm: str) -> str:
    """Return the pilot's arm of the same name, or else the nearest in its settings that has the same policy."""
    if arm in pilot.arms:
        return arm
    wanted = protocol.arms[arm]
    alike = [name for name in sorted(pilot.arms) if pilot.arms[name].policy == wanted.policy]
    if not alike:
        raise BadInput(
            f'{folder}: the pilot has no arm named "{arm}", and none with its policy. It has '
            f"{listed(sorted(pilot.arms))}. Run a pilot that has this arm (--pilot)."
        )
    return min(alike, key=lambda name: len(differences_between(pilot.arms[name], wanted)))


def _tasks_with_all(stand_ins: dict[str, str], runs: list[RunSummary]) -> list[PilotTask]:
    by_task: defaultdict[str, defaultdict[str, list[RunSummary]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        by_task[run.key.task][run.key.arm].append(run)
    tasks = [{arm: found[name] for arm, name in stand_ins.items()} for found in by_task.values()]
    return [task for task in tasks if all(task.values())]


def _differences(pilot: FrozenTrial, protocol: FrozenTrial, stand_ins: dict[str, str]) -> Iterator[str]:
    for arm, name in stand_ins.items():
        if name != arm:
            yield f"The pilot's {name} stands in for {arm}."
        changed = differences_between(pilot.arms[name], protocol.arms[arm])
        if changed and not pilot.imported:
            settings = listed([difference.setting for difference in changed], 3)
            yield f"The ranges do not allow for how {arm} differs from the pilot's: {settings}."


def _spend(tasks: list[PilotTask], pending: list[RunKey], cost: Cost) -> Estimate | None:
    """Forecast tokens or dollars. Unknown spend counts at its most in the top of the range, and nowhere else."""
    runs_left = Counter(key.arm for key in pending)
    tallies = [run.cost(cost) for task in tasks for runs in task.values() for run in runs]
    nothing_known = all(tally.missing and not tally.known for tally in tallies)
    if nothing_known or any(tally.high is None for tally in tallies):
        return None

    def arm_total(task: PilotTask, arm: str, at_most: bool) -> float:
        """Return what the arm's pending runs would take if all were like its runs on this task."""
        spent = [run.cost(cost) for run in task[arm]]
        amounts = [tally.high if at_most and tally.high else tally.known for tally in spent]
        return runs_left[arm] * fmean(amounts)

    known = [math.fsum(arm_total(task, arm, False) for arm in runs_left) for task in tasks]
    most = [math.fsum(arm_total(task, arm, True) for arm in runs_left) for task in tasks]
    # The arms may have different numbers of tasks left. Each adds to the spread in proportion to its spend.
    tasks_left = Counter(arm for _, arm in {(key.task, key.arm) for key in pending})
    weights = [fmean(arm_total(task, arm, True) for task in tasks) or 1e-12 for arm in runs_left]
    further = fmean([tasks_left[arm] ** -0.5 for arm in runs_left], weights) ** -2
    return Estimate(
        likely=fmean(known),
        low=range_around(fmean(known), known, further).low,
        high=range_around(fmean(most), most, further).high,
    )


def _time(tasks: list[PilotTask], pending: list[RunKey], at_once: int) -> Estimate | None:
    """Forecast hours. The runs of a task and repeat start together, so they last as long as the slowest."""
    if any(run.wall_seconds.missing for task in tasks for runs in task.values() for run in runs):
        return None
    groups: defaultdict[tuple[str, int], set[str]] = defaultdict(set)
    for key in pending:
        groups[key.task, key.repeat].add(key.arm)
    kinds = Counter(frozenset(arms) for arms in groups.values())
    hours = [fmean([_slowest_seconds(task, arms) for arms in kinds], kinds.values()) / 3600 for task in tasks]
    likely = time_to_finish(hours, len(groups), at_once)
    # The end is set by the busiest place, which sees only its share of the tasks.
    per_place = max(1, len({key.task for key in pending}) / at_once)
    span = range_around(likely, hours, per_place)
    return Estimate(likely, span.low, span.high)


def _slowest_seconds(task: PilotTask, arms: Iterable[str]) -> float:
    repeats = zip(*(task[arm] for arm in arms), strict=False)
    return fmean(max(run.wall_seconds.known for run in runs) for runs in repeats)


def _duration(hours: Estimate) -> str:
    if hours.likely >= 1:
        return hours.written(lambda value: f"{value:,.1f}", " hours")
    if hours.likely >= 1 / 60:
        return hours.written(lambda value: f"{value * 60:,.1f}", " minutes")
    return hours.written(lambda value: f"{value * 3600:,.1f}", " seconds")
