"""Reads unified diffs, both git's and the plain `---`/`+++` kind.

The reader works on bytes and never raises: deciding whether a patch applies is left to `git apply`.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass

_GIT_HEADER = b"diff --git "
_NO_FILE = b"/dev/null"
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_HUNK_HEADER = re.compile(rb"@@ -\d+(?:,(\d{1,18}))? \+\d+(?:,(\d{1,18}))? @@")
_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_CONTROL_CHARACTERS = {
    b"a": b"\a",
    b"b": b"\b",
    b"t": b"\t",
    b"n": b"\n",
    b"v": b"\v",
    b"f": b"\f",
    b"r": b"\r",
}


@dataclass(frozen=True)
class Hunk:
    """One `@@` section of a diff.

    Lines come without their sign and their line feed. Bytes that are not UTF-8 are replaced in them.
    """

    raw: bytes
    """The exact bytes from the `@@` line up to the next hunk or file."""
    added: list[str]
    removed: list[str]
    context: list[str]


@dataclass(frozen=True)
class FileDiff:
    """What a patch does to one file."""

    path: str
    """The path after the change, or before it if the file is deleted. It is empty if the header has none."""
    header: bytes
    """The exact bytes before the first hunk. A binary patch has no hunks, so its data is here."""
    hunks: list[Hunk]
    deleted: bool

    @property
    def added(self) -> list[str]:
        return [line for hunk in self.hunks for line in hunk.added]

    @property
    def removed(self) -> list[str]:
        return [line for hunk in self.hunks for line in hunk.removed]

    @property
    def context(self) -> list[str]:
        return [line for hunk in self.hunks for line in hunk.context]


def parse_patch(patch: bytes) -> list[FileDiff]:
    """Split a patch into its files, in order. Text before the first file, such as a message, is skipped."""
    lines = split_lines(patch)
    files = []
    position = 0
    while position < len(lines):
        if _starts_file(lines, position):
            file, position = _read_file(lines, position)
            files.append(file)
        else:
            position += 1
    return files


def split_lines(content: bytes) -> list[bytes]:
    """Return the lines, with their ends, as git counts them. `splitlines` also breaks at a lone carriage return."""
    return _LINE.findall(content)


def without_files(patch: bytes, paths: Collection[str]) -> bytes:
    """Return a patch without what it does to these paths."""
    kept = [file for file in parse_patch(patch) if file.path not in paths]
    return b"".join(file.header + b"".join(hunk.raw for hunk in file.hunks) for file in kept)


def count_lines(patch: bytes) -> tuple[int, int]:
    """Return how many lines a patch adds, and how many it removes. A binary file has none."""
    files = parse_patch(patch)
    return sum(len(file.added) for file in files), sum(len(file.removed) for file in files)


def _starts_file(lines: list[bytes], position: int) -> bool:
    return lines[position].startswith(_GIT_HEADER) or _starts_plain_header(lines, position)


def _starts_plain_header(lines: list[bytes], position: int) -> bool:
    return [line[:4] for line in lines[position : position + 3]] == [b"--- ", b"+++ ", b"@@ -"]


def _read_file(lines: list[bytes], start: int) -> tuple[FileDiff, int]:
    """Return the file that begins at `start`, and the position after it."""
    position = start + 1
    while position < len(lines) and not lines[position].startswith((_GIT_HEADER, b"@@ -")):
        position += 1
    header = lines[start:position]
    hunks = []
    while position < len(lines) and lines[position].startswith(b"@@ -"):
        hunk, position = _read_hunk(lines, position)
        hunks.append(hunk)
    deleted = _name_after(b"+++ ", header) == _NO_FILE or _name_after(b"deleted file ", header) is not None
    return FileDiff(os.fsdecode(_path_in(header)), b"".join(header), hunks, deleted), position


def _read_hunk(lines: list[bytes], start: int) -> tuple[Hunk, int]:
    """Return the hunk that begins at `start`, and the position after it."""
    # Only the line counts can tell a removed "-- comment" from the "--- " line of the next file.
    counts = _HUNK_HEADER.match(lines[start])
    old_left = int(counts[1] or 1) if counts else 0
    new_left = int(counts[2] or 1) if counts else 0
    added = []
    removed = []
    context = []
    position = start + 1
    while position < len(lines) and (old_left > 0 or new_left > 0):
        line = lines[position]
        text = line[1:].removesuffix(b"\n").decode(errors="replace")
        if line.startswith(b"+"):
            added.append(text)
            new_left -= 1
        elif line.startswith(b"-"):
            removed.append(text)
            old_left -= 1
        elif line.startswith((b" ", b"\n")):  # editors strip the space from an empty context line
            context.append(text)
            old_left -= 1
            new_left -= 1
        elif not line.startswith(b"\\"):  # as in "\ No newline at end of file"
            break
        position += 1
    while position < len(lines):
        if lines[position].startswith(b"@@ -") or _starts_file(lines, position):
            break
        position += 1
    return Hunk(b"".join(lines[start:position]), added, removed, context), position


def _path_in(header: list[bytes]) -> bytes:
    for prefix in (b"rename to ", b"copy to "):
        if name := _name_after(prefix, header):
            return name
    for prefix in (b"+++ ", b"--- "):
        name = _name_after(prefix, header)
        if name and name != _NO_FILE:
            return _without_first_folder(name)
    if not header[0].startswith(_GIT_HEADER):
        return b""
    # The file was not renamed, so this line holds the same name twice and its middle is the separator.
    names = header[0].removeprefix(_GIT_HEADER).rstrip(b"\r\n")
    return _without_first_folder(_unquote(names[len(names) // 2 + 1 :]))


def _name_after(prefix: bytes, header: list[bytes]) -> bytes | None:
    for line in header:
        if line.startswith(prefix):
            return _unquote(line.removeprefix(prefix).rstrip(b"\r\n"))
    return None


def _without_first_folder(name: bytes) -> bytes:
    """Drop the leading "a/" or "b/", as `git apply` does."""
    return name.split(b"/", 1)[-1]


def _unquote(name: bytes) -> bytes:
    """Undo git's C-style quoting. An unquoted name ends at a tab, which a timestamp may follow."""
    if quoted := _QUOTED.match(name):
        return _ESCAPE.sub(_unescape, quoted[1])
    return name.partition(b"\t")[0]


def _unescape(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    if len(code) == 3:
        return bytes([int(code, 8)])
    return _CONTROL_CHARACTERS.get(code, code)
