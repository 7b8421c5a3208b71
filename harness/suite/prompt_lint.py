"""Flags prompts that say too little or that give the fix away.

The flags are never stored, so editing a prompt clears them.
"""

import re

from harness.checkout.patch import FileDiff, parse_patch
from harness.checkout.saved_patch import read_gold
from harness.config.task import Task

THIN = "thin prompt"
REVEALING = "gives the fix away"
DOUBTFUL = "unchecked names"
MIN_WORDS = 6
MIN_QUOTED_CHARACTERS = 20

# These sentences open the lists that close a mined prompt.
NEEDED = "The tests rely on these new names and exact texts."
UNCHECKED = "The tests may rely on these new names and exact texts."

_REFERENCE = re.compile(
    r"\b(fix(e[sd])?|close[sd]?|resolve[sd]?|see|issue|pr)\b\W*(?=#|\d)|https?://\S+", re.I
)
# A lone character counts as a word in the scripts that put no spaces between words.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d]\w+")
# The list that closes a mined prompt names things, but explains nothing.
_LISTED_NAMES = re.compile(rf"\n\n(?:.*:\n\n?- `.*`(?:\n- `.*`)*|{NEEDED}|{UNCHECKED})(?=\n|$)")
# Neither does a remark on a commit's tests, documents or review, which runs to the end of its clause.
_HOUSEKEEPING = re.compile(
    r"\b(add|updat|fix|improv|adjust|address|appl|mov|remov|writ|more)\w* (\w+ ){0,2}"
    r"(tests?|docs|documentation|changelog|changes entry|typos?|lint\w*|review|feedback)\b"
    r"( (to|for|of|in|on|from|comments|cases?|entry)\b.*?)?(?=[.;,] |[.;]?$| and )",
    re.I | re.M,
)
_LOGIC = re.compile(r"[=<>(]")
_DECLARATION = re.compile(r"\s*(#|//|\*|>>>|(export |pub |async )*(def|class|function|func|fn)\b)")
_CODE_SPAN = re.compile(r"`([^`\n]{5,})`")
_EXPRESSION = re.compile(r"(?![\"']).*[=<>!?+*|&\\]")  # a name or a quoted text only says what is wanted
PROSE_FILE = re.compile(r"(\.(md|rst|txt|adoc)|(^|/)[A-Z]+)$")


def prompt_flags(task: Task) -> list[str]:
    """Return the flags that apply to the task's prompt."""
    text = _LISTED_NAMES.sub("", task.prompt)
    code_files = [file for file in parse_patch(read_gold(task)) if not PROSE_FILE.search(file.path)]
    flags = []
    if len(_WORD.findall(_REFERENCE.sub("", _HOUSEKEEPING.sub("", text)))) < MIN_WORDS:
        flags.append(THIN)
    if _quotes_fix(text, code_files):
        flags.append(REVEALING)
    if UNCHECKED in task.prompt:
        flags.append(DOUBTFUL)
    return flags


def _quotes_fix(text: str, files: list[FileDiff]) -> bool:
    """Return whether the text holds a whole new line of logic, or a new expression marked as code."""
    added = [_squeeze(line) for file in files for line in file.added if not _DECLARATION.match(line)]
    removed = [line for file in files for line in file.removed]
    context = [line for file in files for line in file.context]
    old_code = _squeeze("".join(removed + context))

    squeezed_text = _squeeze(text)
    logic = [line for line in added if len(line) >= MIN_QUOTED_CHARACTERS and _LOGIC.search(line)]
    quoted = [line for line in logic if line in squeezed_text]
    expressions = [_squeeze(span) for span in _CODE_SPAN.findall(text) if _EXPRESSION.match(span)]
    for expression in expressions:
        if any(expression in line for line in added):
            quoted.append(expression)
    return any(code not in old_code for code in quoted)


def _squeeze(text: str) -> str:
    """Drop white space and closing punctuation, so that code compares equal however it is formatted."""
    return "".join(text.split()).rstrip(";:{")
