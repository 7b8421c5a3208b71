"""Finds and replaces text copied from a view, where CRLF is a plain newline and a raw byte is an escape."""

import difflib
import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from harness.agents.builtin.file_view import RAW_BYTE, escaped

Span = tuple[int, int]

_NEWLINE_OR_ESCAPE = re.compile(r"(\n|\\x[89a-f][0-9a-f])")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"\w+")
_LINE_NUMBER = re.compile(r"^\d+\t")
# These keep the search for the nearest match quick in a large file.
_MOST_COMPARED_LINES = 100
_MOST_COMPARED_CHARACTERS = 200


def occurrences(old: str, text: str) -> Iterator[Span]:
    """Yield each place at which `old` occurs, overlapping ones too: two equal lines occur twice in three."""
    pattern = "".join(map(_pattern_of, _NEWLINE_OR_ESCAPE.split(old)))
    if old.startswith("\n"):
        pattern = rf"(?!(?<=\r)\n){pattern}"  # A CRLF is one match, and not two.
    compiled = re.compile(pattern)
    found = compiled.search(text) if old else None
    while found:
        yield found.span()
        found = compiled.search(text, found.start() + 1)


def _pattern_of(piece: str) -> str:
    if piece == "\n":
        return r"\r?\n"
    if _NEWLINE_OR_ESCAPE.fullmatch(piece):
        return f"(?:{re.escape(piece)}|{chr(0xDC00 + int(piece[2:], 16))})"
    return re.escape(piece)


def replacement(new: str, text: str, span: Span) -> str:
    """Return `new` as the file should hold it in place of `span`, with the file's line ends and raw bytes."""
    start, end = span
    region = text[start:end]
    kept: dict[str, str] = {escaped(line).replace("\r\n", "\n"): line for line in _LINE.findall(region)}
    stored_as = {escaped(byte): byte for byte in RAW_BYTE.findall(region)}
    newline = text.find("\n", start)
    if newline < 0:
        newline = text.rfind("\n")
    if newline > 0 and text[newline - 1] == "\r":
        stored_as["\n"] = "\r\n"

    def as_stored(line: str) -> str:
        if line in kept:
            return kept[line]
        if "\n" in stored_as:
            line = line.replace("\r\n", "\n")
        return _NEWLINE_OR_ESCAPE.sub(lambda found: stored_as.get(found[0], found[0]), line)

    return "".join(map(as_stored, _LINE.findall(new)))


def nearest(old: str, text: str) -> Span | None:
    """Return the lines of `text` that are most like `old`, or None if none is like it."""
    lines = _LINE.findall(text)
    places: defaultdict[str, list[int]] = defaultdict(list)
    for index, line in enumerate(lines):
        places[_gist(line)].append(index)
    wanted = [_gist(_LINE_NUMBER.sub("", line)) for line in _LINE.findall(old)]
    votes: Counter[int] = Counter()
    for offset, gist in enumerate(wanted[:_MOST_COMPARED_LINES]):
        if gist and gist in places:
            for index in places[gist][:_MOST_COMPARED_LINES]:
                votes[index - offset] += max(len(gist) // len(places[gist]), 1)
    if votes:
        [(first, _)] = votes.most_common(1)
    else:
        longest = max(wanted, key=len, default="")
        words = set(_WORD.findall(longest))
        likely = heapq.nlargest(
            _MOST_COMPARED_LINES, places, key=lambda gist: len(words.intersection(_WORD.findall(gist)))
        )
        close = difflib.get_close_matches(longest, likely, n=1, cutoff=0.5)
        if not (longest and close):
            return None
        first = places[close[0]][0] - wanted.index(longest)
    starts = [0, *accumulate(map(len, lines))]
    return starts[max(first, 0)], starts[min(first + len(wanted), len(lines))]


def _gist(line: str) -> str:
    return " ".join(escaped(line[:_MOST_COMPARED_CHARACTERS]).split())
