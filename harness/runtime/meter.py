"""The only way to a model: each attempt is admitted, written ahead, sent, and recorded."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import quote

import anyio
import msgspec
import structlog

from harness.agents.plan import RunPlan
from harness.agents.stop import RunStopper
from harness.config.tables import Limits
from harness.endpoint.apis.base import Api
from harness.endpoint.client import Endpoint, Exchange
from harness.endpoint.failures import Failure
from harness.endpoint.prices import cost_usd, max_cost_usd
from harness.endpoint.probe import probe
from harness.endpoint.retry import Patience
from harness.errors import Halted
from harness.ledger.run_events import AgentStarted, CallEnded, CallStarted, Usage
from harness.ledger.trial_events import RunKey
from harness.runtime.budget import RunBudget
from harness.runtime.clock import Clock
from harness.runtime.journal import Journal

logger = structlog.get_logger()

PROBE_ROLE = "(probe)"
COSTLY_SECONDS = 30.0
"""Failed attempts that have taken this much of a run's time are worth a probe at once."""


@dataclass(frozen=True)
class Request:
    """A call that is ready to be sent, as often as it takes."""

    agent: AgentStarted
    endpoint: Endpoint
    max_input_tokens: int
    max_output_tokens: int
    send: Callable[[], Awaitable[Exchange]]
    from_program: bool = False
    """An outside program wrote it, so a rejection or a stream that breaks off is that program's to handle."""
    api: Api | None = None
    """The API that it is in, if not the endpoint's own."""


