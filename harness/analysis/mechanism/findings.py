"""The few causes that best separate the pairs that an arm lost from those that it did not."""

from collections.abc import Iterator
from dataclasses import dataclass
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
MIN_RUBBER_STAMPS, MIN_RUBBER_STAMP_SHARE = 3, 0.9

RunAndRival = tuple[RunSummary, RunSummary]
"""An arm's run, and the other arm's in the same pair."""
Control = Literal["not_lost", "other_arm", "other_arm_unresolved"]


@dataclass(frozen=True)
class Share:
    count: int
    of: int
    """The runs whose record can tell."""


@dataclass(frozen=True)
class MechanismFinding:
    """An association, and no proof. One that is not about lost pairs has no `lost` and no `control`."""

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
    findings: list[MechanismFinding]
    """By comparison, and within one the strongest first."""
    arms: dict[str, ArmMechanism]
    heuristics: dict[str, str]


class _Ranked(NamedTuple):
    excess: float
    """The lost pairs that show the cause, beyond those that would at the control's rate."""
    order: int
    finding: MechanismFinding


def explain(evidence: Evidence, comparisons: list[Comparison], arms: list[str]) -> Mechanism:
    findings: dict[frozenset[str], list[MechanismFinding]] = {}
    for comparison in comparisons:
        if (
            comparison.effect
            and (both := frozenset((comparison.baseline, comparison.candidate))) not in findings
        ):
            findings[both] = _findings(evidence, comparison, comparison.effect.metric)
    runs = [run for run in evidence.runs if run.finished]
    return Mechanism(
        [finding for found in findings.values() for finding in found],
        {arm: total_mechanism([run for run in runs if run.key.arm == arm]) for arm in arms},
        dict(HEURISTICS),
    )


def _findings(evidence: Evidence, comparison: Comparison, metric: Metric) -> list[MechanismFinding]:
    pairs = [
        pair
        for task in evidence.pairs(comparison.baseline, comparison.candidate, comparison.claim).values()
        for pair in task
    ]
    sides = [
        _ArmAnalysis(arm, other, evidence.protocol.arms[arm], pairs, metric)
        for arm, other, pairs in (
            (comparison.baseline, comparison.candidate, [(run, rival_run) for run, rival_run in pairs]),
            (comparison.candidate, comparison.baseline, [(rival_run, run) for run, rival_run in pairs]),
        )
    ]
    ranked = sorted(
        (found for side in sides for found in side.causes()),
        key=lambda found: (-found.excess, found.order, found.finding.arm),
    )
    cheap_enough = comparison.findings.get("cost") == "holds"
    costs = [] if cheap_enough else [finding for side in sides for finding in side.overhead()]
    return [found.finding for found in ranked[: MOST_FINDINGS - len(costs)]] + costs


