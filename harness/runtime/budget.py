"""One run's budget, shared by all its agents."""

import math

import anyio

from harness.config.tables import Budget
from harness.ledger.run_events import CallEnded, CallStarted


class RunBudget:
    """Admits a call while the spend, plus the most that the calls in flight can use, is under the budget.

    A team therefore overruns by at most one call, as one agent does. No report reads these sums.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._tokens = 0
        self._usd = 0.0
        self._in_flight: dict[int, CallStarted] = {}
        self._call_ended: anyio.Event | None = None

    async def admit(self, call: CallStarted) -> bool:
        """Wait for room and take it. False means that the budget is spent."""
        while not self.has_room():
            if not self._in_flight:
                return False
            self._call_ended = self._call_ended or anyio.Event()
            await self._call_ended.wait()
        self._in_flight[call.call] = call
        return True

    def charge(self, call: CallStarted, end: CallEnded) -> None:
        """Charge a call of an earlier attempt."""
        self._in_flight[call.call] = call
        self.settle(end)

    def settle(self, end: CallEnded) -> None:
        """Charge a call that has ended. If its usage is unknown, charge the most that it can have used."""
        call = self._in_flight.pop(end.call)
        self._tokens += end.usage.tokens if end.usage else call.max_tokens
        usd = call.max_cost_usd if end.cost_usd is None else end.cost_usd
        if usd is not None:
            self._usd += usd
        self._wake()

    def refund(self, call: CallStarted) -> None:
        """Undo the charge for a call of unknown usage, once it is clear that it failed in an outage."""
        self._tokens -= call.max_tokens
        if call.max_cost_usd is not None:
            self._usd -= call.max_cost_usd
        self._wake()

    def _wake(self) -> None:
        if self._call_ended:
            self._call_ended.set()
            self._call_ended = None

    @property
    def tokens_left(self) -> int:
        """The tokens that the calls which have ended leave over."""
        return self._budget.tokens - self._tokens

    @property
    def usd_left(self) -> float:
        """The dollars that the calls which have ended leave over. Without a dollar budget, it is infinite."""
        return math.inf if self._budget.cost_usd is None else self._budget.cost_usd - self._usd

    @property
    def share_left(self) -> float:
        """The share of the tokens or of the dollars that is left, whichever is less."""
        share = self.tokens_left / self._budget.tokens
        return min(share, 1 - self._usd / self._budget.cost_usd) if self._budget.cost_usd else share

    def has_room(self) -> bool:
        """Return whether another call may start now."""
        calls = self._in_flight.values()
        budget = self._budget
        if self._tokens + sum(call.max_tokens for call in calls) >= budget.tokens:
            return False
        if budget.cost_usd is None:  # Freezing refuses a dollar budget for a model that has no price.
            return True
        return self._usd + sum(call.max_cost_usd for call in calls if call.max_cost_usd) < budget.cost_usd
