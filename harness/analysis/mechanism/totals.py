"""Sums the mechanism records of an arm's runs, and checks its claims of success against its grades."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from harness.analysis.cost.ratio import quotient
from harness.analysis.mechanism.record import APPROVALS, RoleUse
from harness.analysis.runs import RunSummary
from harness.ledger.tally import Tally


@dataclass(frozen=True)
class Assurances:
    """Counts of approvals or claims of success, and of how many the grade contradicts."""

    runs: int
    """The number of runs that were reviewed, or that have a last answer."""
    given: int
    unresolved: int
    ungraded: int
    """This and `unresolved` count only runs in which the assurance was given."""


@dataclass(frozen=True)
class IdentifierTotals:
    """Totals over the runs that briefed a worker on a task that states identifiers."""

    runs: int
    stated: int
    reached: int
    briefs: int
    mean_share_per_brief: float


@dataclass(frozen=True)
class ArmMechanism:
    """The fields of `RunMechanism`, summed over an arm's finished runs."""

    runs: int
    roles: dict[str, RoleUse]
    workers: Tally
    briefs: Tally
    retries: Tally
    amplification: float | None
    """Attempts per brief."""
    failed_briefs: Tally
    timed_out_briefs: Tally
    capped_agents: Tally
    compactions: Tally
    calls: Tally
    call_retries: Tally
    decisions: dict[str, int] | None
    conflicts: Tally
    discarded: Tally
    discarded_tokens: Tally
    coordination_tokens: Tally
    delivery: dict[str, int]
    approvals: Assurances
    success_claims: Assurances
    tests_written: Tally
    runs_with_tests: Tally
    identifiers: IdentifierTotals | None


def total_mechanism(runs: list[RunSummary]) -> ArmMechanism:
    records = [run.mechanism for run in runs]

    def total(name: str) -> Tally:
        return _tally_counts([getattr(record, name) for record in records])

    briefs = total("briefs")
    retries = total("retries")
    tests_written = [record.tests_written for record in records]
    verdicts = [None if record.review is None else record.review in APPROVALS for record in records]
    return ArmMechanism(
        runs=len(runs),
        roles=_roles(runs),
        workers=total("workers"),
        briefs=briefs,
        retries=retries,
        amplification=quotient((briefs + retries).total, briefs.total),
        failed_briefs=total("failed_briefs"),
        timed_out_briefs=total("timed_out_briefs"),
        capped_agents=total("capped_agents"),
        compactions=total("compactions"),
        calls=total("calls"),
        call_retries=total("call_retries"),
        decisions=_decisions(runs),
        conflicts=total("conflicts"),
        discarded=total("discarded"),
        discarded_tokens=Tally.sum(record.discarded_tokens for record in records),
        coordination_tokens=Tally.sum(record.coordination_tokens for record in records),
        delivery=dict(Counter(sorted(record.delivery or "unknown" for record in records)).most_common()),
        approvals=_assurances(runs, verdicts),
        success_claims=_assurances(runs, [record.claimed_success for record in records]),
        tests_written=total("tests_written"),
        runs_with_tests=_tally_counts([None if count is None else min(count, 1) for count in tests_written]),
        identifiers=_identifiers(runs),
    )


def _decisions(runs: list[RunSummary]) -> dict[str, int] | None:
    """Count the decisions of each kind, or return None if any run's are unknown."""
    counts: Counter[str] = Counter()
    for run in runs:
        if run.mechanism.decisions is None:
            return None
        counts.update(run.mechanism.decisions)
    return dict(sorted(counts.items()))


def _tally_counts(counts: list[int | None]) -> Tally:
    missing = counts.count(None)
    return Tally(sum(count for count in counts if count is not None), missing, None if missing else 0)


def _roles(runs: list[RunSummary]) -> dict[str, RoleUse]:
    uses: dict[str, list[RoleUse]] = {}
    for run in runs:
        for role, use in run.mechanism.roles.items():
            uses.setdefault(role, []).append(use)
    return {
        role: RoleUse(
            tokens=Tally.sum(use.tokens for use in own),
            wall_seconds=Tally.sum(use.wall_seconds for use in own),
        )
        for role, own in sorted(uses.items())
    }


def _assurances(runs: list[RunSummary], said: list[bool | None]) -> Assurances:
    grades = [run.resolved for run, given in zip(runs, said, strict=True) if given]
    return Assurances(
        runs=len(said) - said.count(None),
        given=len(grades),
        unresolved=grades.count(False),
        ungraded=grades.count(None),
    )


def _identifiers(runs: list[RunSummary]) -> IdentifierTotals | None:
    found = [run.mechanism.identifiers for run in runs if run.mechanism.identifiers]
    if not found:
        return None
    shares = [share for names in found for share in names.share_by_brief.values()]
    return IdentifierTotals(
        runs=len(found),
        stated=sum(names.stated for names in found),
        reached=sum(names.reached for names in found),
        briefs=len(shares),
        mean_share_per_brief=fmean(shares),
    )
