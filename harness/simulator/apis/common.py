"""Helpers that the simulated APIs share."""

import json
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]


def text_of(content: str | list[Json] | None) -> str:
    """Return a message's text, whether its content is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if "text" in part)
    return content or ""


def as_text(arguments: object) -> str:
    """Return a tool call's arguments as JSON text. A string is passed through, valid or not."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def named_events(stream: Iterable[tuple[str, Json]]) -> list[str]:
    """Format each (type, fields) as a server-sent event that is named after its type."""
    return [f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n" for kind, fields in stream]
