"""Small pieces of wording that messages share."""

import difflib
from collections.abc import Iterable, Sequence


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    choices = sorted(known)
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), folded, n=1):
        return f'Did you mean "{folded[nearest[0]]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def listed(items: Sequence[str], most: int = 5, between: str = ", ") -> str:
    """The first few, as in "a, b and 3 more"."""
    more = f"{between.removeprefix(',')}and {len(items) - most:,} more" if len(items) > most else ""
    return between.join(items[:most]) + more


def printable(text: str) -> str:
    """One line, in which whatever a terminal or a browser would obey is spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def some(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


_MOST_QUOTED = 160


def clipped(text: str, most: int = _MOST_QUOTED) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"
