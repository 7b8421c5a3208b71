"""Collects the circumstances of a trial that a reader should know before trusting its figures."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from harness.analysis.runs import RunSummary
from harness.config.protocol import FrozenArm
from harness.config.tables import Faults, model_of_role
from harness.ledger.outcomes import RUN_CAPS
from harness.ledger.reader import Ledger
from harness.ledger.trial_events import JudgeChanged, Launched, TrialHalted


@dataclass(frozen=True)
class Tampering:
    """A run whose patch touched test files or test configuration."""

    task: str
    arm: str
    repeat: int
    paths: list[str]


@dataclass(frozen=True)
class Flip:
    """A run that two passes of the judge graded differently."""

    task: str
    arm: str
    repeat: int
    resolved_before: bool | None
    resolved_after: bool | None
    score_before: float | None
    score_after: float | None


@dataclass(frozen=True)
class CommonObstacle:
    """A limit, crash or stall that half or more of an arm's runs met."""

    arm: str
    cause: str
    runs: int
    of: int


@dataclass(frozen=True)
class ChangedJudge:
    """A judge whose code was not the frozen one when it graded these tasks."""

    judge: str
    tasks: list[str]
    sha256: str


@dataclass(frozen=True)
class Conditions:
    """The facts behind a report's warnings, such as halts, caps, injected faults and regrading."""

    halted: str | None
    unsealed: bool
    """True if nothing is pending but the ledger has no closing seal."""
    unsandboxed: bool
    faults: dict[str, Faults]
    capped_runs: int
    often_capped: bool
    """Over a fifth of the runs hit a cap, which pushes cost ratios towards 1."""
    launches: int
    launch_changes: dict[str, list[Any]]
    """Each limit, or other fact of a launch, that took more than one value."""
    served_model_changes: dict[str, list[str]]
    """Each model that answered under more than one name."""
    shared_cache: bool
    """Cached input was read at an endpoint that cannot keep one arm's cache from another's."""
    uncalibrated_tasks: list[str]
    flaky_tests: dict[str, list[str]]
    tampering: list[Tampering]
    judgings: int
    flips: list[Flip]
    common_obstacles: list[CommonObstacle]
    changed_judges: list[ChangedJudge]
    one_sided_exclusions: dict[str, list[str]]
    """By arm, the task of each imported run that was marked as not gradeable for that arm alone."""


def conditions_of(ledger: Ledger, runs: list[RunSummary], interim: bool) -> Conditions:
    """Collect a trial's conditions. `runs` must hold only finished runs."""
    protocol = ledger.protocol
    launches = ledger.all(Launched)
    last = next((e for e in reversed(ledger.events) if isinstance(e, Launched | TrialHalted)), None)
    capped = sum(run.outcome in RUN_CAPS for run in runs)
    tasks = [] if protocol.imported else sorted(protocol.tasks, key=lambda task: task.id)
    tampering = [
        Tampering(task=run.key.task, arm=run.key.arm, repeat=run.key.repeat, paths=run.grade.tampered)
        for run in runs
        if run.grade and run.grade.tampered
    ]
    judgings, flips = _flips(ledger)
    return Conditions(
        halted=last.reason if interim and isinstance(last, TrialHalted) else None,
        unsealed=not (interim or ledger.closed),
        unsandboxed=any(launch.sandbox == "none" for launch in launches),
        faults={role: faults for role, faults in protocol.faults.items() if faults != Faults()},
        capped_runs=capped,
        often_capped=capped * 5 > len(runs),
        launches=len(launches),
        launch_changes=_launch_changes(launches),
        served_model_changes=_served_model_changes(runs),
        shared_cache=any(_read_shared_cache(protocol.arms[run.key.arm], run) for run in runs),
        uncalibrated_tasks=[task.id for task in tasks if task.calibration.status == "uncalibrated"],
        flaky_tests={task.id: task.calibration.flaky for task in tasks if task.calibration.flaky},
        tampering=tampering,
        judgings=judgings,
        flips=flips,
        common_obstacles=_common_obstacles(runs),
        changed_judges=[
            ChangedJudge(judge=event.judge, tasks=event.tasks, sha256=event.sha256)
            for event in ledger.all(JudgeChanged)
        ],
        one_sided_exclusions=_one_sided_exclusions(runs),
    )


def _common_obstacles(runs: list[RunSummary]) -> list[CommonObstacle]:
    totals = Counter(run.key.arm for run in runs)
    met = Counter((run.key.arm, run.obstacle.cause) for run in runs if run.obstacle)
    return [
        CommonObstacle(arm=arm, cause=cause, runs=count, of=totals[arm])
        for (arm, cause), count in sorted(met.items())
        if 2 * count >= totals[arm]
    ]


def _one_sided_exclusions(runs: list[RunSummary]) -> dict[str, list[str]]:
    tasks: dict[str, list[str]] = {}
    for run in runs:
        if run.excluded_alone:
            tasks.setdefault(run.key.arm, []).append(run.key.task)
    return tasks


def _read_shared_cache(arm: FrozenArm, run: RunSummary) -> bool:
    for role, spend in run.roles.items():
        model = model_of_role(arm.model, arm.roles, role)
        if spend.cache_read_tokens.known and model and not model.cache_apart and not run.simulated:
            return True
    return False


def _launch_changes(launches: list[Launched]) -> dict[str, list[Any]]:
    values: defaultdict[str, list[Any]] = defaultdict(list)
    for launch in launches:
        facts = {"endpoints": launch.endpoints, "sandbox": launch.sandbox, "version": launch.version}
        for name, value in (launch.limits | facts).items():
            if value not in values[name]:
                values[name].append(value)
    return {name: seen for name, seen in values.items() if len(seen) > 1}


def _served_model_changes(runs: list[RunSummary]) -> dict[str, list[str]]:
    names: defaultdict[str, list[str]] = defaultdict(list)
    for asked, served in sorted({pair for run in runs for pair in run.served_models}):
        names[asked].append(served)
    return {asked: served for asked, served in names.items() if len(served) > 1}


def _flips(ledger: Ledger) -> tuple[int, list[Flip]]:
    """Return the number of the judging pass that counts, and the grades that it changed."""
    counted = ledger.grades()
    number = max((grade.judging for grade in counted.values()), default=1)
    earlier = {}
    for grades in ledger.judgings():
        earlier.update({key: grade for key, grade in grades.items() if grade.judging < number})

    flips = []
    for key in sorted(earlier.keys() & counted.keys()):
        before = earlier[key]
        after = counted[key]
        if (before.resolved, before.score) != (after.resolved, after.score):
            flips.append(
                Flip(
                    task=key.task,
                    arm=key.arm,
                    repeat=key.repeat,
                    resolved_before=before.resolved,
                    resolved_after=after.resolved,
                    score_before=before.score,
                    score_after=after.score,
                )
            )
    return number, flips
