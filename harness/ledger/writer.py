"""Creates a ledger and appends to it. A lock allows one writer for each trial folder."""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import filelock
import msgspec

from harness import awake
from harness.config.protocol import FrozenTrial
from harness.errors import BadInput, DamagedLedger
from harness.ledger.chain import ChainReader, ChainWriter, open_regular_file
from harness.ledger.fsync import GroupSync, sync_data, sync_folder
from harness.ledger.reader import (
    PROTOCOL_FILE,
    RUNS_FOLDER,
    TRIAL_FILE,
    Attempt,
    Ledger,
    read_ledger,
    run_files,
)
from harness.ledger.run_events import RunEnded, RunEvent
from harness.ledger.trial_events import (
    AttemptSealed,
    AttemptStarted,
    Calibrated,
    RunKey,
    TornLine,
    TrialEvent,
    TrialOpened,
)

LOCK_FILE = "writer.lock"
_DRAFT = f"{TRIAL_FILE}.draft"


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Hold the folder against other writers. The system frees the lock if this process dies."""
    # The short wait is for `is_being_written`, which holds the lock for an instant.
    lock = filelock.FileLock(folder / LOCK_FILE, timeout=1, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise BadInput(f"{folder}: another Pairtrial is writing here. Wait for it, or stop it.") from None
    except OSError as error:
        raise BadInput(
            f"{folder}: cannot be written: {error.strerror}. Choose another output folder (--out)."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_being_written(folder: Path) -> bool:
    """Return whether a live process holds the folder's lock. This writes nothing."""
    try:
        with open_regular_file(folder / LOCK_FILE) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def holds_trial(folder: Path) -> bool:
    return (folder / TRIAL_FILE).exists()


def run_file_name(number: int, key: RunKey, folder: str = RUNS_FOLDER) -> str:
    """Return the path in the trial folder of its `number`th attempt."""
    label = re.sub(r"[^A-Za-z0-9_.-]+", "_", f"{key.task:.80}.{key.arm:.80}.{key.repeat}")
    return f"{folder}/{number:05}.{label}.jsonl"


def create_ledger(
    folder: Path,
    protocol: FrozenTrial,
    plugins: Mapping[str, bytes],
    events: Iterable[TrialEvent] = (),
    copies: Mapping[str, Path] | None = None,
) -> None:
    """Start a ledger in a locked folder. trial.jsonl appears last, so a crash leaves no partial trial.

    `copies` gives the original of each run file, or else of each transcript, that `events` name.
    """
    if not holds_trial(folder):
        _remove_drafted_copies(folder)
    if holds_trial(folder) or run_files(folder):
        raise BadInput(f"{folder}: already holds a trial's files. Choose another output folder (--out).")
    frozen = protocol.model_dump_json(indent=1).encode() + b"\n"
    for name, content in {PROTOCOL_FILE: frozen, ".gitattributes": b"* -text\n", **plugins}.items():
        if name != ".gitattributes" or not (folder / name).exists():
            _write_durably(folder / name, content)
    (folder / _DRAFT).unlink(missing_ok=True)
    now = round(time.time(), 3)
    with closing(ChainWriter(folder / _DRAFT)) as chain:
        chain.append(TrialOpened(t=now, format=protocol.format, protocol_sha256=sha256(frozen).hexdigest()))
        if not protocol.imported:
            for task in protocol.tasks:
                calibration = task.calibration
                chain.append(
                    Calibrated(t=now, task=task.id, status=calibration.status, reason=calibration.reason)
                )
        for event in events:
            event.t = event.t or now
            chain.append(event)
        sync_data(chain.descriptor)
    if copies:
        _copy_durably(folder, copies)
    (folder / _DRAFT).rename(folder / TRIAL_FILE)
    sync_folder(folder)


def _copy_durably(folder: Path, copies: Mapping[str, Path]) -> None:
    inner = (folder / next(iter(copies))).parent
    inner.mkdir(exist_ok=True)
    sync_folder(folder)  # The draft must outlive a crash, because it names the copies.
    for file, original in copies.items():
        with shutil.copyfile(original, folder / file).open("rb") as copy:
            sync_data(copy.fileno())
    sync_folder(inner)


def _remove_drafted_copies(folder: Path) -> None:
    """Remove the run files that a freeze had copied when it was cut off. Its draft names them."""
    drafted = set()
    with suppress(DamagedLedger):  # Usually there is no draft.
        events = ChainReader(folder, _DRAFT, msgspec.json.Decoder(TrialEvent))
        drafted = {folder / event.file for event in events if isinstance(event, AttemptStarted)}
    for path in drafted.intersection(run_files(folder)):
        path.unlink()


