"""The report: a pure function of a ledger."""

import math
from dataclasses import dataclass, field, fields, is_dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from harness.analysis.arms import ArmReport, total_arm
from harness.analysis.comparison import Comparison, Evidence
from harness.analysis.conditions import Conditions, conditions_of
from harness.analysis.early_stop import EarlyStopping, early_stopping, graded_prefix, runs_of
from harness.analysis.mechanism.findings import Mechanism, explain
from harness.analysis.mechanism.record import RunMechanism
from harness.analysis.runs import Metric, RunSummary, summarise
from harness.analysis.verdict import in_scope
from harness.config.protocol import FrozenTrial, Origin
from harness.errors import BadInput
from harness.ledger.reader import Ledger, read_ledger
from harness.ledger.tally import Tally
from harness.ledger.trial_events import StoppedEarly
from harness.stats.definitions import DEFINITIONS
from harness.stats.interval import Interval
from harness.stats.p_values import holm
from harness.text import suggest

_USUAL_BASELINES = ("solo", "baseline", "single", "control")


@dataclass(frozen=True, slots=True)
class RunReport:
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
    """The judge's, as for a missing grade."""
    file: str | None
    mechanism: RunMechanism


@dataclass(frozen=True, order=True)
class Exclusion:
    task: str
    reason: str


@dataclass(frozen=True, order=True)
class TelemetryGap:
    task: str
    arm: str
    reason: str


@dataclass(frozen=True)
class Report:
    """A trial's results. Its attributes are the keys of `pairtrial report --json`."""

    name: str
    digest: str
    simulated: bool
    interim: bool
    imported: Origin | None
    pending_runs: int
    pending_grades: int
    comparisons: list[Comparison]
    arms: dict[str, ArmReport] = field(repr=False)
    runs: list[RunReport] = field(repr=False)
    mechanism: Mechanism = field(repr=False)
    excluded: list[Exclusion]
    telemetry_gaps: list[TelemetryGap]
    stopped_early: EarlyStopping | None
    conditions: Conditions
    definitions: dict[str, str] = field(repr=False)
    versions: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON values."""
        return dict(to_json_value(self))


def build_report(
    ledger: Ledger,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> Report:
    protocol = ledger.protocol
    contrasts = _contrasts(protocol, baseline, candidate)
    if metric not in (None, *get_args(Metric)):
        raise BadInput(f'--metric: there is no metric "{metric}". {suggest(str(metric), get_args(Metric))}')
    attempts = summarise(ledger)
    runs = [run for run in attempts if run.finished]
    stops, tasks = ledger.all(StoppedEarly), protocol.tasks_to_run
    prefix, pending, ungraded = len(tasks), 0, 0
    if stops:
        prefix = stops[0].tasks
    elif not protocol.imported:
        graded = {run.key for run in runs if run.grade}
        planned = {key for task in tasks for key in runs_of(protocol, task.id)}
        pending = len(planned - {run.key for run in runs})
        prefix, ungraded = graded_prefix(protocol, graded), len(planned - graded) - pending
    interim = bool(pending or ungraded)

    evidence = Evidence(protocol, attempts, interim, prefix, metric or _default_metric(protocol, runs))
    claimed = _with_holm(
        [evidence.compare(c.baseline, c.candidate, c, common_tasks) for c in protocol.claims]
    )
    comparisons = [
        comparison
        for comparison, claim in zip(claimed, protocol.claims, strict=True)
        if (comparison.baseline, comparison.candidate) in contrasts and metric in (None, claim.metric)
    ]
    done = {(comparison.baseline, comparison.candidate) for comparison in comparisons}
    comparisons += [
        evidence.compare(*arms, None, common_tasks) for arms in dict.fromkeys(contrasts) if arms not in done
    ]
    gaps = {run.key[:2]: run.telemetry_gap for run in reversed(runs) if run.telemetry_gap}
    return Report(
        name=protocol.name,
        digest=ledger.digest,
        simulated=protocol.simulation is not None or any(run.simulated for run in attempts),
        interim=interim,
        imported=protocol.imported,
        pending_runs=pending,
        pending_grades=ungraded,
        comparisons=comparisons,
        arms={
            arm: total_arm([a for a in attempts if a.key.arm == arm], protocol)
            for arm in _ordered_arms(protocol)
        },
        runs=[_run_report(run) for run in runs],
        mechanism=explain(evidence, comparisons, _ordered_arms(protocol)),
        excluded=_exclusions(protocol, runs),
        telemetry_gaps=sorted(TelemetryGap(task, arm, reason) for (task, arm), reason in gaps.items()),
        stopped_early=early_stopping(protocol, runs, prefix) if stops else None,
        conditions=conditions_of(ledger, runs, interim),
        definitions=dict(DEFINITIONS),
        versions={library: version(library) for library in ("pairtrial", "numpy", "scipy")},
    )


def _ordered_arms(protocol: FrozenTrial) -> list[str]:
    """The baseline first, and the rest by name: the order of a table's rows must not matter."""
    first = [claim.baseline for claim in protocol.claims[:1]] or _USUAL_BASELINES
    return sorted(protocol.arms, key=lambda arm: (arm not in first and arm.lower() not in first, arm))


