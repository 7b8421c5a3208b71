"""An arm's own figures, over all its finished runs. Nothing here compares one arm with another."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean, median

from harness.analysis.cost import quotient
from harness.analysis.mechanism.record import APPROVALS
from harness.analysis.populations import Populations, populations_of
from harness.analysis.runs import RunSummary
from harness.analysis.spend import Spend
from harness.config.protocol import FrozenTrial
from harness.ledger.tally import Tally
from harness.stats.interval import Interval


@dataclass(frozen=True)
class Interrupted:
    """Attempts that were cut off, or are still going. Their spend is apart from the arm's total."""

    attempts: int
    restarts: int
    tokens: Tally
    cost_usd: Tally


@dataclass(frozen=True)
class UnitCost:
    """All runs' cost, failed and ungradeable ones included, over what they yielded."""

    per_run: float | None
    per_resolved: float | None
    per_test_passed: float | None


@dataclass(frozen=True)
class Reviews:
    """Each run's last review."""

    verdicts: dict[str, int]
    approved: int
    approved_unresolved: int
    approved_ungraded: int


@dataclass(frozen=True)
class ArmReport:
    runs: int
    gradeable: int
    ungraded: int
    """Gradeable runs whose grade is missing: `resolved` may be higher by as many."""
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


def total_arm(attempts: list[RunSummary], protocol: FrozenTrial) -> ArmReport:
    runs, cut_off = ([run for run in attempts if run.finished == side] for side in (True, False))
    gradeable = [run for run in runs if run.gradeable]
    scores = [run.score for run in gradeable if run.score is not None]
    resolved = Tally.sum(Tally.of(run.resolved) for run in gradeable)
    tests = Tally.sum(Tally.of(run.grade.tests_passed if run.grade else None) for run in gradeable)
    tokens, usd = Tally.sum(run.tokens for run in runs), Tally.sum(run.cost_usd for run in runs)
    wall = Tally.sum(run.wall_seconds for run in runs)
    units = len(runs), resolved.total, tests.total
    roles = {role: Spend.sum(run.roles[role] for run in runs if role in run.roles) for role in _roles(runs)}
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
        median_wall_seconds=median(run.wall_seconds.known for run in runs)
        if runs and not wall.missing
        else None,
        main_share=quotient(Tally.sum(run.main_tokens for run in runs).total, tokens.total),
        unit_tokens=UnitCost(*(quotient(tokens.total, unit) for unit in units)),
        unit_cost_usd=UnitCost(*(quotient(usd.total, unit) for unit in units)),
        roles=roles,
        interrupted=Interrupted(
            attempts=len(cut_off),
            restarts=len(attempts) - len({run.key for run in attempts}),
            tokens=Tally.sum(run.tokens for run in cut_off),
            cost_usd=Tally.sum(run.cost_usd for run in cut_off),
        ),
        reviews=_reviews([run for run in runs if run.review]),
        populations=populations_of(
            [run.activity for run in runs if run.activity], protocol.pooling, protocol.seed
        ),
    )


def _roles(runs: list[RunSummary]) -> list[str]:
    return sorted({role for run in runs for role in run.roles})


def _bound(tally: Tally) -> Interval | None:
    return Interval(tally.known, tally.high) if tally.missing and tally.high is not None else None


def _commonest_first(names: list[str]) -> dict[str, int]:
    return dict(Counter(sorted(names)).most_common())


def _reviews(reviewed: list[RunSummary]) -> Reviews | None:
    if not reviewed:
        return None
    approved = [run.resolved for run in reviewed if run.review in APPROVALS]
    verdicts = _commonest_first([run.review for run in reviewed if run.review])
    return Reviews(verdicts, len(approved), approved.count(False), approved.count(None))
