"""Reads a trial folder, and verifies it while reading."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import TypeVar

import msgspec
from pydantic import ValidationError

from harness.config.protocol import FORMAT_VERSION, FrozenTrial
from harness.config.reader import MAX_FILE_BYTES
from harness.errors import BadInput, DamagedLedger
from harness.ledger.chain import ChainReader, NewerLedger, open_regular_file
from harness.ledger.run_events import RunEvent
from harness.ledger.trial_events import (
    AboutRun,
    AttemptSealed,
    AttemptStarted,
    Graded,
    Imported,
    JudgeChanged,
    JudgingStarted,
    Retried,
    RunKey,
    TrialClosed,
    TrialEvent,
    TrialOpened,
)

PROTOCOL_FILE = "protocol.json"
TRIAL_FILE = "trial.jsonl"
RUNS_FOLDER = "runs"
TRANSCRIPTS_FOLDER = "transcripts"

_RUN_EVENTS: "msgspec.json.Decoder[RunEvent]" = msgspec.json.Decoder(RunEvent)
_TRIAL_EVENTS: "msgspec.json.Decoder[TrialEvent]" = msgspec.json.Decoder(TrialEvent)
_UNKNOWN_KEY_OR_CHOICE = ("extra_forbidden", "literal_error")

Kind = TypeVar("Kind")


@dataclass(slots=True)
class Attempt:
    """One attempt at a run. It has no seal while it is running, or after a crash until the next launch."""

    key: RunKey
    number: int
    file: str
    seal: AttemptSealed | None = None
    retried: bool = False
    """The endpoint failed it, and the run has been taken up again."""

    @property
    def finished(self) -> bool:
        return self.seal is not None and self.seal.finished and not self.retried


@dataclass
class Ledger:
    """An open trial folder. Run files are large, so `events_of` reads them only on demand."""

    folder: Path
    protocol: FrozenTrial
    digest: str = ""
    """The last hash of trial.jsonl, which covers everything else."""
    events: list[TrialEvent] = field(default_factory=list)
    attempts: dict[str, Attempt] = field(default_factory=dict)
    """The attempts by file name, in the order in which they started."""
    attempts_by_run: dict[RunKey, list[Attempt]] = field(default_factory=dict)
    transcripts: dict[RunKey, Attempt] = field(default_factory=dict)
    """The transcripts of imported runs, which `events_of` reads as it does attempts."""
    torn: bytes = b""
    """An unfinished last line of trial.jsonl."""

    def take(self, event: TrialEvent) -> None:
        """Add the next event of trial.jsonl, and check that it fits the protocol and the earlier events."""
        self.events.append(event)
        if isinstance(event, AboutRun) and not (
            event.task in self._task_ids and event.arm in self.protocol.arms
        ):
            what = f"is about {str(event.key)!r:.200}, whose task or arm {PROTOCOL_FILE} does not have"
            raise DamagedLedger(f"{TRIAL_FILE}: line {len(self.events)} {what}")
        if isinstance(event, AttemptStarted):
            self.attempts[event.file] = Attempt(event.key, event.attempt, _checked_path(event.file))
            self.attempts_by_run.setdefault(event.key, []).append(self.attempts[event.file])
        elif isinstance(event, Imported) and (sealed := event.transcript):
            seal = AttemptSealed(**msgspec.structs.asdict(sealed), finished=True)
            self.transcripts[event.key] = Attempt(event.key, 1, _checked_path(sealed.file), seal)
        elif isinstance(event, Retried):
            for attempt in self.attempts_by_run.get(event.key, ()):
                attempt.retried = True
        elif isinstance(event, AttemptSealed):
            if event.file not in self.attempts:
                raise DamagedLedger(f"{TRIAL_FILE}: line {len(self.events)} seals a run that never started")
            self.attempts[event.file].seal = event

    @cached_property
    def _task_ids(self) -> set[str]:
        return {task.id for task in self.protocol.tasks}

    def all(self, kind: type[Kind]) -> list[Kind]:
        """Return the events of trial.jsonl that have this type."""
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def closed(self) -> bool:
        return isinstance(self.events[-1], TrialClosed)

    def finished(self) -> dict[RunKey, Attempt]:
        """Return the finished attempt of each run that has one."""
        return {attempt.key: attempt for attempt in self.attempts.values() if attempt.finished}

    def judgings(self) -> list[dict[RunKey, Graded]]:
        """The grades of each pass of the judge, oldest first. The last may be under way."""
        passes: dict[int, dict[RunKey, Graded]] = {1: {}}
        for started in self.all(JudgingStarted):
            passes[started.judging] = {}
        for event in self.events:
            if isinstance(event, Graded):
                passes.setdefault(event.judging, {})[event.key] = event
            elif isinstance(event, Retried):
                for grades in passes.values():
                    grades.pop(event.key, None)
        return [passes[number] for number in sorted(passes)]

    def grades(self) -> dict[RunKey, Graded]:
        """Return the grades that count: those of the latest complete pass, or else of the most complete."""
        runs = self.finished().keys() | {run.key for run in self.all(Imported)}
        return max(reversed(self.judgings()), key=lambda grades: len(runs & grades.keys()))

    def chain_of(self, attempt: Attempt) -> ChainReader[RunEvent]:
        return ChainReader(self.folder, attempt.file, _RUN_EVENTS)

    def events_of(self, attempt: Attempt) -> Iterator[RunEvent]:
        """Yield an attempt's events. They are checked against its seal once the last has been read."""
        seal = attempt.seal
        chain = self.chain_of(attempt)
        if seal is None and not (self.folder / attempt.file).exists():
            return  # the harness died before it made the file
        try:
            yield from chain
        except NewerLedger:
            _check_seal(chain, seal)
            raise
        _check_seal(chain, seal)


