"""Builds a trial's report, which depends on nothing but its ledger."""

from dataclasses import dataclass, field, fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from harness.analysis.arms import ArmReport, total_arm
from harness.analysis.comparison import Comparison, Evidence
from harness.analysis.conditions import Conditions, conditions_of
from harness.analysis.experiments import Experiment, experiments_of
from harness.analysis.json_values import to_json_value
from harness.analysis.location import Location, location_of
from harness.analysis.loss import Loss
from harness.analysis.mechanism.findings import Mechanism, explain
from harness.analysis.mechanism.record import RunMechanism
from harness.analysis.ranking.front import FrontArm
from harness.analysis.ranking.race import dropped_arms
from harness.analysis.ranking.ranking import Rank, RankingBasis, rank_arms
from harness.analysis.reuse.provenance import Provenance, made_in, provenance_of
from harness.analysis.runs import Metric, RunSummary, summarise
from harness.analysis.stopping.extent import Extent
from harness.analysis.stopping.savings import EarlyStopping, early_stopping
from harness.analysis.stopping.watch import last_look
from harness.analysis.verdict import in_scope
from harness.config.protocol import FrozenTrial, Origin
from harness.errors import BadInput
from harness.ledger.reader import Ledger, read_ledger
from harness.ledger.run_events import LeftOut
from harness.ledger.tally import Tally
from harness.ledger.trial_events import ClaimEnded
from harness.stats.definitions import DEFINITIONS
from harness.stats.p_values import holm
from harness.text import suggest

_USUAL_BASELINES = ("solo", "baseline", "single", "control")


@dataclass(frozen=True, slots=True)
class RunReport:
    """One finished run: its outcome, grade and cost."""

    task: str
    arm: str
    repeat: int
    outcome: str | None
    gradeable: bool
    resolved: bool | None
    score: float | None
    tokens: Tally
    wall_seconds: Tally
    cost_usd: Tally
    reason: str | None
    """The judge's explanation, such as why the grade is missing."""
    file: str | None
    mechanism: RunMechanism
    loss: Loss | None = None
    """Who or what lost the run. It is None if the run is resolved, or awaits the judge."""
    failed_tests: dict[str, str] = field(default_factory=dict)
    """The first tests that did not pass, each with its message if it gave one."""
    left_out: list[LeftOut] = field(default_factory=list)
    """The new files that were no part of its patch."""
    set_aside: list[str] = field(default_factory=list)
    """The files of its patch that seem to be no part of the fix, and without which it earned its grade."""
    flags: list[str] = field(default_factory=list)
    """Signs that its pass may be forged."""
    canary_checked: bool = False
    reused: bool = False
    """Whether it came from another trial."""


@dataclass(frozen=True, order=True)
class Exclusion:
    """A task with runs that cannot be graded, and the reason."""

    task: str
    reason: str


@dataclass(frozen=True, order=True)
class TelemetryGap:
    """A task on which an arm's token usage is unknown or inconsistent, and the reason."""

    task: str
    arm: str
    reason: str


