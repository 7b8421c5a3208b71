"""Signs that a prompt will not measure what it should. They are read afresh, so editing the prompt clears them."""

import re

from harness.config.task import Task

THIN, REVEALING = "thin prompt", "gives the fix away"
MIN_WORDS = 6
MIN_QUOTED_CHARACTERS = 20

_REFERENCE = re.compile(
    r"\b(fix(e[sd])?|close[sd]?|resolve[sd]?|see|issue|pr)\b\W*(?=#|\d)|https?://\S+", re.I
)
# A lone character counts as a word in the scripts that put no spaces between words.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d]\w+")
# The list that closes a mined prompt names things, but explains nothing.
_LISTED_NAMES = re.compile(r"\n\n.*:\n(\n- `.*`)+\s*$")
_LOGIC = re.compile(r"[=<>(]")
_DECLARATION = re.compile(r"\s*(#|//|\*|>>>|(export |pub |async )*(def|class|function|func|fn)\b)")
_CODE_SPAN = re.compile(r"`([^`\n]{5,})`")
_EXPRESSION = re.compile(r"(?![\"']).*[=<>!?+*|&\\]")  # a name or a quoted text only says what is wanted
_PROSE_FILE = re.compile(rb"^diff --git .*(\.(md|rst|txt|adoc)|/[A-Z]+)\n(?:(?!diff --git ).*\n)*", re.M)


def prompt_flags(task: Task) -> list[str]:
    told = _LISTED_NAMES.sub("", task.prompt)
    flags = [THIN] if len(_WORD.findall(_REFERENCE.sub("", told))) < MIN_WORDS else []
    return [*flags, REVEALING] if _quotes(told, _PROSE_FILE.sub(b"", task.gold_patch or b"")) else flags


def _quotes(text: str, patch: bytes) -> bool:
    """Whether the text holds a whole new line of logic, or marks as code an expression that is new."""
    added = [_squeeze(line) for line in changed_lines(patch, "+") if not _DECLARATION.match(line)]
    old = _squeeze("".join(changed_lines(patch, "-") + changed_lines(patch, " ")))
    lines = [line for line in added if len(line) >= MIN_QUOTED_CHARACTERS and _LOGIC.search(line)]
    spans = [_squeeze(span) for span in _CODE_SPAN.findall(text) if _EXPRESSION.match(span)]
    squeezed = _squeeze(text)
    quoted = [line for line in lines if line in squeezed] + [
        s for s in spans if any(s in line for line in added)
    ]
    return any(code not in old for code in quoted)


def changed_lines(patch: bytes, sign: str) -> list[str]:
    """The lines that a patch adds ("+"), removes ("-") or shows unchanged (" ")."""
    lines = patch.decode(errors="replace").split("\n")
    return [line[1:] for line in lines if line.startswith(sign) and not line.startswith(("+++ ", "--- "))]


def _squeeze(text: str) -> str:
    return "".join(text.split()).rstrip(";:{")
