"""The gateway refuses requests that would act outside the sandbox, or whose cost has no known bound."""

from collections.abc import Iterator

from harness.endpoint.apis.base import Json, table
from harness.ledger.outcomes import Outcome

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
"""Type prefixes of client-side tools. They are prefixes because Anthropic's types end in a date."""
_MEDIA_KEYS = ("image_url", "video_url", "audio_url")
"""Each of these holds either a URL or an object with one."""


class Refused(Exception):
    """The gateway answers this request itself. Nothing is sent, so nothing is charged."""

    def __init__(self, message: str, status: int = 400, outcome: str = Outcome.CRASHED) -> None:
        super().__init__(message)
        self.status = status
        self.outcome = outcome
        """The run's outcome, if the program then fails."""


def check_request(body: Json, history_key: str) -> None:
    """Raise Refused unless the request asks for one reply and holds all of its own input."""
    for field, reason in _REFUSED_FIELDS.items():
        if body.get(field):
            raise Refused(f'"{field}" {reason}')
    for field in ("n", "best_of", "n_cmpl"):
        if body.get(field) not in (None, 1):
            raise Refused(f'"{field}" would multiply the output cap: make one call for each reply')
    for tool in tools_of(body, history_key):
        kind = str(tool.get("type") or "custom")
        environment = tool.get("environment")
        hosted = isinstance(environment, dict) and environment.get("type") != "local"
        if hosted or not kind.startswith(_CLIENT_TOOL_PREFIXES):
            raise Refused(f'the tool "{kind}" {_LEAVES_SANDBOX}')
    if not isinstance(body.get(history_key, []), list | str):
        raise Refused(f'"{history_key}" should be a list')
    for part in _parts(body.get(history_key)):
        if _is_reference(part):
            raise Refused(
                f'a part of type "{part.get("type")}" is only an ID or a URL, so it {_USES_PROVIDER_STATE}'
            )


def reply_before(body: Json) -> str | None:
    """Return the ID of the reply that a request continues, if the provider stores the history."""
    id = body.get("previous_response_id") or table(body.get("thread")).get("previous_message_id")
    return str(id) if id else None


def objects(value: object) -> list[Json]:
    """Return the JSON objects in a list, or `value` itself in a list if it is an object."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def tools_of(body: Json, history_key: str) -> Iterator[Json]:
    """Yield every tool that a request offers. The Responses API also nests them in namespaces and history."""
    for holder in (body, *objects(body.get(history_key))):
        for tool in objects(holder.get("tools")):
            if tool.get("type") == "namespace":
                yield from objects(tool.get("tools"))
            else:
                yield tool


def _parts(value: object) -> Iterator[Json]:
    """Yield messages and all the parts inside them, but not the arguments of tool calls."""
    for part in objects(value):
        yield part
        for key in ("content", "output", "source", "file", *_MEDIA_KEYS):
            yield from _parts(part.get(key))


def _is_reference(part: Json) -> bool:
    """Return whether a part points to content by ID or URL instead of holding it."""
    urls = [part.get(key) for key in ("url", "file_url", *_MEDIA_KEYS)]
    remote = any(isinstance(url, str) and not url.startswith("data:") for url in urls)
    return remote or bool(part.get("file_id")) or part.get("type") == "item_reference" or set(part) == {"id"}