@dataclass(frozen=True)
class Report:
    """A trial's results, as `load_report` returns them.

    Except for `location`, the attributes are the keys of `pairtrial report --json`.

    Attributes:
        name: The trial's name.
        digest: The ledger's last hash, which covers everything in it.
        simulated: Whether the results came from a simulated model.
        interim: Whether any runs or grades are still pending.
        imported: Where the results came from, or None if Pairtrial ran them.
        pending_runs: The number of planned runs that have not finished.
        pending_grades: The number of finished runs that await the judge.
        comparisons: The effect, cost ratios and verdict for each two arms that were compared.
        ranking: The arms of a race, or of a trial with three or more, best first. Otherwise it is empty.
        front: The ranked arms that no other beats, cheapest first, with what each step buys.
        ranking_basis: How the arms were ranked or why they could not be, or None if no ranking is due.
        arms: Each arm's own totals, by name, with the baseline first.
        runs: Every finished run.
        mechanism: How the arms went about their tasks, and likely causes of their losses.
        excluded: The tasks that cannot be graded.
        telemetry_gaps: Where token usage is unknown or inconsistent.
        stopped_early: Where the trial or an arm stopped early and what that saved, or None if none did.
        conditions: Circumstances that bear on how far the figures can be trusted.
        definitions: A sentence that defines each statistic.
        versions: The versions of Pairtrial and of the libraries that computed the figures.
        reuse: Where reused runs were made and what this trial spent itself, or None if it reused none.
        location: Where the trial was read from, for the commands that the report suggests.
        experiments: The result of each change that `why` tried. An ordinary trial has none.
    """

    name: str
    digest: str
    simulated: bool
    interim: bool
    imported: Origin | None
    pending_runs: int
    pending_grades: int
    comparisons: list[Comparison]
    ranking: list[Rank] = field(repr=False)
    front: list[FrontArm] = field(repr=False)
    ranking_basis: RankingBasis | None = field(repr=False)
    arms: dict[str, ArmReport] = field(repr=False)
    runs: list[RunReport] = field(repr=False)
    mechanism: Mechanism = field(repr=False)
    excluded: list[Exclusion]
    telemetry_gaps: list[TelemetryGap]
    stopped_early: EarlyStopping | None
    conditions: Conditions
    definitions: dict[str, str] = field(repr=False)
    versions: dict[str, str]
    reuse: Provenance | None = None
    location: Location = field(default=Location(), repr=False, compare=False)
    experiments: list[Experiment] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON values, the same as `pairtrial report --json` prints."""
        keys = [each.name for each in fields(self) if each.name != "location"]
        return {key: to_json_value(getattr(self, key)) for key in keys}


def build_report(
    ledger: Ledger,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> Report:
    """Build the report of an open ledger. `load_report` documents the options."""
    protocol = ledger.protocol
    if protocol.why and (baseline or candidate):
        raise BadInput(
            "The runs of `why` were chosen for having lost, so its arms cannot be compared as a trial's."
        )
    contrasts = [] if protocol.why else _contrasts(protocol, baseline, candidate)
    if metric not in (None, *get_args(Metric)):
        raise BadInput(f'There is no metric "{metric}" (--metric). {suggest(str(metric), get_args(Metric))}')
    attempts = summarise(ledger)
    runs = [run for run in attempts if run.finished]
    extent = Extent.of(ledger)
    prefix = len(protocol.tasks_to_run)
    pending = 0
    ungraded = 0
    if not protocol.imported:
        graded = {run.key for run in runs if run.grade}
        planned = set(extent.runs())
        pending = len(planned - {run.key for run in runs})
        prefix = extent.graded_prefix(graded)
        ungraded = len(planned - graded) - pending
    interim = bool(pending or ungraded)

    evidence = Evidence(
        protocol,
        attempts,
        interim,
        prefix,
        metric or _default_metric(protocol, runs),
        stops=extent.stops,
        endings={ending.claim: ending for ending in ledger.all(ClaimEnded)},
        looked=last_look(ledger),
    )
    readings = [evidence.reading(claim.baseline, claim.candidate, claim) for claim in protocol.claims]
    # A crash can come between the last grade and the looks that were waiting for it.
    interim = interim or not all(reading.gives_verdict for reading in readings)
    comparisons = _comparisons(evidence, contrasts, metric, common_tasks)
    arms = _ordered_arms(protocol)
    ranking = rank_arms(evidence, dropped_arms(ledger), common_tasks)
    return Report(
        name=protocol.name,
        digest=ledger.digest,
        simulated=protocol.simulation is not None or any(run.simulated for run in attempts),
        interim=interim,
        imported=protocol.imported,
        pending_runs=pending,
        pending_grades=ungraded,
        comparisons=comparisons,
        ranking=ranking.ranks,
        front=ranking.front,
        ranking_basis=ranking.basis,
        arms={arm: total_arm([run for run in attempts if run.key.arm == arm], protocol) for arm in arms},
        runs=[_run_report(run, protocol) for run in runs],
        mechanism=explain(evidence, comparisons, arms),
        excluded=_exclusions(protocol, runs),
        telemetry_gaps=_telemetry_gaps(runs),
        stopped_early=None if protocol.why else early_stopping(ledger, runs),
        conditions=conditions_of(ledger, runs, interim),
        definitions=dict(DEFINITIONS),
        versions={library: version(library) for library in ("pairtrial", "numpy", "scipy")},
        reuse=provenance_of(ledger),
        location=location_of(ledger),
        experiments=experiments_of(ledger, runs, interim),
    )


def _comparisons(
    evidence: Evidence, contrasts: list[tuple[str, str]], metric: Metric | None, common_tasks: bool
) -> list[Comparison]:
    """Compare the arms of each contrast, under its claims if it has any and otherwise as exploratory."""
    claims = evidence.protocol.claims
    # Holm's correction needs every claim, even those that were not asked for.
    claimed = _with_holm(
        [evidence.compare(claim.baseline, claim.candidate, claim, common_tasks) for claim in claims]
    )
    comparisons = []
    for comparison, claim in zip(claimed, claims, strict=True):
        if (claim.baseline, claim.candidate) in contrasts and metric in (None, claim.metric):
            comparisons.append(comparison)
    done = {(comparison.baseline, comparison.candidate) for comparison in comparisons}
    for baseline, candidate in dict.fromkeys(contrasts):
        if (baseline, candidate) not in done:
            comparisons.append(evidence.compare(baseline, candidate, None, common_tasks))
    return comparisons


def _telemetry_gaps(runs: list[RunSummary]) -> list[TelemetryGap]:
    """Return the first gap of each task and arm."""
    gaps: dict[tuple[str, str], str] = {}
    for run in runs:
        if run.telemetry_gap:
            gaps.setdefault((run.key.task, run.key.arm), run.telemetry_gap)
    return sorted(TelemetryGap(task=task, arm=arm, reason=reason) for (task, arm), reason in gaps.items())


def _ordered_arms(protocol: FrozenTrial) -> list[str]:
    """Put the baseline first and the rest by name, so that an imported table's row order does not matter."""
    first = [claim.baseline for claim in protocol.claims[:1]] or _USUAL_BASELINES
    return sorted(protocol.arms, key=lambda arm: (arm not in first and arm.lower() not in first, arm))


