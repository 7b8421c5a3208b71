"""Marks where two arms' versions of a long text, such as a prompt, differ."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from harness.analysis.comparison import Comparison
from harness.report.html.lost import Piece

_WORD_OR_SPACE = re.compile(r"\w+|\s+|.")
_SHORTEST = 60
_CONTEXT = 80
_FEWEST_SHARED = 6
"""Two texts may share fewer words and spaces in a row by chance."""
_MOST_WORDS = 3_000
"""Matching takes quadratic time, so in longer stretches all from the first difference to the last is marked."""


class TextDifference(NamedTuple):
    """One setting's text in the baseline and in the candidate."""

    setting: str
    baseline: list[Piece]
    candidate: list[Piece]


def text_differences(comparison: Comparison) -> list[TextDifference]:
    """Returns the settings that both arms have, and whose texts are too long to compare at a glance."""
    found = []
    for difference in comparison.differences:
        texts = [text for text in (difference.baseline, difference.candidate) if isinstance(text, str)]
        if len(texts) == 2 and any(len(text) > _SHORTEST and _is_prose(text) for text in texts):
            found.append(TextDifference(difference.setting, *marked(*texts)))
    return found


def _is_prose(text: str) -> bool:
    return re.fullmatch("[0-9a-f]+", text) is None  # A digest is not.


def marked(old: str, new: str) -> tuple[list[Piece], list[Piece]]:
    """Returns both texts with the words that differ marked, and long shared stretches shortened."""
    before = _WORD_OR_SPACE.findall(old)
    after = _WORD_OR_SPACE.findall(new)
    start = _alike(before, after)
    end = _alike(before[start:][::-1], after[start:][::-1])
    opening = Piece(_brief("".join(before[:start])), marked=False)
    closing = Piece(_brief("".join(before[len(before) - end :])), marked=False)
    before = before[start : len(before) - end]
    after = after[start : len(after) - end]

    if max(len(before), len(after)) > _MOST_WORDS:
        before = ["".join(before)]
        after = ["".join(after)]
    shared = [
        block
        for block in SequenceMatcher(None, before, after).get_matching_blocks()
        if block.size >= _FEWEST_SHARED
    ]
    in_old = _pieces(before, [(block.a, block.size) for block in shared])
    in_new = _pieces(after, [(block.b, block.size) for block in shared])
    return [opening, *in_old, closing], [opening, *in_new, closing]


def _pieces(words: list[str], shared: list[tuple[int, int]]) -> Iterator[Piece]:
    """Marks all but the shared stretches, each of which is given by its start and its length."""
    done = 0
    for start, size in shared:
        yield Piece("".join(words[done:start]), marked=True)
        done = start + size
        yield Piece(_brief("".join(words[start:done])), marked=False)
    yield Piece("".join(words[done:]), marked=True)


def _alike(first: list[str], second: list[str]) -> int:
    """Counts the words with which both lists begin."""
    unlike = (place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(unlike, min(len(first), len(second)))


def _brief(shared: str) -> str:
    return shared if len(shared) <= 3 * _CONTEXT else f"{shared[:_CONTEXT]} […] {shared[-_CONTEXT:]}"
