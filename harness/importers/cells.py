"""Parses cells as people and spreadsheets write them. An unknown value is None, and none is guessed."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from harness.importers.tables import Percentage, is_blank

_UNKNOWN = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "–", "—", "?"}
_YES = {"true", "yes", "y", "t", "1", "1.0", "1,0", "pass", "passed", "resolved", "wahr", "vrai", "ja", "oui"}
_NO = {
    "false",
    "no",
    "n",
    "f",
    "0",
    "0.0",
    "0,0",
    "fail",
    "failed",
    "unresolved",
    "falsch",
    "faux",
    "nein",
    "non",
}
_OTHER_MARK = {".": ",", ",": "."}

_SPACED_GROUPS = re.compile(r"(?<=\d)[\s'’_](?=\d{3}(?!\d))")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
"""Matches a number such as 1,550, whose mark could be a decimal mark or a thousands separator."""
_WITH_MARK = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+|[1-9]\d?(\{other}\d\d)+\{other}\d{{3}})(\{mark}\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}


class BadCell(ValueError):
    """A cell cannot be read. The message says what is wrong and how to fix it."""


def text(cell: object) -> str | None:
    """Read a name. Only a blank cell is unknown, because a task may be called "none"."""
    if is_blank(cell):
        return None
    if isinstance(cell, dict | list):
        raise BadCell("should be plain text")
    value = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    value = unicodedata.normalize("NFC", value.encode(errors="replace").decode())
    # A leading apostrophe only stops a spreadsheet from reading the text as a formula.
    return re.sub(r"^'(?=['=+\-@])", "", value)


def label(cell: object) -> str | None:
    """Read text in which words such as "n/a" and "none" mean unknown."""
    return None if _is_unknown(cell) else text(cell)


def yes_or_no(cell: object) -> bool | None:
    if _is_unknown(cell):
        return None
    word = str(cell).strip().lower()
    if word not in _YES | _NO:
        raise BadCell("should be yes or no, true or false, or 1 or 0. Leave it blank if it is unknown")
    return word in _YES


@dataclass(frozen=True)
class NumberReader:
    """Reads one table's numbers."""

    decimal: str | None
    """The table's decimal mark, if the user gave it or its cells show it."""
    usual_decimal: str | None

    @classmethod
    def infer(
        cls, amounts: Iterable[object], counts: Iterable[object], usual_decimal: str | None
    ) -> "NumberReader":
        """Infer a table's decimal mark from its amounts, or else from its counts."""
        shown = set()
        for cell in amounts:
            marks = _marks_that_fit(cell)
            if len(marks) == 1:
                shown.add(marks[0])
        if not shown:
            shown = {mark for mark in map(_mark_shown_by_count, counts) if mark}
        if len(shown) > 1:
            return cls(decimal=None, usual_decimal=None)
        return cls(decimal=shown.pop() if shown else None, usual_decimal=usual_decimal)

    def amount(self, cell: object) -> float | None:
        """Read a number that is zero or more."""
        if _is_unknown(cell):
            return None
        if not isinstance(cell, str):
            return _checked(cell)
        bare = _strip_units(cell)
        if ambiguous := _AMBIGUOUS.fullmatch(bare):
            written = ambiguous[1]
            mark = self.decimal or (self.usual_decimal if written == "." else None)
            if mark is None:
                readings = f"{_read(bare, written):g} or {_read(bare, _OTHER_MARK[written]):g}"
                raise BadCell(f"could be {readings}. Name the decimal mark (--decimal)")
            return _read(bare, mark)
        marks = _marks_that_fit(cell)
        if not marks:
            raise BadCell("should be a number, zero or more")
        return _read(bare, marks[0])

    def count(self, cell: object) -> int | None:
        """Read a whole number that is zero or more."""
        bare = _strip_units(cell) if isinstance(cell, str) else ""
        if ambiguous := _AMBIGUOUS.fullmatch(bare):
            written = ambiguous[1]
            if written == self.decimal and (written == "." or bare.endswith("000")):
                raise BadCell(
                    f'is unclear, as "{written}" is this table\'s decimal mark. Write only its digits'
                )
            return int(bare.replace(written, ""))
        value = self.amount(cell)
        if value is None:
            return None
        scientific = re.fullmatch(r"\d[.,]?(\d*)[eE]\+?(\d+)", bare)
        if scientific and len(scientific[1]) < int(scientific[2]):
            raise BadCell("was rounded by a spreadsheet. Format the column as a number and save it again")
        if not value.is_integer():
            raise BadCell("should be a whole number")
        return int(value)

    def share(self, cell: object, percent: bool = False) -> float | None:
        """Read a share from 0 to 1. If `percent`, the column's header says that it holds percentages."""
        if isinstance(cell, Percentage):
            percent = False
        elif isinstance(cell, str):
            percent = percent or cell.strip().endswith("%")
            cell = cell.strip().removesuffix("%")
            # A share never reaches a thousand, so its mark must be the decimal mark.
            if ambiguous := _AMBIGUOUS.fullmatch(_strip_units(cell)):
                cell = _read(ambiguous[0], ambiguous[1])
        value = self.amount(cell)
        if value is None:
            return None
        share = round(value / 100, 12) if percent else value
        if share > 1:
            raise BadCell("should be a share from 0 to 1, or a percentage with its sign")
        return share


def _mark_shown_by_count(cell: object) -> str | None:
    """Return the decimal mark that a count implies. A count of 1,550 is whole, so it implies "."."""
    marks = _marks_that_fit(cell)
    if len(marks) == 1:
        return marks[0]
    if not isinstance(cell, str) or cell.endswith("000"):
        return None
    ambiguous = _AMBIGUOUS.fullmatch(_strip_units(cell))
    return _OTHER_MARK[ambiguous[1]] if ambiguous else None


def _is_unknown(cell: object) -> bool:
    return is_blank(cell) or str(cell).strip().lower() in _UNKNOWN


def _strip_units(cell: str) -> str:
    """Remove a currency or percent sign, a plus sign, and spacing between groups of digits."""
    number = re.sub(r"^(US)?\$|(\$|USD|%)$", "", cell.strip()).strip()
    return _SPACED_GROUPS.sub("", number).removeprefix("+")


def _marks_that_fit(cell: object) -> list[str]:
    """List the decimal marks under which the cell is a well-formed number."""
    if not isinstance(cell, str) or len(cell) > 60:
        return []
    bare = _strip_units(cell)
    if not re.match(r"[.,]?\d", bare):
        return []
    return [mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(bare)]


def _read(bare: str, mark: str) -> float:
    return _checked(float(bare.replace(_OTHER_MARK[mark], "").replace(mark, ".")))


def _checked(number: object) -> float:
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < 2**53:
        raise BadCell("should be a number, zero or more")
    return math.fabs(number)
