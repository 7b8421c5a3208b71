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


class Advice(NamedTuple):
    """One labelled line of a decision, such as "What to do". A renderer must keep its command whole."""

    label: str
    sentence: str
    command: str | None = None


class Dot(NamedTuple):
    """An arm in a chart, marked by its place in the ranking."""

    place: int
    cost: float
    quality: float


@dataclass(frozen=True)
class Chart:
    """Quality against cost. The cost runs from zero to `dearest`, which `dearest_label` writes out."""

    title: str
    dots: list[Dot]
    dearest: float
    dearest_label: str


@dataclass(frozen=True)
class Decision:
    """What follows the verdict and its warnings, in reading order."""

    results: Table
    """What each arm resolved and what it cost. With three arms or more, it is the ranking."""
    remarks: list[str]
    """Sentences to show under the table."""
    chart: Chart | None
    advice: list[Advice]
    """What to do, how sure that is, and then the next step or two."""


@dataclass(frozen=True)
class Document:
    """A whole report, with its parts in reading order."""

    headlines: list[Headline]
    warnings: list[str]
    decision: Decision
    sections: list[Section]
    footer: list[str]


PART = "· "
"""The prefix of a table row that is a part of the row above it, such as one role of an arm."""
