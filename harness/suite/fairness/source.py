"""A file before and after a commit, with its code told apart from its strings and comments."""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, String

Span = tuple[int, int]

_OPENING_QUOTE = re.compile(r"""[A-Za-z$@]{0,2}("{3}|'{3}|["'`])""")
_LINE = re.compile(r"\S(?:.*\S)?")
_OPENS_PLACEHOLDER = ("{", "${", "#{")
_GO_IMPORTS = re.compile(r"^import\b[ \t]*(?:\([^()]*\)|.*)", re.MULTILINE)
_GO_STRUCT_TAG = re.compile(r'`(?:\w+:"[^"\n]*" *)+`')
_KEY_IN_TAG = re.compile(r'\w+:"([^",]+)')


@dataclass
class Literal:
    """A string, several that are joined into one, or a line of a long one."""

    text: str = ""
    """The content as it is written, with its escapes and placeholders but without quotes."""
    spans: list[Span] = field(default_factory=list)
    """Where the content lies, less the placeholders."""
    start: int = 0
    end: int = 0
    """These two are where the whole string lies, with its quotes."""
    is_docstring: bool = False


class Source:
    """One version of a file. A file in an unknown language is all code."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        self.is_python = path.endswith((".py", ".pyi"))
        self.literals: list[Literal] = []
        self._comments: list[Span] = []
        self._strings: list[Span] = []
        self._lex()
        self.literals = [line for literal in self.literals for line in self._lines_of(literal)]
        if path.endswith(".go"):
            self.literals = list(self._go_literals())

    @cached_property
    def code(self) -> str:
        """The text with blanks in place of strings and comments, so that offsets stay the same."""
        return blanked(self.text, self._comments + self._strings)

    @cached_property
    def uncommented(self) -> str:
        """The text with blanks in place of comments."""
        return blanked(self.text, self._comments)

    def _lex(self) -> None:
        lexer = find_lexer_class_for_filename(PurePosixPath(self.path).name)
        tokens = [token[1:] for token in lexer().get_tokens_unprocessed(self.text)] if lexer else []
        if "".join(value for _, value in tokens) != self.text:
            return
        literal = None
        depth = 0
        end = 0
        for kind, value in tokens:
            start, end = end, end + len(value)
            is_string = kind in String
            if is_string:
                self._strings.append((start, end))
            elif kind in Comment and kind not in Comment.Preproc:
                self._comments.append((start, end))
            if literal and not (is_string or depth):
                self._add(literal)
                literal = None
            if is_string:
                literal = literal or Literal(start=start, is_docstring=kind in String.Doc)
                literal.end = end
                if kind in String.Interpol:
                    depth += (value in _OPENS_PLACEHOLDER) - (depth > 0 and value.endswith("}"))
                elif not depth:
                    _extend(literal.spans, start, end)
        if literal:
            self._add(literal)

    def _add(self, literal: Literal) -> None:
        """Take the quotes off a string, and join it to the one before if the language does."""
        first, last = literal.start, literal.end
        if quote := _OPENING_QUOTE.match(self.text, first, last):
            first, last = quote.end(), last - len(quote[1])
        literal.text = self.text[first:last]
        literal.spans = _clipped(literal.spans, first, last)
        previous = self.literals[-1] if self.literals else None
        gap = self.text[previous.end : literal.start].strip() if previous else None
        if previous and not previous.is_docstring and (gap == "+" or (self.is_python and gap in ("", "\\"))):
            previous.text += literal.text
            previous.spans += literal.spans
            previous.end = literal.end
        else:
            self.literals.append(literal)

    def _go_literals(self) -> Iterator[Literal]:
        """Yield the strings that a Go author chooses: no imported path, and of a struct's tag only its keys."""
        imports = [found.span() for found in _GO_IMPORTS.finditer(self.code)]
        for literal in self.literals:
            if _GO_STRUCT_TAG.fullmatch(self.text, literal.start, literal.end):
                for key in _KEY_IN_TAG.finditer(self.text, literal.start, literal.end):
                    yield replace(literal, text=key[1], spans=[key.span(1)])
            elif not any(start < literal.start < end for start, end in imports):
                yield literal

    def _lines_of(self, literal: Literal) -> Iterator[Literal]:
        """Split a string of several lines, since a test may need one line of a whole template."""
        if "\n" not in literal.text:
            yield literal
            return
        if not literal.spans:
            return
        for line in _LINE.finditer(self.text, literal.spans[0][0], literal.spans[-1][1]):
            yield replace(literal, text=line[0], spans=_clipped(literal.spans, *line.span()))


@dataclass(frozen=True)
class ChangedFile:
    """A file that a commit adds or changes."""

    old: Source
    new: Source
    added: list[Span]
    """Where the added lines lie in the new version."""
    is_new: bool

    @property
    def path(self) -> str:
        return self.new.path

    def is_added(self, start: int, end: int) -> bool:
        """Return whether any part of a span lies in an added line."""
        return any(first < end and start < last for first, last in self.added)

    def find_added(self, pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
        """Search the added lines of a form of the new version, such as its code."""
        for start, end in self.added:
            yield from pattern.finditer(text, start, end)

    def added_literals(self) -> list[Literal]:
        return [each for each in self.new.literals if any(self.is_added(*span) for span in each.spans)]


def line_spans(text: str, numbers: set[int]) -> list[Span]:
    """Return the spans of these lines, which count from 1. Lines that follow each other make one span."""
    spans: list[Span] = []
    for number, line in enumerate(re.finditer(r"[^\n]*\n?", text), 1):
        if number in numbers:
            _extend(spans, *line.span())
    return spans


def blanked(text: str, spans: list[Span]) -> str:
    characters = list(text)
    for start, end in spans:
        characters[start:end] = re.sub(r"[^\n]", " ", text[start:end])
    return "".join(characters)


def whole_word(word: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")


def _clipped(spans: list[Span], first: int, last: int) -> list[Span]:
    """Return the parts of sorted spans that lie between two offsets."""
    near = spans[max(0, bisect(spans, (first, 0)) - 1) : bisect(spans, (last, 0))]
    return [(max(start, first), min(end, last)) for start, end in near if end > first]


def _extend(spans: list[Span], start: int, end: int) -> None:
    if spans and spans[-1][1] == start:
        start = spans.pop()[0]
    spans.append((start, end))
