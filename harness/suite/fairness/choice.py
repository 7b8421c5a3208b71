"""A name or a text that the fix chose, and how to make the fix choose another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

from harness.suite.fairness.commit import Commit, read_source
from harness.suite.fairness.source import Span

_SHIFT = 11


@dataclass(frozen=True)
class Choice:
    """Something that another right fix might have spelt differently."""

    spelling: str
    heading: str
    """What it is and where, as a prompt says it."""
    spans: Mapping[str, Sequence[Span]]
    """Where the fix has it, by path."""
    likely: bool = True
    """Whether the tests seem to spell it out."""
    moves: tuple[str, str] | None = None
    """The path of a new file or folder, and another for it."""


def respell(text: str) -> str:
    """Replace every letter with another. Length and case stay, so that layouts and exported names do too."""
    return "".join(map(_other_letter, text))


def alter(root: Path, commit: Commit, choices: Sequence[Choice]) -> None:
    """Respell these choices in a checkout that has the fix. This blocks."""
    offsets: defaultdict[str, set[int]] = defaultdict(set)
    for choice in choices:
        for path, spans in choice.spans.items():
            offsets[path].update(*(range(*span) for span in spans))
    for file in commit.fix:
        # Grading may have put a protected file back.
        if offsets[file.path] and read_source(root / file.path) == file.new.text:
            characters = list(file.new.text)
            for offset in offsets[file.path]:
                characters[offset] = _other_letter(characters[offset])
            (root / file.path).write_bytes("".join(characters).encode(errors="surrogateescape"))
    for old, new in sorted((choice.moves for choice in choices if choice.moves), reverse=True):
        if (root / old).exists():
            (root / old).rename(root / new)


def _other_letter(character: str) -> str:
    for alphabet in (ascii_lowercase, ascii_uppercase):
        if character in alphabet:
            return alphabet[(alphabet.index(character) + _SHIFT) % len(alphabet)]
    return "x" if character.isalpha() else character
