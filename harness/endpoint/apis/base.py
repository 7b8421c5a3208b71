"""The base classes of model APIs, which define the format of requests and replies, and their helpers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from harness.config.model import OUTPUT_CAP_FIELDS, Model
from harness.ledger.run_events import ToolCall, Turn, Usage

Json = dict[str, Any]

# Fields that ask for several answers, for another model, or for work whose usage comes later.
_UNMETERED_FIELDS = ("n", "n_cmpl", "best_of", "models", "fallbacks", "background")
PRICE_FIELDS = ("service_tier", "speed")
"""These fields choose among a model's prices. The price is frozen, so only [model] body may set them."""
BROKEN_OFF = "the stream ended before its reply did"


@dataclass(frozen=True)
class ToolSpec:
    """A tool as it is described to a model.

    Attributes:
        name: The name by which the model calls it.
        description: What it does.
        parameters: The JSON Schema of its arguments.
    """

    name: str
    description: str
    parameters: Json


class Stream(ABC):
    """Gathers one reply's server-sent events into the body that it would have had without streaming."""

    ended = False
    """`take` sets this at the API's end marker. A stream that closes without one is a failed call."""
    ends_with_done = True
    """Whether `data: [DONE]` is such a marker."""
    output_events: int | None = None
    """How many events have held some of the model's output, or None if `take` does not count them."""
    all_but_ended = False
    """`take` may set this once it has the reason for stopping and the final usage. A clean close then ends it."""

    @abstractmethod
    def take(self, event: Json) -> None:
        """Add one event, given as the parsed JSON of its `data`. An exception fails the attempt."""

    @abstractmethod
    def body(self) -> Json:
        """Return the reply so far. It has `usage` only if that is final, and `error` if an event had one."""


class Api(ABC):
    """The request and reply format of one HTTP API. The harness does the sending, retrying and recording.

    If a method raises while a reply is being read, the attempt fails as an unreadable reply.

    Args:
        model: The trial file's [model] table, which is kept as `self.model`.
    """

    path: str
    """The path that is appended to the base URL, such as "/chat". A subclass must set it."""
    history_key = "messages"
    """The field of a request's body that lists the conversation."""
    output_cap_field = "max_tokens"
    """The field of a request's body that limits the output tokens."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def headers(self, key: str | None) -> dict[str, str]:
        """Return the headers of a request, with credentials if `key` is not None."""
        return {"Authorization": f"Bearer {key}"} if key else {}

    def constrain(self, body: Json, cache_key: str = "") -> int:
        """Make a request use the frozen model and parameters, whoever wrote it.

        Args:
            body: The request's body, which is changed in place.
            cache_key: The key that is passed to `caching`.

        Returns:
            The output cap in tokens: the model's, or the request's own if that is lower.
        """
        requested = [count(body, name) for name in OUTPUT_CAP_FIELDS]
        cap = min([self.model.max_output_tokens, *filter(None, requested)])
        for name in (*OUTPUT_CAP_FIELDS, *_UNMETERED_FIELDS, *PRICE_FIELDS):
            body.pop(name, None)
        body["model"] = self.model.name
        body[self.output_cap_field] = cap
        if self.model.temperature is not None:
            body["temperature"] = self.model.temperature
        body |= self.caching(body, cache_key)
        self.add_frozen_fields(body)
        return cap

    def add_frozen_fields(self, body: Json) -> None:
        """Write the fields of [model] body into `body`, in place. Tables are merged one level deep."""
        for name, value in self.model.body.items():
            if isinstance(value, dict):
                body[name] = table(body.get(name)) | value
            else:
                body[name] = value

    def caching(self, body: Json, cache_key: str) -> Json:
        """Return the fields to add to `body` that switch prompt caching on and limit it to `cache_key`."""
        field = self.model.quirks.cache_key_field
        return {field: cache_key} if field and cache_key else {}

    @abstractmethod
    def request(self, system: str, tools: Sequence[ToolSpec], cache_key: str) -> Json:
        """Build the request that starts a conversation.

        Args:
            system: The system prompt.
            tools: The tools to offer, which may be none.
            cache_key: Calls with the same key may share a prompt cache.

        Returns:
            The request's body. The harness appends the conversation to its `history_key` field.
        """

    @abstractmethod
    def user(self, text: str) -> list[Json]:
        """Return the history items for a user message whose content is `text`."""

    @abstractmethod
    def assistant(self, body: Json, turn: Turn) -> list[Json]:
        """Convert a reply into history items for the next request.

        Args:
            body: The reply as it was received.
            turn: The parsed reply. Use its tool calls, whose IDs and JSON have been made valid.

        Returns:
            Items that hold the whole reply, including any reasoning that the API needs back.
        """

    @abstractmethod
    def tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        """Return the history items for `results`, which pair each of one reply's tool calls with its output."""

    def stream(self) -> Stream:
        """Return a new `Stream` for one reply. Override this if `request` asks for server-sent events.

        Raises:
            NotImplementedError: The subclass does not support streaming.
        """
        raise NotImplementedError(f"{type(self).__name__} got a stream, and has no `stream` method")

    def raw_usage(self, body: Json) -> object:
        """Return the part of a reply's body that holds its usage. The ledger keeps it."""
        return body.get("usage")

    @abstractmethod
    def usage(self, raw: Json) -> Usage | None:
        """Convert the result of `raw_usage` into token counts, or return None if a count is missing."""

    @abstractmethod
    def turn(self, body: Json) -> Turn:
        """Return the text, tool calls, reasoning and stop reason in a reply's body."""

    def error(self, body: Json) -> object:
        """Return the error in the body of a reply with status 200, or a false value if it has none."""
        return body.get("error")


def table(value: object) -> Json:
    """Return `value` if it is a JSON object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def arguments_text(arguments: object) -> str:
    """Return a tool call's arguments as text, whether the server sent text or an object."""
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments or {}).decode()


def count(raw: object, *path: str) -> int | None:
    """Return the token count at `path`, or None if there is no valid count there."""
    for key in path:
        raw = raw.get(key) if isinstance(raw, dict) else None
    return raw if type(raw) is int and 0 <= raw < 2**53 else None


def merge_usage(earlier: object, later: Json) -> Json:
    """Merge two usage objects of a stream.

    Counts are cumulative, so a later one wins. A null or a zero does not, since servers write either for a
    count that they do not repeat.
    """
    merged = later | table(earlier)
    if not earlier:
        return merged
    for key, value in later.items():
        if isinstance(value, dict):
            merged[key] = merge_usage(merged[key], value)
        elif value or merged[key] is None:
            merged[key] = value
    return merged


def cache_control_field(body: Json) -> Json:
    """Return the field that switches on Anthropic's caching, unless the request has cache marks of its own."""
    if b'"cache_control":' in msgspec.json.encode(body):  # Anthropic allows only four marks
        return {}
    return {"cache_control": {"type": "ephemeral"}}


def is_object(arguments: str) -> bool:
    """Return whether the text is a JSON object."""
    try:
        return isinstance(msgspec.json.decode(arguments), dict)
    except (msgspec.DecodeError, RecursionError):
        return False


def stop_reason(*, refused: bool, truncated: bool) -> Literal["done", "length", "refused"]:
    """Return the `stop` of a turn. A refusal takes precedence over reaching the output cap."""
    if refused:
        return "refused"
    return "length" if truncated else "done"