def _write_durably(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        sync_data(file.fileno())


class RunLog:
    """Appends events to the file of one attempt at a run, timing them from the first."""

    def __init__(self, attempt: Attempt, chain: ChainWriter, sync: GroupSync) -> None:
        self.attempt = attempt
        self.chain = chain
        self._sync = sync
        self.ended = False
        self._began: float | None = None

    def append(self, event: RunEvent) -> None:
        now = awake.now()
        self._began = self._began or now
        event.t = round(now - self._began, 4)
        self.chain.append(event)
        self.ended = isinstance(event, RunEnded)

    async def durable(self) -> None:
        """Wait until every event appended so far is on disk."""
        await self._sync.durable(self.chain.descriptor)


class LedgerWriter:
    """Appends to the ledger of a locked folder, and keeps `ledger` up to date."""

    def __init__(self, ledger: Ledger, chain: ChainWriter, sync: GroupSync) -> None:
        self.ledger = ledger
        self._chain = chain
        self._sync = sync
        self._last_attempt = {attempt.key: attempt.number for attempt in ledger.attempts.values()}

    def append(self, event: TrialEvent) -> None:
        event.t = round(time.time(), 3)
        self._chain.append(event)
        self.ledger.take(event)
        self.ledger.digest = self._chain.last_hash

    def keep(self, file: str, content: bytes) -> None:
        """Put a file in the trial folder for an event to name. It appears whole or not at all."""
        path = self.ledger.folder / file
        draft = path.with_name(f"{path.name}.draft")
        _write_durably(draft, content)
        draft.replace(path)
        sync_folder(path.parent)

    async def start_attempt(self, key: RunKey) -> RunLog:
        """Record a new attempt in trial.jsonl, and then create its file."""
        number = self._last_attempt.get(key, 0) + 1
        self._last_attempt[key] = number
        file = run_file_name(len(self.ledger.attempts) + 1, key)
        self.append(AttemptStarted(task=key.task, arm=key.arm, repeat=key.repeat, attempt=number, file=file))
        await self._sync.durable(self._chain.descriptor)
        runs = self.ledger.folder / RUNS_FOLDER
        runs.mkdir(exist_ok=True)
        log = RunLog(self.ledger.attempts[file], ChainWriter(self.ledger.folder / file), self._sync)
        descriptor = os.open(runs, os.O_RDONLY)
        try:
            await self._sync.durable(descriptor)
        finally:
            os.close(descriptor)
        return log

    async def seal(self, log: RunLog) -> None:
        """Close an attempt, finished or not."""
        with closing(log.chain) as chain:
            await log.durable()
        # After a failed write the last line may be torn, so the seal is left to the next launch.
        if not chain.failure:
            file = log.attempt.file
            self.append(
                AttemptSealed(file=file, lines=chain.lines, last_hash=chain.last_hash, finished=log.ended)
            )

    def recover(self) -> None:
        """Recover from a crash: move torn lines aside, and seal the attempts that were left open."""
        ledger = self.ledger
        if ledger.torn:
            self._set_aside(TRIAL_FILE, ledger.torn)
            ledger.torn = b""
        for attempt in [attempt for attempt in ledger.attempts.values() if attempt.seal is None]:
            (ledger.folder / RUNS_FOLDER).mkdir(exist_ok=True)
            (ledger.folder / attempt.file).touch()
            chain = ledger.chain_of(attempt)
            finished = any([isinstance(event, RunEnded) for event in chain])  # noqa: C419 (read to the end)
            if chain.torn:
                self._set_aside(attempt.file, chain.torn)
            self.append(
                AttemptSealed(
                    file=attempt.file, lines=chain.lines, last_hash=chain.last_hash, finished=finished
                )
            )

    def _set_aside(self, file: str, torn: bytes) -> None:
        path = self.ledger.folder / file
        kept_in = f"torn/{sha256(torn).hexdigest()[:16]}.txt"
        _write_durably(self.ledger.folder / kept_in, torn)
        os.truncate(path, path.stat().st_size - len(torn))
        self.append(TornLine(file=file, kept_in=kept_in))


@contextmanager
def open_writer(folder: Path) -> Iterator[LedgerWriter]:
    """Open the ledger of a locked folder for appending, mending what a crash left."""
    ledger = read_ledger(folder)
    with (
        closing(ChainWriter(folder / TRIAL_FILE, ledger.digest, len(ledger.events))) as chain,
        closing(GroupSync()) as sync,
    ):
        writer = LedgerWriter(ledger, chain, sync)
        writer.recover()
        try:
            yield writer
        finally:
            sync_data(chain.descriptor)
