"""Helpers for wording messages and reports."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

_MOST_QUOTED = 160
_CONTEXT = 20
_MOST_CONTRASTED = 60
# These are control characters, line separators, overrides and isolates of direction, and unpaired surrogates.
_OBEYED = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

STYLE_CODE = re.compile(r"\x1b(?:\[([0-9;:]{0,60})m|\[0?K|\(B)")
"""A colour code, or the "erase to the end of the line" and "back to ASCII" that programs send along with one."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known word nearest to `word`, or that lists them all if none is near."""
    choices = sorted(known)
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), folded, n=1):
        return f'Did you mean "{folded[nearest[0]]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def listed(items: Sequence[str], most: int = 5, between: str = ", ") -> str:
    """Join the first `most` items and count the rest, as in "a, b and 3 more"."""
    text = between.join(items[:most])
    if len(items) > most:
        text += f"{between.removeprefix(',')}and {len(items) - most:,} more"
    return text


def printable(text: str) -> str:
    """Return the text as one line, spelling out the characters that a terminal or a browser would obey.

    All else stays as written, such as joiners, the marks of right-to-left text and emoji newer than Python.
    """
    return _OBEYED.sub(_spelt_out, text)


def _spelt_out(match: re.Match[str]) -> str:
    return " " if match[0].isspace() else ascii(match[0])[1:-1]


def uncoloured(text: str) -> str:
    """Drop the colour codes from a program's output."""
    return STYLE_CODE.sub("", text)


def printable_lines(text: str) -> str:
    """Escape control characters as `printable` does, but keep the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def last_line(text: str) -> str:
    """Return the last line of a text, which for a traceback is the error itself."""
    return text.strip().rpartition("\n")[2]


def some(number: int, noun: str) -> str:
    """Write a count with its noun, as in "1 task" or "1,200 tasks"."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def clipped(text: str, most: int = _MOST_QUOTED) -> str:
    """Drop colours, collapse white space, and cut the text to `most` characters with an ellipsis."""
    text = " ".join(uncoloured(text).split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def both_ends(text: str, most: int) -> str:
    """Shorten a text as `clipped` does, but in the middle, as a program may give the cause first or last."""
    text = clipped(text, len(text))
    half = most // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def contrasted(before: str, after: str) -> str:
    """Quote two long texts from just before the place where they first differ, as in "…a b" → "…a c"."""
    unlike = (place for place, (one, other) in enumerate(zip_longest(before, after)) if one != other)
    start = max(0, next(unlike, 0) - _CONTEXT)
    end = start + _MOST_CONTRASTED

    def excerpt(text: str) -> str:
        opening = "…" if start else ""
        closing = "…" if len(text) > end else ""
        return json.dumps(opening + text[start:end] + closing, ensure_ascii=False)

    return f"{excerpt(before)} → {excerpt(after)}"
