"""Helpers for wording messages and reports."""

import difflib
from collections.abc import Iterable, Sequence

_MOST_QUOTED = 160


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the known word nearest to `word`, or lists them all if none is near."""
    choices = sorted(known)
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), folded, n=1):
        return f'Did you mean "{folded[nearest[0]]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def listed(items: Sequence[str], most: int = 5, between: str = ", ") -> str:
    """Joins the first `most` items and counts the rest, as in "a, b and 3 more"."""
    text = between.join(items[:most])
    if len(items) > most:
        text += f"{between.removeprefix(',')}and {len(items) - most:,} more"
    return text


def printable(text: str) -> str:
    """Returns the text as one line, with control characters escaped so that no terminal or browser obeys them."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character.isprintable():
        return character
    if character.isspace():
        return " "
    return ascii(character)[1:-1]


def printable_lines(text: str) -> str:
    """Escapes control characters as `printable` does, but keeps the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def some(number: int, noun: str) -> str:
    """Writes a count with its noun, as in "1 task" or "1,200 tasks"."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def clipped(text: str, most: int = _MOST_QUOTED) -> str:
    """Collapses white space, and cuts the text to `most` characters with an ellipsis if it is longer."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"
