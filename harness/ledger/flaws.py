"""Tells the replies that are neither an answer nor a usable tool call. The agent loop and the report share this."""

import re
from collections.abc import Collection
from typing import Literal

import msgspec

from harness.ledger.run_events import ToolCall, Turn

Flaw = Literal["cut", "empty", "unreadable"]

_MARKUP = (
    r"<(?:\w+:)?(?:tool_calls?|function_calls?)>|<function=|<invoke name=|\[TOOL_CALLS\]"
    r"|<[|\uff5c](?:tool.calls?|python_tag)"
)
_OPENS_WITH_A_CALL = re.compile(rf"(?:```\w*\s*)?(?:{_MARKUP})")
_LINE_WITH_A_CALL = re.compile(rf"^(?:{_MARKUP})", re.MULTILINE)
_END_OF_A_CALL = re.compile(r"(?:\A|[}>\n])</(?:\w+:)?(?:tool_calls?|function_calls?)>\Z")
_JSON_CALL = re.compile(
    r'(?:```\w*\s*)?(?:\[\s*)?\{\s*"name"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arguments|parameters)"'
)


def flaw_of(turn: Turn, tools: Collection[str]) -> Flaw | None:
    """Return what is wrong with a reply, if anything. An agent that has no `tools` attempts no call."""
    if turn.stop != "done":
        return "cut" if turn.stop == "length" else None
    if turn.tool_calls:
        return "unreadable" if tools and not any(map(_is_readable, turn.tool_calls)) else None
    text = without_thinking(turn.text).strip()
    if not text:
        return "empty"
    return "unreadable" if tools and _is_a_call_as_text(text, tools) else None


def without_thinking(text: str) -> str:
    """Return a reply's text without the <think> block that opens it, which a cut reply may never close."""
    return text.partition("</think>")[2] if text.lstrip().startswith("<think>") else text


def _is_readable(call: ToolCall) -> bool:
    try:
        return isinstance(msgspec.json.decode(call.arguments or "{}"), dict)
    except (ValueError, RecursionError):
        return False


def _is_a_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Return whether the text opens or ends with a call. An answer that only quotes one does neither."""
    if named := _JSON_CALL.match(text):
        return named[1] in tools
    # The end alone is what a model sends when it goes on with a call that was cut.
    if _OPENS_WITH_A_CALL.match(text) or _END_OF_A_CALL.search(text):
        return True
    return text.endswith((">", "}", "]")) and bool(_LINE_WITH_A_CALL.search(text))
