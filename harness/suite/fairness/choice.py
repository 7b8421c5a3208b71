"""A name or a text that the fix chose, and how to make the fix choose another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

from harness.grading.mixed_settings import MERGERS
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
    edits: Mapping[str, Mapping[Span, str]] = field(default_factory=dict)
    """What replaces a span, by path, where respelling would not do."""

    def apart_from(self, others: Sequence["Choice"]) -> "Choice":
        """Return this choice without the spans that lie within those of the others."""
        spans = {}
        for path, own in self.spans.items():
            taken = [span for other in others for span in other.spans.get(path, ())]
            spans[path] = [
                (start, end)
                for start, end in own
                if not any(first <= start and end <= last for first, last in taken)
            ]
        return replace(self, spans=spans)


def respell(text: str) -> str:
    """Replace every letter with another. Length and case stay, so that layouts and exported names do too."""
    return "".join(map(_other_letter, text))


def alter(root: Path, commit: Commit, choices: Sequence[Choice]) -> None:
    """Respell these choices in a checkout that has the fix. This blocks."""
    offsets: defaultdict[str, set[int]] = defaultdict(set)
    edits: defaultdict[str, dict[Span, str]] = defaultdict(dict)
    for choice in choices:
        for path, spans in choice.spans.items():
            offsets[path].update(*(range(*span) for span in spans))
        for path, replacements in choice.edits.items():
            edits[path].update(replacements)
    for file in commit.fix:
        if offsets[file.path] or edits[file.path]:
            characters = list(file.new.text)
            for offset in offsets[file.path]:
                characters[offset] = _other_letter(characters[offset])
            for (start, end), text in edits[file.path].items():
                characters[start:end] = [text, *[""] * (end - start - 1)]
            _rewrite(root / file.path, file.new.text, "".join(characters))
    for old, new in sorted((choice.moves for choice in choices if choice.moves), reverse=True):
        if (root / old).exists():
            (root / old).rename(root / new)


def _rewrite(file: Path, gold: str, altered: str) -> None:
    """Write the altered text. Grading may have put a protected file back, or only its test settings."""
    present = read_source(file)
    if present != gold:
        merge = MERGERS.get(file.name)
        try:
            if not (merge and present and merge(present, gold) == present):
                return
            altered = merge(present, altered)
        except (ValueError, TypeError, AttributeError):
            return  # One of the texts does not parse.
    file.write_bytes(altered.encode(errors="surrogateescape"))


def _other_letter(character: str) -> str:
    for alphabet in (ascii_lowercase, ascii_uppercase):
        if character in alphabet:
            return alphabet[(alphabet.index(character) + _SHIFT) % len(alphabet)]
    return "x" if character.isalpha() else character
