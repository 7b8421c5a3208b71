"""Ranks the arms of a race, or of any trial that has three or more."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import NamedTuple

from harness.analysis.comparison import Evidence
from harness.analysis.pairs import runs_by_task, unequal_work
from harness.analysis.ranking.figures import Estimate, WithinSpend, allowances, by_spend, cost_of, quality_of
from harness.analysis.ranking.front import FrontArm, front_of
from harness.analysis.ranking.measure import ranking_cost
from harness.analysis.ranking.order import best_first
from harness.analysis.ranking.results import Results, results_of
from harness.analysis.ranking.standard import Standard
from harness.analysis.runs import Cost
from harness.config.tables import Race

FEWEST_ARMS = 3


@dataclass(frozen=True)
class Rank:
    """One arm's place. Its figures are over its own `tasks`, so they compare only with those of as many."""

    arm: str
    beaten_by: list[str]
    """The arms that are shown better and no dearer, or cheaper and at most the margin worse."""
    worse_than: list[str]
    """The arms that are shown better, whatever their price."""
    dropped: bool
    """Whether a race dropped the arm after `tasks` tasks."""
    tasks: int
    quality: Estimate
    cost: Estimate
    """For each run."""
    by_spend: list[WithinSpend] = field(repr=False)


@dataclass(frozen=True)
class RankingBasis:
    """How the arms were ranked, or why they could not be."""

    standard: Standard
    race: Race | None
    refusal: str | None = None
    left_out: str | None = None
    """The unequal work that `common_tasks` set aside."""
    cost_proven_up_to: float | None = None
    """The spend per run up to which every `beaten_by` is proven. It is None if the frozen budgets are within it."""


class Ranking(NamedTuple):
    ranks: list[Rank]
    front: list[FrontArm]
    basis: RankingBasis | None


def rank_arms(evidence: Evidence, dropped: set[str], common_tasks: bool) -> Ranking:
    """Rank a trial's arms. Imported arms that ran unequal work are ranked only with `common_tasks`."""
    protocol = evidence.protocol
    if protocol.why or (len(protocol.arms) < FEWEST_ARMS and not protocol.race):
        return Ranking([], [], None)
    standard = _standard(evidence)
    basis = RankingBasis(standard, protocol.race)
    unequal = _unequal_work(evidence)
    if unequal and not common_tasks:
        return Ranking([], [], replace(basis, refusal=unequal))

    tasks = _tasks_to_read(evidence)
    runs = evidence.runs
    arms = {arm: results_of(runs, arm, tasks[arm], standard.metric, standard.cost) for arm in tasks}
    caps = _wins(arms, standard)
    beaten_by = {arm: [winner for winner, loser in caps if loser == arm] for arm in arms}
    worse_than = {
        arm: [other for other in arms if other != arm and standard.is_better(arms[other], arms[arm])]
        for arm in arms
    }
    by_quality = protocol.race is not None and protocol.race.by == "quality"
    order = best_first(arms, worse_than if by_quality else beaten_by, dropped)
    amounts = allowances(arms.values())
    ranks = [
        Rank(
            arm=arm,
            beaten_by=sorted(beaten_by[arm], key=order.index),
            worse_than=sorted(worse_than[arm], key=order.index),
            dropped=arm in dropped,
            tasks=arms[arm].tasks,
            quality=quality_of(arms[arm], standard),
            cost=cost_of(arms[arm], standard),
            by_spend=by_spend(results_of(runs, arm, tasks[arm], "resolved", standard.cost), amounts),
        )
        for arm in order
    ]
    front = front_of({arm: results for arm, results in arms.items() if not beaten_by[arm]})
    lowest_cap = _lowest_cap_under_budget(caps, evidence, standard.cost)
    return Ranking(ranks, front, replace(basis, left_out=unequal, cost_proven_up_to=lowest_cap))


def _standard(evidence: Evidence) -> Standard:
    """Choose the rules. Ordinary intervals hold only if nothing but the plan could have set the trial's length."""
    protocol = evidence.protocol
    may_stop = protocol.race is not None or any(claim.stop != "fixed" for claim in protocol.claims)
    may_extend = bool(protocol.reuse and protocol.reuse.runs)
    rules = (protocol.race or Race()).model_copy(update={"metric": evidence.metric})
    cost = ranking_cost(protocol, evidence.runs)
    return Standard.of(rules, len(protocol.arms), cost, sequential=may_stop or may_extend or evidence.interim)


def _unequal_work(evidence: Evidence) -> str | None:
    """Describe how the first imported arm's work differs from another's, or return None if all ran the same."""
    if not evidence.protocol.imported:
        return None
    first, *others = sorted(evidence.protocol.arms)
    work = {arm: runs_by_task(evidence.runs, arm) for arm in evidence.protocol.arms}
    return next(filter(None, (unequal_work({first: work[first], arm: work[arm]}) for arm in others)), None)


def _tasks_to_read(evidence: Evidence) -> dict[str, list[str]]:
    """Return each arm's tasks. Runs that finish first are the short ones, so only the graded start counts."""
    protocol = evidence.protocol
    arms = sorted(protocol.arms)
    if protocol.imported:
        work = [runs_by_task(evidence.runs, arm) for arm in arms]
        shared = [
            task for task, runs in work[0].items() if all(len(w.get(task, [])) == len(runs) for w in work)
        ]
        return dict.fromkeys(arms, shared)
    graded = [task.id for task in protocol.tasks_to_run[: evidence.prefix]]
    return {arm: graded[: evidence.stops.get(arm)] for arm in arms}


def _wins(arms: Mapping[str, Results], standard: Standard) -> dict[tuple[str, str], float]:
    """Return, for each winner and loser, the spend per run up to which the win is proven."""
    caps = {}
    for winner, loser in permutations(arms, 2):
        cap = standard.beats_up_to(arms[winner], arms[loser])
        if cap is not None:
            caps[winner, loser] = cap
    return caps


def _lowest_cap_under_budget(
    caps: Mapping[tuple[str, str], float], evidence: Evidence, cost: Cost
) -> float | None:
    """Return the lowest cap of a win that is below what the winner's budget lets a run spend, if there is one."""
    most_spent = {}
    for name, arm in evidence.protocol.arms.items():
        overrun = max((run.overrun.get(cost, 0) for run in evidence.runs if run.key.arm == name), default=0)
        most_spent[name] = (getattr(arm.budget, cost, None) or math.inf) + overrun
    return min((cap for (winner, _), cap in caps.items() if cap < most_spent[winner]), default=None)
