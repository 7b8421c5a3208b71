"""The seam for model APIs: how one of them words a request and a reply."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from harness.config.model import OUTPUT_CAP_FIELDS, Model
from harness.ledger.run_events import ToolCall, Turn, Usage

Json = dict[str, Any]

# Fields that ask for several answers, for another model, or for work whose usage comes later.
_UNMETERED_FIELDS = ("n", "n_cmpl", "best_of", "models", "fallbacks", "background")
PRICE_FIELDS = ("service_tier", "speed")
"""They choose among a model's prices, and the price is frozen: only [model] body may set them."""


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


class Stream(ABC):
    """Gathers a stream's events into the body that the same reply would have had unstreamed."""

    ended = False
    """Set once the API's end marker is seen. A stream that closes without one is a failed call."""
    ends_with_done = True
    """Whether `data: [DONE]` is such a marker."""

    @abstractmethod
    def take(self, event: Json) -> None: ...

    @abstractmethod
    def body(self) -> Json:
        """The reply so far. It has `usage` only if that is final, and `error` if the stream brought one."""


class Api(ABC):
    """One HTTP API. The harness does the sending, retrying and recording."""

    path: str
    """Follows the base URL."""
    history_key = "messages"
    """The field of a request's body that lists the conversation."""
    output_cap_field = "max_tokens"

    def __init__(self, model: Model) -> None:
        self.model = model

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def constrain(self, body: Json, cache_key: str = "") -> int:
        """Hold any request to the frozen model and its parameters, in place. Returns its output cap."""
        asked = [cap for name in OUTPUT_CAP_FIELDS if (cap := count(body, name))]
        for name in (*OUTPUT_CAP_FIELDS, *_UNMETERED_FIELDS, *PRICE_FIELDS):
            body.pop(name, None)
        body["model"] = self.model.name
        body[self.output_cap_field] = cap = min([self.model.max_output_tokens, *asked])
        if self.model.temperature is not None:
            body["temperature"] = self.model.temperature
        body |= self.caching(body, cache_key)
        self.add_frozen_fields(body)
        return cap

    def add_frozen_fields(self, body: Json) -> None:
        """Lay [model] body over a request. Tables are merged."""
        for name, value in self.model.body.items():
            body[name] = table(body.get(name)) | value if isinstance(value, dict) else value

    def caching(self, body: Json, cache_key: str) -> Json:
        """The fields to add to `body` that switch prompt caching on, and keep it to one run."""
        field = self.model.quirks.cache_key_field
        return {field: cache_key} if field and cache_key else {}

    @abstractmethod
    def request(self, system: str, tools: Sequence[ToolSpec], cache_key: str) -> Json:
        """The body of a request before anything is said. Calls with one `cache_key` may share a cache."""

    @abstractmethod
    def user(self, text: str) -> list[Json]: ...

    @abstractmethod
    def assistant(self, body: Json, turn: Turn) -> list[Json]:
        """A reply as it goes back: whole, but with `turn`'s tool calls, whose IDs and JSON are valid."""

    @abstractmethod
    def tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]: ...

    def stream(self) -> Stream:
        """Needed only if `request` asks for server-sent events."""
        raise NotImplementedError(f"{type(self).__name__} got a stream, and has no `stream` method")

    def raw_usage(self, body: Json) -> object:
        """The part of a reply that holds its usage. The ledger keeps it."""
        return body.get("usage")

    @abstractmethod
    def usage(self, raw: Json) -> Usage | None:
        """`raw_usage` by this API's convention, or None if it lacks a count."""

    @abstractmethod
    def turn(self, body: Json) -> Turn: ...

    def error(self, body: Json) -> object:
        """What went wrong, if a reply with status 200 is an error after all."""
        return body.get("error")


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def arguments_text(arguments: object) -> str:
    """A tool call's arguments as text, whether the server sent text or an object."""
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments or {}).decode()


def count(raw: object, *path: str) -> int | None:
    """The token count at `path`, or None if there is no such count."""
    for key in path:
        raw = raw.get(key) if isinstance(raw, dict) else None
    return raw if type(raw) is int and 0 <= raw < 2**53 else None


def merge_usage(earlier: object, later: Json) -> Json:
    """Usage in a stream is cumulative: a later count replaces an earlier one, and a null does not."""
    return later | table(earlier) | {key: value for key, value in later.items() if value is not None}


def cache_control_field(body: Json) -> Json:
    """Anthropic's switch for caching, unless the request sets cache marks itself: only four are allowed."""
    return (
        {} if b'"cache_control":' in msgspec.json.encode(body) else {"cache_control": {"type": "ephemeral"}}
    )


def is_object(arguments: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(arguments), dict)
    except (msgspec.DecodeError, RecursionError):
        return False
