"""Reads each log once, keeps what a report needs of each sample, and writes its transcript to a file."""

import re
import secrets
import sys
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from harness.errors import BadInput
from harness.importers.inspect_logs.agents import actions_in
from harness.importers.inspect_logs.log import Content, Header, Sample, open_log
from harness.importers.inspect_logs.spend import roles_of
from harness.importers.inspect_logs.transcript import transcript_of
from harness.ledger.chain import WrittenChain, write_chain
from harness.ledger.outcomes import Outcome
from harness.ledger.trial_events import ImportedRole

_LIMITS = {
    "context": Outcome.CONTEXT_OVERFLOW,
    "time": Outcome.TIMED_OUT,
    "working": Outcome.TIMED_OUT,
    "message": Outcome.STEP_LIMIT,
    "turn": Outcome.STEP_LIMIT,
    "token": Outcome.BUDGET_EXHAUSTED,
    "cost": Outcome.BUDGET_EXHAUSTED,
}


@dataclass(frozen=True)
class SampleRun:
    """One epoch of one sample."""

    id: str
    epoch: int
    input_digest: bytes
    input_words: frozenset[str]
    target_digest: bytes
    scores: dict[str, Content]
    """By scorer. One that gives several values has them as "SCORER/KEY"."""
    why_unscored: str
    outcome: str | None
    wall_seconds: float | None
    roles: list[ImportedRole]
    was_retried: bool
    """Whether the sample says that it was tried before. Its roles then have an unknown call for each try."""
    transcript: WrittenChain | None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One log."""

    path: Path
    header: Header
    runs: list[SampleRun]


def read_evaluation(path: Path, drafts: Path) -> Evaluation:
    """Read a log, and write its transcripts in the folder `drafts`."""
    with open_log(path) as log:
        runs = [_sample_run(sample, drafts) for sample in log.samples]
    if not runs and log.header.status == "success":
        raise BadInput(f"{path}: holds no samples. Run the evaluation without --no-log-samples.")
    return Evaluation(path, log.header, runs)


def _sample_run(sample: Sample, drafts: Path) -> SampleRun:
    actions = actions_in(sample)
    scores: dict[str, Content] = {}
    for scorer, score in (sample.scores or {}).items():
        if isinstance(score.value, dict):
            scores |= {f"{scorer}/{key}": value for key, value in score.value.items()}
        else:
            scores[scorer] = score.value
    outcome = str(_LIMITS.get(sample.limit.type, Outcome.LIMIT_EXCEEDED)) if sample.limit else None
    why_unscored = "Inspect gave it no score"
    if sample.error:
        outcome = "error"
        why_unscored = f"Inspect met an error: {sample.error.message:.300}"
    if sample.invalidation is not None:
        scores = {}
        why_unscored = "marked as invalid in Inspect's log"
    asked = sample.input if isinstance(sample.input, str) else [message.content for message in sample.input]
    events = transcript_of(sample, actions)
    return SampleRun(
        id=str(sample.id),
        epoch=sample.epoch,
        input_digest=_digest(sample.text(asked)),
        input_words=_words(sample.text(asked)),
        target_digest=_digest(sample.text(sample.target)),
        scores=scores,
        why_unscored=why_unscored,
        outcome=outcome,
        wall_seconds=sample.total_time,
        roles=roles_of(sample, actions),
        was_retried=bool(sample.error_retries),
        transcript=write_chain(drafts / secrets.token_hex(8), events) if events else None,
    )


def _words(text: str) -> frozenset[str]:
    """Return a text's words. They are interned, since every epoch of every log has the same ones."""
    return frozenset(map(sys.intern, re.findall(r"\w+", text)))


def _digest(text: str) -> bytes:
    return sha256(text.encode(errors="replace")).digest()
