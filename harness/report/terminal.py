"""Renders a document as text of at most 100 columns, except for commands, which are never wrapped.

Colour never carries a meaning that the words do not.
"""

from collections.abc import Iterator
from dataclasses import replace

from rich.cells import cell_len, chop_cells, set_cell_size

from harness.report.document import Advice, Block, Chart, Document, Facts, Leads, Notes, Table
from harness.text import printable

WIDTH = 100
SCREEN_LINES = 40
_CHART_ROWS = 6
_CHART_COLUMNS = 60
_WIDEST_NAME = 56
_INDENT = "  "

# These are ANSI style codes.
_BOLD = "1"
_DIM = "2"
_YELLOW = "33"
_VERDICT_STYLES = {"supported": "1;32", "refuted": "1;31", "inconclusive": "1;33", "cannot_compare": "1;31"}


def to_text(document: Document, colour: bool) -> str:
    """Renders a document. The chart gives way if it would push the advice off the first screen."""
    lines = _lines(document, colour)
    if not document.sections and len(lines) > SCREEN_LINES:
        lines = _lines(replace(document, decision=replace(document.decision, chart=None)), colour)
    return "\n".join(lines).lstrip("\n")


def _lines(document: Document, colour: bool) -> list[str]:
    lines: list[str] = []

    def add(new: Iterator[str], style: str | None = None) -> None:
        lines.extend(f"\x1b[{style}m{line}\x1b[0m" if colour and style else line for line in new)

    for verdict, sentence, _ in document.headlines:
        add(_wrap(sentence, "", _INDENT), _VERDICT_STYLES.get(verdict, _BOLD))
    for warning in document.warnings:
        add(_wrap(warning, "! "), _YELLOW)
    decision = document.decision
    lines.append("")
    add(_table(decision.results))
    for remark in decision.remarks:
        add(_wrap(remark, _INDENT))
    if decision.chart:
        lines += ["", *(_INDENT + line for line in chart_lines(decision.chart))]
    lines.append("")
    add(_advice(decision.advice))
    for section in document.sections:
        lines.append("")
        add(_wrap(section.title), _BOLD)
        for number, block in enumerate(section.blocks):
            if number and isinstance(block, Table):
                lines.append("")
            add(_block(block), _DIM if section.detail and isinstance(block, Notes) else None)
    lines.append("")
    for line in document.footer:
        add(_wrap(line, "", _INDENT), _DIM)
    return lines


def _advice(advice: list[Advice]) -> Iterator[str]:
    width = max(len(each.label) for each in advice) + 2
    for label, sentence, command in advice:
        yield from _wrap(sentence, label.ljust(width))
        if command:
            yield " " * width + printable(command)


def chart_lines(chart: Chart) -> Iterator[str]:
    """Draws each arm's number at its cost and quality. Arms that share a spot are written as "2,3"."""
    # The quality axis runs between multiples of a step that gives every row a round label.
    best = max(dot.quality for dot in chart.dots) * 100
    worst = min(dot.quality for dot in chart.dots) * 100
    step = next(step for step in (2, 5, 10, 20, 25) if round(best / step) - round(worst / step) < _CHART_ROWS)
    yield chart.title
    for row in range(round(best / step), round(worst / step) - 1, -1):
        marks = ""
        for dot in sorted(chart.dots, key=lambda dot: dot.cost):
            if round(dot.quality * 100 / step) == row:
                column = round(dot.cost / chart.dearest * (_CHART_COLUMNS - 1))
                marks = f"{marks}," if marks and column <= len(marks) else marks.ljust(column)
                marks += str(dot.place)
        yield f"{row * step:3}% |{marks}"
    yield f"     0{'-' * (_CHART_COLUMNS - 1)}+ {chart.dearest_label}"


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        yield from _table(block)
    elif isinstance(block, Facts):
        width = max(len(label) for label, _ in block.rows) + 2
        for label, text in block.rows:
            yield from _wrap(text, _INDENT + label.ljust(width))
    elif isinstance(block, Leads):
        for label, sentence, details, command in block.leads:
            first = f"{_INDENT}{label}  "
            yield from _wrap(sentence, first)
            for detail in details:
                yield from _wrap(detail, " " * len(first) + "- ")
            if command:
                yield " " * len(first) + printable(command)
    else:
        for note in block.lines:
            yield from _wrap(note, f"{_INDENT}- ")


def _wrap(text: str, first: str = "", later: str | None = None) -> Iterator[str]:
    """Wraps text as textwrap does, but counts a wide character as two columns.

    `first` starts the first line, and `later` starts the others.
    """
    later = " " * len(first) if later is None else later
    room = WIDTH - max(len(first), len(later))
    words = []
    for word in printable(text).split(" "):
        words += chop_cells(word, room) or [""]
    line = first + words[0]
    for word in words[1:]:
        if cell_len(line) + 1 + cell_len(word) <= WIDTH:
            line += f" {word}"
        elif word:
            yield line.rstrip()
            line = later + word
    yield line.rstrip()


def _table(table: Table) -> Iterator[str]:
    """Yields the lines of a table. Columns that do not fit continue below, with the row names repeated."""
    names, *columns = (
        [printable(cell) for cell in column] for column in zip(table.header, *table.rows, strict=True)
    )
    width = min(max(map(cell_len, names)), _WIDEST_NAME)
    start = [_INDENT + _fitted(name, width) for name in names]
    lines = start
    for column in columns:
        size = max(map(len, column)) + 2
        if lines is not start and cell_len(lines[0]) + size > WIDTH:
            yield from map(str.rstrip, lines)
            lines = start
        lines = [line + cell.rjust(size) for line, cell in zip(lines, column, strict=True)]
    yield from map(str.rstrip, lines)


def _fitted(name: str, width: int) -> str:
    return set_cell_size(name, width) if cell_len(name) <= width else set_cell_size(name, width - 1) + "…"
