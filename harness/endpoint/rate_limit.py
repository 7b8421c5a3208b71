"""The rate limit that all calls to one endpoint share.

The methods are async and take plain values, so that a cluster's nodes can call one limiter remotely.
"""

import asyncio
import math

from harness import awake
from harness.config.tables import Limits

RECHECK_SECONDS = 0.1


class RateLimiter:
    """Spaces calls evenly, since providers also enforce a minute's limit over shorter spans."""

    def __init__(self, limits: Limits) -> None:
        self._seconds_per_request = 60 / (limits.requests_per_minute or math.inf)
        self._seconds_per_token = 60 / (limits.tokens_per_minute or math.inf)
        self._next_request = -math.inf
        self._tokens_paid_off = -math.inf  # when the tokens used so far will fit within the limit
        self._paused_until = -math.inf
        self._last_success = -math.inf
        self._queue = asyncio.Lock()

    async def wait_turn(self, tokens: int) -> None:
        """Wait until a call may be sent, first come first served, and reserve `tokens` for it."""
        async with self._queue:
            now = awake.now()
            while now < self._next_start():
                await asyncio.sleep(min(self._next_start() - now, RECHECK_SECONDS))
                now = awake.now()
            self._next_request = now + self._seconds_per_request
            self._tokens_paid_off = now + tokens * self._seconds_per_token

    async def call_ended(self, served: bool, further_tokens: int) -> None:
        """Correct a call's reservation by `further_tokens`, which is negative if it used fewer."""
        self._tokens_paid_off += further_tokens * self._seconds_per_token
        if served:
            self._last_success = awake.now()

    async def pause(self, seconds: float) -> None:
        """Hold back every call for at least `seconds`."""
        self._paused_until = max(self._paused_until, awake.now() + seconds)

    async def seconds_since_success(self) -> float:
        return awake.now() - self._last_success

    def _next_start(self) -> float:
        return max(self._next_request, self._tokens_paid_off, self._paused_until)
