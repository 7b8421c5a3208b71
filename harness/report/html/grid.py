"""The task-by-arm grid. It has a row for each task and repeat, and the rows where the arms differ come first."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import groupby, zip_longest
from typing import Literal, get_args

from harness.analysis.experiments import Experiment
from harness.analysis.report import Report, RunReport
from harness.analysis.runs import Metric
from harness.analysis.stopping.extent import Extent
from harness.ledger.reader import Attempt, Ledger
from harness.ledger.trial_events import Graded, RunKey

State = Literal[
    "resolved",
    "unresolved",
    "no grade",
    "not graded yet",
    "excluded",
    "unfinished",
    "not run",
    "stopped early",
]
Group = Literal[
    "The arms differ",
    "Resolved only with the change",
    "Resolved only without it",
    "Not complete",
    "Alike, and unresolved",
    "Resolved by all",
    "Resolved either way",
    "Excluded",
]


@dataclass
class Cell:
    """One arm's run in a row. A run in progress has `attempts` but no `run`, and a table's the reverse."""

    arm: str
    run: RunReport | None = None
    grade: Graded | None = None
    attempts: list[Attempt] = field(default_factory=list)
    planned: bool = True
    """It is false if the arm stopped before this task, as in a race."""

    @property
    def state(self) -> State:
        if self.run is None and not self.planned:
            return "stopped early"
        if self.run is None:
            return "unfinished" if self.attempts else "not run"
        if not self.run.gradeable:
            return "excluded"
        if self.run.resolved is None:
            return "no grade" if self.grade or self.run.loss else "not graded yet"
        return "resolved" if self.run.resolved else "unresolved"

    @property
    def causes(self) -> list[str]:
        """The words by which the filter finds this run."""
        run = self.run
        if run is None:
            return []
        lost = ["lost", f"by-{run.loss.owner}", run.loss.cause] if run.loss else []
        return [*lost, "flagged"] if run.flags else lost


@dataclass(frozen=True)
class Row:
    """One repeat of one task, with a cell for each arm."""

    id: str
    """An ID that is safe in a URL, and does not change as the trial goes on."""
    task: str
    repeat: int | None
    """The repeat's number, or None if the task has only one repeat."""
    prompt: str | None
    cells: list[Cell]
    group: Group
    lead: float
    """The largest difference in grade between another arm and the first. It is negative if the first is ahead."""
    parts_at: str | None = None
    """In `why`, what the change first alters in this run."""


@dataclass(frozen=True)
class Grid:
    """Rows that share their columns. A trial has one grid, and `why` one for each change."""

    arms: list[str]
    rows: list[Row]
    change: str | None = None

    @property
    def groups(self) -> list[tuple[Group, list[Row]]]:
        return [(group, list(members)) for group, members in groupby(self.rows, lambda row: row.group)]


def grids_of(report: Report, ledger: Ledger, metric: Metric) -> list[Grid]:
    if report.experiments:
        grids = [_experiments_grid(report, ledger, each) for each in report.experiments]
    else:
        compared = [arm for each in report.comparisons for arm in (each.baseline, each.candidate)]
        arms = list(dict.fromkeys(compared or report.arms))
        grids = [Grid(arms, _in_order(_rows(report, ledger, arms, metric)))]
    return [grid for grid in grids if grid.rows]


