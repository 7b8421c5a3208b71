"""The parts of an Inspect log that an import reads, and the two kinds of file that hold them.

A .json log is one object. A .eval log is a zip archive with a header and a member for each sample, compressed with
Zstandard or, by older versions, with Deflate.
"""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from harness.config.reader import check_file
from harness.errors import BadInput

MAX_LOG_BYTES = 2**34
MAX_JSON_BYTES = 2**30
MAX_SAMPLE_BYTES = 200 * 2**20
"""Inspect splits a larger member into several Zstandard frames, which `zipfile` does not read."""

LISTINGS = ("logs.json", "listing.json", "eval-set.json")
"""The files that Inspect writes beside its logs."""
_LOG_HEAD = re.compile(r'\A\s*\{.*"eval"\s*:\s*\{.*"(run_id|task_id)"', re.DOTALL)
_FORMAT = 2

Part = TypeVar("Part")
Content = str | int | float | bool | dict[str, Any] | list[Any] | None


class ModelUsage(Struct):
    output_tokens: int = 0
    total_tokens: int = 0
    input_tokens_cache_read: int | None = None
    input_tokens_cache_write: int | None = None
    reasoning_tokens: int | None = None
    total_cost: float | None = None


class Problem(Struct):
    message: str = ""


class Call(Struct):
    id: str
    function: str
    arguments: dict[str, Any] = field(default_factory=dict)


class Message(Struct):
    role: str = "assistant"
    content: Content = ""
    id: str | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | list[str] | None = None
    function: str | None = None


class Choice(Struct):
    message: Message
    stop_reason: str = "unknown"


class Output(Struct):
    choices: list[Choice] = field(default_factory=list)
    usage: ModelUsage | None = None


class ModelEvent(Struct):
    timestamp: datetime
    model: str
    output: Output
    span_id: str | None = None
    completed: datetime | None = None
    role: str | None = None
    input: list[Message] = field(default_factory=list)
    input_refs: list[tuple[int, int]] | None = None
    """Ranges of the sample's pool of messages, which stand for `input`."""
    error: str | None = None
    cache: str | None = None


class ToolEvent(Struct):
    timestamp: datetime
    id: str
    function: str
    span_id: str | None = None
    completed: datetime | None = None
    result: Content = ""
    error: Problem | None = None


class Span(Struct):
    id: str
    name: str
    parent_id: str | None = None
    type: str | None = None


class Score(Struct):
    value: Content = None


class Limit(Struct):
    type: str


class Pools(Struct):
    messages: list[Message] = field(default_factory=list)


class Sample(Struct):
    id: int | str
    epoch: int
    input: str | list[Message] = ""
    target: str | list[str] = ""
    scores: dict[str, Score] | None = None
    model_usage: dict[str, ModelUsage] = field(default_factory=dict)
    role_usage: dict[str, ModelUsage] = field(default_factory=dict)
    total_time: float | None = None
    limit: Limit | None = None
    error: Problem | None = None
    error_retries: list[Problem] | None = None
    invalidation: dict[str, Any] | None = None
    events: list[dict[str, Any]] = field(default_factory=list)
    events_data: Pools | None = None
    attachments: dict[str, str] = field(default_factory=dict)

    def text(self, content: Content) -> str:
        """Return the text of a message or a tool's result. An image or the like is only named."""
        if isinstance(content, list):
            return "\n".join(filter(None, map(self.text, content)))
        if isinstance(content, dict):
            kind = content.get("type")
            return "" if kind == "reasoning" else self.text(content.get("text", f"[{kind}]"))
        if isinstance(content, str) and content.startswith("attachment://"):
            return self.attachments.get(content.removeprefix("attachment://"), content)
        return "" if content is None else str(content)


class Config(Struct):
    epochs_reducer: list[str] | None = None


class Spec(Struct):
    task: str
    model: str
    created: str = ""
    run_id: str = ""
    task_id: str = ""
    """A log keeps this when `inspect eval-retry` takes it up."""
    task_args: dict[str, Any] = field(default_factory=dict)
    solver: str | None = None
    solver_args: dict[str, Any] | None = None
    config: Config = field(default_factory=Config)


class Step(Struct):
    solver: str


class Plan(Struct):
    steps: list[Step] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)


class Headline(Struct):
    scorer: str | None = None
    score: str | None = None


class Results(Struct):
    headline: Headline | None = None


class Stats(Struct):
    model_usage: dict[str, ModelUsage] = field(default_factory=dict)


class Header(Struct):
    eval: Spec
    version: int = _FORMAT
    status: str = "started"
    plan: Plan = field(default_factory=Plan)
    results: Results | None = None
    stats: Stats = field(default_factory=Stats)


@dataclass(frozen=True)
class Log:
    header: Header
    samples: Iterator[Sample]


def is_inspect_log(path: Path) -> bool:
    """Return whether a file is named as a .eval log is, or begins as a .json log does."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return path.suffix.lower() == ".eval"
    try:
        with path.open("rb") as file:
            head = file.read(2**16)
    except OSError:
        return False
    return bool(_LOG_HEAD.match(head.decode(json.detect_encoding(head), errors="replace")))


@contextmanager
def open_log(path: Path) -> Iterator[Log]:
    """Open a log. Whatever is wrong with it, as its samples are read too, raises BadInput."""
    is_archive = path.suffix.lower() == ".eval"
    check_file(path, MAX_LOG_BYTES if is_archive else MAX_JSON_BYTES)
    try:
        if is_archive:
            with _open_archive(path) as log:
                yield log
        else:
            whole = json.loads(path.read_bytes())  # Unlike msgspec, this takes the NaN of an unscored sample.
            header = _header(path, whole)
            yield Log(header, (convert(sample, Sample) for sample in whole.get("samples") or ()))
    except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise _unreadable(path, error) from None


def convert(value: object, kind: type[Part]) -> Part:
    return msgspec.convert(value, kind)


@contextmanager
def _open_archive(path: Path) -> Iterator[Log]:
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile

    def read(name: str) -> object:
        if (size := archive.getinfo(name).file_size) > MAX_SAMPLE_BYTES:
            raise BadInput(f"{path}: {name} holds {size:,} bytes, and may hold {MAX_SAMPLE_BYTES:,}.")
        try:
            return json.loads(archive.read(name))
        except Exception as error:  # Each kind of compression has an error class of its own.
            raise _unreadable(path, error) from None

    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError) as error:
        raise _unreadable(path, error) from None
    with archive:
        names = dict.fromkeys(archive.namelist())  # A sample that was written again counts once, as its last.
        # Only an evaluation that ended has a header.
        header = next((name for name in ("header.json", "_journal/start.json") if name in names), None)
        if header is None:
            raise _unreadable(path, "it has no header.json")
        samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
        if any(name.endswith("/skeleton.json") for name in samples):
            raise BadInput(f"{path}: holds its samples in chunks. Import the log that it was converted from.")
        yield Log(_header(path, read(header)), (convert(read(name), Sample) for name in samples))


def _header(path: Path, content: object) -> Header:
    header = convert(content, Header)
    if header.version != _FORMAT:
        raise BadInput(
            f"{path}: has version {header.version} of Inspect's log format. Only {_FORMAT} is read."
        )
    return header


def _unreadable(path: Path, cause: object) -> BadInput:
    return BadInput(
        f"{path}: cannot be read as an Inspect log ({cause!s:.200}). Check that `inspect view` opens it."
    )
