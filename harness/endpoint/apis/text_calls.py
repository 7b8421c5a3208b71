"""Finding the tool calls in a reply's text, apart from its thinking and from JSON that it only shows."""

import json
import re
from dataclasses import dataclass

from harness.endpoint.apis.base import arguments_text
from harness.endpoint.sse import read_json
from harness.ledger.run_events import ToolCall

OPEN = "<tool_call>"
CLOSE = "</tool_call>"
MAX_MARKS = 1000
"""A reply with more tags and calls than this is a model that repeats itself, and nothing in it is run."""

_CALL_START = r'\{\s*"name"\s*:\s*"[\w.-]+"\s*,\s*"arguments"'
_THINKING_END = r"</think>|</thinking>|</seed:think>|\[/THINK\]"
_MARK = re.compile(
    r"(?P<quoted>(?<!`)`(?:</?\w+>|\[/?THINK\])`(?!`))"
    r"|(?P<thinking>^[ \t]*+(?:<think>|<thinking>|<seed:think>|\[THINK\]))"
    rf"|(?P<thought>{_THINKING_END})"
    rf"|(?P<tagged>{OPEN}\s*+(?:```\w*+\s*+)?)"
    rf"|(?P<untagged>(?P<fence>```\w*+\s*+)?(?={_CALL_START}))",
    re.MULTILINE,
)
_NEXT_IN_TAG = re.compile(rf"[\s,]*+(?={_CALL_START})")
_CALL_END = re.compile(rf"\s*+(?:```)?\s*+(?:{CLOSE})?")
_ONLY_A_CALL = re.compile(rf"\s*(?:```(?:json)?\s*)?({_CALL_START}.*?)(?:```)?", re.DOTALL)
_NAME = re.compile(r'"name"\s*:\s*"([\w.-]{1,64})"')
_TOKEN = re.compile(rf'"(?:[^"\\]|\\.)*+"|{CLOSE}|{OPEN}|"', re.DOTALL)
_SHOWS = re.compile(
    r"\b(example|e\.g|for instance|such as|looks? like|format|would|could|not|never|don't"
    r"|(I|we) (have |had )?(ran|run|used|called|made|sent)|was|were|contains|holds)\b",
    re.IGNORECASE,
)
_ANNOUNCES = re.compile(r"\b(let me|let's|I'll|I will|I need to|I am going to|I'm going to)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """A reply's text, taken apart."""

    thinking: str
    answer: str
    calls: list[ToolCall]


@dataclass(frozen=True)
class _Written:
    """A call as it stands in the text, from its tag or fence to its end."""

    start: int
    end: int
    json: str
    tagged: bool
    fenced: bool = False


def read_reply(text: str, *, may_end_in_thinking: bool) -> Reading:
    """Split a reply into thinking, answer and calls.

    A chat template may write the opening tag itself. All before a lone closing tag is therefore thinking, and
    so may be all of a cut reply that has no tag, which `may_end_in_thinking` says.
    """
    thoughts, written = _scan(text)
    answer = "".join(text[start:end] for start, end in _gaps(thoughts, len(text)))
    thinking = "\n".join(text[start:end] for start, end in thoughts)
    tagged = [call for call in written if call.tagged]
    since = thoughts[-1][1] if thoughts else 0
    chosen = tagged or _meant(text, [call for call in written if call.start >= since], since)
    if chosen and may_end_in_thinking and not thoughts and text[: chosen[0].start].strip():
        return Reading("", text, [])
    calls = [_call(call.json) for call in chosen] if written else _only_a_call(answer)
    return Reading(thinking, answer.strip() if thoughts else answer, calls)


def _gaps(spans: list[tuple[int, int]], length: int) -> list[tuple[int, int]]:
    """Return the spans before, between and after these, in a text of this length."""
    edges = [0, *(edge for span in spans for edge in span), length]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _scan(text: str) -> tuple[list[tuple[int, int]], list[_Written]]:
    """Return the spans of thinking, and the calls outside them. A tag inside a valid call is only its text."""
    thoughts: list[tuple[int, int]] = []
    written: list[_Written] = []
    opened: int | None = None
    position = 0
    for _ in range(MAX_MARKS):
        mark = _MARK.search(text, position)
        if mark is None:
            break
        position = max(mark.end(), mark.start() + 1)
        if mark["thinking"] and opened is None:
            opened = mark.start()
        elif mark["thought"]:
            thoughts = [(0, position)] if opened is None else [*thoughts, (opened, position)]
            written = [call for call in written if call.start < thoughts[-1][0]]
            opened = None
        elif mark["tagged"] or mark["untagged"] is not None:
            found = _calls_at(text, mark, past_thinking=bool(thoughts) and opened is None)
            written += found
            position = found[-1].end if found else position
    else:
        return [], []
    if opened is not None:
        return [*thoughts, (opened, len(text))], [call for call in written if call.start < opened]
    return thoughts, written


def _calls_at(text: str, mark: re.Match[str], past_thinking: bool) -> list[_Written]:
    """Return the calls that follow a mark. A malformed one counts only if it has a tag."""
    tagged = bool(mark["tagged"])
    found = []
    start: int | None = mark.end()
    while start is not None and (end := _end_of_json(text, start)):
        found.append(_Written(mark.start(), end, text[start:end], tagged, bool(mark["fence"])))
        following = _NEXT_IN_TAG.match(text, end)
        start = following.end() if following else None
    if found or not tagged:
        return found
    end = _end_of_call(text, mark.end())
    # A draft that breaks off must not hide the end of the thinking.
    if not past_thinking and (thought := re.compile(_THINKING_END).search(text, mark.end(), end)):
        end = thought.start()
    return [_Written(mark.start(), end, text[mark.end() : end].strip(), tagged)]


def _end_of_json(text: str, start: int) -> int | None:
    try:
        return json.JSONDecoder().raw_decode(text, start)[1] if text.startswith("{", start) else None
    except (ValueError, RecursionError):
        return None


def _meant(text: str, untagged: list[_Written], since: int) -> list[_Written]:
    """Return the calls without tags that the model means to make, in the answer that starts at `since`.

    Such a call opens the answer, or is fenced and either ends the answer or is announced.
    """
    runs: list[tuple[str, list[_Written]]] = []  # Each is some prose, and the calls that directly follow it.
    for call in untagged:
        prose = text[since : call.start].strip()
        if prose or not runs:
            runs.append((prose, []))
        runs[-1][1].append(call)
        closing = _CALL_END.match(text, call.end)
        since = closing.end() if closing else call.end
    meant: list[_Written] = []
    for prose, calls in runs:
        sentence = re.split(r"(?<!e\.g)[.!?]\s|\n", prose[-300:])[-1]
        announced = _ANNOUNCES.search(sentence)
        is_shown = _SHOWS.search(sentence, announced.end() if announced else 0)
        is_last = calls is runs[-1][1] and not text[since:].strip()
        if not prose or (calls[0].fenced and not is_shown and (announced or is_last)):
            meant += calls
    return meant


def calls_as_first_read(text: str) -> list[ToolCall]:
    """Return the calls as `text_reader = 1` finds them, which knows thinking only by both of its tags."""
    if OPEN not in text:
        return _only_a_call(text)
    after_thinking = text.find("</think>") + 1 if text.startswith("<think>") else 0
    calls = []
    tag = text.find(OPEN, after_thinking)
    while tag >= 0:
        start = tag + len(OPEN)
        end = _end_of_call(text, start)
        calls.append(_call(text[start:end].strip()))
        tag = text.find(OPEN, end)
    return calls


def _only_a_call(text: str) -> list[ToolCall]:
    """Return the call, valid or not, that is the whole of `text`. Small models drop the tags."""
    untagged = _ONLY_A_CALL.fullmatch(text.strip())
    return [_call(untagged[1].removesuffix(CLOSE).strip())] if untagged else []


def _end_of_call(text: str, start: int) -> int:
    """Return the position of the next tag outside a JSON string, since a command may contain a tag."""
    tags = (token for token in _TOKEN.finditer(text, start) if token[0] in (OPEN, CLOSE, '"'))
    tag = next(tags, None)
    return tag.start() if tag and tag[0] != '"' else len(text)


def _call(written: str) -> ToolCall:
    """Parse one call. A malformed one is kept as it was written, so that the model is told what is wrong."""
    try:
        call = read_json(written.removeprefix("```json").strip("`").encode())
        return ToolCall(id="", name=str(call["name"]), arguments=arguments_text(call.get("arguments")))
    except (ValueError, KeyError, RecursionError):
        name = _NAME.search(written)
        return ToolCall(id="", name=name[1] if name else "unnamed", arguments=written)
