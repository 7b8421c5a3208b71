"""Finds the few causes that best separate the pairs that an arm lost from those that it did not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from harness.analysis.comparison import Comparison, Evidence
from harness.analysis.mechanism.causes import CAUSES, LAX_REVIEW, Cause, Detector, adjust
from harness.analysis.mechanism.heuristics import HEURISTICS
from harness.analysis.mechanism.totals import ArmMechanism, total_mechanism
from harness.analysis.runs import Metric, RunSummary
from harness.config.protocol import FrozenArm
from harness.ledger.tally import Tally
from harness.stats.p_values import fisher_p

MOST_FINDINGS = 3
MIN_PAIRS = 2
MIN_FALSE_CLAIMS = 4
MIN_GAP = 0.2
MIN_APPROVED_SHARE = 0.5
MAX_CHANCE = 0.05 + 1e-9  # three of three against none of three is exactly 0.05
MIN_OWN_CONTROLS = 3
MIN_COST_RATIO = 1.25
MIN_RUBBER_STAMPS = 3
MIN_RUBBER_STAMP_SHARE = 0.9


Control = Literal["not_lost", "other_arm", "other_arm_unresolved"]


class RunAndRival(NamedTuple):
    """A pair as one arm sees it: its own run, and the other arm's."""

    run: RunSummary
    rival: RunSummary


@dataclass(frozen=True)
class Share:
    """How many runs show a cause."""

    count: int
    of: int
    """The number of runs whose record can tell whether they show it."""


@dataclass(frozen=True)
class MechanismFinding:
    """A cause that is associated with an arm's losses or extra cost. It is not proof.

    `lost` and `control` are None in a finding that is not about lost pairs.
    """

    arm: str
    against: str
    cause: str
    sentence: str
    heuristic: bool
    remedy: str | None
    lost: Share | None = None
    control: Share | None = None
    control_kind: Control | None = None


@dataclass(frozen=True)
class Mechanism:
    """The report's account of how each arm worked and why it may have lost."""

    findings: list[MechanismFinding]
    """The findings of each comparison in turn, strongest first."""
    arms: dict[str, ArmMechanism]
    heuristics: dict[str, str]


class _Ranked(NamedTuple):
    excess: float
    """How many more lost pairs show the cause than would at the control's rate."""
    order: int
    finding: MechanismFinding


def explain(evidence: Evidence, comparisons: list[Comparison], arms: list[str]) -> Mechanism:
    """Total each arm's mechanism records, and look for causes once for each two arms compared."""
    findings = []
    explained = set()
    for comparison in comparisons:
        both_arms = frozenset((comparison.baseline, comparison.candidate))
        if comparison.effect and both_arms not in explained:
            explained.add(both_arms)
            findings += _findings(evidence, comparison, comparison.effect.metric)
    runs = [run for run in evidence.runs if run.finished]
    return Mechanism(
        findings=findings,
        arms={arm: total_mechanism([run for run in runs if run.key.arm == arm]) for arm in arms},
        heuristics=dict(HEURISTICS),
    )


def _findings(evidence: Evidence, comparison: Comparison, metric: Metric) -> list[MechanismFinding]:
    baseline = comparison.baseline
    candidate = comparison.candidate
    by_task = evidence.pairs(baseline, candidate, comparison.claim)
    pairs = [pair for task in by_task.values() for pair in task]
    baseline_pairs = [RunAndRival(pair.baseline, pair.candidate) for pair in pairs]
    candidate_pairs = [RunAndRival(pair.candidate, pair.baseline) for pair in pairs]
    sides = [
        _ArmAnalysis(baseline, candidate, evidence.protocol.arms[baseline], baseline_pairs, metric),
        _ArmAnalysis(candidate, baseline, evidence.protocol.arms[candidate], candidate_pairs, metric),
    ]
    ranked = [found for side in sides for found in side.causes()]
    ranked.sort(key=lambda found: (-found.excess, found.order, found.finding.arm))
    costs: list[MechanismFinding] = []
    if comparison.findings.get("cost") != "holds":
        for side in sides:
            costs += side.overhead()
    return [found.finding for found in ranked[: MOST_FINDINGS - len(costs)]] + costs


