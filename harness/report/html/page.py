"""The report as one self-contained HTML page, with the same wording and figures as the other renderings."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

from markupsafe import Markup

from harness.analysis.mechanism.observations import LostPair
from harness.analysis.report import Report, build_report
from harness.analysis.runs import Metric
from harness.errors import BadInput
from harness.ledger.reader import (
    PROTOCOL_FILE,
    RUNS_FOLDER,
    TRANSCRIPTS_FOLDER,
    TRIAL_FILE,
    Ledger,
    read_ledger,
)
from harness.ledger.records import records_of
from harness.report.html.activity import last_activity
from harness.report.html.charts.axis import Axis
from harness.report.html.charts.bars import race_progress, spend_by_role
from harness.report.html.charts.measures import metric_of
from harness.report.html.charts.plots import quality_against_cost, resolved_within_spend
from harness.report.html.contrasts import contrasts_of
from harness.report.html.environment import SERVED_SCRIPTS, environment
from harness.report.html.experiments import first_alteration, shown_experiments
from harness.report.html.grid import Grid, Row, by_turns, first_rows, grids_of
from harness.report.html.losses import causes_by_owner, losses_by_owner
from harness.report.html.lost import lost_run
from harness.report.html.transcript import Transcript
from harness.report.outline import AT_EQUAL_SPEND, RANKING, TWO_AT_A_TIME, outline


@dataclass(frozen=True)
class PageLimits:
    """How much of a trial a page holds. The page says so wherever it leaves something out."""

    rows: int
    transcript_bytes: int
    """The total size of the embedded transcripts. Pairs where the arms differ get theirs first."""
    steps: int
    """The steps shown for one attempt, divided among its agents."""
    characters: int
    """The characters shown of one message or tool output."""
    patch_lines: int


FEW_ROWS = 40
"""With more rows than this, groups start closed and the page has a filter."""

_COLOURS = 5

FILE_LIMITS = PageLimits(rows=2_000, transcript_bytes=3_000_000, steps=160, characters=2_000, patch_lines=400)
SERVED_LIMITS = PageLimits(
    rows=20_000, transcript_bytes=0, steps=20_000, characters=200_000, patch_lines=20_000
)


@dataclass(frozen=True)
class Page:
    """A trial's report and ledger, ready to be rendered as HTML."""

    report: Report
    ledger: Ledger
    running: bool | None = None
    """Whether a process is writing the ledger. Only a served page knows: a file depends on the ledger alone."""

    @property
    def served(self) -> bool:
        """Whether the page's script follows the trial, and fetches each pair when it is opened."""
        return self.running is not None

    @property
    def stopped_at(self) -> datetime | None:
        """The last activity of a trial that is known to have stopped before its end."""
        return last_activity(self.ledger) if self.running is False and self.report.interim else None

    @property
    def limits(self) -> PageLimits:
        return SERVED_LIMITS if self.served else FILE_LIMITS

    @cached_property
    def grids(self) -> list[Grid]:
        return grids_of(self.report, self.ledger, metric_of(self.report))

    @cached_property
    def rows(self) -> dict[str, Row]:
        return {row.id: row for grid in self.grids for row in grid.rows}

    @cached_property
    def branch_names(self) -> dict[str, str]:
        """What the page calls each arm of `why`."""
        controls = {each.control_arm: "without the change" for each in self.report.experiments}
        return controls | {each.changed_arm: "with the change" for each in self.report.experiments}

    @cached_property
    def colours(self) -> dict[str, int]:
        """Each arm's colour in the style sheet. The baseline and the controls of `why` are grey, which is 0."""
        if experiments := self.report.experiments:
            return {each.control_arm: 0 for each in experiments} | {
                each.changed_arm: 1 for each in experiments
            }
        return {arm: (place - 1) % _COLOURS + 1 if place else 0 for place, arm in enumerate(self.report.arms)}

    @cached_property
    def scored(self) -> bool:
        """Whether some run has a partial score, so that scores say more than "resolved" does."""
        return any(run.score not in (None, 0, 1) for run in self.report.runs)

    @cached_property
    def _lost_pairs(self) -> dict[tuple[str, str, int], list[LostPair]]:
        """The pairs that each run lost, by its task, arm and repeat."""
        pairs: dict[tuple[str, str, int], list[LostPair]] = {}
        for pair in self.report.mechanism.lost_pairs:
            pairs.setdefault((pair.task, pair.arm, pair.repeat), []).append(pair)
        return pairs

    @property
    def states(self) -> list[str]:
        """The states that occur in the grid, for its key."""
        return sorted({cell.state for row in self.rows.values() for cell in row.cells})

    def html(self) -> str:
        """Renders the whole page."""
        report = self.report
        document = outline(report)
        grids = first_rows(self.grids, self.limits.rows)
        rows = [row for grid in grids for row in grid.rows]
        many = len(rows) > FEW_ROWS
        contrasts = contrasts_of(report)
        experiments = shown_experiments(report, document.sections)
        drawn = {
            RANKING,
            TWO_AT_A_TIME,
            *(each.title for each in contrasts),
            *(each.section.title for each in experiments),
        }
        file_scripts = ("filter.js",) if many else ()
        return self._render(
            "page.html",
            document=document,
            ranking=next((section for section in document.sections if section.title == RANKING), None),
            contrasts=contrasts,
            sections=[section for section in document.sections if section.title not in drawn],
            plot=None if report.experiments else quality_against_cost(report),
            curves={AT_EQUAL_SPEND: resolved_within_spend(report)},
            race=race_progress(report, self.ledger),
            spend=spend_by_role(report),
            losses=losses_by_owner(report),
            causes=causes_by_owner(report),
            flagged=[(row, cell.run) for row in rows for cell in row.cells if cell.run and cell.run.flags],
            experiments=experiments,
            many=many,
            grids=grids,
            sizes=[Counter(row.group for row in grid.rows) for grid in self.grids],
            pairs=self._embedded_pairs(grids),
            scripts=SERVED_SCRIPTS if self.served else file_scripts,
        )

    def pair(self, row: Row) -> Markup:
        """Renders a row's runs side by side, with transcripts read from their run files."""
        attempts = [attempt for cell in row.cells for attempt in cell.attempts]
        _refuse_links(self.ledger.folder, [attempt.file for attempt in attempts])
        events = {
            record.last.file: record.events
            for key in {attempt.key for attempt in attempts}
            for record in records_of(self.ledger, key)
        }
        if self.ledger.transcripts:
            events = {attempt.file: list(self.ledger.events_of(attempt)) for attempt in attempts}
        transcripts = {
            attempt.file: Transcript(events[attempt.file], going=False if attempt.seal else self.running)
            for attempt in attempts
            if attempt.file in events
        }
        lost_runs = []
        for run in (cell.run for cell in row.cells):
            if (
                run
                and run.file
                and row.prompt
                and (pairs := self._lost_pairs.get((run.task, run.arm, run.repeat)))
            ):
                lost_runs.append(lost_run(run, pairs, row.prompt, events[run.file]))
        longest = max((transcript.seconds for transcript in transcripts.values()), default=0) or 1
        axis = replace(Axis.over(0, longest), high=longest)
        latest = [transcripts[cell.attempts[-1].file] for cell in row.cells if cell.attempts]
        altered = first_alteration(*latest) if row.parts_at and len(latest) == len(row.cells) else None
        return Markup(
            self._render(
                "pair.html", row=row, transcripts=transcripts, axis=axis, lost_runs=lost_runs, altered=altered
            )
        )

    def _embedded_pairs(self, grids: list[Grid]) -> dict[str, Markup]:
        """Renders pairs in full until the limit on transcripts is reached, and returns them by row ID."""
        pairs = {}
        bytes_left = self.limits.transcript_bytes
        for row in by_turns(grids):
            if bytes_left > 0 and any(cell.attempts for cell in row.cells):
                pairs[row.id] = self.pair(row)
                bytes_left -= len(pairs[row.id].encode())
        return pairs

    def _render(self, template: str, **values: object) -> str:
        return environment().get_template(template).render(page=self, report=self.report, **values)


