"""Keeps a resumed arm from writing again what its record holds already."""

from collections import Counter
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from harness.ledger import run_events as events
from harness.ledger.run_events import RunEvent
from harness.runtime.journal import Journal


class ContinuingJournal:
    """Drops each event that repeats one of the record's, and holds the others back until `open` is called."""

    def __init__(self, journal: Journal, record: Sequence[RunEvent]) -> None:
        self._journal = journal
        self._held_back: list[RunEvent] | None = []
        self._unrepeated: Counter[Hashable] = Counter()
        self._required: list[tuple[Hashable, int, RunEvent]] = []
        """The events that the arm must repeat, each with the number of its equals that come after it."""
        is_stopped = False
        for event in record:
            if key := content_of(event):
                self._unrepeated[key] += 1
                if not is_stopped:  # How far a stopped arm gets as it winds up is a matter of chance.
                    self._required.append((key, self._unrepeated[key], event))
            is_stopped |= isinstance(event, events.Stopped)
        self._required = [(key, self._unrepeated[key] - nth, event) for key, nth, event in self._required]

    def first_unrepeated(self) -> RunEvent | None:
        """Return the first event that the arm made in the record, and has not made again."""
        return next((event for key, later, event in self._required if self._unrepeated[key] > later), None)

    def open(self, started: events.RunStarted) -> None:
        """Begin the attempt's file."""
        held_back = self._held_back or []
        self._held_back = None
        for event in (started, *held_back):
            self._journal.append(event)

    def append(self, event: RunEvent) -> None:
        if self._unrepeated and (key := content_of(event)) in self._unrepeated:
            self._unrepeated[key] -= 1
            if not self._unrepeated[key]:
                del self._unrepeated[key]
        elif self._held_back is None:
            self._journal.append(event)
        else:
            self._held_back.append(event)

    async def durable(self) -> None:
        await self._journal.durable()


def content_of(event: RunEvent) -> Hashable | None:
    """Return what an event must have for it to be a repeat, or None if it is no event that an arm makes itself."""
    match event:
        case events.ToolUsed() | events.WorkEnded():
            event = replace(event, seconds=0.0)
        case events.Delegated():
            event = replace(event, queue_seconds=None)
        case events.Stopped() | events.AgentFailed():
            event = replace(event, detail="")
        case events.Decided():
            event = replace(event, reason="")
        case events.ToolsDescribed():
            event = replace(event, tools=[])  # They are compared when the agent next calls its model.
        case events.AgentStarted() | events.Asked() | events.Notified() | events.Compacted():
            pass
        case _:
            return None
    return repr(replace(event, t=0.0))
