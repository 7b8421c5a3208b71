"""Giving recorded runs to the slots of a new trial. No grade and no outcome is read here."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harness.config.protocol import FrozenTrial
from harness.config.reuse import RunOrigin
from harness.ledger.reader import Attempt
from harness.ledger.trial_events import RunKey
from harness.text import listed, some
from harness.trial.reuse.fingerprint import (
    Fingerprint,
    arm_differences,
    arm_fingerprint,
    digest_of,
    task_differences,
)
from harness.trial.reuse.sources import Source


class Recorded(NamedTuple):
    """A finished run of an earlier trial, with the key that it has there."""

    source: Source
    key: RunKey

    @property
    def origin(self) -> RunOrigin:
        return self.source.runs[self.key]

    @property
    def attempts(self) -> list[Attempt]:
        return self.source.ledger.attempts_by_run[self.key]

    @property
    def arm_digest(self) -> str:
        return self.source.arm_digests[self.key.arm]


class Matcher:
    """Compares the runs of some earlier trials with those that a protocol plans."""

    def __init__(self, protocol: FrozenTrial, sources: list[Source]) -> None:
        self._protocol = protocol
        self._arms = {name: arm_fingerprint(protocol, name) for name in protocol.arms}
        self.arm_digests = {name: digest_of(fingerprint) for name, fingerprint in self._arms.items()}
        self._task_differences = {
            (source, task.id): task_differences(source.protocol, source.tasks[task.id], protocol, task)
            for source in sources
            for task in protocol.tasks
            if task.id in source.tasks
        }
        self.recorded = _each_once(sources)

    def fill_slots(self) -> dict[RunKey, Recorded]:
        """Give each run one slot at most, or two identical arms would tie. The arm of its own name comes first."""
        planned = {task.id for task in self._protocol.tasks_to_run}
        free = [
            run
            for run in self.recorded
            if run.key.task in planned
            and run.key.repeat <= self._protocol.repeats
            and not self._task_differences[run.source, run.key.task]
        ]
        taken: dict[RunKey, Recorded] = {}
        for by_name in (True, False):
            unplaced = []
            for run in free:
                arms = [run.key.arm] if by_name else sorted(self._arms)
                slots = [
                    run.key._replace(arm=arm) for arm in arms if self.arm_digests.get(arm) == run.arm_digest
                ]
                if slot := next((slot for slot in slots if slot not in taken), None):
                    taken[slot] = run
                else:
                    unplaced.append(run)
            free = unplaced
        return taken

    def near_misses(self, taken: Mapping[RunKey, Recorded]) -> Iterator[str]:
        """Say why each of the other runs was not taken."""
        used = set(taken.values())
        left: defaultdict[tuple[Source, str], list[RunKey]] = defaultdict(list)
        for run in self.recorded:
            if run not in used:
                left[run.source, run.key.arm].append(run.key)
        for (source, arm), keys in left.items():
            of_the_arm = self._why_no_arm_fits(arm, source.arms[arm])
            tasks: defaultdict[str, list[str]] = defaultdict(list)
            for key in keys:
                tasks[of_the_arm or self._why_no_slot_fits(source, key)].append(key.task)
            for reason, ids in tasks.items():
                which = "" if of_the_arm else f" ({listed(list(dict.fromkeys(ids)), 3)})"
                yield f"Not taken from {source.ledger.folder}: {some(len(ids), 'run')} of {arm}{which}: {reason}."

    def _why_no_arm_fits(self, name: str, fingerprint: Fingerprint) -> str | None:
        """Name the differences from the arm of the same name, or else from the nearest with the same policy."""
        if digest_of(fingerprint) in self.arm_digests.values():
            return None
        found = {
            arm: arm_differences(fingerprint, own)
            for arm, own in self._arms.items()
            if arm == name or own["policy"] == fingerprint["policy"]
        }
        if not found:
            return "this trial has no such arm"
        nearest = min(found, key=lambda arm: (arm != name, len(found[arm])))
        against = "" if nearest == name else f"against {nearest}, "
        return against + listed(found[nearest], 3, "; ")

    def _why_no_slot_fits(self, source: Source, key: RunKey) -> str:
        differences = self._task_differences.get((source, key.task))
        if differences is None:
            return "the task is not in this trial"
        if differences:
            return listed(differences, 3, "; ")
        if key.repeat > self._protocol.repeats:
            return f"this trial has repeats = {self._protocol.repeats}"
        if not (source.tasks[key.task].gradeable or self._protocol.run_ungradeable):
            return "the task is ungradeable"
        return "another run fills the slot"


def _each_once(sources: list[Source]) -> list[Recorded]:
    """List the sources' runs. One that is in several is taken where it has come furthest, as after --retry."""
    runs: dict[RunOrigin, Recorded] = {}
    for source in sources:
        for key, origin in source.runs.items():
            run = Recorded(source, key)
            if origin not in runs or len(run.attempts) > len(runs[origin].attempts):
                runs[origin] = run
    return list(runs.values())
