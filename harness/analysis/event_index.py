"""Sorts a run's events by type, once, so that no figure has to search the whole run for a few of them."""

from collections import defaultdict
from typing import Any, TypeVar

from harness.ledger.run_events import AgentStarted, CallEnded, CallStarted, RunEnded, RunEvent, WorkEnded

Call = tuple[CallStarted, CallEnded | None]
"""One attempt at a call. It has no end if the harness died, or while it is in flight."""

Kind = TypeVar("Kind")


class EventIndex:
    """One run's events: in order, by type, and with the start of each call joined to its end."""

    def __init__(self, events: list[RunEvent]) -> None:
        by_type: defaultdict[type, list[Any]] = defaultdict(list)
        for event in events:
            by_type[type(event)].append(event)
        self._by_type = by_type
        self.events = events
        self.agents = {event.agent: event for event in self.all(AgentStarted)}
        self.ending = next(iter(self.all(RunEnded)), None)
        ends = {end.call: end for end in self.all(CallEnded)}
        self.calls: list[Call] = [(start, ends.get(start.call)) for start in self.all(CallStarted)]

    def all(self, kind: type[Kind]) -> list[Kind]:
        """Return the events of this type, in order."""
        return self._by_type[kind]

    def last_attempts(self) -> list[WorkEnded]:
        """Return how the last attempt at each brief ended."""
        return list({(ended.delegation, ended.brief): ended for ended in self.all(WorkEnded)}.values())
