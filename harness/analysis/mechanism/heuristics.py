"""Guesses from words and file names. The report labels whatever depends on them as a heuristic."""

import keyword
import re
from functools import lru_cache

HEURISTICS = {
    "identifiers": (
        "A task's identifiers are the names that it puts in backticks or writes like code. A brief has one "
        "if it holds that very word, so a paraphrase counts as a loss."
    ),
    "claimed_success": (
        "A run claims success if the last answer of an agent whose work was kept says, in English, that the "
        "work is done or that checks pass, and admits no failure."
    ),
    "dropped_clauses": (
        "A clause of the task seems dropped if the briefs that treat its subject have few of its words, or of "
        "their usual synonyms, in English."
    ),
    "tests_written": "Tests written are the files of the patch that are named, or kept, as tests usually are.",
}

_WORD = re.compile(r"\b[^\W\d]\w+")
_FENCED = re.compile(r"```.*?```", re.S)
_QUOTED = re.compile(r"`([^`\n]+)`")
_LINK = re.compile(r"\bhttps?://\S+")
LIKE_CODE = re.compile(r"[^\W_]_+[^\W_]|[a-z][A-Z]")
_FILE_OR_CALL = re.compile(r"\b([^\W\d]\w+)(?:\(\)|\.(?:py|[jt]sx?|go|rs|java|rb|toml|json|ya?ml)\b)")
_EXTENSION = re.compile(r"\.(?:py|[jt]sx?|go|rs|java|rb|toml|json|ya?ml|md|txt)\b")

_SUCCESS = re.compile(
    r"\b(?:done|completed?|finished|fixed|implemented|resolved|success(?:ful(?:ly)?)?|pass(?:e[sd]|ing)?)\b"
    r"|\b(?:is|are) green\b"
)
_FAILURE = re.compile(
    r"\b(?:(?:tests?|checks?|it|i|they|still|\d*[1-9]\d*) (?:(?:is|are|still) )*fail|^failed|"
    r"could ?n[o']t(?! find)|"
    r"can ?not (?:finish|complete|fix|get)|unable to|gave up|incomplete|unfinished)"
    r"|(?:\bnot|n't) (?:yet |fully |all |been )*(?:done|complete|finish|fix|implement|resolve|pass|succe|able)",
    re.M,
)
_NOTHING_LEFT = re.compile(r"\b(?:not done|unfinished|incomplete)\W+(?:nothing|none)\b")
_TEST_PATH = re.compile(
    r"(?:^|/)(?:(?:tests?|__tests__|spec)/(?!(?:.*/)?(?:__init__|conftest)\.py$)|test_[^/]*$|tests?\.\w+$)"
    r"|(?:[._](?:test|spec)|[a-z]Tests?)\.\w+$"
)


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text))


@lru_cache(maxsize=256)
def identifiers_in(prompt: str) -> frozenset[str]:
    """Return the names of code that a task's prompt mentions.

    A fenced block is usually a log or an example, so only its names that look like code are counted.
    """
    prompt = _LINK.sub("", prompt)
    quoted = _EXTENSION.sub("", " ".join(_QUOTED.findall(_FENCED.sub("", prompt))))
    names = words_in(quoted) | set(_FILE_OR_CALL.findall(prompt))
    names.update(filter(LIKE_CODE.search, words_in(prompt)))
    return frozenset(name for name in names if not keyword.iskeyword(name))


def claims_success(answer: str) -> bool:
    answer = answer.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    answer = _NOTHING_LEFT.sub("", answer)
    return bool(_SUCCESS.search(answer)) and not _FAILURE.search(answer)


def is_test(path: str) -> bool:
    return bool(_TEST_PATH.search(path))
