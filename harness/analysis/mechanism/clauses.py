"""Guesses which clauses of a task reached no brief, by looking for their terms where the briefs treat them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from harness.analysis.mechanism.heuristics import words_in
from harness.analysis.mechanism.terms import RULES, is_weighty, terms_carried, terms_stated

_HEAVY = 3
"""The weight of a rule or a name, where a word has 1. A clause must miss at least this much to be dropped."""
_MOST_FOUND = 0.25
"""The largest share of a dropped clause's weight that the briefs may hold."""
_CLOSE_WORDING = 0.8
"""Briefs keep close to a task's wording if they have this share of its terms, apart from the clause in question."""

_LIST_MARK = r"[ \t]*(?:[-*+•]|\d+[.)])[ \t]"
_LIST_ITEM = re.compile(_LIST_MARK)
_BLOCK_BREAK = re.compile(rf"\n(?:[ \t\r]*\n|(?={_LIST_MARK}|[#|]))")
_NOT_PROSE = re.compile(r"```.*?```|<!--.*?-->|https?://\S+|(?<=\n\n)(?: {4}[^-*+\d\n][^\n]*\n?)+", re.S)
_CODE = re.compile(r"``[^`]+``|`[^`\n]+`")
_SENTENCE = re.compile(r"\S.*?(?:(?<!e\.g)(?<!i\.e)[.!?](?=\s)|\Z)", re.S)
_CLAUSE_BREAK = re.compile(r"(?:[,;:]\s+(?:(?:and|but|or)\s+)?|\s(?:and|but)\s+|\s[(—–]\s*|\)\s)")
_EXAMPLE = re.compile(r"\b(?:such as|for example|for instance|e\.g\.)", re.I)
_VALUE = re.compile(r"""(?<![\w.])\d+|`["']""")
_SUBJECT = re.compile(r"\b(?:\w++(?:\.(?:py|[jt]sx?|go|rs|java|rb)\b|\()|[a-z][a-z\d]*+_\w+)")
_FIRST_PERSON = re.compile(r"\b(?:I|[Ww]e|[Oo]ur|[Mm]y)\b")
_MODAL = re.compile(r"\b(?:must|should|shall|never|always|ought|ha(?:s|ve) to|needs? to)\b", re.I)
_ORDER = re.compile(
    r"\W*(?:please |also |then )?(?:add|allow|avoid|change|create|do|don't|ensure|fix|handle|implement|keep|"
    r"leave|let|make|move|raise|remove|rename|replace|return|support|treat|update|use|write)\b",
    re.I,
)


class Span(NamedTuple):
    """A stretch of a task's prompt."""

    start: int
    end: int


class _Clause(NamedTuple):
    span: Span
    terms: set[str]
    asks: bool
    """Whether it asks for something, rather than giving background."""


class Briefing(NamedTuple):
    """A message to an agent that was briefed to edit."""

    agent: str
    system: str
    text: str


@dataclass
class _Block:
    """A paragraph or a list item of a task."""

    text: str
    clauses: list[_Clause]
    subjects: set[str]
    """The files and functions that this list item alone names."""
    shared: set[str]
    """The terms that another clause could have brought into a brief. Finding one shows nothing."""

    @property
    def terms(self) -> list[str]:
        return [term for clause in self.clauses for term in clause.terms]


def dropped_spans(prompt: str, briefings: Sequence[Briefing]) -> list[Span]:
    """Return the stretches of `prompt` that no briefing seems to carry. Neighbouring clauses are joined."""
    task = prompt.strip()
    if not briefings or any(task in briefing.text or task in briefing.system for briefing in briefings):
        return []
    blocks = _blocks_of(prompt)
    briefs = _Briefs(_all_told(prompt, briefings), prompt, blocks)
    spans: list[Span] = []
    for block in blocks:
        follows_dropped = False
        for clause, dropped in zip(block.clauses, briefs.drops(block), strict=True):
            if dropped and follows_dropped:
                spans[-1] = Span(spans[-1].start, clause.span.end)
            elif dropped:
                spans.append(clause.span)
            follows_dropped = dropped
    return spans


class _Briefs:
    """All that the workers were told, as the terms of each passage and the task's subjects that it names."""

    def __init__(self, text: str, prompt: str, blocks: list[_Block]) -> None:
        self._text = text
        self._lack_the_task = _names_no_function(text, _subjects_of(prompt))
        subjects = [subject for block in blocks for subject in block.subjects]
        self._passages = [
            (terms_carried(passage), {subject for subject in subjects if subject in passage})
            for passage in _BLOCK_BREAK.split(text)
        ]
        self._asked = {
            term for block in blocks for clause in block.clauses if clause.asks for term in clause.terms
        }
        self._lacking = self._asked.difference(*(terms for terms, _ in self._passages))

    def drops(self, block: _Block) -> list[bool]:
        """Say of each clause of a block whether it seems dropped."""
        if block.text in self._text:
            return [False] * len(block.clauses)
        if _names_no_function(self._text, block.subjects):
            return [clause.asks for clause in block.clauses]
        carried: set[str] = set()
        for terms, named in self._passages:
            # A passage that treats only other items of the task's list does not carry this one's clauses.
            if not named or not block.subjects or named & block.subjects:
                carried |= terms
        return [
            (clause.asks or (self._lack_the_task and any(map(is_weighty, clause.terms))))
            and _is_missing(clause.terms, carried, block.shared)
            and not self._may_paraphrase(block, clause, carried)
            for clause in block.clauses
        ]

    def _may_paraphrase(self, block: _Block, clause: _Clause, carried: set[str]) -> bool:
        """Say whether a clause may be there in other words, though few of its terms are.

        Missing words, unlike a missing rule or name, mean little if the briefs reword the rest of the task too.
        """
        if any(map(is_weighty, clause.terms - carried)):
            return False
        if carried.isdisjoint(block.terms):
            return False
        return len(self._lacking - clause.terms) > (1 - _CLOSE_WORDING) * len(self._asked - clause.terms)


