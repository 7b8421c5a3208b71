"""Writing a history out as plain text of a limited size, for a model to summarise or in place of a summary."""

from collections.abc import Iterable, Sequence

from harness.endpoint.conversation import Message, Step

_GAP = "\n[... {:,} characters left out ...]\n"
_SHORTEST_PART = 120


def written_out(entries: Iterable[Message | Step], size: int) -> str:
    """Return the entries in at most `size` bytes. The longest parts are shortened, and then the oldest left out."""
    parts = []
    for entry in entries:
        if isinstance(entry, Message):
            parts.append(f"[message] {entry.text}")
            continue
        if entry.turn.text.strip():
            parts.append(f"[reply] {entry.turn.text}")
        for call, output in entry.results:
            parts += [f"[call of {call.name}] {call.arguments}", f"[result] {output}"]
    characters = size
    while characters >= _SHORTEST_PART:
        latest = parts[-(characters // _SHORTEST_PART) :]
        text = "\n".join(shortened_together(latest, characters - len(latest)))
        if len(text.encode()) <= size:
            return text
        characters = characters * 3 // 4  # A character may take several bytes.
    return ""


def shortened_together(texts: Sequence[str], characters: int) -> list[str]:
    """Shorten the longest texts to one length, which is the greatest at which all fit in `characters`."""
    for place, length in enumerate(sorted(map(len, texts))):
        share = characters // (len(texts) - place)
        if length > share:
            return [shortened(text, share) for text in texts]
        characters -= length
    return list(texts)


def shortened(text: str, characters: int) -> str:
    """Return a text in at most this many characters. A longer one keeps its head and tail, and names the gap."""
    if len(text) <= characters:
        return text
    half = (characters - len(_GAP.format(len(text)))) // 2
    if half <= 0:
        return text[: max(0, characters)]
    return text[:half] + _GAP.format(len(text) - 2 * half) + text[-half:]
