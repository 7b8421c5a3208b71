"""Writes and reads one file of hash-chained JSON lines.

A line is `{"hash":"H",REST`, where H is the SHA-256, in hex, of the previous line's H followed by REST.
The first line has no previous hash, and the newline is not hashed.
"""

import errno
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

import msgspec

from harness.errors import BadInput, DamagedLedger
from harness.ledger.full_disk import once_there_is_room
from harness.ledger.run_events import Event

MAX_LINE_BYTES = 64 * 2**20

_OPENING = b'{"hash":"'
_CLOSING = b'",'
_PREFIX_BYTES = len(_OPENING) + 64 + len(_CLOSING)
_NEWLINE = ord("\n")
_encode = msgspec.json.Encoder().encode
_UNKNOWN_WORD = re.compile(r"Invalid (enum )?value '")
"""The start of msgspec's message for an unknown kind of event, or an unknown choice in a field."""

AnyEvent = TypeVar("AnyEvent", bound=Event)


class NewerLedger(BadInput):
    """A ledger's hashes hold, but it has something that only a later release knows."""

    def __init__(self, place: str, unknown: str) -> None:
        super().__init__(
            f"{place}: was written by a newer release ({unknown:.200}). Upgrade Pairtrial to read it."
        )


class ChainWriter:
    """Appends events to a file, each with one write."""

    def __init__(self, path: Path, last_hash: str = "", lines: int = 0) -> None:
        self.path = path
        self.last_hash = last_hash
        self.lines = lines
        self.descriptor = once_there_is_room(
            partial(os.open, path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        )
        self.failure: OSError | None = None

    def append(self, event: Event) -> None:
        if self.failure:
            # Appending after a partly written line would damage the file permanently.
            raise self.failure
        rest = _encode_to_fit(event)[1:]
        digest = sha256(self.last_hash.encode() + rest).hexdigest()
        line = memoryview(b"".join((_OPENING, digest.encode(), _CLOSING, rest, b"\n")))
        try:
            while line:
                line = line[once_there_is_room(partial(os.write, self.descriptor, line)) :]
        except OSError as error:
            self.failure = error
            raise
        self.last_hash = digest
        self.lines += 1

    def close(self) -> None:
        os.close(self.descriptor)


class WrittenChain(NamedTuple):
    """A finished file of events, with what a ledger needs in order to seal it."""

    path: Path
    lines: int
    last_hash: str


def write_chain(path: Path, events: Iterable[Event]) -> WrittenChain:
    """Write all these events to a new file."""
    with closing(ChainWriter(path)) as chain:
        for event in events:
            chain.append(event)
    return WrittenChain(path, chain.lines, chain.last_hash)


def _encode_to_fit(event: Event) -> bytes:
    """Encode an event, truncating its texts and lists if the line would be too long to read back."""
    encoded = _encode_any_text(event)
    most = 2**22
    while _PREFIX_BYTES + len(encoded) > MAX_LINE_BYTES:
        if most < 2**10:
            raise OSError(errno.EFBIG, f"a line would be longer than {MAX_LINE_BYTES:,} bytes")
        encoded = _encode_any_text(_truncate(event, most))
        most //= 64
    return encoded


def _truncate(value: Any, most: int) -> Any:
    if isinstance(value, str) and len(value) > most:
        return f"{value[:most]}\n[{len(value) - most:,} characters left out]"
    if isinstance(value, list):
        return [_truncate(item, most) for item in value[:most]]
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return type(value)(**{name: _truncate(part, most) for name, part in fields.items()})
    return value


def _encode_any_text(event: Event) -> bytes:
    try:
        return _encode(event)
    except UnicodeEncodeError:  # The text has lone surrogates, as an undecodable file name does.
        return json.dumps(msgspec.to_builtins(event), ensure_ascii=False).encode(errors="replace")


class ChainReader(Generic[AnyEvent]):
    """Yields a file's events and verifies the hash of each.

    After a full read, `last_hash` and `lines` describe the complete lines, and `torn` holds a last
    line that was only partly written. An unknown event raises NewerLedger, but only after every hash has held.
    """

    def __init__(self, folder: Path, file: str, decoder: "msgspec.json.Decoder[AnyEvent]") -> None:
        self._path = folder / file
        self._file = file
        self._decode = decoder.decode
        self.last_hash = ""
        self.lines = 0
        self.torn = b""

    def __iter__(self) -> Iterator[AnyEvent]:
        previous = b""
        number = 0
        newer = None
        try:
            with open_regular_file(self._path) as file:
                while line := file.readline(MAX_LINE_BYTES):
                    if line[-1] != _NEWLINE:
                        if len(line) == MAX_LINE_BYTES:
                            raise self.damage(number + 1, f"is longer than {MAX_LINE_BYTES:,} bytes")
                        self.torn = line
                        break
                    number += 1
                    previous = sha256(previous + line[_PREFIX_BYTES:-1]).hexdigest().encode()
                    if line[:_PREFIX_BYTES] != _OPENING + previous + _CLOSING:
                        raise self.damage(number, _why_broken(line))
                    if newer:
                        continue
                    try:
                        yield self._decode(line)
                    except msgspec.ValidationError as error:
                        if not _UNKNOWN_WORD.match(str(error)):
                            raise
                        newer = NewerLedger(f"{self._file}: line {number}", str(error))
        except OSError as error:
            raise DamagedLedger(f"{self._file}: cannot be read: {error.strerror}") from None
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
            raise self.damage(number, f"is not a valid event: {error}") from None
        self.last_hash = previous.decode()
        self.lines = number
        if newer:
            raise newer

    def damage(self, line: int, what: str) -> DamagedLedger:
        """Make the error for a damaged line of this file."""
        return DamagedLedger(f"{self._file}: line {line} {what}")


def open_regular_file(path: Path) -> BinaryIO:
    """Open a file for reading. Anything else raises OSError, because a pipe or a device may never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return path.open("rb")


def _why_broken(line: bytes) -> str:
    if line.endswith(b"\r\n"):
        return "ends in CRLF. If git converted it, add `* -text` to .gitattributes and check out again"
    return "does not match its hash: it was edited, or a line before it was dropped or moved"