class _ArmAnalysis:
    """One arm's side of a comparison. A pair in which both got nothing could not be lost, and is left out."""

    def __init__(
        self, arm: str, other: str, frozen: FrozenArm, pairs: list[RunAndRival], metric: Metric
    ) -> None:
        self._arm, self._other, self._frozen, self._pairs = arm, other, frozen, pairs
        self._lost: list[RunSummary] = []
        self._winners: list[RunSummary] = []
        self._not_lost: list[RunSummary] = []
        for run, rival_run in pairs:
            own, rival = run.quality(metric), rival_run.quality(metric)
            if own is not None and rival is not None and own < rival:
                self._lost.append(run)
                self._winners.append(rival_run)
            elif own and rival is not None:
                self._not_lost.append(run)

    def causes(self) -> list[_Ranked]:
        best: dict[str, tuple[_Ranked, Cause]] = {}
        for order, cause in enumerate(CAUSES):
            earlier = [best[name][1].detect for name in cause.follows if name in best]
            left = _share(
                cause.detect, [run for run in self._lost if not any(detect(run) for detect in earlier)]
            )
            if left.count < (MIN_FALSE_CLAIMS if cause.needs_failure == "claim" else MIN_PAIRS):
                continue
            kind, control = self._control(cause)
            least = MIN_APPROVED_SHARE if cause.needs_failure == "review" else MIN_GAP
            lost, not_lost = _share(cause.detect, self._lost), _share(cause.detect, self._not_lost)
            if not (_stands_out(left, control, least) and _gap(lost, not_lost) >= MIN_GAP):
                continue
            excess = round(_gap(left, control) * left.of, 9)
            if cause.name not in best or excess > best[cause.name][0].excess:
                best[cause.name] = _Ranked(excess, order, self._finding(cause, lost, control, kind)), cause
        ranked = [found for found, _ in best.values()]
        return ranked if LAX_REVIEW.name in best else [*ranked, *self._rubber_stamp()]

    def _rubber_stamp(self) -> Iterator[_Ranked]:
        """A reviewer that passes nearly all failing work shows why an arm did not gain, if not why it lost."""
        failing = [run for run, _ in self._pairs if run.review and run.resolved is False]
        informed = [run for run in failing if not ((names := run.mechanism.identifiers) and names.lost)]
        passed, of_all = _share(LAX_REVIEW.detect, informed), _share(LAX_REVIEW.detect, failing)
        if passed.count >= max(MIN_RUBBER_STAMPS, MIN_RUBBER_STAMP_SHARE * passed.of):
            sentence = (
                f"{LAX_REVIEW.title}: in its pairs with {self._other}, the reviewer of {self._arm} approved "
                f"{of_all.count:,} of the {of_all.of:,} runs it saw that failed the hidden tests."
            )
            remedy = self._remedy(LAX_REVIEW)
            finding = MechanismFinding(
                self._arm, self._other, LAX_REVIEW.name, _with_remedy(sentence, remedy), False, remedy
            )
            yield _Ranked(0, 0, finding)

    def _remedy(self, cause: Cause) -> str | None:
        return None if self._frozen.policy == "imported" else cause.remedy(self._frozen.settings)

    def _control(self, cause: Cause) -> tuple[Control, Share]:
        """An arm that lost nearly every pair has too few others, and is set against the runs that beat it."""
        if cause.needs_failure == "claim":  # most agents end on "Done", whatever they did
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
        arm, other, rate = self._arm, self._other, f"{control.count:,} of {control.of:,}"
        contrast = {
            "not_lost": f", against {rate} that it did not lose",
            "other_arm": f", against {rate} runs of {other} in those pairs",
            "other_arm_unresolved": f", as {other} did in {rate} unresolved runs",
        }[kind]
        if cause.needs_failure and kind != "other_arm_unresolved" and not control.count:
            contrast = ""  # that none of the runs that passed had failed would say nothing
        unknown = len(self._lost) - lost.of
        pairs = f"{lost.count:,} of the {lost.of:,} pairs that {arm} lost to {other}"
        pairs += f" (not counting {unknown:,} where this is unknown)" * bool(unknown)
        remedy = self._remedy(cause)
        title = cause.title + " (heuristic)" * cause.heuristic
        sentence = _with_remedy(f"{title}: in {pairs}, {cause.event}{contrast}.", remedy)
        return MechanismFinding(
            arm, other, cause.name, sentence, cause.heuristic, remedy, lost, control, kind
        )

    def overhead(self) -> Iterator[MechanismFinding]:
        """If the arm is clearly the dearer: what takes half or more of its extra tokens. All must be known."""
        run, rival_run = (Tally.sum(pair[side].tokens for pair in self._pairs).total for side in (0, 1))
        if not (run and rival_run and run >= MIN_COST_RATIO * rival_run and len(self._pairs) >= MIN_PAIRS):
            return
        for field, cause, title, spender, settings in _OVERHEADS:
            own, rival = (
                Tally.sum(getattr(pair[side].mechanism, field) for pair in self._pairs).total
                for side in (0, 1)
            )
            if own is not None and rival is not None and own - rival >= (run - rival_run) / 2:
                remedy = adjust("lower", *settings)(self._frozen.settings)
                sentence = (
                    f"{title}: {self._arm} used {run - rival_run:,.0f} more tokens than {self._other} over "
                    f"{len(self._pairs):,} pairs, and {own:,.0f} of its {run:,.0f} went to {spender}."
                )
                yield MechanismFinding(
                    self._arm, self._other, cause, _with_remedy(sentence, remedy), False, remedy
                )
                return


_OVERHEADS = (
    ("discarded_tokens", "discarded_cost", "Cost of discarded work", "work that was thrown away", ("k",)),
    ("coordination_tokens", "coordination_cost", "Cost of coordination", "agents that led or reviewed", ()),
)


def _with_remedy(sentence: str, remedy: str | None) -> str:
    return f"{sentence} Try {remedy}." if remedy else sentence


def _share(detect: Detector, runs: list[RunSummary]) -> Share:
    detected = [detect(run) for run in runs]
    return Share(detected.count(True), len(detected) - detected.count(None))


def _gap(lost: Share, control: Share) -> float:
    return lost.count / lost.of - (control.count / control.of if control.of else 0)


def _stands_out(lost: Share, control: Share, least_gap: float) -> bool:
    """The test is only a sieve: many causes are tried, so its p is never reported."""
    if not control.of or _gap(lost, control) < least_gap:
        return False
    return fisher_p(lost.count, lost.of, control.count, control.of) <= MAX_CHANCE
