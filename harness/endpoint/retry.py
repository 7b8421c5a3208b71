"""When to try a call again, and when to give up on the run or on the launch."""

import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import tenacity

from harness.config.tables import Limits
from harness.endpoint.client import Exchange
from harness.endpoint.failures import Failure
from harness.endpoint.rate_limit import RateLimiter

FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.25, 30.0
MAX_OUTAGES = 5
"""A request that never gets through between so many outages is what brings the server down."""


class Patience:
    """Sees one call through. A probe tells a request that fails alone from an endpoint that fails them all.

    A run is given up only for a failure that lies between two probes that were served, or for a rejection
    that a probe does not share. So an outage never ends a run, and one bad request never halts a trial.
    """

    def __init__(
        self,
        rate_limiter: RateLimiter,
        limits: Limits,
        probe: Callable[[], Awaitable[Failure | None]],
        costly: Callable[[], bool],
        sleep: Callable[[float], Awaitable[None]],
    ) -> None:
        """`costly` says whether the failures are eating the run's budget or time, so that a probe is urgent."""
        self._costly = costly
        self._rate_limiter, self._limits, self._probe, self._sleep = rate_limiter, limits, probe, sleep
        self._first_failure: float | None = None
        self._backoff, self._wait_seconds = FIRST_WAIT_SECONDS, 0.0
        self._strikes = self._outages = 0

    async def persist(self, attempt: Callable[[], Awaitable[Exchange]], from_program: bool) -> Exchange:
        """Make attempts until one succeeds, has been relayed, or has a remedy other than "retry"."""

        async def judged() -> Exchange:
            exchange = await attempt()
            if (failure := exchange.failure) and not exchange.relayed:
                if failure.remedy == "retry":
                    exchange.failure = await self._weigh(failure)
                elif failure.rejected and not from_program:
                    exchange.failure = await self._weigh_rejection(failure)
            return exchange

        # The first attempt goes without tenacity, whose set-up is dear for a call that needs none.
        if not _retryable(exchange := await judged()):
            return exchange
        await self._sleep(self._wait_seconds)
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(_retryable), wait=lambda _: self._wait_seconds, sleep=self._sleep
        )
        return await retrying(judged)

    async def _weigh_rejection(self, failure: Failure) -> Failure:
        trouble = await self._probe()
        if trouble is None:
            return failure
        if trouble.remedy == "retry":  # nothing was learnt
            return await self._wait_or_halt(trouble)
        return replace(failure, remedy="halt", message=f"it refuses even a minimal call: {trouble.message}")

    async def _weigh(self, failure: Failure) -> Failure:
        verdict = await self._wait_or_halt(failure)
        if failure.cause != "unclear":
            return verdict
        last_but_one = self._limits.max_attempts - 1
        self._strikes += 1
        if verdict.remedy == "halt":
            self._strikes = max(self._strikes, last_but_one)
        if self._strikes < last_but_one and not self._costly():
            return verdict
        # An outage is waited out with probes, which cost next to nothing. A rejected one shows life too.
        while (trouble := await self._probe()) and trouble.remedy != "end_run":
            self._strikes = 0
            if trouble.remedy == "halt":
                return trouble
            if verdict.remedy == "halt" or (verdict := await self._wait_or_halt(trouble)).remedy == "halt":
                return verdict
            await self._sleep(self._wait_seconds)
        self._outages += not self._strikes
        if self._strikes > last_but_one or self._outages > MAX_OUTAGES:
            return replace(failure, remedy="end_run")
        if verdict.remedy == "halt" and self._wait_seconds > LONGEST_WAIT_SECONDS:
            return verdict  # told to stay away for longer than the launch will wait
        if not self._strikes:
            self._first_failure, self._backoff, self._wait_seconds = None, FIRST_WAIT_SECONDS, 0.0
        return failure

    async def _wait_or_halt(self, failure: Failure) -> Failure:
        now = time.monotonic()
        self._first_failure = self._first_failure or now
        self._wait_seconds = failure.retry_after_seconds or self._backoff * random.uniform(0.75, 1)
        self._backoff = min(2 * self._backoff, LONGEST_WAIT_SECONDS)
        unserved = min(now - self._first_failure, await self._rate_limiter.seconds_since_success())
        if unserved + self._wait_seconds > self._limits.outage_seconds:
            waited = f"no service within outage_seconds = {self._limits.outage_seconds:g}"
            return replace(failure, remedy="halt", message=f"{waited}; last: {failure.message}")
        if failure.cause == "rate_limit":
            await self._rate_limiter.pause(self._wait_seconds)
        return failure


def _retryable(exchange: Exchange) -> bool:
    return exchange.failure is not None and exchange.failure.remedy == "retry" and not exchange.relayed
