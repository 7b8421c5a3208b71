"""The report as one HTML page, which loads nothing. It words and counts as the other renderings do."""

import os
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from hashlib import sha256
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import jinja2
from markupsafe import Markup

from harness.analysis.report import Report, build_report
from harness.analysis.runs import Metric
from harness.errors import BadInput
from harness.ledger.reader import PROTOCOL_FILE, RUNS_FOLDER, TRIAL_FILE, Ledger, read_ledger
from harness.report import document, numbers, sentences
from harness.report.comparison import facts_of
from harness.report.html import charts
from harness.report.html.axis import Axis
from harness.report.html.gauges import gauges_of
from harness.report.html.grid import Row, alternate_wins_and_losses, rows_of
from harness.report.html.transcript import Span, Transcript
from harness.report.mechanism import run_facts
from harness.report.outline import outline
from harness.text import clipped, printable_lines, some

Item = TypeVar("Item")

_DENY_ALL = "default-src 'none'; base-uri 'none'; form-action 'none'"


@dataclass(frozen=True)
class PageLimits:
    """How much of a trial a page holds. Whatever is cut, the page says so where it happens."""

    rows: int
    transcript_bytes: int
    """Pairs get their transcripts, those where the arms differ first, until these are used."""
    steps: int
    """Of one attempt, shared among its agents."""
    characters: int
    """Of one message or output."""
    patch_lines: int


FILE_LIMITS = PageLimits(rows=2_000, transcript_bytes=3_000_000, steps=160, characters=2_000, patch_lines=400)
SERVED_LIMITS = PageLimits(
    rows=20_000, transcript_bytes=0, steps=20_000, characters=200_000, patch_lines=20_000
)


@dataclass(frozen=True)
class Page:
    report: Report
    ledger: Ledger
    served: bool = False
    """A served page has a script, which follows the trial and fetches a pair as it is opened."""

    @property
    def limits(self) -> PageLimits:
        return SERVED_LIMITS if self.served else FILE_LIMITS

    @cached_property
    def rows(self) -> dict[str, Row]:
        return {row.id: row for row in rows_of(self.report, self.ledger, charts.metric_of(self.report))}

    @cached_property
    def scored(self) -> bool:
        """Whether a score says more than "resolved" does."""
        return any(run.score not in (None, 0, 1) for run in self.report.runs)

    @property
    def states(self) -> list[str]:
        return sorted({cell.state for row in self.rows.values() for cell in row.cells})

    def html(self) -> str:
        report, laid_out, rows = (
            self.report,
            outline(self.report),
            list(self.rows.values())[: self.limits.rows],
        )
        comparisons = {
            f"{comparison.candidate} against {comparison.baseline}": comparison
            for comparison in report.comparisons
        }
        pairs, left = {}, self.limits.transcript_bytes
        for row in alternate_wins_and_losses(rows):
            if left > 0 and any(cell.attempts for cell in row.cells):
                pairs[row.id] = self.pair(row)
                left -= len(pairs[row.id].encode())
        return self._render(
            "page.html",
            document=laid_out,
            comparisons=[
                (title, list(facts_of(comparison)), gauges_of(report, comparison))
                for title, comparison in comparisons.items()
            ],
            sections=[section for section in laid_out.sections if section.title not in comparisons],
            plot=charts.quality_against_cost(report),
            spend=charts.spend_by_role(report),
            groups=[(group, list(members)) for group, members in groupby(rows, lambda row: row.group)],
            sizes=Counter(row.group for row in self.rows.values()),
            pairs=pairs,
            style=Markup(_asset("page.css")),
            script=Markup(_asset("follow.js")),
            policy=content_policy(self.served),
        )

    def pair(self, row: Row) -> Markup:
        """A row's runs side by side, read from their files."""
        attempts = [attempt for cell in row.cells for attempt in cell.attempts]
        refuse_links(self.ledger.folder, [attempt.file for attempt in attempts])
        transcripts = {attempt.file: Transcript(list(self.ledger.events_of(attempt))) for attempt in attempts}
        longest = max((transcript.seconds for transcript in transcripts.values()), default=0) or 1
        axis = replace(Axis.over(0, longest), high=longest)
        return Markup(self._render("pair.html", row=row, transcripts=transcripts, axis=axis))

    def _render(self, template: str, **values: object) -> str:
        return _templates().get_template(template).render(page=self, report=self.report, **values)


