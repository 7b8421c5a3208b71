"""Opening the trials that --reuse names."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from harness.config.protocol import FrozenTask, FrozenTrial
from harness.config.reuse import EarlierTrial, RunOrigin
from harness.errors import BadInput, DamagedLedger
from harness.ledger.outcomes import Outcome
from harness.ledger.reader import Ledger, read_ledger
from harness.ledger.run_events import RunEnded
from harness.ledger.trial_events import JudgeChanged, Launched, RunKey, TrialOpened
from harness.ledger.writer import holds_trial
from harness.trial.reuse.fingerprint import Fingerprint, arm_fingerprint, digest_of

Folders = str | Path | Iterable[str | Path]


@dataclass(frozen=True, eq=False)
class Source:
    """An earlier trial, as it was when it was read."""

    ledger: Ledger
    endpoint_failed: frozenset[str] = frozenset()
    """The files of the attempts that ended as `endpoint_failed`."""

    @property
    def protocol(self) -> FrozenTrial:
        return self.ledger.protocol

    @cached_property
    def id(self) -> str:
        return _id_of(self.ledger)

    @cached_property
    def arms(self) -> dict[str, Fingerprint]:
        return {name: arm_fingerprint(self.protocol, name) for name in self.protocol.arms}

    @cached_property
    def arm_digests(self) -> dict[str, str]:
        return {name: digest_of(fingerprint) for name, fingerprint in self.arms.items()}

    @cached_property
    def tasks(self) -> dict[str, FrozenTask]:
        """The tasks by their ID, each with the judge that graded it last."""
        tasks = {task.id: task for task in self.protocol.tasks}
        for change in self.ledger.all(JudgeChanged):
            for task in (tasks[name] for name in change.tasks):
                judge = task.judge and task.judge.model_copy(update={"code": change.code})
                tasks[task.id] = task.model_copy(update={"judge": judge})
        return tasks

    @cached_property
    def runs(self) -> dict[RunKey, RunOrigin]:
        """Where each finished run was made."""
        copied = self.protocol.reuse.by_key if self.protocol.reuse else {}
        return {
            key: copied[key].origin if key in copied else RunOrigin(trial=self.id, **key._asdict())
            for key, attempts in sorted(self.ledger.attempts_by_run.items())
            if attempts[-1].finished and all(attempt.seal for attempt in attempts)
        }

    @property
    def lineage(self) -> dict[str, EarlierTrial]:
        """This trial, and those on which it was built."""
        endpoints = sorted({url for launch in self.ledger.all(Launched) for url in launch.endpoints})
        own = EarlierTrial(name=self.protocol.name, digest=self.ledger.digest, endpoints=endpoints)
        return (self.protocol.reuse.trials if self.protocol.reuse else {}) | {self.id: own}

    def order_reached(self, arms: Iterable[str]) -> list[str]:
        """Return the tasks in their frozen order, up to the last on which one of these arms started a run."""
        arms = set(arms)
        started = {key.task for key in self.ledger.attempts_by_run if key.arm in arms}
        order = [task.id for task in self.protocol.tasks_to_run]
        while order and order[-1] not in started:
            order.pop()
        return order


def as_paths(folders: Folders) -> list[Path]:
    return [Path(folders)] if isinstance(folders, str | Path) else [Path(folder) for folder in folders]


def read_sources(folders: Iterable[Path]) -> list[Source]:
    """Read and verify earlier trials. This blocks.

    They come back newest first, and those with claims before the rest, whatever the order in which they were named.
    So nobody chooses by its result between two runs that fit one slot.
    """
    sources = [_read_source(folder) for folder in {folder.resolve(): folder for folder in folders}.values()]

    def rank(source: Source) -> tuple[bool, float, int]:
        return bool(source.protocol.claims), source.ledger.events[0].t, len(source.ledger.events)

    return sorted(sources, key=rank, reverse=True)


def refuse_new_sources(ledger: Ledger, folders: Iterable[Path]) -> None:
    """Raise BadInput if a frozen trial is asked to reuse one that it was not frozen with.

    A source that is gone is no fault, so that the command which began a trial always resumes it.
    """
    reuse = ledger.protocol.reuse
    for folder in folders:
        if reuse and (not holds_trial(folder) or _id_of(_open(folder)) in reuse.trials):
            continue
        raise BadInput(
            f"--reuse {folder}: runs come in only at the freeze, and {ledger.folder} was frozen without these. "
            f"Leave that --reuse out, or choose a new output folder (--out) and add --reuse {ledger.folder}."
        )


def _id_of(ledger: Ledger) -> str:
    opening = ledger.all(TrialOpened)[0]
    return sha256(f"{opening.t}/{opening.protocol_sha256}".encode()).hexdigest()[:16]


def _open(folder: Path) -> Ledger:
    if not holds_trial(folder):
        raise BadInput(f"--reuse {folder}: holds no trial. Name the output folder (--out) of an earlier one.")
    try:
        return read_ledger(folder)
    except DamagedLedger as damage:
        raise _damaged(folder, damage) from None


def _damaged(folder: Path, damage: DamagedLedger) -> DamagedLedger:
    return DamagedLedger(
        f"--reuse {folder}: {damage}\nRestore that trial from a copy, or leave that --reuse out."
    )


def _read_source(folder: Path) -> Source:
    ledger = _open(folder)
    if ledger.protocol.imported:
        raise BadInput(
            f"--reuse {folder}: holds imported results, which do not record the settings that made them. "
            "Leave that --reuse out."
        )
    if ledger.protocol.why:
        raise BadInput(
            f"--reuse {folder}: holds the experiments of `why`, whose runs were chosen for having lost. "
            "Reuse the trial that they are about."
        )
    if ledger.protocol.format < 2:
        raise BadInput(
            f"--reuse {folder}: has ledger format 1, which pins neither a task's packages nor the code of its "
            "judge and arms, so its runs cannot be shown to match. Leave that --reuse out."
        )
    failed = set()
    try:
        for attempt in ledger.attempts.values():
            for last in deque(ledger.events_of(attempt), maxlen=1):
                if isinstance(last, RunEnded) and last.outcome == Outcome.ENDPOINT_FAILED:
                    failed.add(attempt.file)
    except DamagedLedger as damage:
        raise _damaged(folder, damage) from None
    return Source(ledger, frozenset(failed))
