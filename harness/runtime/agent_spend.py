"""What each agent of a live run has spent, for an arm that asks. No report reads these sums."""

from collections import defaultdict

from harness.ledger.run_events import CallEnded, CallStarted, RunEvent
from harness.ledger.tally import Tally
from harness.runtime.journal import Journal


class SpendJournal:
    """A journal that passes every event on, and notes the tokens and dollars of each call."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._calls: defaultdict[str, list[CallStarted]] = defaultdict(list)
        self._tokens: dict[int, int] = {}
        self._usd: dict[int, float] = {}

    def append(self, event: RunEvent) -> None:
        self._journal.append(event)
        self.note(event)

    def note(self, event: RunEvent) -> None:
        """Count an event that is in the ledger already."""
        if isinstance(event, CallStarted):
            self._calls[event.agent].append(event)
        elif isinstance(event, CallEnded):
            if event.usage:
                self._tokens[event.call] = event.usage.tokens
            if event.cost_usd is not None:
                self._usd[event.call] = event.cost_usd

    async def durable(self) -> None:
        await self._journal.durable()

    def tokens(self, agent: str) -> Tally:
        """Return an agent's tokens so far. Those of a call in flight are unknown."""
        calls = self._calls[agent]
        return Tally.sum(Tally.of(self._tokens.get(start.call), start.max_tokens) for start in calls)

    def cost_usd(self, agent: str) -> Tally:
        """Return an agent's cost so far. That of a call in flight, or of a model with no price, is unknown."""
        calls = self._calls[agent]
        return Tally.sum(Tally.of(self._usd.get(start.call), start.max_cost_usd) for start in calls)
