"""Compares two arms: pairs their runs, measures effect and cost, and reaches a verdict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from harness.analysis.best_of_k import BestOfK, best_of_k
from harness.analysis.cost.cut_short import any_cut_short
from harness.analysis.cost.proof import CostEvidence, CostOpenBecause
from harness.analysis.cost.ratio import Ratio, measure_ratio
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
from harness.analysis.reuse.extension import Extension, extension_of, needs_sequence
from harness.analysis.reuse.provenance import started_together, withheld
from harness.analysis.runs import COSTS, Cost, Metric, RunSummary
from harness.analysis.sensitivity import (
    HangsOn,
    hangs_on,
    with_restarts_failed,
    with_trimmed_passes_failed,
    with_unknowns_at_worst,
)
from harness.analysis.stopping.forecasts import Leaning, leaning, pairs_to_settle
from harness.analysis.stopping.format_1_forecast import more_pairs
from harness.analysis.stopping.schedule import PlannedLook, planned_looks
from harness.analysis.verdict import (
    ClaimStatus,
    Direction,
    Verdict,
    direction_of,
    findings_of,
    in_scope,
    verdict_of,
)
from harness.config.protocol import FrozenTrial
from harness.config.tables import Claim
from harness.ledger.trial_events import ClaimEnded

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
    """This many more pairs give a verdict four times in five."""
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
    look: PlannedLook | None = None
    """The planned look that the figures are from. It is None for other claims, and before the first look."""
    leans: Leaning | None = None
    """For an inconclusive claim, the verdict that its estimates point to."""
    extension: Extension | None = None
    """How the claim is read, if reused runs or seen tasks change that."""
    started_together: bool = True
    """False if some pair's runs were made in different trials. The ratio of wall time is then withheld."""
    verdict_at_worst: Verdict | None = None
    """The verdict if all missing grades and unknown spend went against the candidate, or None if all is known."""
    cost_proven_up_to: float | None = None
    """The spend per run up to which the finding on cost is proven, or None if the budget is within it."""
    cost_open_because: CostOpenBecause | None = None
    more_pairs_for_even_chance: int | None = None
    """This many more pairs give a verdict about half the time."""


