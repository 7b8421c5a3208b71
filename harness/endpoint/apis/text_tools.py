"""Tool calling in plain text, over any API, for models and servers that have none of their own."""

import json
import re
from collections.abc import Sequence

import msgspec

from harness.endpoint.apis.base import Api, Json, Stream, ToolSpec, arguments_text
from harness.endpoint.prompts import render_prompt
from harness.endpoint.sse import read_json
from harness.ledger.run_events import ToolCall, Turn, Usage

_OPEN = "<tool_call>"
_CLOSE = "</tool_call>"
_UNTAGGED = re.compile(
    r'\s*(?:```(?:json)?\s*)?(\{\s*"name"\s*:\s*"[\w.-]+"\s*,\s*"arguments".*?)(?:```)?', re.DOTALL
)
_NAME = re.compile(r'"name"\s*:\s*"([\w.-]{1,64})"')
_TOKEN = re.compile(rf'"(?:[^"\\]|\\.)*+"|{_CLOSE}|{_OPEN}|"', re.DOTALL)


class TextTools(Api):
    """Wraps an API so that tools are listed in the system prompt, and called with <tool_call> tags."""

    def __init__(self, inner: Api) -> None:
        super().__init__(inner.model)
        self._inner = inner
        self.path = inner.path
        self.history_key = inner.history_key

    @property
    def inner(self) -> Api:
        return self._inner

    def request(self, system: str, tools: Sequence[ToolSpec], cache_key: str) -> Json:
        if tools:
            listed = "\n".join(json.dumps(vars(tool)) for tool in tools)
            system = render_prompt("text_tools", system=system, tools=listed)
        return self._inner.request(system, (), cache_key)

    def turn(self, body: Json) -> Turn:
        turn = self._inner.turn(body)
        return msgspec.structs.replace(turn, tool_calls=turn.tool_calls or _calls_in(turn.text))

    def assistant(self, body: Json, turn: Turn) -> list[Json]:
        if self._inner.turn(body).tool_calls:  # the server took the calls out of the text, so put them back
            calls = "".join(map(_tagged, turn.tool_calls))
            return [{"role": "assistant", "content": turn.text + calls}]
        return self._inner.assistant(body, msgspec.structs.replace(turn, tool_calls=[]))

    def tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return self.user("\n".join(render_prompt("text_result", output=output) for _, output in results))

    def headers(self, key: str | None) -> dict[str, str]:
        return self._inner.headers(key)

    def constrain(self, body: Json, cache_key: str = "") -> int:
        return self._inner.constrain(body, cache_key)

    def user(self, text: str) -> list[Json]:
        return self._inner.user(text)

    def stream(self) -> Stream:
        return self._inner.stream()

    def raw_usage(self, body: Json) -> object:
        return self._inner.raw_usage(body)

    def usage(self, raw: Json) -> Usage | None:
        return self._inner.usage(raw)

    def error(self, body: Json) -> object:
        return self._inner.error(body)


def _tagged(call: ToolCall) -> str:
    return f'{_OPEN}{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}{_CLOSE}'


def _calls_in(text: str) -> list[ToolCall]:
    """Return the tool calls in a reply's text, leaving out any inside an opening <think> block."""
    if _OPEN not in text:
        untagged = _UNTAGGED.fullmatch(text.strip())  # small models drop the tags
        return [_call(untagged[1].removesuffix(_CLOSE).strip())] if untagged else []
    after_thinking = text.find("</think>") + 1 if text.startswith("<think>") else 0
    calls = []
    tag = text.find(_OPEN, after_thinking)
    while tag >= 0:
        start = tag + len(_OPEN)
        end = _end_of_call(text, start)
        calls.append(_call(text[start:end].strip()))
        tag = text.find(_OPEN, end)
    return calls


def _end_of_call(text: str, start: int) -> int:
    """Return the position of the next tag outside a JSON string, since a command may contain a tag."""
    tags = (token for token in _TOKEN.finditer(text, start) if token[0] in (_OPEN, _CLOSE, '"'))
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
