"""Lists the facts and hints that each lost run shows, however few the pairs, and the teams that were not teams."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from harness.analysis.mechanism import changes
from harness.analysis.mechanism.causes import dropped_clauses
from harness.analysis.runs import RunSummary
from harness.config.protocol import FrozenArm
from harness.ledger.trial_events import MOST_FAILED_TESTS

Kind = Literal["fact", "hint"]
"""A fact is what the ledger shows. A hint is what a rule of thumb suggests. Neither is shown to be a cause."""


@dataclass(frozen=True)
class Sign:
    """Something that a single run can show, with the words in which the report describes it."""

    name: str
    kind: Kind
    event: str
    """What happened in a run, to go after "in 2 of the 3 pairs"."""
    detect: Callable[[FrozenArm, RunSummary], bool | None]
    change: changes.Change = changes.no_change
    in_any_design: bool = False
    """Whether the runs of another arm can be set beside it."""


@dataclass(frozen=True, slots=True)
class LostPair:
    """A run whose grade was below that of the other arm's run in its pair."""

    task: str
    arm: str
    repeat: int
    against: str
    facts: list[str]
    hints: list[str]
    """This and `facts` name the signs that the run shows."""
    tests_failed_only_here: list[str]
    """The hidden tests that it failed and the other run is known to have passed."""


@dataclass(frozen=True)
class NotATeam:
    """An arm that is built to delegate, and in most of its runs did not."""

    arm: str
    runs: int
    no_worker: int
    lead_did_the_editing: int


def _no_worker(arm: FrozenArm, run: RunSummary) -> bool | None:
    """An arm is built to delegate if it has the settings of a `Delegation`."""
    if "max_workers" not in arm.settings or run.mechanism.workers is None:
        return None
    return run.mechanism.workers == 0


def _untested(arm: FrozenArm, run: RunSummary) -> bool | None:
    tested = run.mechanism.tested_after_last_edit
    return None if tested is None else not tested


SIGNS = (
    Sign("no_worker", "fact", "no worker was spawned", _no_worker),
    Sign(
        "lead_did_the_editing",
        "fact",
        "no file of the patch came from a worker",
        lambda arm, run: run.mechanism.lead_did_the_editing,
    ),
    Sign(
        "approved_without_running",
        "fact",
        "the reviewer approved without running anything",
        lambda arm, run: run.mechanism.approved_without_running,
        changes.testing_reviewer,
    ),
    Sign(
        "changes_still_asked",
        "fact",
        "the last review still asked for changes",
        lambda arm, run: None if run.review is None else run.review == "changes",
        changes.more_fix_rounds,
    ),
    Sign("untested_edit", "fact", "no test command ran after the last edit", _untested, in_any_design=True),
    Sign(
        "lost_requirements",
        "hint",
        "no brief seems to carry some of the task's words",
        lambda arm, run: dropped_clauses(run),
        changes.share_task,
    ),
)


def lost_pair(arm: FrozenArm, run: RunSummary, rival: RunSummary) -> LostPair:
    shown = [sign for sign in SIGNS if sign.detect(arm, run)]
    return LostPair(
        task=run.key.task,
        arm=run.key.arm,
        repeat=run.key.repeat,
        against=rival.key.arm,
        facts=[sign.name for sign in shown if sign.kind == "fact"],
        hints=[sign.name for sign in shown if sign.kind == "hint"],
        tests_failed_only_here=_failed_only_in(run, rival),
    )


def _failed_only_in(run: RunSummary, rival: RunSummary) -> list[str]:
    if run.grade is None or rival.grade is None:
        return []
    if rival.resolved:
        return run.grade.failed
    # A grade lists only its first failures, so a test that is missing from a full list may have failed too.
    if not 0 < len(rival.grade.failed) < MOST_FAILED_TESTS:
        return []
    return [test for test in run.grade.failed if test not in rival.grade.failed]


def not_teams(arms: dict[str, FrozenArm], runs: list[RunSummary]) -> Iterator[NotATeam]:
    """Yield each arm in most of whose runs no worker was spawned, or none contributed to the patch."""
    for name, arm in arms.items():
        own = [run for run in runs if run.key.arm == name]
        no_worker = sum(bool(_no_worker(arm, run)) for run in own)
        by_lead = sum(bool(run.mechanism.lead_did_the_editing) for run in own)
        if 2 * (no_worker + by_lead) > len(own):
            yield NotATeam(arm=name, runs=len(own), no_worker=no_worker, lead_did_the_editing=by_lead)
