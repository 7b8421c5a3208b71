"""All that the calls to one endpoint share. Its methods are async and take plain values, so it can be remote."""

import asyncio
import math
import time

from harness.config.tables import Limits

RECHECK_SECONDS = 0.1


class RateLimiter:
    """Spaces calls evenly, since providers also enforce a minute's limit over shorter spans."""

    def __init__(self, limits: Limits) -> None:
        self._seconds_per_request = 60 / (limits.requests_per_minute or math.inf)
        self._seconds_per_token = 60 / (limits.tokens_per_minute or math.inf)
        self._next_request = self._tokens_paid_off = self._paused_until = self._last_success = -math.inf
        self._queue = asyncio.Lock()

    async def wait_turn(self, tokens: int) -> None:
        """Return when a call may leave, first come first served, with `tokens` set aside for it."""
        async with self._queue:
            while (left := self._next_start() - (now := time.monotonic())) > 0:
                await asyncio.sleep(min(left, RECHECK_SECONDS))
            self._next_request = now + self._seconds_per_request
            self._tokens_paid_off = now + tokens * self._seconds_per_token

    async def call_ended(self, served: bool, further_tokens: int) -> None:
        """`further_tokens` is what the call used beyond those set aside, and may be negative."""
        self._tokens_paid_off += further_tokens * self._seconds_per_token
        if served:
            self._last_success = time.monotonic()

    async def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    async def seconds_since_success(self) -> float:
        return time.monotonic() - self._last_success

    def _next_start(self) -> float:
        return max(self._next_request, self._tokens_paid_off, self._paused_until)
