"""Reads a gold patch as people save it, undoing what editors, shells and web pages do to its text."""

import codecs
import re
from pathlib import Path

from harness.checkout.dates import is_inside
from harness.checkout.patch import FileDiff, parse_patch
from harness.config.task import Task
from harness.host import read_plain_file

_MAX_FILE_BYTES = 64 * 2**20
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_COUNTS = re.compile(rb"@@ -(\d{1,18})(?:,(\d{1,18}))? \+\d+(?:,(\d{1,18}))? @@")
_MOST_BLANKS_LOST = 100


def read_gold(task: Task, files: Path | None = None) -> bytes:
    """Return the task's gold patch in the form that git applies, or nothing if it has none.

    Line ends and trailing blanks are taken from the starting `files`, by default the task's own folder of them.
    A patch that git wrote is returned unchanged. This blocks.
    """
    patch = _as_utf8(task.gold_patch or b"")
    if not patch:
        return patch
    converted = b"\r\n" in patch and patch.count(b"\n") == patch.count(b"\r\n")
    if converted:
        patch = patch.replace(b"\r\n", b"\n").removesuffix(b"\r")
    if not patch.endswith(b"\n"):
        patch += b"\n"
    diffs = parse_patch(patch)
    length = sum(len(diff.header) + sum(len(hunk.raw) for hunk in diff.hunks) for diff in diffs)
    message = patch[: len(patch) - length]
    return message + b"".join(_mend_file(diff, files or task.files, converted) for diff in diffs)


def gold_paths(task: Task) -> set[str]:
    """Return the paths that the task's gold patch changes."""
    return {file.path for file in parse_patch(_as_utf8(task.gold_patch or b""))}


def _as_utf8(patch: bytes) -> bytes:
    if patch.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `>` writes UTF-16.
        return patch.decode("utf-16", errors="replace").encode()
    return patch.removeprefix(codecs.BOM_UTF8)


def _mend_file(diff: FileDiff, files: Path | None, converted: bool) -> bytes:
    if b"\nGIT binary patch\n" in diff.header and not diff.header.endswith(b"\n\n"):
        return diff.header + b"\n"  # Binary data ends with an empty line.
    content = None
    if files and is_inside(files, diff.path):
        content = read_plain_file(files / diff.path, _MAX_FILE_BYTES)
    original = _LINE.findall(content or b"")
    return diff.header + b"".join(_mend_hunk(hunk.raw, original, converted) for hunk in diff.hunks)


def _mend_hunk(hunk: bytes, original: list[bytes], converted: bool) -> bytes:
    """Give a hunk back the empty lines at its end, and the blanks and line ends that its lines have in the file."""
    lines: list[bytes] = _LINE.findall(hunk)
    header = lines.pop(0)
    counts = _COUNTS.match(header)
    if not counts:
        return hunk
    old_count, new_count = int(counts[2] or 1), int(counts[3] or 1)
    lost = old_count - sum(line[:1] in b" -\n" for line in lines)
    if 0 < lost <= _MOST_BLANKS_LOST and lost == new_count - sum(line[:1] in b" +\n" for line in lines):
        lines += [b" \n"] * lost
    old = [number for number, line in enumerate(lines) if line[:1] in b" -\n"][:old_count]
    found = _find([lines[number][1:] or b"\n" for number in old], original, int(counts[1]) - 1)
    for number, line in zip(old, found, strict=False):
        sign = b"-" if lines[number].startswith(b"-") else b" "
        lines[number] = sign + line.removesuffix(b"\n") + b"\n"
    if converted and found and found[0].endswith(b"\r\n"):
        for number, line in enumerate(lines):
            ends_the_file = b"".join(lines[number + 1 : number + 2]).startswith(b"\\")
            if line.startswith(b"+") and not line.endswith(b"\r\n") and not ends_the_file:
                lines[number] = line[:-1] + b"\r\n"
    return header + b"".join(lines)


def _find(wanted: list[bytes], original: list[bytes], near: int) -> list[bytes]:
    """Return the nearest lines of a file that differ from `wanted` only in trailing white space.

    Return none if the file has exactly the wanted lines, since git then finds them itself.
    """
    if b"".join(wanted) in b"".join(original):
        return []
    stripped, bare = [line.rstrip() for line in original], [line.rstrip() for line in wanted]
    starts = [start for start in range(len(original)) if stripped[start : start + len(bare)] == bare]
    if not starts:
        return []
    start = min(starts, key=lambda start: abs(start - near))
    return original[start : start + len(wanted)]
