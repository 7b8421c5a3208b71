"""Compares two arms: pairs their runs, measures effect and cost, and reaches a verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from harness.analysis.best_of_k import BestOfK, best_of_k
from harness.analysis.cost import COSTS, Ratio, measure_ratio
from harness.analysis.effect import Effect, measure_effect
from harness.analysis.pairs import (
    ByTask,
    Difference,
    PairCounts,
    count_pairs,
    differences_between,
    gradeable_pairs,
    pair_up,
    runs_by_task,
    unequal_work,
)
from harness.analysis.runs import Cost, Metric, RunSummary
from harness.analysis.sensitivity import HangsOn, hangs_on, with_restarts_failed, with_trimmed_passes_failed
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

EXPLORATORY_ALPHA = 0.05


@dataclass(frozen=True)
class Comparison:
    """The result of comparing a candidate arm with a baseline arm."""

    baseline: str
    candidate: str
    claim: Claim | None
    differences: list[Difference]
    pairs: PairCounts
    verdict: Verdict
    alpha: float
    """The level of the intervals: the claim's alpha divided by the number of claims in the trial."""
    direction: Direction = "unclear"
    refusal: str | None = None
    effect: Effect | None = None
    ratios: dict[Cost, Ratio] = field(default_factory=dict)
    findings: dict[str, ClaimStatus] = field(default_factory=dict)
    """Whether the claim's "effect" and "cost" each hold. It is empty until a verdict may be given."""
    more_pairs: int | None = None
    p_holm: float | None = None
    left_out: str | None = None
    """The unequal work that `common_tasks` set aside."""
    verdict_if_restarts_failed: Verdict | None = None
    """The verdict if the restarted runs of either arm, or of both, had failed and paid for all their attempts:
    the first that differs. It is None if no run was restarted.
    """
    best_of_k: BestOfK | None = None
    hangs_on: list[HangsOn] = field(default_factory=list)
    """The limits, crashes, stalls and flagged passes without which the verdict would differ."""
    direction_hangs_on: list[HangsOn] = field(default_factory=list)
    """The same for the `direction` of a comparison that has no claim."""
    verdict_as_delivered: Verdict | None = None
    """The verdict if either arm's passes that needed files to be set aside had failed, or None if none did."""


@dataclass(frozen=True)
class Evidence:
    """A trial's runs so far, from which any two of its arms can be compared."""

    protocol: FrozenTrial
    runs: list[RunSummary]
    interim: bool
    prefix: int
    """The number of tasks, from the start of the frozen order, that a sequential analysis reads."""
    metric: Metric = "resolved"
    """The metric for a comparison that has no claim."""

    def compare(self, baseline: str, candidate: str, claim: Claim | None, common_tasks: bool) -> Comparison:
        """Compare two arms. The result is exploratory if there is no claim or the arms ran unequal work."""
        protocol = self.protocol
        arms = {arm: runs_by_task(self.runs, arm) for arm in (baseline, candidate)}
        unequal = unequal_work(arms) if protocol.imported else None
        pairs = self.pairs(baseline, candidate, claim)
        alpha = self._alpha(claim)
        result = Comparison(
            baseline=baseline,
            candidate=candidate,
            claim=claim,
            differences=differences_between(protocol.arms[baseline], protocol.arms[candidate]),
            pairs=count_pairs(pairs),
            verdict="exploratory",
            alpha=alpha,
        )
        if unequal and not (common_tasks and pairs):
            return replace(result, verdict="cannot_compare", refusal=unequal)

        tasks = gradeable_pairs(pairs)
        metric = claim.metric if claim else self.metric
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
            doubts = hangs_on(
                pairs, (baseline, candidate), result.direction, partial(self._direction, metric=metric)
            )
            return replace(result, claim=None, direction_hangs_on=doubts)
        if self.interim and claim.stop == "fixed":
            # Short runs finish first, so the pairs so far are a biased sample.
            return replace(result, verdict="inconclusive")
        findings = findings_of(claim, effect, ratios[claim.cost])
        verdict = verdict_of(findings)
        undecided = verdict == "inconclusive" and tasks
        return replace(
            result,
            verdict=verdict,
            findings=findings,
            more_pairs=more_pairs(claim, tasks, effect, ratios[claim.cost], alpha) if undecided else None,
            verdict_if_restarts_failed=self._first_other_verdict(
                with_restarts_failed(pairs, self.runs), claim, verdict
            ),
            verdict_as_delivered=self._first_other_verdict(with_trimmed_passes_failed(pairs), claim, verdict),
            hangs_on=hangs_on(pairs, (baseline, candidate), verdict, partial(self.verdict, claim=claim)),
        )

    def pairs(self, baseline: str, candidate: str, claim: Claim | None) -> ByTask:
        """Pair the arms' runs. A sequential analysis gets only the first `prefix` tasks, in frozen order."""
        pairs = pair_up(
            runs_by_task(self.runs, baseline),
            runs_by_task(self.runs, candidate),
            imported=self.protocol.imported is not None,
        )
        if not self._sequential(claim):
            return pairs
        tasks = self.protocol.tasks_to_run[: self.prefix]
        return {task.id: pairs[task.id] for task in tasks if task.id in pairs}

    def verdict(self, pairs: ByTask, claim: Claim) -> Verdict:
        """Return only the verdict, skipping the p-values and other figures that a report adds."""
        tasks = gradeable_pairs(pairs)
        sequential = self._sequential(claim)
        effect = measure_effect(tasks, claim.metric, self._alpha(claim), sequential=sequential, seed=None)
        return verdict_of(findings_of(claim, effect, self._ratio(pairs, claim.cost, claim)))

    def _alpha(self, claim: Claim | None) -> float:
        return claim.alpha / len(self.protocol.claims) if claim else EXPLORATORY_ALPHA

    def _sequential(self, claim: Claim | None) -> bool:
        """Say whether intervals must be sequential.

        Stopping a trial on its own results invalidates every ordinary interval, even one with no claim.
        """
        if claim:
            return claim.stop == "early"
        return not self.interim and self.prefix < len(self.protocol.tasks_to_run)

    def _ratio(self, pairs: ByTask, cost: Cost, claim: Claim | None) -> Ratio:
        units = list(pairs.values())
        if claim and claim.scope == "within_tasks":
            units = [[pair] for task in units for pair in task]
        return measure_ratio(units, cost, self._alpha(claim), sequential=self._sequential(claim))

    def _direction(self, pairs: ByTask, metric: Metric) -> Direction:
        """Return only the direction of a comparison that has no claim."""
        tasks = gradeable_pairs(pairs)
        effect = measure_effect(
            tasks, metric, EXPLORATORY_ALPHA, sequential=self._sequential(None), seed=None
        )
        return direction_of(in_scope(effect, None))

    def _first_other_verdict(self, cases: Iterable[ByTask], claim: Claim, verdict: Verdict) -> Verdict | None:
        """Return the first verdict of the cases that is not `verdict`, or else that, or None for no cases."""
        verdicts = [self.verdict(pairs, claim) for pairs in cases]
        if not verdicts:
            return None
        return next((other for other in verdicts if other != verdict), verdict)
