"""Finds the few causes that best separate the pairs that an arm lost from those that it did not."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from harness.analysis.comparison import Comparison, Evidence
from harness.analysis.mechanism.causes import CAUSES, LAX_REVIEW, Cause, Detector, adjust
from harness.analysis.mechanism.changes import Change, best_change, suggested_changes, why_command
from harness.analysis.mechanism.heuristics import HEURISTICS
from harness.analysis.mechanism.observations import (
    SIGNS,
    Kind,
    LostPair,
    NotATeam,
    Sign,
    lost_pair,
    not_teams,
)
from harness.analysis.mechanism.totals import ArmMechanism, total_mechanism
from harness.analysis.runs import Metric, RunSummary
from harness.config.protocol import FrozenArm
from harness.ledger.tally import Tally
from harness.ledger.trial_events import RunKey
from harness.stats.p_values import fisher_p
from harness.text import some

MOST_FINDINGS = 3
MIN_PAIRS = 2
MIN_GAP = 0.2
MIN_APPROVED_SHARE = 0.5
MAX_CHANCE = 0.05 + 1e-9  # three of three against none of three is exactly 0.05
MIN_OWN_CONTROLS = 3
MIN_COST_RATIO = 1.25
MIN_RUBBER_STAMPS = 3
MIN_RUBBER_STAMP_SHARE = 0.9


Control = Literal["not_lost", "other_arm"]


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
    kind: Kind = "fact"
    change: str | None = None
    """The KEY=VALUE that would test it, as `pairtrial why --try` takes it."""
    command: str | None = None


@dataclass(frozen=True)
class Mechanism:
    """The report's account of how each arm worked and why it may have lost."""

    findings: list[MechanismFinding]
    """The findings of each comparison in turn, strongest first."""
    arms: dict[str, ArmMechanism]
    heuristics: dict[str, str]
    observations: list[MechanismFinding] = field(default_factory=list)
    """Each fact and hint that some lost pair shows, whether or not it stands out from the other pairs."""
    lost_pairs: list[LostPair] = field(default_factory=list)
    changes: dict[str, list[str]] = field(default_factory=dict)
    """For each arm that lost a pair, the changes that its lost runs suggest, best first."""
    not_teams: list[NotATeam] = field(default_factory=list)


class _Ranked(NamedTuple):
    excess: float
    """How many more lost pairs show the cause than would at the control's rate."""
    order: int
    finding: MechanismFinding


def explain(evidence: Evidence, comparisons: list[Comparison], arms: list[str]) -> Mechanism:
    """Total each arm's mechanism records, and look for causes once for each two arms compared."""
    findings = []
    sides: list[_ArmAnalysis] = []
    explained = set()
    for comparison in comparisons:
        both_arms = frozenset((comparison.baseline, comparison.candidate))
        if comparison.effect and both_arms not in explained:
            explained.add(both_arms)
            both_sides = _sides(evidence, comparison, comparison.effect.metric)
            findings += _findings(both_sides, comparison)
            sides += both_sides
    lost: dict[str, dict[RunKey, RunSummary]] = {}
    for side in sides:
        for run in side.lost:
            lost.setdefault(side.arm, {})[run.key] = run
    frozen = evidence.protocol.arms
    runs = [run for run in evidence.runs if run.finished]
    return Mechanism(
        findings=findings,
        arms={arm: total_mechanism([run for run in runs if run.key.arm == arm]) for arm in arms},
        heuristics=dict(HEURISTICS),
        observations=[observation for side in sides for observation in side.observations()],
        lost_pairs=[pair for side in sides for pair in side.lost_pairs()],
        changes={arm: suggested_changes(frozen[arm], list(own.values())) for arm, own in lost.items()},
        not_teams=[] if evidence.protocol.why else list(not_teams({arm: frozen[arm] for arm in arms}, runs)),
    )


def _sides(evidence: Evidence, comparison: Comparison, metric: Metric) -> list["_ArmAnalysis"]:
    baseline = comparison.baseline
    candidate = comparison.candidate
    by_task = evidence.pairs(baseline, candidate, comparison.claim)
    pairs = [pair for task in by_task.values() for pair in task]
    baseline_pairs = [RunAndRival(pair.baseline, pair.candidate) for pair in pairs]
    candidate_pairs = [RunAndRival(pair.candidate, pair.baseline) for pair in pairs]
    return [
        _ArmAnalysis(baseline, candidate, evidence.protocol.arms[baseline], baseline_pairs, metric),
        _ArmAnalysis(candidate, baseline, evidence.protocol.arms[candidate], candidate_pairs, metric),
    ]


