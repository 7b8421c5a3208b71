"""One contrast between two arms: its pairs, its effect, its cost and its verdict."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from harness.analysis.best_of_k import BestOfK, best_of_k
from harness.analysis.cost import COSTS, Ratio, measure_ratio
from harness.analysis.effect import Effect, measure_effect
from harness.analysis.pairs import (
    ByTask,
    Difference,
    Pair,
    PairCounts,
    count_pairs,
    differences_between,
    gradeable_pairs,
    pair_up,
    runs_by_task,
    unequal_work,
)
from harness.analysis.runs import Cost, Metric, RunSummary
from harness.analysis.verdict import (
    ClaimStatus,
    Direction,
    Verdict,
    direction_of,
    findings_of,
    in_scope,
    more_pairs,
    verdict_of,
)
from harness.config.protocol import FrozenTrial
from harness.config.tables import Claim
from harness.ledger.tally import Tally
from harness.ledger.trial_events import RunKey

EXPLORATORY_ALPHA = 0.05


@dataclass(frozen=True)
class Comparison:
    baseline: str
    candidate: str
    claim: Claim | None
    differences: list[Difference]
    pairs: PairCounts
    verdict: Verdict
    alpha: float
    """Of its intervals: the claim's alpha, shared among the trial's claims."""
    direction: Direction = "unclear"
    refusal: str | None = None
    effect: Effect | None = None
    ratios: dict[Cost, Ratio] = field(default_factory=dict)
    findings: dict[str, ClaimStatus] = field(default_factory=dict)
    """Whether the claim's "effect" and "cost" each hold. Empty while no verdict may be given."""
    more_pairs: int | None = None
    p_holm: float | None = None
    left_out: str | None = None
    """The unequal work that `common_tasks` set aside."""
    verdict_if_restarts_failed: Verdict | None = None
    """With each restarted run failed and charged for all its attempts. None if no run was restarted."""
    best_of_k: BestOfK | None = None


@dataclass(frozen=True)
class Evidence:
    """A trial's runs, and how far they go."""

    protocol: FrozenTrial
    runs: list[RunSummary]
    interim: bool
    prefix: int
    """How many tasks of the frozen order a sequence reads."""
    metric: Metric = "resolved"
    """For a contrast that has no claim."""

    def compare(self, baseline: str, candidate: str, claim: Claim | None, common_tasks: bool) -> Comparison:
        protocol, arms = self.protocol, {arm: runs_by_task(self.runs, arm) for arm in (baseline, candidate)}
        unequal = unequal_work(arms) if protocol.imported else None
        pairs, alpha = self.pairs(baseline, candidate, claim), self._alpha(claim)
        differences = differences_between(protocol.arms[baseline], protocol.arms[candidate])
        result = Comparison(baseline, candidate, claim, differences, count_pairs(pairs), "exploratory", alpha)
        if unequal and not (common_tasks and pairs):
            return replace(result, verdict="cannot_compare", refusal=unequal)

        tasks, metric = gradeable_pairs(pairs), claim.metric if claim else self.metric
        effect = measure_effect(tasks, metric, alpha, sequential=self._sequential(claim), seed=protocol.seed)
        ratios = {cost: self._ratio(pairs, cost, claim) for cost in COSTS}
        matched_cost: Cost = "tokens" if ratios["cost_usd"].value is None else "cost_usd"
        if claim and claim.cost != "wall_seconds":
            matched_cost = claim.cost
        result = replace(
            result,
            direction=direction_of(in_scope(effect, claim)),
            effect=effect,
            ratios=ratios,
            left_out=unequal,
            best_of_k=best_of_k(tasks, metric, ratios[matched_cost].value),
        )
        if claim is None or unequal:
            return replace(result, claim=None)
        if self.interim and claim.stop == "fixed":  # the first pairs to finish are the short ones
            return replace(result, verdict="inconclusive")
        verdict = verdict_of(findings := findings_of(claim, effect, ratios[claim.cost]))
        pessimistic_pairs = self._with_restarts_failed(pairs)
        undecided = verdict == "inconclusive" and tasks
        return replace(
            result,
            verdict=verdict,
            findings=findings,
            more_pairs=more_pairs(claim, tasks, effect, ratios[claim.cost], alpha) if undecided else None,
            verdict_if_restarts_failed=self.verdict(pessimistic_pairs, claim) if pessimistic_pairs else None,
        )

    def pairs(self, baseline: str, candidate: str, claim: Claim | None) -> ByTask:
        baseline_runs, candidate_runs = (runs_by_task(self.runs, arm) for arm in (baseline, candidate))
        pairs = pair_up(baseline_runs, candidate_runs, imported=self.protocol.imported is not None)
        if not self._sequential(claim):
            return pairs
        return {
            task.id: pairs[task.id] for task in self.protocol.tasks_to_run[: self.prefix] if task.id in pairs
        }

    def verdict(self, pairs: ByTask, claim: Claim) -> Verdict:
        """The verdict alone, without the tests and views that a report adds."""
        tasks, sequential = gradeable_pairs(pairs), self._sequential(claim)
        effect = measure_effect(tasks, claim.metric, self._alpha(claim), sequential=sequential, seed=None)
        return verdict_of(findings_of(claim, effect, self._ratio(pairs, claim.cost, claim)))

    def _alpha(self, claim: Claim | None) -> float:
        return claim.alpha / len(self.protocol.claims) if claim else EXPLORATORY_ALPHA

    def _sequential(self, claim: Claim | None) -> bool:
        """A trial that its own results ended misleads every ordinary interval, claimed or not."""
        if claim:
            return claim.stop == "early"
        return not self.interim and self.prefix < len(self.protocol.tasks_to_run)

    def _ratio(self, pairs: ByTask, cost: Cost, claim: Claim | None) -> Ratio:
        units = list(pairs.values())
        if claim and claim.scope == "within_tasks":
            units = [[pair] for task in units for pair in task]
        return measure_ratio(units, cost, self._alpha(claim), sequential=self._sequential(claim))

    def _with_restarts_failed(self, pairs: ByTask) -> ByTask | None:
        cut_off: defaultdict[RunKey, list[RunSummary]] = defaultdict(list)
        for run in self.runs:
            if not run.finished:
                cut_off[run.key].append(run)
        if not any(run.key in cut_off for task in pairs.values() for pair in task for run in pair):
            return None

        def failed_if_restarted(run: RunSummary) -> RunSummary:
            if run.key not in cut_off:
                return run
            tokens, seconds, usd = (
                Tally.sum(attempt.cost(c) for attempt in (run, *cut_off[run.key])) for c in COSTS
            )
            return replace(run, resolved=False, score=0.0, tokens=tokens, wall_seconds=seconds, cost_usd=usd)

        return {
            task: [Pair(*map(failed_if_restarted, pair)) for pair in found] for task, found in pairs.items()
        }
