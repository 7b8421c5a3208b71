"""Reduces English about code to terms, so that a task's words and a paraphrase of them can be compared.

A term is a word's stem, the first word of its group of synonyms, or the name of a kind of rule.
"""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from harness.analysis.mechanism.heuristics import LIKE_CODE


class Rule(NamedTuple):
    """A kind of rule that tasks often state. Each field is a list of phrases, with commas between them."""

    stated_by: str
    carried_by: str
    """Further phrases that may carry it in a brief. They are generous, because a false alarm misleads."""


RULES = {
    "UPPER_BOUND": Rule(
        "at most, never more, no more than, not more than, exceed, maximum, capped, or less, or fewer",
        "cap, clamp, min, max, limit, ceiling, bound, <=, <, up to, more than, larger, greater, smaller, "
        "lesser, longer, go above, never above, beyond, negative, or below, or under, top out, clip",
    ),
    "LOWER_BOUND": Rule(
        "at least, or more, never less, no less than, not less than, minimum, at or after, or above",
        ">=, <=, +, or higher, or greater, or over, or later, and up, and above, and over, at or, reach, "
        "meet, inclusive, include, threshold, exactly, half open, floor, max, min, upward",
    ),
    "ANY_CASE": Rule(
        "any case, letter case, case insensitive, ignore case, regardless of case, either case",
        "case, insensitive, casefold, upper, lower, uppercase, lowercase, capital, capitalisation, "
        "capitalization, ignorecase",
    ),
    "TIES": Rule(
        "tie, tiebreak, of those, among equals", "equal, same, then, secondary, stable, fifo, among"
    ),
    "ALPHABETICAL": Rule(
        "alphabetical, lexicographic",
        "alphabet, lexical, ascending, asc, a z, by name, smallest, sorted, min",
    ),
    "SAME_ORDER": Rule(
        "keep the order, keep their order, keep its order, same order, original order, preserve the order, "
        "preserve order, not reorder",
        "order, reorder, stable, sequence, mutate, in place, copy",
    ),
    "UNCHANGED": Rule(
        "unchanged, untouched, stays as, not change, not modify, mutate, never change, never modify, "
        "changes its argument, changes their argument",
        "modify, change, touch, alter, edit, alone, as is, as it is, intact, pure, immutable, mutation, copy, "
        "in place, side effect, read only, off limits, preserve, stay, remain",
    ),
    "ROUNDING": Rule(
        "round down, round up, rounded to, round half", "round, floor, ceil, ceiling, truncate, //"
    ),
    "ANY_DEPTH": Rule("any depth, recursive, every level", "depth, deep, recurse, recursion, level, nested"),
    "EMPTY": Rule(
        "empty, there are no, there is no, there are none", "no, none, nothing, zero, 0, blank, [ ]"
    ),
    "AT_ONCE": Rule(
        "at once, immediately",
        "propagate, straight, right away, bubble, instant, not retry, no retry, catch, caught, uncaught",
    ),
}

_SYNONYMS = """
raise throw reraise propagate bubble reject refuse
error exception failure fail
return give yield produce result output get -> →
remove drop strip delete discard cut trim evict lose
keep preserve retain stay remain leave fall fallback
text string str raw
dictionary dict mapping map object
list array
pair tuple
argument input parameter param arg
number integer int numeric digit
share fraction proportion ratio percentage percent
start begin prefix open leading
end finish terminate close trailing ending suffix
first earliest oldest fifo earlier
last final latest later
highest largest greatest biggest top max maximum descending most
lowest smallest min least ascending
lower lowercase lowercased downcase
upper uppercase
match fit equal
contain hold include have has with
read parse decode load interpret
write set put store
replace overwrite override win
join merge combine coalesce
wait sleep delay backoff pause
again retry repeat
unknown unrecognised unrecognized missing invalid other else otherwise unsupported
cycle circular loop
need dependency depend require prerequisite
hyphen dash
accent diacritic
newline feed lf \\n
underscore __ dunder
space whitespace
several multiple many
inside within
whole entire wholesale outright
"""

_STOP_WORDS = """
a about add after all also an and any anyone are as at be because been before being both but by can could did do
does each either every fix for from go goes had how i if in instead into is it its itself just like made make may me
more must my neither no none nor not now of off on one only onto or our out over own same shall should so some
still such take takes than that the their them then there these they this those though through to too under until up
us use very was we were what when whenever where whether which while who whose will without would you your function
class method py
"""

