"""Totals for one arm over its finished runs. Comparisons between arms are in `comparison.py`."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean, median

from harness.analysis.cost.ratio import quotient
from harness.analysis.mechanism.record import APPROVALS
from harness.analysis.populations import Populations, populations_of
from harness.analysis.replies import Replies
from harness.analysis.runs import RunSummary
from harness.analysis.spend import Spend
from harness.config.protocol import FrozenTrial
from harness.ledger.tally import Tally
from harness.stats.interval import Interval


@dataclass(frozen=True)
class Interrupted:
    """Attempts that were cut off or are still running, and the spend that is not in the arm's totals.

    For a run that was resumed, that is only the calls that were in flight or failing.
    """

    attempts: int
    restarts: int
    tokens: Tally
    cost_usd: Tally
    resumes: int = 0
    restart_reasons: dict[str, int] = field(default_factory=dict)
    """Why runs began again, and could not go on from their last step, with a count for each reason."""


@dataclass(frozen=True)
class UnitCost:
    """The cost of all runs, including failed and ungradeable ones, per unit of result."""

    per_run: float | None
    per_resolved: float | None
    per_test_passed: float | None


@dataclass(frozen=True)
class Reviews:
    """Counts of review verdicts, taking the last review of each run."""

    verdicts: dict[str, int]
    approved: int
    approved_unresolved: int
    approved_ungraded: int


@dataclass(frozen=True)
class ArmReport:
    """One arm's grades, spend and time, summed over its finished runs."""

    runs: int
    gradeable: int
    ungraded: int
    """The number of gradeable runs with no grade. `resolved` may be too low by this many."""
    resolved: int
    score: float | None
    tests_passed: Tally
    outcomes: dict[str, int]
    tokens: Tally
    tokens_bound: Interval | None
    cost_usd: Tally
    cost_usd_bound: Interval | None
    wall_seconds: Tally
    held_seconds: Tally
    median_wall_seconds: float | None
    main_share: float | None
    """The share of `tokens` that main agents used."""
    unit_tokens: UnitCost
    unit_cost_usd: UnitCost
    roles: dict[str, Spend]
    interrupted: Interrupted
    reviews: Reviews | None
    populations: Populations | None
    replies: Replies | None
    """None if a run was imported, as its replies are unknown."""


def total_arm(attempts: list[RunSummary], protocol: FrozenTrial) -> ArmReport:
    """Sum the attempts of one arm. Unfinished attempts are counted only under `interrupted`."""
    runs = [run for run in attempts if run.finished]
    gradeable = [run for run in runs if run.gradeable]
    scores = [run.score for run in gradeable if run.score is not None]
    resolved = Tally.sum(Tally.of(run.resolved) for run in gradeable)
    tests = Tally.sum(Tally.of(run.grade.tests_passed if run.grade else None) for run in gradeable)
    tokens = Tally.sum(run.tokens for run in runs)
    usd = Tally.sum(run.cost_usd for run in runs)
    wall = Tally.sum(run.wall_seconds for run in runs)
    median_wall = median(run.wall_seconds.known for run in runs) if runs and not wall.missing else None
    activities = [run.activity for run in runs if run.activity]
    replies = [run.replies for run in runs if run.replies]

    def per_unit(cost: Tally) -> UnitCost:
        return UnitCost(
            per_run=quotient(cost.total, len(runs)),
            per_resolved=quotient(cost.total, resolved.total),
            per_test_passed=quotient(cost.total, tests.total),
        )

    return ArmReport(
        runs=len(runs),
        gradeable=len(gradeable),
        ungraded=resolved.missing,
        resolved=int(resolved.known),
        score=fmean(scores) if scores and len(scores) == len(gradeable) else None,
        tests_passed=tests,
        outcomes=_commonest_first([run.outcome for run in runs if run.outcome]),
        tokens=tokens,
        tokens_bound=_bound(tokens),
        cost_usd=usd,
        cost_usd_bound=_bound(usd),
        wall_seconds=wall,
        held_seconds=Tally.sum(run.held_seconds for run in runs),
        median_wall_seconds=median_wall,
        main_share=quotient(Tally.sum(run.main_tokens for run in runs).total, tokens.total),
        unit_tokens=per_unit(tokens),
        unit_cost_usd=per_unit(usd),
        roles=_spend_by_role(runs),
        interrupted=_interrupted(attempts),
        reviews=_reviews([run for run in runs if run.review]),
        populations=populations_of(activities, protocol.pooling, protocol.seed),
        replies=Replies.sum(replies) if len(replies) == len(runs) else None,
    )


def _interrupted(records: list[RunSummary]) -> Interrupted:
    cut_off = [run for run in records if not run.finished]
    apart: list[RunSummary | Spend] = [*cut_off, *(run.lost for run in records if run.lost)]
    resumes = sum(run.resumes for run in records)
    return Interrupted(
        attempts=len(cut_off) + resumes,
        restarts=len(records) - len({run.key for run in records}),
        tokens=Tally.sum(spend.tokens for spend in apart),
        cost_usd=Tally.sum(spend.cost_usd for spend in apart),
        resumes=resumes,
        restart_reasons=_commonest_first([run.restart_reason for run in records if run.restart_reason]),
    )


def _spend_by_role(runs: list[RunSummary]) -> dict[str, Spend]:
    spends = {}
    for role in sorted({role for run in runs for role in run.roles}):
        spends[role] = Spend.sum(run.roles[role] for run in runs if role in run.roles)
    return spends


def _bound(tally: Tally) -> Interval | None:
    """Return the range of an unknown total, or None if the total is known or has no upper limit."""
    return Interval(tally.known, tally.high) if tally.missing and tally.high is not None else None


def _commonest_first(names: list[str]) -> dict[str, int]:
    return dict(Counter(sorted(names)).most_common())


def _reviews(reviewed: list[RunSummary]) -> Reviews | None:
    if not reviewed:
        return None
    approved = [run.resolved for run in reviewed if run.review in APPROVALS]
    verdicts = _commonest_first([run.review for run in reviewed if run.review])
    return Reviews(
        verdicts=verdicts,
        approved=len(approved),
        approved_unresolved=approved.count(False),
        approved_ungraded=approved.count(None),
    )
