"""Finds the texts that the fix adds and that its tests could be matching."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from harness.suite.fairness.choice import Choice
from harness.suite.fairness.commit import Commit
from harness.suite.fairness.source import ChangedFile, Literal, Span, whole_word

TEXTS = "Texts"

# Escapes and placeholders are matched first, so that their letters are not taken for words.
_WORD = re.compile(
    r"\\(?:[ux][0-9a-fA-F]+|N\{.*?\}|.)|%(?:\(\w+\))?[-#.\d]*\w|\$?\{[^{} ]*\}|\$\w+|([^\W\d_]+)"
)
_SPACED_WORDS = re.compile(r"[^\W\d_][\d_\W]{0,20} [\d_\W]{0,20}[^\W\d_]|[\u3040-\u9fff]{2}")
_SENTENCE = re.compile(r"\W*[A-Z][a-z]*[:,]? ")
_BEFORE_MESSAGE = re.compile(r"raise|throw|Error|Exception|warn|log|print|echo|fail|message|msg|help", re.I)
# The language fixes these strings, and the fix did not choose them.
_BEFORE_FIXED = re.compile(r"(\b(from|import|require\(|import\(|encoding=|[de]n?e?code\()|typeof .*=)\s*$")
_PLAIN_PHRASE = re.compile(r"(?<![\w,'])[^\W\d_][\w,']*(?: [\w,']+){2,}")


def text_choices(commit: Commit) -> Iterator[Choice]:
    old = Counter(literal.text for file in commit.fix for literal in file.old.literals)
    new = Counter(literal.text for file in commit.fix for literal in file.new.literals)
    # Where a text is edited, the tests may know the words that it had, and need none of the new ones.
    kept_words = {word for text in old - new for word in _words(text)}
    tests = _TestStrings(commit)
    spans: defaultdict[str, defaultdict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    likely = set()
    for file in commit.fix:
        for literal in file.added_literals():
            text = literal.text
            if new[text] <= old[text] or not _words(text):
                continue
            if _SPACED_WORDS.search(text):
                quoted = tests.share_a_phrase_with(text) or tests.mention(file, literal)
                if not (quoted or _is_message(file, literal)):
                    continue
                quoted = quoted or tests.quote_a_word_of(text)
                spans[text][file.path] += _word_spans(file, literal, kept_words)
            elif quoted := _is_new_term(file, literal, old) and tests.mention(file, literal):
                spans[text][file.path] += _word_spans(file, literal, set())
            if quoted and not literal.is_docstring:
                likely.add(text)
    for text, places in spans.items():
        yield Choice(text, TEXTS, places, likely=text in likely)
    yield from _unquoted_choices(commit)


class _TestStrings:
    """What the new lines of the tests spell out."""

    def __init__(self, commit: Commit) -> None:
        self._lines = commit.test_lines
        self._strings = commit.test_strings
        self._pairs = {pair for text in commit.test_strings for pair in pairwise(_words(text))}

    def share_a_phrase_with(self, text: str) -> bool:
        return not self._pairs.isdisjoint(pairwise(_words(text)))

    def quote_a_word_of(self, text: str) -> bool:
        return not self._strings.isdisjoint(_words(text))

    def mention(self, file: ChangedFile, literal: Literal) -> bool:
        """Return whether the tests have each part of a string that lies between its placeholders."""
        parts = [file.new.text[start:end] for start, end in literal.spans]
        if parts == [literal.text]:
            return bool(whole_word(literal.text).search(self._lines))
        return all(part in self._lines for part in parts)


def _is_message(file: ChangedFile, literal: Literal) -> bool:
    """Return whether a string is meant for people. Rewording one that is meant for a program breaks the fix."""
    before = file.new.code[max(0, literal.start - 200) : literal.start].rstrip().rpartition("\n")[2]
    return not literal.is_docstring and bool(_SENTENCE.match(literal.text) or _BEFORE_MESSAGE.search(before))


def _is_new_term(file: ChangedFile, literal: Literal, old: Counter[str]) -> bool:
    """Return whether a string of one word, such as a key, a flag or a code, is of the fix's own making."""
    if _BEFORE_FIXED.search(file.new.code[max(0, literal.start - 80) : literal.start].rpartition("\n")[2]):
        return False
    is_key = file.new.text.startswith(": ", literal.end)
    return len(literal.text) > 1 and (is_key or not old[literal.text])


def _word_spans(file: ChangedFile, literal: Literal, kept_words: set[str]) -> list[Span]:
    """Return where a string's words lie, less the kept ones unless it has no others."""
    words = [word for span in literal.spans for word in _WORD.finditer(file.new.text, *span) if word[1]]
    return [word.span() for word in words if word[1] not in kept_words] or [word.span() for word in words]


def _unquoted_choices(commit: Commit) -> Iterator[Choice]:
    """Yield the tests' phrases that the fix adds outside any string, as in a template or in JSX."""
    phrases = {phrase for text in commit.test_strings for phrase in _PLAIN_PHRASE.findall(text)}
    files = [file for file in commit.fix if not file.new.is_python]
    for phrase in sorted(phrases):
        pattern = re.compile(re.escape(phrase))
        spans = {
            file.path: [match.span() for match in file.find_added(pattern, file.new.code)]
            for file in files
            if phrase not in file.old.text
        }
        if any(spans.values()):
            yield Choice(phrase, TEXTS, spans)


def _words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if word]