class _ArmAnalysis:
    """Looks for the causes of one arm's losses and extra cost in a comparison.

    A pair in which both arms scored zero could not have been lost, so it is not used as a control.
    """

    def __init__(
        self, arm: str, other: str, frozen: FrozenArm, pairs: list[RunAndRival], metric: Metric
    ) -> None:
        self._arm = arm
        self._other = other
        self._frozen = frozen
        self._pairs = pairs
        self._lost: list[RunSummary] = []
        self._winners: list[RunSummary] = []
        self._not_lost: list[RunSummary] = []
        for run, rival_run in pairs:
            grade = run.quality(metric)
            rival_grade = rival_run.quality(metric)
            if grade is None or rival_grade is None:
                continue
            if grade < rival_grade:
                self._lost.append(run)
                self._winners.append(rival_run)
            elif grade:
                self._not_lost.append(run)

    def causes(self) -> list[_Ranked]:
        """Return the causes that stand out in the lost pairs, keeping the best fit for each name."""
        best: dict[str, _Ranked] = {}
        detectors: dict[str, Detector] = {}
        for order, cause in enumerate(CAUSES):
            earlier = [detectors[name] for name in cause.follows if name in detectors]
            unexplained_runs = [run for run in self._lost if not any(detect(run) for detect in earlier)]
            unexplained = _share(cause.detect, unexplained_runs)
            min_count = MIN_FALSE_CLAIMS if cause.needs_failure == "claim" else MIN_PAIRS
            if unexplained.count < min_count:
                continue
            kind, control = self._control(cause)
            min_gap = MIN_APPROVED_SHARE if cause.needs_failure == "review" else MIN_GAP
            lost = _share(cause.detect, self._lost)
            not_lost = _share(cause.detect, self._not_lost)
            if not _stands_out(unexplained, control, min_gap) or _gap(lost, not_lost) < MIN_GAP:
                continue
            excess = round(_gap(unexplained, control) * unexplained.of, 9)
            if cause.name not in best or excess > best[cause.name].excess:
                best[cause.name] = _Ranked(excess, order, self._finding(cause, lost, control, kind))
                detectors[cause.name] = cause.detect
        ranked = list(best.values())
        if LAX_REVIEW.name not in best:
            ranked += self._rubber_stamp()
        return ranked

    def _rubber_stamp(self) -> Iterator[_Ranked]:
        """Report a reviewer that approves nearly all failing work, which explains a lack of gain."""
        failing = [run for run, _ in self._pairs if run.review and run.resolved is False]
        # A reviewer is not to blame for requirements that never reached a brief.
        informed = [run for run in failing if not _lost_identifiers(run)]
        passed = _share(LAX_REVIEW.detect, informed)
        of_all = _share(LAX_REVIEW.detect, failing)
        if passed.count >= max(MIN_RUBBER_STAMPS, MIN_RUBBER_STAMP_SHARE * passed.of):
            sentence = (
                f"{LAX_REVIEW.title}: in its pairs with {self._other}, the reviewer of {self._arm} approved "
                f"{of_all.count:,} of the {of_all.of:,} runs it saw that failed the hidden tests."
            )
            remedy = self._remedy(LAX_REVIEW)
            finding = self._plain_finding(LAX_REVIEW.name, sentence, remedy)
            yield _Ranked(excess=0, order=0, finding=finding)

    def _plain_finding(self, cause: str, sentence: str, remedy: str | None) -> MechanismFinding:
        return MechanismFinding(
            arm=self._arm,
            against=self._other,
            cause=cause,
            sentence=_with_remedy(sentence, remedy),
            heuristic=False,
            remedy=remedy,
        )

    def _remedy(self, cause: Cause) -> str | None:
        return None if self._frozen.policy == "imported" else cause.remedy(self._frozen.settings)

    def _control(self, cause: Cause) -> tuple[Control, Share]:
        """Choose the runs to compare the lost ones with, and count the cause in them.

        These are normally the arm's other runs. If it has too few, they are the runs that beat it.
        """
        if cause.needs_failure == "claim":
            # Most agents end with "Done" whatever they did, so the other arm's failures are the fair control.
            failures = _share(
                cause.detect, [rival_run for _, rival_run in self._pairs if rival_run.resolved is False]
            )
            if failures.of:
                return "other_arm_unresolved", failures
        not_lost = _share(cause.detect, self._not_lost)
        if not_lost.of >= MIN_OWN_CONTROLS:
            return "not_lost", not_lost
        return "other_arm", _share(cause.detect, self._winners)

    def _finding(self, cause: Cause, lost: Share, control: Share, kind: Control) -> MechanismFinding:
        arm = self._arm
        other = self._other
        rate = f"{control.count:,} of {control.of:,}"
        contrast = {
            "not_lost": f", against {rate} that it did not lose",
            "other_arm": f", against {rate} runs of {other} in those pairs",
            "other_arm_unresolved": f", as {other} did in {rate} unresolved runs",
        }[kind]
        if cause.needs_failure and kind != "other_arm_unresolved" and not control.count:
            contrast = ""  # A run that passed cannot show this cause, so zero says nothing.
        unknown = len(self._lost) - lost.of
        pairs = f"{lost.count:,} of the {lost.of:,} pairs that {arm} lost to {other}"
        if unknown:
            pairs += f" (not counting {unknown:,} where this is unknown)"
        title = f"{cause.title} (heuristic)" if cause.heuristic else cause.title
        sentence = f"{title}: in {pairs}, {cause.event}{contrast}."
        finding = self._plain_finding(cause.name, sentence, self._remedy(cause))
        return replace(finding, heuristic=cause.heuristic, lost=lost, control=control, control_kind=kind)

    def overhead(self) -> Iterator[MechanismFinding]:
        """If the arm clearly cost more, report an overhead that accounts for half or more of the excess."""
        tokens = Tally.sum(pair.run.tokens for pair in self._pairs).total
        rival_tokens = Tally.sum(pair.rival.tokens for pair in self._pairs).total
        if not tokens or not rival_tokens:
            return
        if tokens < MIN_COST_RATIO * rival_tokens or len(self._pairs) < MIN_PAIRS:
            return
        extra = tokens - rival_tokens
        for field, cause, title, spender, settings in _OVERHEADS:
            own = Tally.sum(getattr(pair.run.mechanism, field) for pair in self._pairs).total
            rival = Tally.sum(getattr(pair.rival.mechanism, field) for pair in self._pairs).total
            if own is not None and rival is not None and own - rival >= extra / 2:
                remedy = adjust("lower", *settings)(self._frozen.settings)
                sentence = (
                    f"{title}: {self._arm} used {extra:,.0f} more tokens than {self._other} over "
                    f"{len(self._pairs):,} pairs, and {own:,.0f} of its {tokens:,.0f} went to {spender}."
                )
                yield self._plain_finding(cause, sentence, remedy)
                return


_OVERHEADS = (
    ("discarded_tokens", "discarded_cost", "Cost of discarded work", "work that was thrown away", ("k",)),
    ("coordination_tokens", "coordination_cost", "Cost of coordination", "agents that led or reviewed", ()),
)


def _lost_identifiers(run: RunSummary) -> bool:
    identifiers = run.mechanism.identifiers
    return identifiers is not None and bool(identifiers.lost)


def _with_remedy(sentence: str, remedy: str | None) -> str:
    return f"{sentence} Try {remedy}." if remedy else sentence


def _share(detect: Detector, runs: list[RunSummary]) -> Share:
    detected = [detect(run) for run in runs]
    return Share(count=detected.count(True), of=len(detected) - detected.count(None))


def _gap(lost: Share, control: Share) -> float:
    return lost.count / lost.of - (control.count / control.of if control.of else 0)


def _stands_out(lost: Share, control: Share, least_gap: float) -> bool:
    """Screen a cause with Fisher's test. Many causes are tried, so the p-value is never reported."""
    if not control.of or _gap(lost, control) < least_gap:
        return False
    return fisher_p(lost.count, lost.of, control.count, control.of) <= MAX_CHANCE
