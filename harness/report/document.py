"""The structure of a report, independent of its format. Every string is plain text for a renderer to escape."""

from dataclasses import dataclass
from typing import NamedTuple

from harness.analysis.verdict import Verdict
from harness.config.tables import Claim


class Headline(NamedTuple):
    """A verdict, and the sentence that states it. That of a ranking counts as exploratory."""

    verdict: Verdict
    sentence: str
    claim: Claim | None = None


@dataclass(frozen=True)
class Facts:
    """Lines as (label, text). A line with an empty label continues the one above."""

    rows: list[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    """A table whose first column names the rows. The other columns hold figures."""

    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Notes:
    """A bulleted list."""

    lines: list[str]


class Lead(NamedTuple):
    """Something that may explain a loss, with the lines that quote it and the command that would test it."""

    label: str
    sentence: str
    details: list[str]
    command: str | None


@dataclass(frozen=True)
class Leads:
    """Labelled findings. A renderer must keep each command whole, so that it can be copied."""

    leads: list[Lead]


Block = Facts | Table | Notes | Leads


@dataclass(frozen=True)
class Section:
    """A titled group of blocks."""

    title: str
    blocks: list[Block]
    detail: bool = False
    """Whether a renderer may show the section collapsed."""


@dataclass(frozen=True)
class Document:
    """A whole report, with its parts in reading order."""

    headlines: list[Headline]
    warnings: list[str]
    sections: list[Section]
    footer: list[str]


PART = "· "
"""The prefix of a table row that is a part of the row above it, such as one role of an arm."""
