"""One agent's history, kept as the bytes of its next request so that no message is encoded twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from harness.endpoint.apis.base import Api, Json, ToolSpec, is_object
from harness.endpoint.output_cap import with_output_cap
from harness.ledger.run_events import ToolCall, Turn, Usage

BYTES_PER_TOKEN = 3
"""The estimate for text that the endpoint has not counted yet. Code and prose usually have more."""

_encode = msgspec.json.encode


@dataclass(frozen=True, slots=True)
class Message:
    """A user message. A notice is the loop's own remark on the last reply, and no part of the agent's brief."""

    text: str
    is_notice: bool = False


@dataclass(slots=True)
class Step:
    """A reply and the results of its tool calls. `span` is where the reply's items lie in the history."""

    turn: Turn
    span: slice
    results: Sequence[tuple[ToolCall, str]] = ()


class Conversation:
    """A request body in JSON, in two parts: its fields, and the history that follows them.

    Attributes:
        entries: The messages and steps that the history holds.
        max_output_tokens: The output cap of the next request.
    """

    def __init__(self, api: Api, system: str, tools: Sequence[ToolSpec], cache_key: str) -> None:
        self.api = api
        self.entries: list[Message | Step] = []
        self.max_output_tokens = api.model.max_output_tokens
        self._arguments = (system, tools, cache_key)
        self._fields, opening_items = self._build_fields(api)
        self._fields_by_cap = {self.max_output_tokens: self._fields}
        self._history = bytearray()
        self._add(opening_items)
        self._opening_bytes = len(self._history)
        self._forget_counts()

    def request(self, aside: str | None = None) -> bytes:
        """Return the body of the next request. An `aside` is a last user message that is not kept."""
        extra = [b"," + _encode(item) for item in self.api.user(aside)] if aside else []
        return b"".join((self._fields, self._history, *extra, b"]}"))

    @property
    def size(self) -> int:
        """The bytes of the next request."""
        return len(self._fields) + len(self._history) + 2

    @property
    def fixed_size(self) -> int:
        """The bytes of a request without any message or step."""
        return len(self._fields) + self._opening_bytes + 2

    @property
    def max_input_tokens(self) -> int:
        """An upper bound on the next input: the last reported count, plus a token for each byte added since."""
        return self._counted_tokens + self.size - self._counted_bytes

    @property
    def likely_input_tokens(self) -> int:
        """An estimate of the next input, from the last reported counts and the bytes added since."""
        return self._likely_tokens + (self.size - self._likely_bytes) // BYTES_PER_TOKEN

    def expect_at_least(self, input_tokens: int) -> None:
        """Raise the estimate of the next input, because a refusal has shown it to be too low."""
        self._likely_tokens = max(input_tokens, self.likely_input_tokens)
        self._likely_bytes = self.size

    def set_output_cap(self, tokens: int) -> None:
        """Send this cap from now on. If a user's API sends no cap, `max_output_tokens` stays the model's."""
        if tokens not in self._fields_by_cap:
            self._fields_by_cap[tokens], _ = self._build_fields(with_output_cap(self.api, tokens))
        self._fields = self._fields_by_cap[tokens]
        full = self.api.model.max_output_tokens
        self.max_output_tokens = full if self._fields == self._fields_by_cap[full] else tokens

    def add_user(self, text: str, is_notice: bool = False) -> None:
        self.entries.append(Message(text, is_notice))
        self._add(self.api.user(text))

    def add_reply(self, items: bytes, turn: Turn, usage: Usage | None) -> None:
        """Add a reply, given as a JSON list of history items, and take in the tokens that were counted."""
        input_bytes = self.size
        self.add_step(items, turn)
        if usage:
            self._counted_tokens = usage.input
            self._counted_bytes = input_bytes
            # Reasoning that the API does not return is part of the output, but takes no room.
            self._likely_tokens = usage.input + min(usage.output, self.size - input_bytes)
            self._likely_bytes = self.size

    def add_step(self, items: bytes, turn: Turn) -> None:
        """Add a reply, given as a JSON list of history items."""
        start = len(self._history)
        self._add_list(items)
        self.entries.append(Step(turn, slice(start, len(self._history))))

    def add_results(self, results: Sequence[tuple[ToolCall, str]]) -> None:
        step = self.entries[-1]
        assert isinstance(step, Step), "tool results follow the reply that called the tools"
        step.results = results
        self._add(self.api.tool_results(results))

    def add_remark(self, text: str) -> None:
        """Add a user message that is no entry, so that a compaction need not keep it."""
        self._add(self.api.user(text))

    def items_of(self, step: Step) -> list[Json]:
        """Return the history items of a step's reply."""
        items: list[Json] = msgspec.json.decode(b"[" + self._history[step.span].lstrip(b",") + b"]")
        return items

    def restart(self, opening: str, quoted: Sequence[Message]) -> None:
        """Replace the history with one user message, which holds the `quoted` messages word for word."""
        del self._history[self._opening_bytes :]
        self.entries = list(quoted)
        self._forget_counts()
        self.add_remark(opening)

    def _forget_counts(self) -> None:
        self._counted_tokens = self._counted_bytes = 0
        self._likely_tokens = self._likely_bytes = 0

    def _build_fields(self, api: Api) -> tuple[bytes, list[Json]]:
        """Return a request up to its history's opening bracket, and the items that the history starts with."""
        body = api.request(*self._arguments)
        api.add_frozen_fields(body)
        history = body.pop(api.history_key, [])
        fields = {key: value for key, value in body.items() if value is not None}
        return _encode(fields | {api.history_key: []})[:-2], history

    def _add(self, items: list[Json]) -> None:
        self._add_list(_encode(items))

    def _add_list(self, items: bytes) -> None:
        if members := items[1:-1]:
            self._history += (b"," if self._history else b"") + members


def history_items(api: Api, body: Json, turn: Turn) -> list[Json]:
    """Return a reply as history items. Arguments that are not a JSON object become {}, or servers reject them."""
    calls = [call if is_object(call.arguments) else _without_arguments(call) for call in turn.tool_calls]
    return api.assistant(body, msgspec.structs.replace(turn, tool_calls=calls))


def _without_arguments(call: ToolCall) -> ToolCall:
    return ToolCall(id=call.id, name=call.name, arguments="{}")
