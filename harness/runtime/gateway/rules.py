"""What the gateway will not pass on: requests that reach beyond the model, or whose size has no bound."""

from collections.abc import Iterator

from harness.endpoint.apis.base import Json, table

_USES_PROVIDER_STATE = (
    "uses state at the provider, whose size the budget cannot know: send the content itself"
)
_LEAVES_SANDBOX = "would have the provider act outside the sandbox: switch it off in the program"

_REFUSED_FIELDS = {
    **dict.fromkeys(("conversation", "container", "prompt", "cached_content"), _USES_PROVIDER_STATE),
    **dict.fromkeys(("mcp_servers", "web_search_options", "search_parameters", "plugins"), _LEAVES_SANDBOX),
}
_CLIENT_TOOL_PREFIXES = (
    *("function", "custom", "local_shell", "shell", "apply_patch", "tool_search"),
    *("bash_", "text_editor_", "memory_", "computer"),
)
"""How the types begin of the tools that a program runs itself. Anthropic's end in a date."""


class Refused(Exception):
    """The gateway answers this request itself. Nothing is sent, so nothing is charged."""

    def __init__(self, message: str, status: int = 400, outcome: str = "crashed") -> None:
        super().__init__(message)
        self.status = status
        self.outcome = outcome
        """The run's outcome, should the program then fail."""


def check_request(body: Json, history_key: str) -> None:
    """Raise Refused unless this asks the model for one reply, from nothing but what the request holds."""
    for field, reason in _REFUSED_FIELDS.items():
        if body.get(field):
            raise Refused(f'"{field}" {reason}')
    for field in ("n", "best_of", "n_cmpl"):
        if body.get(field) not in (None, 1):
            raise Refused(f'"{field}" would multiply the output cap: make one call for each reply')
    for tool in tools_of(body, history_key):
        kind, place = str(tool.get("type") or "custom"), tool.get("environment")
        if not kind.startswith(_CLIENT_TOOL_PREFIXES) or (
            isinstance(place, dict) and place.get("type") != "local"
        ):
            raise Refused(f'the tool "{kind}" {_LEAVES_SANDBOX}')
    if not isinstance(body.get(history_key, []), list | str):
        raise Refused(f'"{history_key}" should be a list')
    for part in _parts(body.get(history_key)):
        if _is_reference(part):
            raise Refused(
                f'a part of type "{part.get("type")}" is only an ID or a URL, so it {_USES_PROVIDER_STATE}'
            )


def reply_before(body: Json) -> str | None:
    """The ID of the reply that a request goes on from, where the provider holds the history."""
    id = body.get("previous_response_id") or table(body.get("thread")).get("previous_message_id")
    return str(id) if id else None


def objects(value: object) -> list[Json]:
    """The JSON objects in a list, or the one that `value` is."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def tools_of(body: Json, history_key: str) -> Iterator[Json]:
    """Every tool on offer. The Responses API also lists them in namespaces, and in items of the history."""
    for holder in (body, *objects(body.get(history_key))):
        for tool in objects(holder.get("tools")):
            yield from objects(tool.get("tools")) if tool.get("type") == "namespace" else [tool]


def _parts(value: object) -> Iterator[Json]:
    """Messages and all the parts in them, but not the arguments of tool calls."""
    for part in objects(value):
        yield part
        for key in ("content", "output", "source", "file", "image_url", "video_url", "audio_url"):
            yield from _parts(part.get(key))


def _is_reference(part: Json) -> bool:
    urls = [part.get(key) for key in ("url", "image_url", "file_url")]
    remote = any(isinstance(url, str) and not url.startswith("data:") for url in urls)
    return remote or bool(part.get("file_id")) or part.get("type") == "item_reference" or set(part) == {"id"}
