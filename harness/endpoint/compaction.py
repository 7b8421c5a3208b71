"""Choosing what a compaction keeps of a history, and rebuilding the history. Sizes here are in bytes."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import msgspec

from harness.endpoint.apis.base import Json
from harness.endpoint.conversation import Conversation, Message, Step
from harness.endpoint.excerpts import shortened_together
from harness.ledger.run_events import ToolCall, Turn

MOST_FOR_STEPS = 60_000
MOST_FOR_SUMMARY = 24_000
LEAST_FOR_SUMMARY = 300
_FRAME = 600
"""The room for the words around the summary."""
_SHORTEST_RESULT = 200


@dataclass(frozen=True)
class KeptStep:
    """A step as it goes into the new history."""

    turn: Turn
    items: list[Json]
    results: Sequence[tuple[ToolCall, str]]
    lost_reasoning: bool
    shortened_results: int
    size: int


@dataclass(frozen=True)
class Selection:
    """What a compaction keeps, in the order of the new history, and what it leaves to the summary."""

    earlier: list[Message]
    """The messages that are quoted before the summary."""
    unanswered: list[Message]
    """The messages that are quoted after it, because no reply has followed them yet."""
    latest: list[Message | KeptStep]
    """The entries that stay as they are. The first is a step."""
    older: list[Message | Step]
    """Every entry before those."""
    summary_size: int
    size: int
    """The most that all of this takes, with a summary of `summary_size`."""

    @property
    def steps(self) -> list[KeptStep]:
        return [entry for entry in self.latest if isinstance(entry, KeptStep)]

    @property
    def kept_messages(self) -> int:
        return sum(map(_is_from_the_arm, (*self.earlier, *self.unanswered, *self.latest)))

    @property
    def dropped_messages(self) -> int:
        return sum(map(_is_from_the_arm, (*self.older, *self.latest))) - self.kept_messages

    @property
    def dropped_steps(self) -> int:
        return sum(isinstance(entry, Step) for entry in self.older)


def select(conversation: Conversation, room: int) -> Selection:
    """Choose what to keep of a history that may grow to `room`, so that most of that room is free again."""
    entries = conversation.entries
    kept = _messages_that_fit(entries, room)
    messages_size = sum(kept.values())
    rest = max(0, room - messages_size - _FRAME)
    latest = _latest_entries(conversation, kept, min(rest // 4, MOST_FOR_STEPS))
    older = entries[: len(entries) - len(latest)]
    last_step = max((place for place, entry in enumerate(entries) if isinstance(entry, Step)), default=-1)
    quoted = [
        (place, each) for place, each in enumerate(older) if place in kept and isinstance(each, Message)
    ]
    summary_size = min(rest // 3, MOST_FOR_SUMMARY)
    steps_size = sum(entry.size for entry in latest if isinstance(entry, KeptStep))
    return Selection(
        earlier=[message for place, message in quoted if place < last_step],
        unanswered=[message for place, message in quoted if place > last_step],
        latest=latest,
        older=older,
        summary_size=summary_size,
        size=messages_size + _FRAME + summary_size + steps_size,
    )


def rebuild(conversation: Conversation, selection: Selection, opening: str, go_on: str) -> None:
    """Replace the history with `opening`, which holds the summary and the quoted messages, and the latest steps.

    It is one message because some chat templates refuse two user messages in a row.
    """
    conversation.restart(opening, selection.earlier + selection.unanswered)
    for entry in selection.latest:
        if isinstance(entry, Message):
            conversation.add_user(entry.text, entry.is_notice)
            continue
        conversation.add_step(msgspec.json.encode(entry.items), entry.turn)
        if entry.results:
            conversation.add_results(entry.results)
    # Claude's turn must start with its thinking. A user message ends the turn whose thinking was removed.
    if any(step.lost_reasoning for step in selection.steps) and isinstance(selection.latest[-1], KeptStep):
        conversation.add_remark(go_on)


def _is_from_the_arm(entry: Message | Step | KeptStep) -> bool:
    return isinstance(entry, Message) and not entry.is_notice


def _messages_that_fit(entries: Sequence[Message | Step], room: int) -> dict[int, int]:
    """Return the sizes of the messages to keep, by place: the latest always, the first, and the newest others.

    A notice is among them only while it awaits its reply.
    """
    messages = {place: entry for place, entry in enumerate(entries) if isinstance(entry, Message)}
    sizes = {place: _size(message.text) + 40 for place, message in messages.items()}
    places = [place for place, message in messages.items() if not message.is_notice]
    kept = {place: sizes[place] for place in (*places[-1:], len(entries) - 1) if place in sizes}
    used = sum(kept.values())
    for place in [*places[:-1][:1], *reversed(places[1:-1])]:
        # The first message is the task, so it may take nearly all the room.
        if used + sizes[place] <= (room * 5 // 6 if place == places[0] else room * 2 // 3):
            kept[place] = sizes[place]
            used += sizes[place]
    return kept


def _latest_entries(conversation: Conversation, kept: Container[int], room: int) -> list[Message | KeptStep]:
    """Return the longest end of the history whose steps fit. Only the last step's results may be shortened."""
    latest: list[Message | KeptStep] = []
    is_last_step = True
    for place, entry in reversed(list(enumerate(conversation.entries))):
        if isinstance(entry, Message):
            if place not in kept:
                if not entry.is_notice or _size(entry) > room:
                    break
                room -= _size(entry)
            latest.append(entry)
            continue
        step = _carry_over(conversation, entry, room if is_last_step else None)
        if step.size > room:
            break
        latest.append(step)
        room -= step.size
        is_last_step = False
    while latest and isinstance(latest[-1], Message):
        latest.pop()
    return latest[::-1]