def _contrasts(protocol: FrozenTrial, baseline: str | None, candidate: str | None) -> list[tuple[str, str]]:
    """Those asked for, or else the claims' and each other arm against the baseline."""
    arms = _ordered_arms(protocol)
    for option, arm in (("--baseline", baseline), ("--candidate", candidate)):
        if arm is not None and arm not in arms:
            raise BadInput(f'{option}: the trial has no arm "{arm}". {suggest(arm, arms)}')
    if baseline is not None and baseline == candidate:
        raise BadInput(f'--baseline and --candidate are both "{baseline}". Name two different arms.')
    claimed = [(claim.baseline, claim.candidate) for claim in protocol.claims]
    if candidate is not None:
        others = (
            [baseline]
            if baseline is not None
            else [
                claim_baseline for claim_baseline, claim_candidate in claimed if claim_candidate == candidate
            ]
        )
        return [(other, candidate) for other in others or [arm for arm in arms if arm != candidate][:1]]
    if baseline is not None:
        return [(baseline, arm) for arm in arms if arm != baseline]
    return claimed + [(arms[0], arm) for arm in arms[1:] if not any(arm in contrast for contrast in claimed)]


def _default_metric(protocol: FrozenTrial, runs: list[RunSummary]) -> Metric:
    if protocol.claims:
        return protocol.claims[0].metric
    grades = [run.grade for run in runs if run.grade]
    only_scores = any(g.score is not None for g in grades) and all(g.resolved is None for g in grades)
    return "score" if only_scores else "resolved"


def _with_holm(family: list[Comparison]) -> list[Comparison]:
    """A claim without a p, or one that may stop early, still counts towards the size of its family."""
    if len(family) < 2:
        return family
    tests = [
        in_scope(comparison.effect, comparison.claim)
        if comparison.effect and comparison.effect.method != "sequence"
        else None
        for comparison in family
    ]
    p_values = [test.p if test else None for test in tests]
    adjusted = holm([1.0 if p is None else p for p in p_values])
    return [
        comparison if p is None else replace(comparison, p_holm=p_holm)
        for comparison, p, p_holm in zip(family, p_values, adjusted, strict=True)
    ]


def _run_report(run: RunSummary) -> RunReport:
    reason = run.grade.reason if run.grade else None
    grade, cost = (run.gradeable, run.resolved, run.score), (run.tokens, run.wall_seconds, run.cost_usd)
    return RunReport(*run.key, run.outcome, *grade, *cost, reason, run.file, run.mechanism)


def _exclusions(protocol: FrozenTrial, runs: list[RunSummary]) -> list[Exclusion]:
    reasons = {
        run.key.task: "marked ungradeable in the imported results" for run in runs if not run.gradeable
    }
    reasons |= {
        task.id: task.calibration.reason or "ungradeable" for task in protocol.tasks if not task.gradeable
    }
    return sorted(Exclusion(task, reason) for task, reason in reasons.items())


def to_json_value(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Tally):
        return {"known": value.known, "missing": value.missing, "total": value.total}
    if isinstance(value, Interval):
        return {"low": to_json_value(value.low), "high": to_json_value(value.high)}
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if is_dataclass(value):
        return {field.name: to_json_value(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    return [to_json_value(item) for item in value]


def load_report(
    folder: str | Path,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> Report:
    """The report of a trial, finished or not. Every line of the ledger is verified on the way.

    `baseline` and `candidate` pick a contrast. With `common_tasks`, arms that ran different work are
    compared on what both ran. A `metric` other than a claim's makes its contrast exploratory.
    """
    ledger = read_ledger(Path(folder))
    return build_report(
        ledger, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
