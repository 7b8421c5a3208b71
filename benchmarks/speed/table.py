"""The rows of the results table, and their rendering as Markdown."""

from dataclasses import dataclass

from contenders import BARE, INSPECT, MINI, PAIRTRIAL, PEERS

COLUMNS = (PAIRTRIAL, INSPECT, MINI, BARE)


@dataclass(frozen=True)
class Line:
    measure: str
    figures: dict[str, float | None]
    """By contender. None is unknown."""
    ratio: float | None
    against: str
    at_most: float | None = None

    @property
    def passed(self) -> bool | None:
        return None if self.at_most is None else self.ratio is not None and self.ratio <= self.at_most


def against(other: str, measure: str, figures: dict[str, float | None], at_most: float | None = None) -> Line:
    """A figure of zero or less is noise. It gives no ratio, and so meets no target."""
    ours, theirs = figures[PAIRTRIAL], figures[other]
    is_known = ours is not None and theirs is not None and min(ours, theirs) > 0
    return Line(measure, figures, ours / theirs if is_known else None, other, at_most)


def against_best_peer(measure: str, figures: dict[str, float | None], at_most: float | None = None) -> Line:
    if None in figures.values():
        return Line(measure, figures, None, "", at_most)
    return against(min(PEERS, key=figures.get), measure, figures, at_most)


def markdown(lines: list[Line]) -> str:
    rows = [["measure", *COLUMNS, "ratio", "target", "result"], ["---", *["--:"] * 4, *["---"] * 3]]
    for line in lines:
        figures = [_figure(line.figures[name]) if name in line.figures else "" for name in COLUMNS]
        ratio = "unknown" if line.ratio is None else f"{line.ratio:#.3g}× {line.against}"
        verdict = ["", ""] if line.passed is None else [f"≤ {line.at_most:g}×", _VERDICTS[line.passed]]
        rows.append([line.measure, *figures, ratio, *verdict])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


_VERDICTS = {True: "pass", False: "**fail**"}


def _figure(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