class Meter:
    def __init__(
        self, plan: RunPlan, limits: Limits, journal: Journal, stopper: RunStopper, clock: Clock
    ) -> None:
        self._plan, self._limits, self._journal, self._stopper, self._clock = (
            plan,
            limits,
            journal,
            stopper,
            clock,
        )
        self._budget, self._numbers = RunBudget(plan.budget), itertools.count(1)
        self._in_flight: set[asyncio.Task[Exchange]] = set()
        self._abandoned: set[int] = set()

    async def call(self, request: Request) -> Exchange:
        """The last attempt. A failure that ends the run or the launch does not return: it applies the brake."""
        attempts, ready, began = itertools.count(1), time.monotonic(), self._clock.counted_seconds
        lost: list[CallStarted] = []

        async def attempt() -> Exchange:
            nonlocal ready
            start = self._start(request, next(attempts))
            exchange = await self._attempt(request, start, ready)
            ready = time.monotonic()
            if exchange.usage is None:
                lost.append(start)
            return exchange

        async def check_endpoint() -> Failure | None:
            trouble = await self._probe(request)
            if trouble and trouble.remedy == "retry":  # an outage costs the arm neither budget nor time
                self._clock.excuse(began)
                while lost:
                    self._budget.refund(lost.pop())
            return trouble

        def costly() -> bool:
            return not self._budget.has_room() or self._clock.counted_seconds - began > COSTLY_SECONDS

        patience = Patience(request.endpoint.rate_limiter, self._limits, check_endpoint, costly, self._wait)
        exchange = await patience.persist(attempt, request.from_program)
        if failure := exchange.failure:
            programs_to_handle = request.from_program and (exchange.relayed or failure.rejected)
            if failure.remedy == "halt":
                self._stopper.abort(Halted(f"{request.endpoint.public_url}: {failure.message}"))
            elif failure.outcome == "endpoint_failed" and not programs_to_handle:
                self._stopper.stop(failure.outcome, failure.message)
            await self._stopper.check()
        return exchange

    async def drain(self) -> None:
        """Wait for the calls still in flight, so that they are charged. If cancelled, they stay unknown."""
        try:
            if self._in_flight:
                await asyncio.wait(self._in_flight)
        finally:
            self.drop()

    def drop(self) -> None:
        for task in self._in_flight:
            task.cancel()

    async def _wait(self, seconds: float) -> None:
        with self._clock.waiting():
            await anyio.sleep(seconds)

    async def _probe(self, failing: Request) -> Failure | None:
        """One tiny call of the harness's own. The arm is charged for it, but not its budget or its time."""
        endpoint, api = failing.endpoint, failing.api or failing.endpoint.api
        conversation = probe(api)
        request = Request(
            msgspec.structs.replace(failing.agent, role=PROBE_ROLE),
            endpoint,
            conversation.max_input_tokens,
            endpoint.model.max_output_tokens,
            send=lambda: endpoint.send(conversation.request(), {"X-Pairtrial-Role": PROBE_ROLE}, api=api),
        )
        return (await self._attempt(request, self._start(request, 1), time.monotonic())).failure

    def _start(self, request: Request, attempt: int) -> CallStarted:
        agent, sizes = request.agent, (request.max_input_tokens, request.max_output_tokens)
        return CallStarted(
            call=next(self._numbers),
            agent=agent.agent,
            role=agent.role,
            parent=agent.parent,
            attempt=attempt,
            max_tokens=sum(sizes),
            max_cost_usd=max_cost_usd(request.endpoint.model, *sizes),
        )

    async def _attempt(self, request: Request, start: CallStarted, ready: float) -> Exchange:
        own = start.role != PROBE_ROLE
        await self._stopper.check()
        with self._clock.waiting():
            await request.endpoint.rate_limiter.wait_turn(request.max_input_tokens)
            if own and not await self._budget.admit(start):
                await self._stop_for_budget()
        start.queue_seconds = round(time.monotonic() - ready, 4)
        # The call is a task of its own, so that it outlives a caller who is stopped or timed out.
        task = asyncio.create_task(self._send(request, start))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        try:
            with self._clock.working() if own else self._clock.waiting():
                return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._abandoned.add(start.call)
            raise

    async def _stop_for_budget(self) -> None:
        while self._clock.at_work:  # the last replies were paid for, so their tools run, as a solo agent's do
            await anyio.sleep(0.01)
        self._stopper.stop("budget_exhausted", "the run's budget is spent")
        await self._stopper.check()

    async def _send(self, request: Request, start: CallStarted) -> Exchange:
        self._journal.append(start)
        await self._journal.durable()
        began, faults = time.monotonic(), self._plan.faults_of(start.role)
        if self._stopper.stopped:
            exchange = Exchange(usage=Usage(input=0, output=0), failure=Failure("not sent: the run was over"))
        else:
            if faults.latency_seconds:
                await anyio.sleep(faults.latency_seconds)
            exchange = await request.send()
        if (rate := faults.missing_usage_rate) and self._plan.chance(f"{start.call}/usage").random() < rate:
            exchange.usage = exchange.raw_usage = None
        served_model = exchange.body.get("model")
        end = CallEnded(
            call=start.call,
            seconds=round(time.monotonic() - began, 4),
            usage=exchange.usage,
            raw_usage=exchange.raw_usage,
            cost_usd=cost_usd(request.endpoint.model, exchange.usage, exchange.raw_usage),
            served_model=served_model if isinstance(served_model, str) else None,
            status=exchange.status,
            error=exchange.failure.message if exchange.failure else None,
            reply=None if start.role == PROBE_ROLE else exchange.turn,
            late=start.call in self._abandoned,
            simulated=exchange.simulated,
        )
        self._journal.append(end)
        if start.role != PROBE_ROLE:
            self._budget.settle(end)
        further_tokens = end.usage.tokens - request.max_input_tokens if end.usage else 0
        await request.endpoint.rate_limiter.call_ended(not exchange.failure, further_tokens)
        if end.error:
            logger.warning("call failed", run=str(self._plan.key), agent=start.agent, error=end.error)
        return exchange


def cache_key(run: RunKey) -> str:
    """One for each run, so that no arm warms a cache for another."""
    return sha256(str(run).encode()).hexdigest()[:32]


def label_headers(run: RunKey, agent: AgentStarted) -> dict[str, str]:
    labels = {"Run": str(run), "Agent": agent.agent, "Role": agent.role}
    return {f"X-Pairtrial-{name}": quote(value) for name, value in labels.items()}
