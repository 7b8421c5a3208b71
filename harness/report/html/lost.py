"""Gathers what a lost pair shows side by side: the task with its dropped clauses, the briefs and the tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from harness.analysis.mechanism.clauses import Briefing, Span, dropped_spans
from harness.analysis.mechanism.observations import SIGNS, LostPair, Sign
from harness.analysis.mechanism.record import briefings_in
from harness.analysis.report import RunReport
from harness.ledger.run_events import RunEvent


class Piece(NamedTuple):
    """A stretch of the task, which is marked if no brief seems to carry it."""

    text: str
    marked: bool


@dataclass(frozen=True)
class LostRun:
    """A run that lost its pair to one arm or more."""

    arm: str
    rivals: list[str]
    signs: list[Sign]
    task: list[Piece]
    briefs: list[Briefing]
    failed_tests: dict[str, str]
    failed_only_here: set[str]
    """The tests that every one of the rivals passed."""


def lost_run(run: RunReport, pairs: list[LostPair], prompt: str, events: list[RunEvent]) -> LostRun:
    briefs = briefings_in(events)
    # The report has only the clauses' words, and the same words may stand in two places.
    spans = dropped_spans(prompt, briefs) if run.mechanism.dropped_clauses else []
    return LostRun(
        arm=run.arm,
        rivals=[pair.against for pair in pairs],
        signs=[sign for sign in SIGNS if sign.name in pairs[0].facts + pairs[0].hints],
        task=list(_pieces(prompt, spans)),
        briefs=briefs,
        failed_tests=run.failed_tests,
        failed_only_here=set(run.failed_tests).intersection(*(pair.tests_failed_only_here for pair in pairs)),
    )


def _pieces(prompt: str, spans: list[Span]) -> Iterator[Piece]:
    done = 0
    for start, end in spans:
        yield Piece(prompt[done:start], marked=False)
        yield Piece(prompt[start:end], marked=True)
        done = end
    yield Piece(prompt[done:], marked=False)
