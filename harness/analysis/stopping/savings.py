"""Where a trial or its arms stopped early, and what that saved."""

from dataclasses import dataclass, field

from harness.analysis.runs import Cost, RunSummary
from harness.analysis.stopping.extent import Extent
from harness.ledger.reader import Ledger
from harness.ledger.tally import Tally
from harness.ledger.trial_events import ArmStopped


@dataclass(frozen=True)
class RunsPastStop:
    """Runs on tasks after their arm's stop. They were paid for but do not affect the verdict."""

    runs: int
    tokens: Tally
    cost_usd: Tally


@dataclass(frozen=True)
class StoppedArm:
    """An arm that a rule stopped after `tasks` tasks."""

    arm: str
    tasks: int
    cause: str
    by: list[str]
    """The arms that were shown to beat it, if that was the cause."""


@dataclass(frozen=True)
class EarlyStopping:
    """Where a trial, or some of its arms, stopped early, and what that saved."""

    tasks: int
    """The tasks of the arms that went furthest. It equals `planned_tasks` if they did not stop."""
    planned_tasks: int
    runs_saved: int
    tokens_saved: float | None
    """An estimate: the number of skipped runs times the mean tokens of their arms' finished ones."""
    cost_usd_saved: float | None
    beyond: RunsPastStop
    arms: list[StoppedArm] = field(default_factory=list)


def early_stopping(ledger: Ledger, runs: list[RunSummary]) -> EarlyStopping | None:
    """Summarise a trial's stops, or return None if it has none. `runs` must hold only finished runs."""
    extent = Extent.of(ledger)
    if not extent.stops:
        return None
    protocol = ledger.protocol
    planned_tasks = len(protocol.tasks_to_run)
    beyond = [run for run in runs if not extent.includes(run.key)]
    # Each entry is for the arms that stopped at one place: their finished runs, and how many they skipped.
    skips = []
    for place in sorted(set(extent.stops.values())):
        arms = [arm for arm, tasks in extent.stops.items() if tasks == place]
        after_stop = (planned_tasks - place) * protocol.repeats * len(arms)
        skipped = after_stop - sum(run.key.arm in arms for run in beyond)
        skips.append(([run for run in runs if run.key.arm in arms], skipped))
    tokens = _saved(skips, "tokens")
    return EarlyStopping(
        tasks=max(map(extent.tasks_of, protocol.arms)),
        planned_tasks=planned_tasks,
        runs_saved=sum(skipped for _, skipped in skips),
        tokens_saved=None if tokens is None else round(tokens),
        cost_usd_saved=_saved(skips, "cost_usd"),
        beyond=RunsPastStop(
            runs=len(beyond),
            tokens=Tally.sum(run.tokens for run in beyond),
            cost_usd=Tally.sum(run.cost_usd for run in beyond),
        ),
        arms=[StoppedArm(stop.arm, stop.tasks, stop.cause, stop.by) for stop in ledger.all(ArmStopped)],
    )


def _saved(skips: list[tuple[list[RunSummary], int]], cost: Cost) -> float | None:
    saved = 0.0
    for finished, skipped in skips:
        total = Tally.sum(run.cost(cost) for run in finished).total
        if total is None or not finished:
            return None
        saved += total / len(finished) * skipped
    return saved
