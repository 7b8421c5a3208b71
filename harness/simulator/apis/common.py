"""What the simulator's dialects share."""

import json
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]


def text_of(content: str | list[Json] | None) -> str:
    """A message's text, whether it comes as a string or in parts."""
    return (
        "\n".join(part["text"] for part in content if "text" in part)
        if isinstance(content, list)
        else content or ""
    )


def as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def named_events(stream: Iterable[tuple[str, Json]]) -> list[str]:
    return [f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n" for kind, fields in stream]