def _carry_over(conversation: Conversation, step: Step, room: int | None) -> KeptStep:
    """Return a step as a new history can hold it. Its results are shortened if it is larger than `room`."""
    received = conversation.items_of(step)
    items = [_without_bound_reasoning(item) for item in received]
    results = step.results
    calls = [call for call, _ in results]
    outputs = [output for _, output in results]

    def size() -> int:
        return _size(items) + (_size(conversation.api.tool_results(results)) if results else 0)

    if room is not None and results:
        characters = room - _size(items)
        while size() > room and characters >= _SHORTEST_RESULT * len(results):
            results = list(zip(calls, shortened_together(outputs, characters), strict=True))
            characters = characters * 3 // 4  # A character may take several bytes.
    cut = sum(output != whole for (_, output), whole in zip(results, outputs, strict=True))
    return KeptStep(step.turn, items, results, items != received, cut, size())


def _without_bound_reasoning(item: Json) -> Json:
    """Remove Claude's thinking, whose signature holds only after the very messages that came before it.

    Other reasoning stays: OpenAI's encrypted items, Gemini's signatures and DeepSeek's text are needed beside
    their tool calls. Shapes decide, and not classes, since a user's own API may speak any of these.
    """
    match item:
        case {"content": list(blocks)} if any(map(_is_thinking, blocks)):
            return item | {"content": [block for block in blocks if not _is_thinking(block)]}
        case {"reasoning_details": list(details)} if any(map(_is_from_claude, details)):
            return {key: value for key, value in item.items() if not key.startswith("reasoning")}
        case {"thinking_blocks": [_, *_]}:  # LiteLLM's proxy
            return {
                key: value for key, value in item.items() if not key.startswith(("reasoning", "thinking"))
            }
    return item


def _is_thinking(block: object) -> bool:
    match block:
        case {"type": "thinking", "signature": str(signature)}:
            return bool(signature)
        case {"type": "redacted_thinking"}:
            return True
    return False


def _is_from_claude(detail: object) -> bool:
    """Return whether one of OpenRouter's reasoning details is Claude's, which is also the default format."""
    match detail:
        case {"format": str(kind)} if kind != "unknown":
            return kind.startswith("anthropic")
        case {"signature": str(signature)}:
            return bool(signature)
    return False


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
