"""The lines of trial.jsonl. Released fields keep their name and meaning; new ones get a default."""

from typing import Any, Literal, NamedTuple

from msgspec import field

from harness.ledger.run_events import Event, Record, Usage


class RunKey(NamedTuple):
    task: str
    arm: str
    repeat: int

    def __str__(self) -> str:
        return f"{self.task}/{self.arm}/{self.repeat}"


class AboutRun(Event, kw_only=True):
    task: str
    arm: str
    repeat: int

    @property
    def key(self) -> RunKey:
        return RunKey(self.task, self.arm, self.repeat)


class TrialOpened(Event, tag="trial_opened", kw_only=True):
    format: int
    protocol_sha256: str


class Calibrated(Event, tag="calibrated", kw_only=True):
    """A task's calibration in brief. Its test list is in the protocol."""

    task: str
    status: str
    reason: str | None = None


class Launched(Event, tag="launched", kw_only=True):
    """What this launch had that the protocol does not freeze."""

    version: str
    limits: dict[str, Any]
    endpoints: list[str]
    """Without credentials or query."""
    sandbox: str
    tasks_from: str | None = None
    """The trial file, relative to the trial folder: `judge` finds the tasks through it."""


class AttemptStarted(AboutRun, tag="attempt_started", kw_only=True):
    """Written before the run's file is, so that a missing file is found."""

    attempt: int
    file: str


class AttemptSealed(Event, tag="attempt_sealed", kw_only=True):
    file: str
    lines: int
    last_hash: str
    finished: bool
    """False for an attempt that a crash or a halt cut off."""


class Retried(AboutRun, tag="retried", kw_only=True):
    """A run that ended as `endpoint_failed` is pending again."""


class ImportedRole(Record, kw_only=True):
    role: str
    tokens: int | None = None
    cost_usd: float | None = None
    reported_tokens: int | None = None
    known_tokens: int | None = None
    """Where `tokens` is unknown, the part that is known. The next two complete the tally."""
    unknown_calls: int | None = None
    max_tokens: int | None = None
    usage: Usage | None = None
    """The parts of `tokens`, where they were recorded."""
    is_main: bool | None = None
    """False for a sub-agent's role. If it was not recorded, the role's name decides."""


class SealedFile(Record, kw_only=True):
    """A hash-chained file in the trial folder."""

    file: str
    lines: int
    last_hash: str


class Imported(AboutRun, tag="imported", kw_only=True):
    """A run that was recorded elsewhere. None is unknown."""

    roles: list[ImportedRole]
    has_reported_tokens: bool = False
    """Whether its runtime gave figures of its own at all, so that a blank one is a gap."""
    outcome: str | None = None
    wall_seconds: float | None = None
    review_verdict: str | None = None
    gradeable: bool = True
    transcript: SealedFile | None = None
    """What its agents said and did, as the events of a run. No figure comes from it."""


class JudgingStarted(Event, tag="judging_started", kw_only=True):
    """All runs are graded again. The new grades count once every run has one."""

    judging: int


MOST_FAILED_TESTS = 50
"""How many of the tests that failed a grade lists."""


class Graded(AboutRun, tag="graded", kw_only=True):
    """A run's grade. With `resolved` and `score` both None the grade is missing, and `reason` says why."""

    judging: int = 1
    resolved: bool | None = None
    score: float | None = None
    tests_passed: int | None = None
    tests_total: int | None = None
    failed: list[str] = field(default_factory=list)
    """The first of the required tests that failed, were skipped or did not run."""
    tampered: list[str] = field(default_factory=list)
    """Test files and test configuration that the patch touched. They were restored."""
    visible_passed: bool | None = None
    reason: str | None = None
    messages: dict[str, str] = field(default_factory=dict)
    """What each of the `failed` tests said, by its ID."""
    set_aside: list[str] = field(default_factory=list)
    """The new files, seemingly no part of the fix, without which the patch earned this grade."""
    flags: list[str] = field(default_factory=list)
    """Signs that a pass may be forged. They change no grade."""
    canary_checked: bool = False
    """Whether the resolved patch was run again with a test that must fail."""


class JudgeChanged(Event, tag="judge_changed", kw_only=True):
    """From here on, these tasks are graded by other code than the judge that was frozen."""

    judge: str
    tasks: list[str]
    sha256: str
    kept_in: str | None = None
    """For a judge in a file: the new code's copy in the trial folder, whose hash is `sha256`."""
    code: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of the new judge's files and modules, by name."""


class TornLine(Event, tag="torn_line", kw_only=True):
    """A crash cut a file's last line short. Its bytes were moved to `kept_in`."""

    file: str
    kept_in: str


class TrialHalted(Event, tag="trial_halted", kw_only=True):
    reason: str


class Looked(Event, tag="looked", kw_only=True):
    """The stopping rules have read the first `tasks` tasks of the frozen order, and never do so again."""

    tasks: int


class ClaimEnded(Event, tag="claim_ended", kw_only=True):
    """A claim is read on the first `tasks` tasks of the frozen order, and at no other look."""

    claim: int
    """Its place among the protocol's claims, from 0."""
    tasks: int
    cause: Literal["settled", "gave_up"]
    chance: float | None = None
    """For a claim that was given up: the forecast chance of a verdict from all the planned tasks."""


class ArmStopped(Event, tag="arm_stopped", kw_only=True):
    """An arm runs only the first `tasks` tasks of the frozen order."""

    arm: str
    tasks: int
    cause: str
    by: list[str] = field(default_factory=list)
    """The arms that were shown to beat it, if that was the cause."""


class StoppedEarly(Event, tag="stopped_early", kw_only=True):
    """The first `tasks` tasks of the frozen order left nothing to go on for, so every arm stops."""

    tasks: int


class TrialClosed(Event, tag="trial_closed", kw_only=True):
    """The closing seal: nothing is pending and every run has its grade."""


TrialEvent = (
    TrialOpened
    | Calibrated
    | Launched
    | AttemptStarted
    | AttemptSealed
    | Retried
    | Imported
    | JudgingStarted
    | Graded
    | JudgeChanged
    | TornLine
    | TrialHalted
    | Looked
    | ClaimEnded
    | ArmStopped
    | StoppedEarly
    | TrialClosed
)