def _contrasts(protocol: FrozenTrial, baseline: str | None, candidate: str | None) -> list[tuple[str, str]]:
    """Choose the (baseline, candidate) arms to compare.

    If no arm is named, these are the arms of each claim, and every other arm against the baseline.
    """
    arms = _ordered_arms(protocol)
    check_arm(baseline, arms, "--baseline")
    check_arm(candidate, arms, "--candidate")
    if baseline is not None and baseline == candidate:
        raise BadInput(
            f'The baseline and the candidate are both "{baseline}". '
            "Name two different arms (--baseline, --candidate)."
        )
    if baseline is not None and candidate is not None:
        return [(baseline, candidate)]
    if baseline is not None:
        return [(baseline, arm) for arm in arms if arm != baseline]
    if candidate is not None:
        baselines = [claim.baseline for claim in protocol.claims if claim.candidate == candidate]
        others = [arm for arm in arms if arm != candidate]
        return [(arm, candidate) for arm in baselines or others[:1]]
    claimed = [(claim.baseline, claim.candidate) for claim in protocol.claims]
    claimed_arms = {arm for contrast in claimed for arm in contrast}
    return claimed + [(arms[0], arm) for arm in arms[1:] if arm not in claimed_arms]


def check_arm(arm: str | None, arms: list[str], flag: str) -> None:
    """Raise BadInput if an option names an arm that the trial lacks."""
    if arm is not None and arm not in arms:
        raise BadInput(f'The trial has no arm "{arm}" ({flag}). {suggest(arm, arms)}')


def _default_metric(protocol: FrozenTrial, runs: list[RunSummary]) -> Metric:
    if protocol.race:
        return protocol.race.metric
    if protocol.claims:
        return protocol.claims[0].metric
    grades = [run.grade for run in runs if run.grade]
    only_scores = any(g.score is not None for g in grades) and all(g.resolved is None for g in grades)
    return "score" if only_scores else "resolved"


def _with_holm(family: list[Comparison]) -> list[Comparison]:
    """Add Holm-adjusted p-values. A claim with no usable p-value still counts towards the family's size."""
    if len(family) < 2:
        return family
    p_values = [_fixed_sample_p(comparison) for comparison in family]
    adjusted = holm([1.0 if p is None else p for p in p_values])
    return [
        comparison if p is None else replace(comparison, p_holm=p_holm)
        for comparison, p, p_holm in zip(family, p_values, adjusted, strict=True)
    ]


def _fixed_sample_p(comparison: Comparison) -> float | None:
    if comparison.effect is None or comparison.effect.method == "sequence":
        return None
    inference = in_scope(comparison.effect, comparison.claim)
    return inference.p if inference else None


def _run_report(run: RunSummary, protocol: FrozenTrial) -> RunReport:
    grade = run.grade
    return RunReport(
        task=run.key.task,
        arm=run.key.arm,
        repeat=run.key.repeat,
        outcome=run.outcome,
        gradeable=run.gradeable,
        resolved=run.resolved,
        score=run.score,
        tokens=run.tokens,
        wall_seconds=run.wall_seconds,
        cost_usd=run.cost_usd,
        reason=grade.reason if grade else None,
        file=run.file,
        mechanism=run.mechanism,
        loss=run.loss,
        failed_tests={test: grade.messages.get(test, "") for test in grade.failed} if grade else {},
        left_out=run.left_out,
        set_aside=grade.set_aside if grade else [],
        flags=run.flags,
        canary_checked=bool(grade and grade.canary_checked),
        reused=made_in(protocol, run.key) is not None,
    )


def _exclusions(protocol: FrozenTrial, runs: list[RunSummary]) -> list[Exclusion]:
    reasons = {
        run.key.task: "marked ungradeable in the imported results" for run in runs if not run.gradeable
    }
    reasons |= {
        task.id: task.calibration.reason or "ungradeable" for task in protocol.tasks if not task.gradeable
    }
    return sorted(Exclusion(task=task, reason=reason) for task, reason in reasons.items())


def load_report(
    folder: str | Path,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> Report:
    """Read a trial's ledger, verify every line of it, and build its report.

    Args:
        folder: The trial's folder. The trial need not have finished.
        baseline: The arm to compare against. By default the trial's claims choose the arms.
        candidate: The arm to compare with the baseline.
        common_tasks: Whether to compare imported arms that ran different work on the work that both ran.
            Such a comparison is exploratory.
        metric: "resolved" or "score". A metric other than a claim's makes its comparison exploratory.

    Returns:
        The report. It is marked `interim` while runs or grades are pending.

    Raises:
        BadInput: The folder holds no trial or a newer format, an arm or the metric is unknown, or the
            baseline and the candidate are the same arm.
        DamagedLedger: The ledger is not as it was written.
    """
    ledger = read_ledger(Path(folder))
    return build_report(
        ledger, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
