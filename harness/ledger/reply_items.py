"""Keeps a reply's history items exactly, without repeating the texts that its `reply` holds already."""

import msgspec

from harness.ledger.run_events import Turn

_SHORTEST_SHARED = 24


def in_parts(items: bytes, reply: Turn) -> list[str | int]:
    """Return the JSON of a reply's items as `CallEnded.items` holds it."""
    parts: list[str | int] = [items.decode()] if items else []
    for number, text in enumerate(_texts_of(reply)):
        if len(text) >= _SHORTEST_SHARED:
            parts = [piece for part in parts for piece in _split(part, text, number)]
    return parts


def joined(parts: list[str | int], reply: Turn) -> bytes:
    """Return the JSON that `in_parts` was given."""
    texts = _texts_of(reply)
    return "".join(part if isinstance(part, str) else texts[part] for part in parts).encode()


def _texts_of(reply: Turn) -> list[str]:
    texts = [_quoted(reply.text), _quoted(reply.reasoning or "")]
    for call in reply.tool_calls:
        texts += [_quoted(call.arguments), call.arguments]
    return texts


def _quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _split(part: str | int, text: str, number: int) -> list[str | int]:
    """Return a part with `number` in the place of each `text`."""
    if isinstance(part, int):
        return [part]
    first, *others = part.split(text)
    pieces: list[str | int] = [first]
    for other in others:
        pieces += [number, other]
    return pieces
