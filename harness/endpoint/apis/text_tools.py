"""Tool calling in plain text, over any API, for models and servers that have none of their own."""

import json
from collections.abc import Sequence

import msgspec

from harness.endpoint.apis.base import Api, Json, Stream, ToolSpec
from harness.endpoint.apis.text_calls import CLOSE, OPEN, calls_as_first_read, read_reply
from harness.endpoint.prompts import render_prompt
from harness.ledger.run_events import ToolCall, Turn, Usage


class TextTools(Api):
    """Wraps an API so that tools are listed in the system prompt, and called with <tool_call> tags."""

    def __init__(self, inner: Api) -> None:
        super().__init__(inner.model)
        self.inner = inner
        self.path = inner.path
        self.history_key = inner.history_key

    def request(self, system: str, tools: Sequence[ToolSpec], cache_key: str) -> Json:
        if tools:
            listed = "\n".join(json.dumps(vars(tool)) for tool in tools)
            system = render_prompt("text_tools", system=system, tools=listed)
        return self.inner.request(system, (), cache_key)

    def turn(self, body: Json) -> Turn:
        turn = self.inner.turn(body)
        if self.model.text_reader == 1:
            return msgspec.structs.replace(turn, tool_calls=turn.tool_calls or calls_as_first_read(turn.text))
        reading = read_reply(turn.text, may_end_in_thinking=turn.stop == "length" and not turn.reasoning)
        return msgspec.structs.replace(
            turn,
            text=reading.answer,
            tool_calls=turn.tool_calls or reading.calls,
            reasoning="\n".join(filter(None, (turn.reasoning, reading.thinking))) or None,
        )

    def assistant(self, body: Json, turn: Turn) -> list[Json]:
        received = self.inner.turn(body)
        if received.tool_calls:  # the server took the calls out of the text, so put them back
            calls = "".join(map(_tagged, turn.tool_calls))
            return [{"role": "assistant", "content": received.text + calls}]
        return self.inner.assistant(body, received)

    def tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return self.user("\n".join(render_prompt("text_result", output=output) for _, output in results))

    def headers(self, key: str | None) -> dict[str, str]:
        return self.inner.headers(key)

    def constrain(self, body: Json, cache_key: str = "") -> int:
        return self.inner.constrain(body, cache_key)

    def user(self, text: str) -> list[Json]:
        return self.inner.user(text)

    def stream(self) -> Stream:
        return self.inner.stream()

    def raw_usage(self, body: Json) -> object:
        return self.inner.raw_usage(body)

    def usage(self, raw: Json) -> Usage | None:
        return self.inner.usage(raw)

    def error(self, body: Json) -> object:
        return self.inner.error(body)


def _tagged(call: ToolCall) -> str:
    return f'{OPEN}{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}{CLOSE}'