def _check_seal(chain: ChainReader[RunEvent], seal: AttemptSealed | None) -> None:
    """Raise DamagedLedger if a file that has been read to its end is not the one that was sealed."""
    if seal is None:
        return
    if chain.torn:
        raise chain.damage(chain.lines + 1, "is cut off")
    if chain.lines < seal.lines:
        raise chain.damage(chain.lines + 1, f"is missing: the run was sealed at {seal.lines} lines")
    if chain.last_hash != seal.last_hash:
        raise chain.damage(chain.lines, f"is not the line that {TRIAL_FILE} sealed")


def read_ledger(folder: Path) -> Ledger:
    """Open a trial folder and verify all but the lines of its run files."""
    if not any((folder / name).exists() for name in (PROTOCOL_FILE, TRIAL_FILE)):
        raise BadInput(f"{folder}: holds no trial. Name the trial's output folder (--out).")
    # List the run files first, so that even in a running trial each is already named in trial.jsonl.
    present = {f"{RUNS_FOLDER}/{path.name}" for path in run_files(folder)}
    chain = ChainReader(folder, TRIAL_FILE, _TRIAL_EVENTS)
    events = iter(chain)
    opening = next(events, None)
    if not isinstance(opening, TrialOpened):
        raise chain.damage(1, "should open the trial")
    if opening.format > FORMAT_VERSION:
        raise NewerLedger(str(folder), f"it has ledger format {opening.format}")
    ledger = Ledger(folder, _read_protocol(folder, opening.protocol_sha256), events=[opening])
    for event in events:
        ledger.take(event)
    ledger.digest = chain.last_hash
    ledger.torn = chain.torn
    for file, digest in ledger.protocol.plugins.items():
        _read_pinned(folder, _checked_path(file), digest, PROTOCOL_FILE)
    for change in ledger.all(JudgeChanged):
        if change.kept_in:
            _read_pinned(folder, _checked_path(change.kept_in), change.sha256, TRIAL_FILE)
    if strays := sorted(present - ledger.attempts.keys()):
        raise DamagedLedger(
            f"{strays[0]}: {TRIAL_FILE} has no such run: lines after {chain.lines} were dropped"
        )
    return ledger


def run_files(folder: Path) -> list[Path]:
    """List a trial folder's run files. Hidden files, such as a Mac's "._NAME.jsonl", are not among them."""
    return sorted((folder / RUNS_FOLDER).glob("[!.]*.jsonl"))


def _read_protocol(folder: Path, digest: str) -> FrozenTrial:
    content = _read_pinned(folder, PROTOCOL_FILE, digest, f"line 1 of {TRIAL_FILE}")
    try:
        return FrozenTrial.model_validate(msgspec.json.decode(content))
    except (ValueError, RecursionError) as error:
        problems = error.errors() if isinstance(error, ValidationError) else []
        if problems and all(problem["type"] in _UNKNOWN_KEY_OR_CHOICE for problem in problems):
            key = ".".join(map(str, problems[0]["loc"]))
            raise NewerLedger(PROTOCOL_FILE, f"this one does not know its {key}") from None
        raise DamagedLedger(f"{PROTOCOL_FILE}: is not a valid protocol: {error}") from None


def _read_pinned(folder: Path, file: str, digest: str, pinned_by: str) -> bytes:
    """Read a file, and check it against the hash that `pinned_by` holds for it."""
    try:
        with open_regular_file(folder / file) as opened:
            if os.fstat(opened.fileno()).st_size > MAX_FILE_BYTES:
                raise DamagedLedger(f"{file}: is longer than {MAX_FILE_BYTES:,} bytes")
            content = opened.read()
    except OSError as error:
        raise DamagedLedger(f"{file}: cannot be read: {error.strerror}") from None
    if sha256(content).hexdigest() != digest:
        raise DamagedLedger(f"{file}: was edited: it does not match the hash in {pinned_by}")
    return content


def _checked_path(file: str) -> str:
    if file.startswith("/") or ".." in PurePosixPath(file).parts or "\0" in file:
        raise DamagedLedger(f"{file}: a ledger may name only files in its own folder")
    return file