def _findings(sides: list["_ArmAnalysis"], comparison: Comparison) -> list[MechanismFinding]:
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
        self.arm = arm
        self._other = other
        self._frozen = frozen
        self._pairs = pairs
        self.lost: list[RunSummary] = []
        self._winners: list[RunSummary] = []
        self._not_lost: list[RunSummary] = []
        for run, rival_run in pairs:
            grade = run.quality(metric)
            rival_grade = rival_run.quality(metric)
            if grade is None or rival_grade is None:
                continue
            if grade < rival_grade:
                self.lost.append(run)
                self._winners.append(rival_run)
            elif grade:
                self._not_lost.append(run)

    def causes(self) -> list[_Ranked]:
        """Return the causes that stand out in the lost pairs, keeping the best fit for each name."""
        best: dict[str, _Ranked] = {}
        detectors: dict[str, Detector] = {}
        for order, cause in enumerate(CAUSES):
            earlier = [detectors[name] for name in cause.follows if name in detectors]
            suspects = _fairly_reviewed(self.lost) if cause is LAX_REVIEW else self.lost
            unexplained_runs = [run for run in suspects if not any(detect(run) for detect in earlier)]
            unexplained = _share(cause.detect, unexplained_runs)
            if unexplained.count < MIN_PAIRS:
                continue
            kind, control = self._control(cause)
            min_gap = MIN_APPROVED_SHARE if cause.needs_failure else MIN_GAP
            lost = _share(cause.detect, suspects)
            not_lost = _share(cause.detect, self._not_lost)
            if not _stands_out(unexplained, control, min_gap) or _gap(lost, not_lost) < MIN_GAP:
                continue
            excess = round(_gap(unexplained, control) * unexplained.of, 9)
            if cause.name not in best or excess > best[cause.name].excess:
                best[cause.name] = _Ranked(excess, order, self._finding(cause, suspects, control, kind))
                detectors[cause.name] = cause.detect
        ranked = list(best.values())
        if LAX_REVIEW.name not in best:
            ranked += self._rubber_stamp()
        return ranked

    def _rubber_stamp(self) -> Iterator[_Ranked]:
        """Report a reviewer that approves nearly all failing work, which explains a lack of gain."""
        failing = [run for run, _ in self._pairs if run.review and run.resolved is False]
        informed = _fairly_reviewed(failing)
        passed = _share(LAX_REVIEW.detect, informed)
        if passed.count >= max(MIN_RUBBER_STAMPS, MIN_RUBBER_STAMP_SHARE * passed.of):
            sentence = (
                f"{LAX_REVIEW.title}: in its pairs with {self._other}, the reviewer of {self.arm} approved "
                f"{passed.count:,} of the {passed.of:,} runs it saw that failed the hidden tests"
                f"{_not_counting(excused=len(failing) - len(informed))}."
            )
            finding = self._plain_finding(LAX_REVIEW.name, sentence, self._remedy(LAX_REVIEW))
            # `why` tests a change on lost pairs, and there may be none.
            yield _Ranked(excess=0, order=0, finding=self._with_change(finding, LAX_REVIEW.change, self.lost))

    def lost_pairs(self) -> Iterator[LostPair]:
        for run, rival in zip(self.lost, self._winners, strict=True):
            if run.file:
                yield lost_pair(self._frozen, run, rival)

    def observations(self) -> Iterator[MechanismFinding]:
        """Count each sign that a lost run shows, and set it beside its count in the pairs that were not lost."""
        for sign in SIGNS:
            detect = partial(sign.detect, self._frozen)
            showing = list(filter(detect, self.lost))
            if showing:
                yield self._observation(sign, showing, _share(detect, self._not_lost))

    def _observation(self, sign: Sign, showing: list[RunSummary], control: Share) -> MechanismFinding:
        lost = _share(partial(sign.detect, self._frozen), self.lost)
        pairs = self._lost_pairs_in_words(lost, unknown=len(self.lost) - lost.of)
        contrast = f", against {control.count:,} of {control.of:,} that it did not lose" if control.of else ""
        winners = _share(partial(sign.detect, self._frozen), self._winners)
        if sign.in_any_design and winners.of and not control.of:
            contrast = f", against {winners.count:,} of {winners.of:,} for {self._other}"
        finding = self._plain_finding(sign.name, f"In {pairs}, {sign.event}{contrast}.", None)
        finding = self._with_change(finding, sign.change, showing)
        return replace(
            finding,
            kind=sign.kind,
            heuristic=sign.kind == "hint",
            lost=lost,
            control=control,
            control_kind="not_lost",
        )

    def _lost_pairs_in_words(self, lost: Share, unknown: int, excused: int = 0) -> str:
        pairs = f"{lost.count:,} of the {some(lost.of, 'pair')} that {self.arm} lost to {self._other}"
        return pairs + _not_counting(unknown, excused)

    def _with_change(
        self, finding: MechanismFinding, kind: Change, runs: list[RunSummary]
    ) -> MechanismFinding:
        change = best_change(kind, self._frozen, runs)
        return replace(finding, change=change, command=why_command(self.arm, change) if change else None)

    def _plain_finding(self, cause: str, sentence: str, remedy: str | None) -> MechanismFinding:
        return MechanismFinding(
            arm=self.arm,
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
        not_lost = _share(cause.detect, self._not_lost)
        if not_lost.of >= MIN_OWN_CONTROLS:
            return "not_lost", not_lost
        return "other_arm", _share(cause.detect, self._winners)

    def _finding(
        self, cause: Cause, suspects: list[RunSummary], control: Share, kind: Control
    ) -> MechanismFinding:
        lost = _share(cause.detect, suspects)
        other = self._other
        rate = f"{control.count:,} of {control.of:,}"
        contrast = {
            "not_lost": f", against {rate} that it did not lose",
            "other_arm": f", against {rate} runs of {other} in those pairs",
        }[kind]
        if cause.needs_failure and not control.count:
            contrast = ""  # A run that passed cannot show this cause, so zero says nothing.
        pairs = self._lost_pairs_in_words(lost, len(suspects) - lost.of, len(self.lost) - len(suspects))
        sentence = f"{cause.title}: in {pairs}, {cause.event}{contrast}."
        finding = self._plain_finding(cause.name, sentence, self._remedy(cause))
        finding = self._with_change(finding, cause.change, list(filter(cause.detect, suspects)))
        return replace(
            finding,
            kind="hint" if cause.heuristic else "fact",
            heuristic=cause.heuristic,
            lost=lost,
            control=control,
            control_kind=kind,
        )

    def overhead(self) -> Iterator[MechanismFinding]:
        """If the arm clearly cost more, report an overhead that accounts for half or more of the excess."""
        tokens = Tally.sum(pair.run.tokens for pair in self._pairs).total
        rival_tokens = Tally.sum(pair.rival.tokens for pair in self._pairs).total
        if not tokens or not rival_tokens:
            return
        if tokens < MIN_COST_RATIO * rival_tokens or len(self._pairs) < MIN_PAIRS:
            return
        extra = tokens - rival_tokens
        for key, cause, title, spender, settings in _OVERHEADS:
            own = Tally.sum(getattr(pair.run.mechanism, key) for pair in self._pairs).total
            rival = Tally.sum(getattr(pair.rival.mechanism, key) for pair in self._pairs).total
            if own is not None and rival is not None and own - rival >= extra / 2:
                remedy = adjust("lower", *settings)(self._frozen.settings)
                sentence = (
                    f"{title}: {self.arm} used {extra:,.0f} more tokens than {self._other} over "
                    f"{len(self._pairs):,} pairs, and {own:,.0f} of its {tokens:,.0f} went to {spender}."
                )
                yield self._plain_finding(cause, sentence, remedy)
                return


_OVERHEADS = (
    ("discarded_tokens", "discarded_cost", "Cost of discarded work", "work that was thrown away", ("k",)),
    ("coordination_tokens", "coordination_cost", "Cost of coordination", "agents that led or reviewed", ()),
)


def _fairly_reviewed(runs: list[RunSummary]) -> list[RunSummary]:
    """Leave out the runs whose briefs seem to have dropped something. A reviewer is not to blame for those."""
    return [run for run in runs if not run.mechanism.dropped_clauses]


def _not_counting(unknown: int = 0, excused: int = 0) -> str:
    counts = {"this is unknown": unknown, "the briefs seem incomplete": excused}
    parts = [f"{count:,} where {reason}" for reason, count in counts.items() if count]
    return f" (not counting {', or '.join(parts)})" if parts else ""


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