def refuse_links(folder: Path, names: list[str]) -> None:
    """A page shows nothing from outside the trial, whoever made its folder."""
    inside = folder.resolve()
    for name in names:
        if not Path(os.path.realpath(folder / name)).is_relative_to(inside):  # `resolve` raises on a loop
            raise BadInput(f"{folder / name}: is a link out of the trial. Put a copy in its place.")


def content_policy(served: bool) -> str:
    """Only the page's own style and script may run, so even text that escaped could load nothing."""

    def pinned(name: str) -> str:
        return f"'sha256-{b64encode(sha256(_asset(name).encode()).digest()).decode()}'"

    policy = f"{_DENY_ALL}; img-src data:; style-src {pinned('page.css')}"
    return f"{policy}; script-src {pinned('follow.js')}; connect-src 'self'" if served else policy


@cache
def _asset(name: str) -> str:
    return (files("harness.report.html") / "templates" / name).read_text(encoding="utf-8")


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_printable_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        numbers=numbers,
        some=some,
        clipped=clipped,
        sentences=sentences,
        PART=document.PART,
        run_facts=run_facts,
    )
    environment.filters.update(first_and_last=_first_and_last, shortened=_shortened, svg_path=_svg_path)
    return environment


def _printable_value(value: object) -> object:
    """Escaping leaves control characters, such as those that reverse the text after them."""
    if isinstance(value, float):
        return round(value, 2)
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return printable_lines(value.expandtabs(4))


def _first_and_last(items: Sequence[Item], most: int) -> list[Item | int]:
    """The first and the last of too many items, and between them the number left out."""
    if len(items) <= most:
        return list(items)
    return [*items[: most // 2], len(items) - most // 2 * 2, *items[len(items) - most // 2 :]]


def _shortened(text: str, most: int) -> str:
    if len(text := text.rstrip()) <= most:
        return text
    return f"{text[: most // 2]}\n[… {len(text) - most:,} characters left out …]\n{text[-most // 2 :]}"


def _svg_path(spans: list[Span], axis: Axis) -> str:
    """One SVG path for all the spans, in a box 100 wide and 1 high. Those too short to see are dropped."""
    extents = (axis.extent(span.start, span.end) for span in spans)
    return "".join(f"M{low:g} 0H{high:g}V1H{low:g}z" for low, high in extents if high - low >= 0.02)


def write_page(
    folder: str | Path,
    file: str | Path,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> Report:
    """Write a trial's report to `file` as one HTML page, and return it. The options are `load_report`'s."""
    build = partial(
        build_report, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
    page, file = read_page(Path(folder), build, served=False), Path(file)
    own = [
        page.ledger.folder / name
        for name in (PROTOCOL_FILE, TRIAL_FILE, RUNS_FOLDER, *page.ledger.protocol.plugins)
    ]
    if any(file.resolve().is_relative_to(path.resolve()) for path in own):
        raise BadInput(f"{file}: is part of the trial's ledger. Choose another file for --html.")
    content = page.html().encode()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise BadInput(
            f"{file}: cannot be written: {error.strerror}. Choose another file for --html."
        ) from None
    return page.report


def read_page(folder: Path, build: Callable[[Ledger], Report], *, served: bool) -> Page:
    ledger = read_ledger(folder)
    refuse_links(folder, [PROTOCOL_FILE, TRIAL_FILE, *ledger.attempts])
    return Page(build(ledger), ledger, served)