def _refuse_links(folder: Path, names: list[str]) -> None:
    """Raises BadInput if a file is a link out of the trial, so that a page never shows the reader's own files."""
    inside = folder.resolve()
    for name in names:
        target = Path(os.path.realpath(folder / name))  # `Path.resolve` would raise on a loop of links.
        if not target.is_relative_to(inside):
            raise BadInput(f"{folder / name}: is a link out of the trial. Put a copy in its place.")


def write_page(
    folder: str | Path,
    file: str | Path,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> Report:
    """Writes a trial's report as one self-contained HTML page.

    Args:
        folder: The trial's folder.
        file: Where to write the page. Missing folders are made, and an existing file is replaced.
        baseline: The arm to compare against, as in `load_report`.
        candidate: The arm to compare with the baseline, as in `load_report`.
        common_tasks: Whether to compare only the work that both arms ran, if they ran different work.
        metric: The grade on which to compare the arms, "resolved" or "score".

    Returns:
        The report that the page shows.

    Raises:
        BadInput: The folder holds no trial, a file of its ledger is a link out of the folder, an option does not
            fit the trial, or `file` is part of the ledger or cannot be written.
        DamagedLedger: The ledger is not as it was written.
    """
    build = partial(
        build_report, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
    page = read_page(Path(folder), build)
    file = Path(file)
    ledger_paths = [
        page.ledger.folder / name
        for name in (
            PROTOCOL_FILE,
            TRIAL_FILE,
            RUNS_FOLDER,
            TRANSCRIPTS_FOLDER,
            *page.ledger.protocol.plugins,
        )
    ]
    if any(file.resolve().is_relative_to(path.resolve()) for path in ledger_paths):
        raise BadInput(f"{file}: is part of the trial's ledger. Choose another file (--html).")
    content = page.html().encode()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise BadInput(
            f"{file}: cannot be written: {error.strerror}. Choose another file (--html)."
        ) from None
    return page.report


def read_page(folder: Path, build: Callable[[Ledger], Report], running: bool | None = None) -> Page:
    """Reads and verifies a trial's ledger, and makes its page. `build` turns the ledger into a report."""
    ledger = read_ledger(folder)
    _refuse_links(folder, [PROTOCOL_FILE, TRIAL_FILE, *ledger.attempts])
    return Page(build(ledger), ledger, running)


def waiting_page(folder: Path, running: bool) -> str:
    """Renders the served page of a folder whose trial is not frozen yet."""
    template = environment().get_template("waiting.html")
    return template.render(name=folder.resolve().name, running=running, scripts=SERVED_SCRIPTS)