@dataclass(frozen=True)
class Reading:
    """Which tasks a comparison reads, and with what kind of interval."""

    tasks: int | None
    """The number of tasks from the start of the frozen order, or None for every pair that has finished."""
    alpha: float
    """The level at which the intervals of effect and cost are computed."""
    sequential: bool
    """Whether they must be confidence sequences."""
    gives_verdict: bool = True
    """False while a claim waits for a later look, or for the last task."""
    look: PlannedLook | None = None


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
    stops: Mapping[str, int] = field(default_factory=dict)
    """The number of tasks of each arm that stopped early."""
    endings: Mapping[int, ClaimEnded] = field(default_factory=dict)
    """The claims that a planned look has ended, by their place in the protocol."""
    looked: int = 0
    """The number of tasks that the latest look read."""

    def compare(self, baseline: str, candidate: str, claim: Claim | None, common_tasks: bool) -> Comparison:
        """Compare two arms. The result is exploratory if there is no claim or the arms ran unequal work."""
        protocol = self.protocol
        extension = extension_of(protocol, claim) if claim else None
        if claim and extension and extension.is_exploratory:
            result = replace(self, metric=claim.metric).compare(baseline, candidate, None, common_tasks)
            return replace(result, claim=claim, extension=extension)
        arms = {arm: runs_by_task(self.runs, arm) for arm in (baseline, candidate)}
        unequal = unequal_work(arms) if protocol.imported else None
        pairs = self.pairs(baseline, candidate, claim)
        reading = self.reading(baseline, candidate, claim)
        alpha = reading.alpha
        result = Comparison(
            baseline=baseline,
            candidate=candidate,
            claim=claim,
            differences=differences_between(protocol.arms[baseline], protocol.arms[candidate]),
            pairs=count_pairs(pairs),
            verdict="exploratory",
            alpha=self._alpha(claim),
            look=reading.look,
            extension=extension if extension and extension.changes_the_reading else None,
            started_together=started_together(protocol, pairs),
        )
        if unequal and not (common_tasks and pairs):
            return replace(result, verdict="cannot_compare", refusal=unequal)

        tasks = gradeable_pairs(pairs)
        metric = claim.metric if claim else self.metric
        # A p-value is too small if the results decided when to stop, so planned looks give none.
        seed = None if claim and claim.has_planned_looks else protocol.seed
        effect = measure_effect(tasks, metric, alpha, sequential=reading.sequential, seed=seed)
        ratios = {cost: self._ratio(pairs, cost, claim, reading) for cost in COSTS}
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
                pairs,
                (baseline, candidate),
                result.direction,
                partial(_direction, metric=metric, reading=reading),
            )
            return replace(result, claim=None, direction_hangs_on=doubts)
        if not reading.gives_verdict:
            return replace(result, verdict="inconclusive")
        findings = findings_of(claim, effect, ratios[claim.cost])
        verdict = verdict_of(findings)
        costs = CostEvidence(protocol, claim, _units(pairs, claim), alpha, reading.sequential)
        cost_is_withheld = claim.cost == "wall_seconds" and not result.started_together
        at_worst = with_unknowns_at_worst(pairs)
        if verdict == "inconclusive" and tasks:
            probably, evenly = self._more_pairs(claim, pairs, effect, ratios[claim.cost], findings)
            cost_ratio = None if any_cut_short(pairs.values()) else ratios[claim.cost].value
            result = replace(
                result,
                more_pairs=probably,
                more_pairs_for_even_chance=evenly,
                leans=leaning(claim, effect, cost_ratio),
            )
        return replace(
            result,
            verdict=verdict,
            findings=findings,
            cost_proven_up_to=costs.proven_up_to(findings.get("cost")),
            cost_open_because=None if cost_is_withheld else costs.open_because(findings.get("cost")),
            verdict_at_worst=self.verdict(at_worst, claim) if at_worst else None,
            verdict_if_restarts_failed=self._first_other_verdict(
                with_restarts_failed(pairs, self.runs), claim, verdict
            ),
            verdict_as_delivered=self._first_other_verdict(with_trimmed_passes_failed(pairs), claim, verdict),
            hangs_on=hangs_on(pairs, (baseline, candidate), verdict, partial(self.verdict, claim=claim)),
        )

    def pairs(self, baseline: str, candidate: str, claim: Claim | None) -> ByTask:
        """Pair the arms' runs on the tasks that their comparison reads."""
        pairs = pair_up(
            runs_by_task(self.runs, baseline),
            runs_by_task(self.runs, candidate),
            imported=self.protocol.imported is not None,
        )
        if claim:
            pairs = extension_of(self.protocol, claim).read(pairs)
        count = self.reading(baseline, candidate, claim).tasks
        if count is None:
            return pairs
        tasks = self.protocol.tasks_to_run[:count]
        return {task.id: pairs[task.id] for task in tasks if task.id in pairs}

    def verdict(self, pairs: ByTask, claim: Claim) -> Verdict:
        """Return only the verdict, skipping the p-values and other figures that a report adds."""
        if extension_of(self.protocol, claim).is_exploratory:
            return "inconclusive"  # It never gets a verdict, so it gives no cause to stop.
        tasks = gradeable_pairs(pairs)
        reading = self.reading(claim.baseline, claim.candidate, claim)
        effect = measure_effect(tasks, claim.metric, reading.alpha, sequential=reading.sequential, seed=None)
        return verdict_of(findings_of(claim, effect, self._ratio(pairs, claim.cost, claim, reading)))

    def reading(self, baseline: str, candidate: str, claim: Claim | None) -> Reading:
        """Decide how two arms are compared. An arm that stopped is compared only on the tasks that it ran.

        Stopping an arm on its own results invalidates every ordinary interval, even one with no claim.
        """
        alpha = self._alpha(claim)
        stops = [self.stops[arm] for arm in (baseline, candidate) if arm in self.stops]
        if claim and needs_sequence(self.protocol, claim):
            waits = self.interim and claim.stop == "fixed"
            return Reading(min([self.prefix, *stops]), alpha, sequential=True, gives_verdict=not waits)
        if claim and claim.has_planned_looks:
            return self._at_planned_look(claim, stops)
        if stops or (claim and claim.stop == "early"):
            return Reading(min([self.prefix, *stops]), alpha, sequential=True)
        # Short runs finish first, so the pairs of an unfinished trial are a biased sample.
        return Reading(None, alpha, sequential=False, gives_verdict=not self.interim)

    def _at_planned_look(self, claim: Claim, stops: list[int]) -> Reading:
        """Read a claim at the look that ended it, or else at the latest that was taken.

        Only one look ever gives its verdict, so neither a report nor a later grade adds a chance of one.
        """
        looks = planned_looks(self.protocol, self._alpha(claim))
        ending = self.endings.get(self.protocol.claims.index(claim))
        if ending:
            reach = ending.tasks
        elif all(look.tasks <= self.looked for look in looks[:-1]):
            reach = min([self.prefix, *stops])
        else:
            reach = min([self.looked, *stops])
        taken = [look for look in looks if look.tasks <= min(reach, self.prefix)]
        if not taken:
            return Reading(min([self.prefix, *stops]), looks[0].alpha, sequential=False, gives_verdict=False)
        look = taken[-1]
        is_last = look.tasks == (ending or looks[-1]).tasks
        if is_last and ending and ending.cause == "gave_up":
            look = replace(look, gave_up=True, chance=ending.chance)
        return Reading(look.tasks, look.alpha, sequential=False, gives_verdict=is_last, look=look)

    def _more_pairs(
        self, claim: Claim, pairs: ByTask, effect: Effect, ratio: Ratio, findings: dict[str, ClaimStatus]
    ) -> tuple[int | None, int | None]:
        """Return how many more pairs probably settle a claim, and how many give an even chance of that."""
        alpha = self._alpha(claim)
        if self.protocol.format < 2:  # A released ledger gives the figures that it always gave.
            return more_pairs(claim, gradeable_pairs(pairs), effect, ratio, alpha), None
        needed = partial(pairs_to_settle, claim, pairs, effect, alpha, findings.get("cost") == "holds")
        return needed(), needed(chance=0.5)

    def _alpha(self, claim: Claim | None) -> float:
        return extension_of(self.protocol, claim).alpha if claim else EXPLORATORY_ALPHA

    def _ratio(self, pairs: ByTask, cost: Cost, claim: Claim | None, reading: Reading) -> Ratio:
        capped = bool(claim and claim.max_cost_ratio and claim.cost == cost and claim.cost_rule == "capped")
        units = _units(pairs, claim)
        ratio = measure_ratio(units, cost, reading.alpha, sequential=reading.sequential, capped=capped)
        if cost == "wall_seconds" and not started_together(self.protocol, pairs):
            return withheld(ratio)
        return ratio

    def _first_other_verdict(self, cases: Iterable[ByTask], claim: Claim, verdict: Verdict) -> Verdict | None:
        """Return the first verdict of the cases that is not `verdict`, or else that, or None for no cases."""
        verdicts = [self.verdict(pairs, claim) for pairs in cases]
        if not verdicts:
            return None
        return next((other for other in verdicts if other != verdict), verdict)


def _units(pairs: ByTask, claim: Claim | None) -> list[list[Pair]]:
    """Group the pairs into units whose costs are independent: tasks, or for a claim within tasks, single pairs."""
    if claim and claim.scope == "within_tasks":
        return [[pair] for task in pairs.values() for pair in task]
    return list(pairs.values())


def _direction(pairs: ByTask, metric: Metric, reading: Reading) -> Direction:
    """Return only the direction of a comparison that has no claim."""
    tasks = gradeable_pairs(pairs)
    effect = measure_effect(tasks, metric, reading.alpha, sequential=reading.sequential, seed=None)
    return direction_of(effect.across_tasks)
