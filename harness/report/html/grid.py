"""The task-by-arm grid: a row for each task and repeat, with the rows where the arms differ first."""

from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import groupby, zip_longest
from typing import Literal, get_args

from harness.analysis.report import Report, RunReport
from harness.analysis.runs import Metric
from harness.ledger.reader import Attempt, Ledger
from harness.ledger.trial_events import Graded, RunKey

State = Literal["resolved", "unresolved", "no grade", "excluded", "unfinished", "not run"]
Group = Literal["The arms differ", "Not complete", "Alike, and unresolved", "Resolved by all", "Excluded"]


@dataclass
class Cell:
    """One arm's run. It has attempts but no `run` while it is going, and the reverse if it was imported."""

    arm: str
    run: RunReport | None = None
    grade: Graded | None = None
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def state(self) -> State:
        if self.run is None:
            return "unfinished" if self.attempts else "not run"
        if not self.run.gradeable:
            return "excluded"
        return "no grade" if self.run.resolved is None else "resolved" if self.run.resolved else "unresolved"


@dataclass(frozen=True)
class Row:
    id: str
    """Safe in an address, and the same however the trial goes on."""
    task: str
    repeat: int | None
    """None if the task has only one."""
    prompt: str | None
    cells: list[Cell]
    group: Group
    lead: float
    """How far the best of the other arms is ahead of the first."""


def rows_of(report: Report, ledger: Ledger, metric: Metric) -> list[Row]:
    compared = [
        arm for comparison in report.comparisons for arm in (comparison.baseline, comparison.candidate)
    ]
    arms, grades = list(dict.fromkeys(compared or report.arms)), ledger.grades()
    cells: defaultdict[str, dict[str, dict[int, Cell]]] = defaultdict(lambda: {arm: {} for arm in arms})

    def cell(key: RunKey) -> Cell:
        return cells[key.task][key.arm].setdefault(key.repeat, Cell(key.arm, grade=grades.get(key)))

    for run in report.runs:
        if run.arm in arms:
            cell(RunKey(run.task, run.arm, run.repeat)).run = run
    for attempt in ledger.attempts.values():
        if attempt.key.arm in arms:
            cell(attempt.key).attempts.append(attempt)

    prompts, rows = {task.id: task.prompt for task in ledger.protocol.tasks}, []
    for task, by_arm in cells.items():
        lined_up = _line_up(by_arm, imported=report.imported is not None)
        for repeat, found in lined_up.items():
            id = sha256(f"{repeat} {task}".encode(errors="replace")).hexdigest()[:12]
            shown = repeat if len(lined_up) > 1 or ledger.protocol.repeats > 1 else None
            rows.append(
                Row(f"pair-{id}", task, shown, prompts.get(task), found, *_group_and_lead(found, metric))
            )
    order = get_args(Group)
    return sorted(
        rows, key=lambda row: (order.index(row.group), -abs(row.lead), row.lead, row.task, row.repeat)
    )


def alternate_wins_and_losses(rows: list[Row]) -> list[Row]:
    """Each group's wins and losses by turns, so that the first few are no one-sided sample."""
    ordered: list[Row] = []
    for _, members in groupby(rows, lambda row: row.group):
        group = list(members)
        turns = zip_longest([row for row in group if row.lead < 0], [row for row in group if row.lead >= 0])
        ordered += (row for turn in turns for row in turn if row)
    return ordered


def _line_up(by_arm: dict[str, dict[int, Cell]], imported: bool) -> dict[int, list[Cell]]:
    """As the analysis pairs them: by their repeat's number, and the rest of a table's runs in order."""
    numbers = [set(repeats) for repeats in by_arm.values()]
    shared = set.intersection(*numbers) if imported else set.union(*numbers)
    rests = zip_longest(*(sorted(own - shared) for own in numbers))
    lines = {n: (n,) * len(by_arm) for n in shared} | dict(enumerate(rests, max(shared, default=0) + 1))
    return {
        repeat: [by_arm[arm].get(n) or Cell(arm) for arm, n in zip(by_arm, line, strict=True)]
        for repeat, line in lines.items()
    }


def _group_and_lead(cells: list[Cell], metric: Metric) -> tuple[Group, float]:
    states = {cell.state for cell in cells}
    if "excluded" in states:
        return "Excluded", 0
    values = [getattr(cell.run, metric, None) for cell in cells]
    known = [float(value) for value in values if value is not None]
    if len(set(known)) > 1:
        return "The arms differ", max((value - known[0] for value in known[1:]), key=abs)
    if len(known) < len(cells):
        return "Not complete", 0
    return "Resolved by all" if states == {"resolved"} else "Alike, and unresolved", 0
