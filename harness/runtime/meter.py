"""The only way to a model. Each attempt is admitted by the budget, written to the ledger, sent, and recorded."""

import asyncio
import itertools
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import anyio
import msgspec
import structlog

from harness import awake
from harness.agents.run_plan import RunPlan
from harness.agents.stop import RunStopper
from harness.config.tables import Limits
from harness.endpoint.client import Exchange
from harness.endpoint.failures import Failure
from harness.endpoint.pricing.prices import cost_usd, max_cost_usd
from harness.endpoint.probe import Size, likely_tokens
from harness.endpoint.retry import Observation, RetryState, Sent, Step, next_step
from harness.errors import Halted
from harness.ledger.outcomes import Outcome
from harness.ledger.reply_items import in_parts
from harness.ledger.run_events import (
    NOT_SENT,
    PROBE_ROLE,
    CallEnded,
    CallStarted,
    GaveUp,
    Refunded,
    RunEvent,
    Usage,
)
from harness.runtime.budget import RunBudget
from harness.runtime.call_waits import CallWait, CallWaits
from harness.runtime.clock import Clock
from harness.runtime.journal import Journal
from harness.runtime.request import Request

logger = structlog.get_logger()

COSTLY_SECONDS = 30.0
"""Once failed attempts have taken this much of a run's time, the endpoint is probed at once."""


