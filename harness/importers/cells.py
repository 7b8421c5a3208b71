"""A cell's value, as people and spreadsheets write it. None is unknown, and nothing is guessed."""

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
"""Reads as a decimal or as thousands, like 1,550."""
_WITH_MARK = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+|[1-9]\d?(\{other}\d\d)+\{other}\d{{3}})(\{mark}\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}


class BadCell(ValueError):
    """What is wrong with a cell, and the cure."""


def text(cell: object) -> str | None:
    if is_blank(cell):
        return None
    if isinstance(cell, dict | list):
        raise BadCell("should be plain text")
    value = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    value = unicodedata.normalize("NFC", value.encode(errors="replace").decode())
    return re.sub(r"^'(?=['=+\-@])", "", value)  # how a spreadsheet is kept from reading it as a formula


def label(cell: object) -> str | None:
    """Text that may be unknown, unlike a name: a task may be called "none"."""
    return None if _is_unknown(cell) else text(cell)


def yes_or_no(cell: object) -> bool | None:
    if _is_unknown(cell):
        return None
    if (word := str(cell).strip().lower()) not in _YES | _NO:
        raise BadCell("should be yes or no, true or false, or 1 or 0")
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
        """A table's decimal mark is the only one under which some cell can be read."""
        shown = {marks[0] for cell in amounts if len(marks := _marks_that_fit(cell)) == 1}
        for cell in [] if shown else counts:
            if len(marks := _marks_that_fit(cell)) == 1:
                shown.add(marks[0])
            elif (
                isinstance(cell, str)
                and (ambiguous := _AMBIGUOUS.fullmatch(_strip_units(cell)))
                and cell[-3:] != "000"
            ):
                shown.add(_OTHER_MARK[ambiguous[1]])
        return cls(shown.pop() if len(shown) == 1 else None, usual_decimal if len(shown) < 2 else None)

    def amount(self, cell: object) -> float | None:
        if _is_unknown(cell):
            return None
        if not isinstance(cell, str):
            return _checked(cell)
        bare = _strip_units(cell)
        if ambiguous := _AMBIGUOUS.fullmatch(bare):
            if (mark := self.decimal or (self.usual_decimal if ambiguous[1] == "." else None)) is None:
                readings = f"{_read(bare, ambiguous[1]):g} or {_read(bare, _OTHER_MARK[ambiguous[1]]):g}"
                raise BadCell(f"could be {readings}. Name the decimal mark with --decimal")
            return _read(bare, mark)
        if not (marks := _marks_that_fit(cell)):
            raise BadCell("should be a number, zero or more")
        return _read(bare, marks[0])

    def count(self, cell: object) -> int | None:
        if isinstance(cell, str) and (ambiguous := _AMBIGUOUS.fullmatch(bare := _strip_units(cell))):
            if ambiguous[1] == self.decimal and (ambiguous[1] == "." or bare.endswith("000")):
                raise BadCell(
                    f'is unclear, as "{ambiguous[1]}" is this table\'s decimal mark. Write only its digits'
                )
            return int(bare.replace(ambiguous[1], ""))
        if (value := self.amount(cell)) is None:
            return None
        short = (
            re.fullmatch(r"\d[.,]?(\d*)[eE]\+?(\d+)", _strip_units(cell)) if isinstance(cell, str) else None
        )
        if short and len(short[1]) < int(short[2]):
            raise BadCell("was rounded by a spreadsheet. Format the column as a number and save it again")
        if not value.is_integer():
            raise BadCell("should be a whole number")
        return int(value)

    def share(self, cell: object, percent: bool = False) -> float | None:
        if isinstance(cell, Percentage):
            percent = False
        elif isinstance(cell, str):
            percent, cell = percent or cell.strip().endswith("%"), cell.strip().removesuffix("%")
            if ambiguous := _AMBIGUOUS.fullmatch(_strip_units(cell)):  # no share runs to thousands
                cell = _read(ambiguous[0], ambiguous[1])
        if (value := self.amount(cell)) is None:
            return None
        if (share := round(value / 100, 12) if percent else value) > 1:
            raise BadCell("should be a share from 0 to 1, or a percentage with its sign")
        return share


def _is_unknown(cell: object) -> bool:
    return is_blank(cell) or str(cell).strip().lower() in _UNKNOWN


def _strip_units(cell: str) -> str:
    return _SPACED_GROUPS.sub("", re.sub(r"^(US)?\$|(\$|USD|%)$", "", cell.strip()).strip()).removeprefix("+")


def _marks_that_fit(cell: object) -> list[str]:
    if not isinstance(cell, str) or len(cell) > 60 or not re.match(r"[.,]?\d", bare := _strip_units(cell)):
        return []
    return [mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(bare)]


def _read(bare: str, mark: str) -> float:
    return _checked(float(bare.replace(_OTHER_MARK[mark], "").replace(mark, ".")))


def _checked(number: object) -> float:
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < 2**53:
        raise BadCell("should be a number, zero or more")
    return math.fabs(number)
