"""Gathers rows into runs. Each role has its own tokens and cost, and a run's other cells must agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from harness.errors import BadInput
from harness.importers import cells
from harness.importers.cells import BadCell, NumberReader
from harness.importers.tables import Row, Table
from harness.ledger.chain import WrittenChain
from harness.ledger.trial_events import Graded, Imported, ImportedRole, RunKey, SealedFile
from harness.text import listed

MAX_PROBLEMS_SHOWN = 10
WHOLE_RUN = "all"
"""The role of a row that names none."""

_NAMES = ("task", "arm", "role")
_LABELS = ("outcome", "review_verdict")
_FLAGS = ("resolved", "gradeable", "visible_passed", "simulated")
_COUNTS = (
    "repeat",
    "tokens",
    "reported_tokens",
    "tests_passed",
    "tests_total",
    "known_tokens",
    "unknown_calls",
    "max_tokens",
)
_AMOUNTS = ("cost_usd", "wall_seconds")
COLUMNS = (*_NAMES, *_LABELS, *_FLAGS, *_COUNTS, *_AMOUNTS, "score", "score_%")
_ROLE_COLUMNS = set(ImportedRole.__struct_fields__) - {"role"}


@dataclass
class ImportedRun:
    """One run, gathered from the rows of its roles."""

    key: RunKey
    facts: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, ImportedRole] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """The row that first gave each fact or role."""
    has_reported_tokens: bool = False
    why_unknown: str | None = None
    transcript: WrittenChain | None = None
    """The run's transcript, in a temporary file."""

    def add_row(self, place: str, values: dict[str, Any]) -> None:
        """Add one role's row, or raise `BadCell` if it repeats or contradicts an earlier one."""
        role = values.get("role") or WHOLE_RUN
        if role in self.roles or (self.roles and WHOLE_RUN in (role, *self.roles)):
            earlier = self.places.get(f"role {role}") or next(iter(self.places.values()))
            raise BadCell(
                f'repeats the run {self.key} ({earlier}). Remove it, or tell them apart by "repeat" or "role"'
            )
        self.places[f"role {role}"] = place
        self.roles[role] = ImportedRole(
            role=role, **{key: values[key] for key in values.keys() & _ROLE_COLUMNS}
        )
        known = values.get("known_tokens")
        most = values.get("max_tokens")
        if known is not None and most is not None and known > most:
            raise BadCell(f"known_tokens is {known}, which is more than max_tokens")
        for name, value in values.items():
            if name != "role" and name not in _ROLE_COLUMNS and value is not None:
                earlier = self.places.setdefault(name, place)
                if self.facts.setdefault(name, value) != value:
                    raise BadCell(f"{name} is {value}, but {self.facts[name]} for the same run ({earlier})")
        self.grade()  # Checking the grade now lets an error name this row.

    def event(self, transcript: SealedFile | None = None) -> Imported:
        facts = {
            key: self.facts[key]
            for key in self.facts.keys() & {"outcome", "wall_seconds", "review_verdict", "gradeable"}
        }
        roles = [self.roles[role] for role in sorted(self.roles)]
        return Imported(
            **self.key._asdict(),
            roles=roles,
            has_reported_tokens=self.has_reported_tokens,
            transcript=transcript,
            **facts,
        )

    def grade(self) -> Graded:
        """Return the run's grade, or raise `BadCell` if its cells contradict each other."""
        resolved = self.facts.get("resolved")
        score = self.facts.get("score")
        passed = self.facts.get("tests_passed")
        total = self.facts.get("tests_total")
        if passed is not None and total is not None and passed > total:
            raise BadCell(f"{passed} of {total} tests cannot have passed")
        if total == 0 and score is None and resolved is None:
            raise BadCell("has no tests, and so no score. Leave tests_total blank if it is unknown")
        if passed is not None and total:
            # A score of zero may stand beside passed tests: the patch broke others.
            if score and abs(score - passed / total) > 0.0051:
                raise BadCell(f"score is {score:g}, but {passed} of {total} tests passed")
            score = passed / total if score != 0 else 0.0
        if resolved and score is not None and score < 1:
            raise BadCell(f"is resolved, but its score is only {score:g}")
        why_unknown = self.why_unknown or "blank in the imported table"
        return Graded(
            **self.key._asdict(),
            resolved=resolved,
            score=score,
            tests_passed=passed,
            tests_total=total,
            visible_passed=self.facts.get("visible_passed"),
            reason=why_unknown if resolved is None and score is None else None,
        )


def gather_runs(tables: Iterable[Table], decimal: str | None) -> list[ImportedRun]:
    """Return the runs of all the tables, sorted so that the order of the rows does not matter."""
    runs: dict[RunKey, ImportedRun] = {}
    problems: list[str] = []
    for table in tables:
        _check_columns(table)
        readers = _readers(table, decimal)
        has_reported_tokens = "reported_tokens" in table.columns
        for row in table.rows:
            try:
                values = _values(row, readers)
                key = RunKey(values["task"], values["arm"], values.get("repeat", 1))
                run = runs.setdefault(key, ImportedRun(key))
                run.has_reported_tokens |= has_reported_tokens
                run.why_unknown = row.why_unknown
                run.add_row(row.place, values)
            except BadCell as problem:
                problems.append(f"{row.place}: {problem}.")
    if problems:
        raise BadInput(listed(problems, MAX_PROBLEMS_SHOWN, "\n"))
    return [runs[key] for key in sorted(runs)]


def _check_columns(table: Table) -> None:
    names = table.columns
    if {"score", "score_%"} <= names:
        raise BadInput(f"{table.rows[0].place}: has two columns of scores. Remove or rename one.")
    if not (names & {"resolved", "score", "score_%"} or {"tests_passed", "tests_total"} <= names):
        raise BadInput(
            f'{table.rows[0].place}: has no grade. Add "resolved", "score", or "tests_passed" with "tests_total".'
        )


def _readers(table: Table, decimal: str | None) -> dict[str, Callable[[object], Any]]:
    """Return the function that parses each known column of this table."""

    def cells_of(*names: str) -> list[object]:
        return [row.cells.get(name) for row in table.rows for name in names]

    numbers = NumberReader(decimal, None)
    if decimal is None:
        numbers = NumberReader.infer(
            cells_of(*_AMOUNTS, "score", "score_%"), cells_of(*_COUNTS), table.usual_decimal
        )
    return {
        **dict.fromkeys(_NAMES, cells.text),
        **dict.fromkeys(_LABELS, cells.label),
        **dict.fromkeys(_FLAGS, cells.yes_or_no),
        **dict.fromkeys(_COUNTS, numbers.count),
        **dict.fromkeys(_AMOUNTS, numbers.amount),
        "score": numbers.share,
        "score_%": lambda cell: numbers.share(cell, percent=True),
    }


def _values(row: Row, readers: dict[str, Callable[[object], Any]]) -> dict[str, Any]:
    values = {}
    for name in row.cells:
        if name not in readers:
            continue
        try:
            values[name.removesuffix("_%")] = readers[name](row.cells[name])
        except BadCell as problem:
            raise BadCell(f"{name} = {row.cells[name]!r:.60} {problem}") from None
    # A table need not have a column of repeats, but if it has one, every row must fill it in.
    required = ("task", "arm", "repeat") if "repeat" in values else ("task", "arm")
    for name in required:
        if values.get(name) is None:
            raise BadCell(f'has no "{name}". Fill it in, or remove the row if it is a note or a total')
    return values