class Meter:
    """Makes the model calls of one run, and puts every attempt on its bill."""

    def __init__(
        self, plan: RunPlan, limits: Limits, journal: Journal, stopper: RunStopper, clock: Clock
    ) -> None:
        self._plan = plan
        self._limits = limits
        self._journal = journal
        self._stopper = stopper
        self._clock = clock
        self.budget = RunBudget(plan.budget)
        """Others may read it, but only the meter charges it."""
        self.waits = CallWaits(clock)
        self._call_numbers = itertools.count(1)
        self._unknown_calls: dict[int, CallStarted] = {}
        """The failed attempts of unknown usage whose calls are still being tried. An outage refunds them all."""
        self._is_down = False
        """Whether the last probe failed, and no call has been served since."""
        self._in_flight: set[asyncio.Task[Exchange]] = set()
        self._abandoned: set[int] = set()
        self._tools_in_use = 0
        self._last_counted: dict[str, Size] = {}
        """By agent, the size of its last request whose tokens the endpoint counted."""

    async def call(self, request: Request) -> Exchange:
        """Send a request until it succeeds or is given up, and return the last attempt.

        If the failure ends the run or halts the trial, this stops the run and does not return.
        """
        attempts: list[int] = []
        try:
            with self.waits.during_call(request.agent.agent) as wait:
                return await self._try_until_settled(request, wait, attempts)
        finally:
            for call in attempts:
                self._unknown_calls.pop(call, None)

    async def _try_until_settled(self, request: Request, wait: CallWait, attempts: list[int]) -> Exchange:
        """Make the attempts at one call, and add the number of each to `attempts`."""
        counted_at_start = wait.began
        ready = awake.now()
        state = RetryState()
        while True:
            start = await self._admit(request, len(attempts) + 1, ready)
            attempts.append(start.call)
            sent_at = wait.sent = self._clock.counted_seconds
            suspensions = awake.suspensions()
            exchange = await self._attempt(request, start)
            ready = awake.now()
            if exchange.failure is None:
                self._note_served(request, exchange)
                return exchange
            wait.sent = None
            if exchange.failure.may_be_outage and awake.suspensions() != suspensions:
                # The connection may have died while this process was suspended.
                self._clock.exclude_since(sent_at)
                self._refund([start.call])
                if not exchange.relayed:
                    continue
            if exchange.relayed:
                return await self._give_up(request, start, exchange, exchange.failure)

            step = await self._decide_and_wait(request, "request", state, exchange.failure, counted_at_start)
            while step.action == "probe" or step.action == "filler":
                failure = await self._send_probe(request, step.action)
                if step.action == "probe" and failure and failure.may_be_outage:
                    self._clock.exclude_since(counted_at_start)  # An outage costs the arm no time.
                step = await self._decide_and_wait(
                    request, step.action, step.state, failure, counted_at_start
                )
            if step.failure:
                return await self._give_up(request, start, exchange, step.failure)
            state = step.state

    @contextmanager
    def using_tool(self) -> Iterator[None]:
        """Mark a tool call, with the harness's own work on it. A spent budget does not stop the run meanwhile."""
        self._tools_in_use += 1
        try:
            yield
        finally:
            self._tools_in_use -= 1

    def take_up(self, record: Sequence[RunEvent], last_call: int) -> None:
        """Charge the budget as a resumed run's record did, and number further calls from after `last_call`."""
        self._call_numbers = itertools.count(last_call + 1)
        starts: dict[int, CallStarted] = {}
        for event in record:
            if isinstance(event, CallStarted) and event.role != PROBE_ROLE:
                starts[event.call] = event
            elif isinstance(event, CallEnded) and event.call in starts:
                self.budget.charge(starts[event.call], event)
            elif isinstance(event, Refunded) and event.call in starts:
                self.budget.refund(starts[event.call])

    async def drain(self) -> None:
        """Wait for the calls in flight, so that they are charged. If this is cancelled, they stay unknown."""
        try:
            if self._in_flight:
                await asyncio.wait(self._in_flight)
        finally:
            self.cancel_calls()

    def cancel_calls(self) -> None:
        for task in self._in_flight:
            task.cancel()

    async def _send_probe(self, request: Request, kind: Sent) -> Failure | None:
        """Send the tiny probe, or a filler of the request's size, and return its failure if it has one."""
        size = self._likely_size(request)
        probe = request.filler(size) if kind == "filler" else request.probe()
        start = await self._admit(probe, attempt=1, ready=awake.now())
        failure = (await self._attempt(probe, start)).failure
        if kind == "filler" and (failure is None or failure.cause == "model"):
            request.endpoint.note_served(size)
        if kind == "probe":
            self._is_down = bool(failure and failure.may_be_outage)
            if self._is_down:
                self._refund(list(self._unknown_calls))
        return failure

    def _note_served(self, request: Request, exchange: Exchange) -> None:
        if exchange.usage:
            size = request.size(exchange.usage.input)
            self._last_counted[request.agent.agent] = size
            request.endpoint.note_served(size)

    def _likely_size(self, request: Request) -> Size:
        tokens = likely_tokens(len(request.content), self._last_counted.get(request.agent.agent))
        return request.size(min(tokens, request.max_input_tokens))

    async def _admit(self, request: Request, attempt: int, ready: float) -> CallStarted:
        """Wait for the rate limit and the budget. A probe is on the arm's bill, but not on its budget."""
        await self._stopper.check()
        cap = request.max_output_tokens
        start = CallStarted(
            call=next(self._call_numbers),
            agent=request.agent.agent,
            role=request.agent.role,
            parent=request.agent.parent,
            attempt=attempt,
            compaction=request.compaction,
            max_tokens=request.max_input_tokens + cap,
            max_cost_usd=max_cost_usd(request.endpoint.model, request.max_input_tokens, cap),
            lowered_cap=cap if cap < request.endpoint.model.max_output_tokens else None,
        )
        with self._clock.waiting():
            await request.endpoint.rate_limiter.wait_turn(request.max_input_tokens)
            if not request.is_probe:
                await self._take_from_budget(request, start)
        return msgspec.structs.replace(start, queue_seconds=round(awake.now() - ready, 4))

    async def _take_from_budget(self, request: Request, start: CallStarted) -> None:
        """Wait for room in the budget, or stop the run. An outage that has only seemed to spend it is no cause."""
        while not await self.budget.admit(start):
            suspects = set(self._unknown_calls)
            if suspects:
                await self._send_probe(request, "probe")
            if suspects <= self._unknown_calls.keys():
                await self._stop_for_budget()

    async def _attempt(self, request: Request, start: CallStarted) -> Exchange:
        # The call is a task of its own, so that it outlives a caller who is stopped or timed out.
        recorded = asyncio.Event()
        task = asyncio.create_task(self._send_and_record(request, start, recorded))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        try:
            with self._clock.waiting():  # On a cluster the ledger is with the driver, which may be suspended.
                await recorded.wait()
            with self._clock.waiting() if request.is_probe else self._clock.calling():
                return await asyncio.shield(task)
        except asyncio.CancelledError:
            if not self._stopper.may_be_resumed:  # Otherwise the next attempt uses the reply.
                self._abandoned.add(start.call)
            raise

    async def _send_and_record(
        self, request: Request, start: CallStarted, recorded: asyncio.Event
    ) -> Exchange:
        try:
            self._journal.append(start)
            await self._journal.durable()
        finally:
            recorded.set()
        began = awake.now()
        was_down = self._is_down
        exchange = await self._send(request, start)
        served_model = exchange.body.get("model")
        reply = None if request.is_probe else exchange.turn
        end = CallEnded(
            call=start.call,
            seconds=round(awake.now() - began, 4),
            usage=exchange.usage,
            raw_usage=exchange.raw_usage,
            cost_usd=cost_usd(request.endpoint.model, exchange.usage, exchange.raw_usage),
            served_model=served_model if isinstance(served_model, str) else None,
            status=exchange.status,
            error=exchange.failure.message if exchange.failure else None,
            reply=reply,
            items=in_parts(exchange.items, reply) if reply and not request.compaction else [],
            late=start.call in self._abandoned,
            simulated=exchange.simulated,
        )
        self._journal.append(end)
        if not request.is_probe:
            self._settle(start, end, exchange.failure, was_down)
        further_tokens = end.usage.tokens - request.max_input_tokens if end.usage else 0
        await request.endpoint.rate_limiter.call_ended(not exchange.failure, further_tokens)
        if end.failed:
            logger.warning("call failed", run=str(self._plan.key), agent=start.agent, error=end.error)
        return exchange

    def _settle(self, start: CallStarted, end: CallEnded, failure: Failure | None, was_down: bool) -> None:
        """Charge an attempt. One of unknown usage that met an outage, which another agent had found, is free."""
        self.budget.settle(end)
        if failure is None:
            self._is_down = False
        elif end.usage is None and failure.cause != "model" and not end.late:
            self._unknown_calls[start.call] = start
            if failure.may_be_outage and (was_down or self._is_down):
                self._refund([start.call])

    async def _send(self, request: Request, start: CallStarted) -> Exchange:
        """Make the HTTP call, with any faults that the trial injects into this role."""
        faults = self._plan.faults_of(start.role)
        if self._stopper.stopped:
            exchange = Exchange(usage=Usage(input=0, output=0), failure=Failure(NOT_SENT))
        else:
            if faults.latency_seconds:
                await anyio.sleep(faults.latency_seconds)
            exchange = await request.endpoint.send(
                request.content, request.headers, api=request.api, relay=request.relay
            )
        rate = faults.missing_usage_rate
        if rate and self._plan.chance(f"{start.call}/usage").random() < rate:
            exchange.usage = None
            exchange.raw_usage = None
        return exchange

    async def _decide_and_wait(
        self,
        request: Request,
        sent: Sent,
        state: RetryState,
        failure: Failure | None,
        counted_at_start: float,
    ) -> Step:
        """Ask the retry policy for the next step, and wait as long as it says."""
        rate_limiter = request.endpoint.rate_limiter
        with self._clock.waiting():
            seconds_since_success = await rate_limiter.seconds_since_success()
        seconds_taken = self._clock.counted_seconds - counted_at_start
        seen = Observation(
            failure=failure,
            sent=sent,
            now=awake.now(),
            seconds_since_success=seconds_since_success,
            costly=not self.budget.has_room() or seconds_taken > COSTLY_SECONDS,
            jitter=random.uniform(0.75, 1),
            known_to_fit=self._likely_size(request).fits_in(request.endpoint.largest_served),
            from_program=request.relay is not None,
        )
        step = next_step(state, seen, self._limits)
        if step.wait_seconds:
            if failure and failure.cause == "rate_limit":
                await rate_limiter.pause(step.wait_seconds)
            with self._clock.waiting():
                await anyio.sleep(step.wait_seconds)
        return step

    def _refund(self, calls: list[int]) -> None:
        """An outage costs the arm no budget, so give back what these attempts took, if their usage is unknown."""
        for call in calls:
            if start := self._unknown_calls.pop(call, None):
                self.budget.refund(start)
                self._journal.append(Refunded(call=call))

    async def _give_up(
        self, request: Request, start: CallStarted, exchange: Exchange, failure: Failure
    ) -> Exchange:
        """Halt the trial or stop the run. A failure that concerns only the caller is returned to it."""
        exchange.failure = failure
        if failure.remedy == "halt":
            self._stopper.abort(_halt_for(request, exchange, failure))
        elif failure.outcome == Outcome.ENDPOINT_FAILED and not _is_the_programs_failure(request, exchange):
            self._stopper.stop(failure.outcome, failure.message)
        await self._stopper.check()
        self._journal.append(GaveUp(call=start.call, outcome=failure.outcome, message=failure.message))
        return exchange

    async def _stop_for_budget(self) -> None:
        # The last replies were paid for, so their tools finish first, as a solo agent's do.
        await anyio.lowlevel.checkpoint()  # In a resumed run, the other agents may be just about to go on.
        while self._clock.at_work or self._tools_in_use:
            await anyio.sleep(0.01)
        self._stopper.stop(Outcome.BUDGET_EXHAUSTED, "the run's budget is spent")
        await self._stopper.check()


def _halt_for(request: Request, exchange: Exchange, failure: Failure) -> Halted:
    message = f"{request.endpoint.public_url}: {failure.message}"
    model = request.endpoint.model
    if exchange.status in (401, 403) and not (model.api_key_env or model.api_key_command or model.headers):
        message += (
            ". No key was sent: set api_key_env, which an arm or role on another server does not inherit"
        )
    return Halted(message)


def _is_the_programs_failure(request: Request, exchange: Exchange) -> bool:
    """An outside program handles its own rejected request, and a stream that broke off after it began."""
    if request.relay is None or exchange.failure is None:
        return False
    return exchange.relayed or exchange.failure.rejected