def _names_no_function(text: str, subjects: Set[str]) -> bool:
    """Say whether some of `subjects` are functions, and `text` has none of those, even as a bare word."""
    functions = [subject for subject in subjects if "." not in subject]
    if not functions or any(function in text for function in functions):
        return False
    return words_in(text).isdisjoint(function.removesuffix("(") for function in functions)


def _all_told(prompt: str, briefings: Sequence[Briefing]) -> str:
    """Join the briefs. A system prompt is usually about no task, so it counts only if it names this one's code."""
    systems = dict.fromkeys(briefing.system for briefing in briefings)
    texts = [system for system in systems if any(subject in prompt for subject in _subjects_of(system))]
    texts += dict.fromkeys(briefing.text for briefing in briefings)
    return "\n\n".join(texts)


@lru_cache(maxsize=256)
def _subjects_of(text: str) -> frozenset[str]:
    return frozenset(_SUBJECT.findall(text))


def _is_missing(terms: set[str], carried: set[str], shared: set[str]) -> bool:
    missing = _weight(terms - carried)
    if missing < _HEAVY:
        return False
    found = _weight((terms & carried) - shared)
    return found <= _MOST_FOUND * (found + missing)


def _weight(terms: set[str]) -> int:
    return sum(_HEAVY if is_weighty(term) else 1 for term in terms)


@lru_cache(maxsize=256)
def _blocks_of(prompt: str) -> list[_Block]:
    prose = _NOT_PROSE.sub(lambda found: " " * len(found[0]), prompt)
    # Punctuation within code ends no clause.
    masked = _CODE.sub(lambda found: "`" * len(found[0]), prose)
    breaks = list(_BLOCK_BREAK.finditer(masked))
    starts = [0, *(found.end() for found in breaks)]
    ends = [*(found.start() for found in breaks), len(masked)]

    blocks = []
    for start, end in zip(starts, ends, strict=True):
        mark = _LIST_ITEM.match(masked, start, end)
        clauses = list(_read_clauses(prose, masked, Span(mark.end() if mark else start, end), bool(mark)))
        subjects = set(_SUBJECT.findall(prose, start, end)) if mark else set()
        blocks.append(_Block(prompt[start:end].strip(), clauses, subjects, shared=set()))

    common_subjects = _repeated([subject for block in blocks for subject in block.subjects])
    for block in blocks:
        block.subjects -= common_subjects
    in_whole_task = _repeated([term for block in blocks for term in block.terms])
    general = {term for block in blocks if not block.subjects for term in block.terms}
    for block in blocks:
        shared = general | _repeated(block.terms) if block.subjects else in_whole_task
        block.shared = shared - RULES.keys()
    return blocks


def _repeated(items: list[str]) -> set[str]:
    return {item for item, count in Counter(items).items() if count > 1}


def _read_clauses(prose: str, masked: str, block: Span, in_list: bool) -> Iterator[_Clause]:
    """Yield each clause of a block.

    A list item asks, and so does a prompt's title. A paragraph asks from its first order or "must" onwards. A
    clause that states a rule asks wherever it stands, and a worked example, with two values or more, does not.
    """
    asking = in_list
    for sentence in _SENTENCE.finditer(masked, *block):
        words = sentence[0]
        is_title = sentence.start() == 0 and sentence.end() == block.end and "\n" not in words.strip()
        asking = asking or is_title or bool(_ORDER.match(words))
        is_story = not in_list and bool(_FIRST_PERSON.search(words)) and not _MODAL.search(words)
        for span in _clause_spans(masked, Span(*sentence.span())):
            text = prose[span.start : span.end]
            terms = terms_stated(text)
            asking = asking or bool(_MODAL.search(text))
            is_example = len(_VALUE.findall(text)) > 1
            asks = (asking and not is_example) or not terms.isdisjoint(RULES)
            yield _Clause(span, terms, asks=asks and not is_story)


def _clause_spans(masked: str, sentence: Span) -> Iterator[Span]:
    """Divide a sentence at its commas and conjunctions. An example may be left out of a brief, so it is skipped."""
    breaks = list(_CLAUSE_BREAK.finditer(masked, *sentence))
    starts = [sentence.start, *(found.end() for found in breaks)]
    ends = [*(found.start() for found in breaks), sentence.end]
    for start, end in zip(starts, ends, strict=True):
        example = _EXAMPLE.search(masked, start, end)
        words = masked[start : example.start() if example else end].rstrip(" \t\r\n.!?:")
        if words:
            yield Span(start, start + len(words))