def first_rows(grids: list[Grid], most: int) -> list[Grid]:
    """Cuts each grid to its share of `most` rows."""
    return [replace(grid, rows=grid.rows[: most // len(grids)]) for grid in grids]


def _experiments_grid(report: Report, ledger: Ledger, experiment: Experiment) -> Grid:
    arms = [experiment.control_arm, experiment.changed_arm]
    places = {(each.task, each.repeat): each.parts_at for each in experiment.branches}
    rows = []
    for row in _rows(report, ledger, arms, "resolved"):
        parts_at = places.get((row.task, row.repeat or 1))
        if parts_at is None:
            continue  # The change was given up before this pair.
        group = row.group
        if group == "The arms differ":
            group = "Resolved only with the change" if row.lead > 0 else "Resolved only without it"
        elif group == "Resolved by all":
            group = "Resolved either way"
        place = report.experiments.index(experiment) + 1
        rows.append(replace(row, id=f"{row.id}-change-{place}", group=group, parts_at=parts_at))
    return Grid(arms, _in_order(rows), experiment.change)


def _in_order(rows: list[Row]) -> list[Row]:
    """Sorts rows by group, and within a group with the largest differences first."""
    order = get_args(Group)
    return sorted(
        rows, key=lambda row: (order.index(row.group), -abs(row.lead), row.lead, row.task, row.repeat)
    )


def _rows(report: Report, ledger: Ledger, arms: list[str], metric: Metric) -> list[Row]:
    prompts = {task.id: task.prompt for task in ledger.protocol.tasks}
    extent = Extent.of(ledger)
    rows = []
    for task, by_arm in _cells(report, ledger, arms).items():
        by_repeat = _line_up(by_arm, imported=report.imported is not None)
        has_repeats = len(by_repeat) > 1 or ledger.protocol.repeats > 1
        for repeat, cells in by_repeat.items():
            for cell in cells:
                cell.planned = cell.arm not in extent.stops or extent.includes(RunKey(task, cell.arm, repeat))
            digest = sha256(f"{repeat} {task}".encode(errors="replace")).hexdigest()
            group, lead = _group_and_lead(cells, metric)
            row = Row(
                id=f"pair-{digest[:12]}",
                task=task,
                repeat=repeat if has_repeats else None,
                prompt=prompts.get(task),
                cells=cells,
                group=group,
                lead=lead,
            )
            rows.append(row)
    return rows


def _cells(report: Report, ledger: Ledger, arms: list[str]) -> dict[str, dict[str, dict[int, Cell]]]:
    """Returns a cell for every run of these arms that has begun, by task, arm and repeat."""
    grades = ledger.grades()
    cells: defaultdict[str, dict[str, dict[int, Cell]]] = defaultdict(lambda: {arm: {} for arm in arms})

    def cell(key: RunKey) -> Cell:
        return cells[key.task][key.arm].setdefault(key.repeat, Cell(key.arm, grade=grades.get(key)))

    for run in report.runs:
        if run.arm in arms:
            cell(RunKey(run.task, run.arm, run.repeat)).run = run
    for attempt in (*ledger.attempts.values(), *ledger.transcripts.values()):
        if attempt.key.arm in arms:
            cell(attempt.key).attempts.append(attempt)
    return cells


def by_turns(grids: list[Grid]) -> list[Row]:
    """Takes a row from each grid in turn, so that the first few are a fair sample. Flagged passes come first."""
    turns = zip_longest(*(_alternate_wins_and_losses(grid.rows) for grid in grids))
    rows = [row for turn in turns for row in turn if row]
    return sorted(rows, key=lambda row: not any(cell.run and cell.run.flags for cell in row.cells))


def _alternate_wins_and_losses(rows: list[Row]) -> list[Row]:
    """Interleaves each group's losses and wins."""
    ordered: list[Row] = []
    for _, members in groupby(rows, lambda row: row.group):
        group = list(members)
        losses = [row for row in group if row.lead < 0]
        others = [row for row in group if row.lead >= 0]
        for pair in zip_longest(losses, others):
            ordered += [row for row in pair if row]
    return ordered


def _line_up(by_arm: dict[str, dict[int, Cell]], imported: bool) -> dict[int, list[Cell]]:
    """Pairs one task's runs as the analysis does, and returns the cells of each row by its repeat number.

    Runs are matched by repeat number. An imported table may number each arm's repeats differently, so its
    unmatched runs are then paired in order.
    """
    repeats = [set(cells) for cells in by_arm.values()]
    matched = set.intersection(*repeats) if imported else set.union(*repeats)
    repeats_by_row = {number: (number,) * len(by_arm) for number in matched}
    unmatched = zip_longest(*(sorted(numbers - matched) for numbers in repeats))
    repeats_by_row.update(enumerate(unmatched, start=max(matched, default=0) + 1))

    rows = {}
    for row, numbers in repeats_by_row.items():
        rows[row] = [
            by_arm[arm].get(number) or Cell(arm) for arm, number in zip(by_arm, numbers, strict=True)
        ]
    return rows


def _group_and_lead(cells: list[Cell], metric: Metric) -> tuple[Group, float]:
    cells = [cell for cell in cells if cell.state != "stopped early"]
    states = {cell.state for cell in cells}
    if "excluded" in states:
        return "Excluded", 0
    values = [getattr(cell.run, metric, None) for cell in cells]
    known = [float(value) for value in values if value is not None]
    if len(set(known)) > 1:
        return "The arms differ", max((value - known[0] for value in known[1:]), key=abs)
    if len(known) < len(cells) or not cells:
        return "Not complete", 0
    if states == {"resolved"}:
        return "Resolved by all", 0
    return "Alike, and unresolved", 0
