"""One agent's history, kept as the bytes of its next request so that no message is encoded twice."""

from collections.abc import Sequence

import msgspec

from harness.endpoint.apis.base import Api, Json, ToolSpec, is_object
from harness.ledger.run_events import ToolCall, Turn, Usage

_encode = msgspec.json.encode


class Conversation:
    """A request body in JSON whose last field is the history. The closing `]}` is left off, to append to it."""

    def __init__(self, api: Api, system: str, tools: Sequence[ToolSpec], cache_key: str) -> None:
        self._api = api
        body = api.request(system, tools, cache_key)
        api.add_frozen_fields(body)
        history = body.pop(api.history_key, [])
        fields = {key: value for key, value in body.items() if value is not None}
        self._open_body = bytearray(_encode(fields | {api.history_key: []})[:-2])
        self._counted_tokens = 0
        self._counted_bytes = 0
        self._add(history)

    def request(self) -> bytes:
        """Return the body of the next request."""
        return b"".join((self._open_body, b"]}"))

    @property
    def max_input_tokens(self) -> int:
        """An upper bound on the next input: the last reported count, plus a token for each byte added since."""
        return self._counted_tokens + len(self._open_body) + 2 - self._counted_bytes

    def add_user(self, text: str) -> None:
        self._add(self._api.user(text))

    def add_reply(self, body: Json, turn: Turn, usage: Usage | None) -> None:
        if usage:
            self._counted_tokens = usage.input
            self._counted_bytes = len(self._open_body)
        self._add(history_items(self._api, body, turn))

    def add_results(self, results: Sequence[tuple[ToolCall, str]]) -> None:
        self._add(self._api.tool_results(results))

    def _add(self, items: list[Json]) -> None:
        for item in items:
            separator = b"" if self._open_body.endswith(b"[") else b","
            self._open_body += separator + _encode(item)


def history_items(api: Api, body: Json, turn: Turn) -> list[Json]:
    """Return a reply as history items. Arguments that are not a JSON object become {}, or servers reject them."""
    calls = [call if is_object(call.arguments) else _without_arguments(call) for call in turn.tool_calls]
    return api.assistant(body, msgspec.structs.replace(turn, tool_calls=calls))


def _without_arguments(call: ToolCall) -> ToolCall:
    return ToolCall(id=call.id, name=call.name, arguments="{}")
