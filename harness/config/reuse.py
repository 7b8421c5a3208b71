"""The part of a protocol that says which runs came from earlier trials, and what was known at the freeze."""

from functools import cached_property

from pydantic import Field

from harness.config.base import Settings


class EarlierTrial(Settings):
    """A trial that was named with --reuse, or on which such a trial was built."""

    name: str
    digest: str
    """The last hash of its trial.jsonl when it was read."""
    endpoints: list[str] = Field(default_factory=list)


class RunOrigin(Settings):
    """Names a run by where it was made, however often it has been copied since."""

    trial: str
    """A key of `Reuse.trials`."""
    task: str
    arm: str
    """The name that its arm had there."""
    repeat: int


class ReusedRun(Settings):
    """A run that was copied in. It keeps the task and the repeat of its origin."""

    arm: str
    origin: RunOrigin
    attempts: int
    """How many of its attempts were copied. A later one, as after --retry, is this trial's own."""


class ClaimHistory(Settings):
    """How a claim must be read, given what was known when it was frozen."""

    extended: bool = False
    """Whether both of its arms have reused runs."""
    max_alpha: float | None = None
    """The most alpha that its earlier readings, or the choice of its candidate, have left to its intervals."""
    seen_tasks: list[str] = Field(default_factory=list)
    """The tasks on which it is exploratory, besides those that the claim names itself."""
    reason: str | None = None
    """Why it is exploratory on those."""
    picked_from: int = 1
    """The number of arms whose results were known when one of them was made its candidate."""


class Reuse(Settings):
    """What a trial took from earlier ones."""

    trials: dict[str, EarlierTrial]
    """By an ID that stays the same as a trial goes on or is moved."""
    runs: list[ReusedRun]
    left_out: dict[str, list[RunOrigin]] = Field(default_factory=dict)
    """The earlier trials' other runs, by their arm's fingerprint. They were seen, which a later claim must know."""
    claims: list[ClaimHistory] = Field(default_factory=list)
    """One for each of the trial's claims, in their order."""

    @cached_property
    def by_key(self) -> dict[tuple[str, str, int], ReusedRun]:
        """The runs by their task, arm and repeat in this trial."""
        return {(run.origin.task, run.arm, run.origin.repeat): run for run in self.runs}