_TOKEN = re.compile(r"\\n|\w+|[<>]=|->|//|[<>≤≥→+\[\]]")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_ENDING = re.compile(r"(?<=...)(?:ically|ical|ation|ing|ed|ly|(?<!s)s)$")
_SPELLINGS = {"≤": "<=", "≥": ">=", "tied": "tie", "kept": "keep", "left": "leave", "written": "write"}
_NUMBERS = "zero one two three four five six seven eight nine ten"
_SPELLINGS |= {word: str(number) for number, word in enumerate(_NUMBERS.split()) if word != "one"}
_STEM_LENGTH = 7
_IDIOMS = re.compile(r"\b(?:[Ee]dge|[Cc]orner|[Tt]est|that|this|which|each|special)[- ]cases?\b")


@lru_cache(maxsize=100_000)
def _stem(token: str) -> str:
    word = token.lower()
    word = _ENDING.sub("", re.sub(r"(?<=..)ie[sd]$", "y", _SPELLINGS.get(word, word)))
    if len(word) > 3 and word.isalpha() and (word[-1] == "e" or word[-1] == word[-2]):
        word = word[:-1]
    return word[:_STEM_LENGTH] if word.isalpha() else word


def _stems(text: str) -> list[str]:
    return list(map(_stem, _TOKEN.findall(text)))


def _synonym_groups() -> dict[str, list[str]]:
    """Map the stem of each synonym to the first stem of each group that it is in."""
    groups = defaultdict(list)
    for line in _SYNONYMS.strip().splitlines():
        stems = _stems(line)
        for stem in stems:
            groups[stem].append(stems[0])
    return dict(groups)


_GROUPS = _synonym_groups()
_IGNORED = frozenset(_stems(_STOP_WORDS + "with have has"))


def _index(*fields: str) -> dict[str, list[tuple[str, str]]]:
    """Map the first stem of each of the rules' phrases to the whole phrase and its rule."""
    index = defaultdict(list)
    for name, rule in RULES.items():
        for phrase in ", ".join(getattr(rule, field) for field in fields).split(", "):
            stems = _stems(phrase)
            index[stems[0]].append((f" {' '.join(stems)} ", name))
    return dict(index)


_STATING = _index("stated_by")
_CARRYING = _index("stated_by", "carried_by")


def _parts(token: str) -> list[str]:
    """Return the stems of a word, or of the words within a name such as `max_delay`."""
    words = _PART.findall(token) if LIKE_CODE.search(token) else [token]
    return list(map(_stem, words))


@lru_cache(maxsize=100_000)
def _stated_terms(token: str) -> tuple[str, ...]:
    stems = [stem for stem in _parts(token) if stem not in _IGNORED and (stem[0].isdigit() or len(stem) > 1)]
    terms = tuple(_GROUPS[stem][0] if stem in _GROUPS else stem for stem in stems)
    return (*terms, f"`{token.lower()}") if LIKE_CODE.search(token) else terms


def _carried_terms(token: str) -> list[str]:
    groups = (group for stem in _parts(token) for group in _GROUPS.get(stem, ()))
    return [*_parts(token), *groups, f"`{token.lower()}"]


class _Chunk(NamedTuple):
    """What stands between two spaces. Chunks recur, so reading each only once keeps a large report quick."""

    stems: str
    stated: frozenset[str]
    carried: frozenset[str]


@lru_cache(maxsize=50_000)
def _read_chunk(chunk: str) -> _Chunk:
    tokens = _TOKEN.findall(chunk)
    return _Chunk(
        stems="".join(f"{_stem(token)} " for token in tokens),
        stated=frozenset[str]().union(*map(_stated_terms, tokens)),
        carried=frozenset[str]().union(*map(_carried_terms, tokens)),
    )


def is_weighty(term: str) -> bool:
    """Say whether a term is a rule or a name from code, either of which says more than a word does."""
    return term in RULES or term[0] == "`"


def terms_stated(clause: str) -> set[str]:
    """Return what a clause of a task says. The words that state a rule give way to the rule's name."""
    chunks = list(map(_read_chunk, clause.split()))
    phrases = _phrases_in(chunks, _STATING)
    if not phrases:
        return set[str]().union(*[chunk.stated for chunk in chunks])
    used = {stem for phrase, _ in phrases for stem in phrase.split()}
    others = [token for token in _TOKEN.findall(clause) if _stem(token) not in used]
    return {rule for _, rule in phrases}.union(*map(_stated_terms, others))


def terms_carried(passage: str) -> set[str]:
    """Return every term that a passage of a brief might be saying."""
    if "case" in passage:
        passage = _IDIOMS.sub("", passage)
    chunks = list(map(_read_chunk, passage.split()))
    rules = {rule for _, rule in _phrases_in(chunks, _CARRYING)}
    return rules.union(*[chunk.carried for chunk in chunks])


def _phrases_in(chunks: list[_Chunk], index: dict[str, list[tuple[str, str]]]) -> list[tuple[str, str]]:
    stems = " " + "".join([chunk.stems for chunk in chunks])
    starts = index.keys() & stems.split()
    return [found for start in starts for found in index[start] if found[0] in stems]
