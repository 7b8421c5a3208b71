"""Decides when a trial may stop early. Tasks are read in their frozen order, not as they finish."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass

from harness.analysis.comparison import Evidence
from harness.analysis.runs import RunSummary, attach_grades, summarise_attempt
from harness.config.protocol import FrozenTrial
from harness.ledger.reader import Ledger
from harness.ledger.tally import Tally
from harness.ledger.trial_events import RunKey

_LOOK_EVERY = 0.01
"""Past a hundred tasks, look again once the prefix has grown by this share, so that watching stays cheap."""


def runs_of(protocol: FrozenTrial, task: str) -> Iterator[RunKey]:
    """Yield the key of every run that is planned for a task."""
    return (RunKey(task, arm, repeat) for arm in protocol.arms for repeat in range(1, protocol.repeats + 1))


def graded_prefix(protocol: FrozenTrial, graded: Container[RunKey]) -> int:
    """Count the tasks, from the start of the frozen order, that have a grade for every run."""
    tasks = protocol.tasks_to_run
    for index, task in enumerate(tasks):
        if any(key not in graded for key in runs_of(protocol, task.id)):
            return index
    return len(tasks)


class EarlyStop:
    """Watches a ledger that is being written. It reads each run's file once."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._next_look = 1
        self._runs: list[RunSummary] = []
        self._tasks_read = 0

    def settled_prefix(self) -> int | None:
        """Return the fewest tasks that settle every claim and leave some tasks to skip, or None so far."""
        ledger = self._ledger
        protocol = self._ledger.protocol
        if not protocol.claims or any(claim.stop != "early" for claim in protocol.claims):
            return None
        grades = ledger.grades()
        finished = ledger.finished()
        tasks = protocol.tasks_to_run
        last = min(graded_prefix(protocol, grades), len(tasks) - 1)
        while self._next_look <= last:
            look = self._next_look
            keys = [key for task in tasks[self._tasks_read : look] for key in runs_of(protocol, task.id)]
            fresh = [summarise_attempt(ledger, finished[key]) for key in keys]
            attach_grades(ledger, fresh, grades)
            self._runs += fresh
            self._tasks_read = look
            evidence = Evidence(protocol, self._runs, interim=True, prefix=look)
            verdicts = (
                evidence.verdict(evidence.pairs(claim.baseline, claim.candidate, claim), claim)
                for claim in protocol.claims
            )
            if "inconclusive" not in verdicts:
                return look
            self._next_look += math.ceil(look * _LOOK_EVERY)
        return None


@dataclass(frozen=True)
class RunsPastStop:
    """Runs on tasks after the stopping point. They were paid for but do not affect the verdict."""

    runs: int
    tokens: Tally
    cost_usd: Tally


@dataclass(frozen=True)
class EarlyStopping:
    """Where a trial stopped early, and what that saved."""

    tasks: int
    planned_tasks: int
    runs_saved: int
    tokens_saved: float | None
    """An estimate: the number of skipped runs times the mean tokens of the finished ones."""
    cost_usd_saved: float | None
    beyond: RunsPastStop


def early_stopping(protocol: FrozenTrial, runs: list[RunSummary], prefix: int) -> EarlyStopping:
    """Summarise a trial that stopped after `prefix` tasks. `runs` must hold only finished runs."""
    tasks = protocol.tasks_to_run
    read = {task.id for task in tasks[:prefix]}
    beyond = [run for run in runs if run.key.task not in read]
    saved = len(tasks) * protocol.repeats * len(protocol.arms) - len(runs)
    tokens = Tally.sum(run.tokens for run in runs).total
    usd = Tally.sum(run.cost_usd for run in runs).total
    return EarlyStopping(
        tasks=prefix,
        planned_tasks=len(tasks),
        runs_saved=saved,
        tokens_saved=None if tokens is None or not runs else round(tokens / len(runs) * saved),
        cost_usd_saved=None if usd is None or not runs else usd / len(runs) * saved,
        beyond=RunsPastStop(
            runs=len(beyond),
            tokens=Tally.sum(run.tokens for run in beyond),
            cost_usd=Tally.sum(run.cost_usd for run in beyond),
        ),
    )
