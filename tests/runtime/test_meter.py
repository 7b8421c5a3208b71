"""Retries, outages, throttling and the budget, over real HTTP."""

import asyncio
import itertools
import time
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import pytest

from harness import Halted
from harness.agents.run_plan import RunPlan
from harness.agents.stop import RunStopper
from harness.concurrency import together
from harness.config.model import Model
from harness.config.protocol import FrozenArm, FrozenTask
from harness.config.tables import Budget, Limits
from harness.endpoint import retry
from harness.endpoint.conversation import Conversation
from harness.endpoint.rate_limit import RateLimiter
from harness.ledger.run_events import AgentStarted, CallEnded, CallStarted
from harness.ledger.trial_events import RunKey
from harness.runtime import meter
from harness.runtime.clock import Clock
from harness.runtime.meter import Meter
from harness.runtime.request import Request
from harness.simulator.script import Reply
from harness.simulator.server import Simulator
from harness.trial.endpoints import endpoint_for
from support.canned import chat, serving, streamed, whole

PROBE, GOOD = "(probe)", Reply("Hi.")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0.002)
    monkeypatch.setattr(retry, "LONGEST_WAIT_SECONDS", 0.02)


class Program:
    """The relay of an outside program that ignores its replies."""

    start = chunk = staticmethod(lambda *_: None)


class OneRun(list):
    """A run's meter, and its journal."""

    def __init__(self, endpoint, limits, **budget):
        arm = FrozenArm(policy="test", model=endpoint.model, budget=Budget(**budget))
        plan = RunPlan(RunKey("t", "a", 1), FrozenTask(id="t"), arm, 1, {})
        self.endpoint, self.stopper, self.clock = endpoint, RunStopper(self.append), Clock()
        self.meter = Meter(plan, limits, self, self.stopper, self.clock)

    async def durable(self):
        pass

    async def call(self, relay=None, text="Hello."):
        conversation = Conversation(self.endpoint.api, "", [], "")
        conversation.add_user(text)
        request = Request(
            agent=AgentStarted(agent="solo.1", role="solo"),
            endpoint=self.endpoint,
            content=conversation.request(),
            headers={"X-Pairtrial-Role": "solo"},
            max_input_tokens=conversation.max_input_tokens,
            max_output_tokens=self.endpoint.model.max_output_tokens,
            relay=relay,
        )
        return await self.meter.call(request)

    async def result(self, calls=1, **options):
        with self.stopper.scope:
            for _ in range(calls):
                exchange = await self.call(**options)
            return "returned" if exchange.failure else "served"
        return "halted" if isinstance(self.stopper.error, Halted) else self.stopper.cause.outcome

    def roles(self):
        return [event.role for event in self if isinstance(event, CallStarted)]

    def ends(self):
        return [event for event in self if isinstance(event, CallEnded)]


@asynccontextmanager
async def runs_at(url, model=None, **limits):
    limits = Limits(**limits)
    endpoint = endpoint_for(
        Model(name="m", base_url=url, **model or {}), Path("trial.toml"), RateLimiter(limits)
    )
    async with aclosing(endpoint):
        yield lambda **budget: OneRun(endpoint, limits, **budget)


@pytest.fixture(scope="module")
def shared_server():
    with Simulator(lambda request: GOOD) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.script = lambda request: GOOD
    shared_server.served.clear()
    return shared_server


def in_turn(*replies):
    turns = itertools.chain(replies, itertools.repeat(GOOD))
    return lambda request: next(turns)


async def test_each_attempt_is_a_record_and_only_a_broken_one_is_unknown(server):
    server.script = in_turn(Reply(status=429), Reply(status=503), Reply("Hi.", cut=True))
    async with runs_at(server.url) as new_run:
        run = new_run()
        assert await run.result() == "served"
    whole_call = server.served[-1].input + server.served[-1].output
    assert [end.usage and end.usage.tokens for end in run.ends()] == [0, 0, None, whole_call]


@pytest.mark.parametrize("limits", [{}, {"max_attempts": 2}, {"max_attempts": 1}, {"outage_seconds": 0.0}])
@pytest.mark.parametrize("poison", [Reply(status=500), Reply(status=503), Reply(cut=True), Reply(status=400)])
async def test_a_request_that_alone_fails_ends_its_run_though_no_one_else_calls(server, poison, limits):
    server.script = lambda request: GOOD if request.role == PROBE else poison
    async with runs_at(server.url, **limits) as new_run:
        run = new_run()
        assert await run.result() == "endpoint_failed"
    assert run.roles().count("solo") <= Limits(**limits).max_attempts
    probes = [end for role, end in zip(run.roles(), run.ends(), strict=True) if role == PROBE]
    assert sum(end.usage.tokens for end in probes) == server.tokens_by_role()[PROBE]
    assert not any(end.reply for end in probes)


@pytest.mark.parametrize("length", range(1, 12))
@pytest.mark.parametrize("max_attempts", [2, 6])
async def test_an_outage_of_any_length_is_waited_out(server, length, max_attempts):
    server.script = in_turn(*[Reply(status=502)] * length)
    async with runs_at(server.url, max_attempts=max_attempts) as new_run:
        assert await new_run().result() == "served"


async def test_an_outage_does_not_use_up_a_small_budget(server):
    server.script = in_turn(*[Reply(status=502)] * 10)
    async with runs_at(server.url) as new_run:
        assert await new_run(tokens=40_000).result() == "served"


@pytest.mark.parametrize("agents", [2, 3, 5])
@pytest.mark.parametrize("tokens", [10_000, 40_000, 70_000])
async def test_an_outage_does_not_use_up_the_budget_that_a_team_shares(server, agents, tokens):
    server.script = in_turn(*[Reply(status=502)] * 6 * agents)
    async with runs_at(server.url) as new_run:
        run = new_run(tokens=tokens)
        with run.stopper.scope:
            await together(run.call() for _ in range(agents))
    assert run.stopper.cause is None
    assert sum(bool(end.reply) for end in run.ends()) == agents


@pytest.mark.parametrize("status", [429, 500, 503, 529])
async def test_an_outage_that_lasts_halts_and_ends_no_run(server, status):
    server.script = lambda request: Reply(status=status)
    async with runs_at(server.url, outage_seconds=0.3) as new_run:
        assert await asyncio.gather(new_run().result(), new_run().result()) == ["halted", "halted"]


async def test_a_request_that_brings_the_server_down_is_not_sent_for_ever(server):
    probes = itertools.cycle([Reply(status=502), GOOD])
    server.script = lambda request: next(probes) if request.role == PROBE else Reply(status=500)
    async with runs_at(server.url) as new_run:
        assert await new_run().result() == "endpoint_failed"


async def test_time_lost_to_an_endpoint_that_hangs_is_held_apart(server, monkeypatch):
    monkeypatch.setattr(meter, "COSTLY_SECONDS", 0.1)
    server.script = in_turn(Reply(status=504, seconds=1.5), Reply(status=502))
    async with runs_at(server.url, {"timeout_seconds": 1.0}) as new_run:
        run = new_run()
        assert await run.result() == "served"
    assert run.clock.held_seconds >= 1


@pytest.mark.parametrize(
    ("reply", "roles"),
    [
        (Reply("bad key", status=401), ["solo"]),
        (Reply("insufficient_quota", status=429), ["solo"]),
        (Reply(status=429, headers={"Retry-After": "86400"}), ["solo"]),
        (Reply("temperature is not supported", status=400), ["solo", PROBE]),
    ],
)
async def test_what_would_fail_every_run_halts_at_once(server, reply, roles):
    server.script = lambda request: reply
    async with runs_at(server.url) as new_run:
        run = new_run()
        assert (await run.result(), run.roles()) == ("halted", roles)


async def test_a_programs_own_rejected_request_goes_back_to_it(server):
    server.script = lambda request: Reply(status=400)
    async with runs_at(server.url) as new_run:
        assert await new_run().result(relay=Program()) == "returned"


async def test_a_call_that_was_relayed_is_not_tried_again():
    async with (
        serving(streamed({"choices": []})) as (port, received),
        runs_at(f"http://127.0.0.1:{port}") as new,
    ):
        assert await new().result(relay=Program()) == "returned"
    assert len(received) == 1


async def test_a_429_slows_other_runs_too_and_the_wait_is_held_apart(server):
    server.script = in_turn(Reply(status=429, headers={"Retry-After": "1"}))
    async with runs_at(server.url) as new_run:
        began, first = time.monotonic(), new_run()
        limited = asyncio.create_task(first.result())
        while not first.ends():
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        assert await asyncio.gather(limited, new_run().result()) == ["served", "served"]
    assert min(call.began for call in server.served) - began >= 1
    assert first.clock.held_seconds >= 0.99 and first[2].queue_seconds >= 0.99


async def test_requests_per_minute_holds_across_runs(server):
    async with runs_at(server.url, requests_per_minute=600.0) as new_run:
        began = time.monotonic()
        await asyncio.gather(*(new_run().result(2) for _ in range(3)))
    assert all(call.began - began >= 0.1 * number for number, call in enumerate(server.served))
    assert len(server.served) == 6


async def test_tokens_per_minute_counts_output_too(server):
    server.script = lambda request: Reply("word" * 1000)
    async with runs_at(server.url, tokens_per_minute=300_000.0) as new_run:
        began = time.monotonic()
        await new_run().result(4)
    *earlier, last = server.served
    assert last.began - began >= sum(call.input + call.output for call in earlier) / 5000


async def test_a_dollar_budget_is_overrun_by_at_most_one_call(server):
    model = {"price": {"input": 1000.0, "output": 1000.0}}
    async with runs_at(server.url, model) as new_run:
        assert await new_run(cost_usd=0.2).result(100) == "budget_exhausted"
    spent = [(call.input + call.output) / 1000 for call in server.served]
    assert sum(spent[:-1]) < 0.2 <= sum(spent)


async def test_unknown_usage_draws_on_the_budget_at_its_bound(server):
    server.script = lambda request: Reply("Hi.", usage=False)
    async with runs_at(server.url) as new_run:
        assert await new_run(tokens=40_000).result(100) == "budget_exhausted"
    assert len(server.served) == 3


APIS = ["openai-chat", "openai-responses", "anthropic"]
ODD_WORDS = "Das passt nicht."
LONG_TEXT = "x = 1; " * 3000


def cap_of(request):
    return request.body.get("max_tokens") or request.body["max_output_tokens"]


def window(tokens, counts_the_cap=False, status=400):
    """A server that has a context of this size, and says so in words that nobody knows."""

    def script(request):
        needed = len("".join(request.asked)) // 4 + counts_the_cap * cap_of(request)
        return Reply(ODD_WORDS, status=status) if needed > tokens else GOOD

    return script


@pytest.mark.parametrize("relay", [None, Program()])
@pytest.mark.parametrize("model", [*({"api": api} for api in APIS), {"tool_calling": "text"}])
@pytest.mark.parametrize(
    "script", [window(5000), window(5000, status=413), window(20_000, True), window(2048, True)]
)
async def test_a_full_context_is_found_whatever_the_words(server, script, model, relay):
    server.script = script
    async with runs_at(server.url, model) as new_run:
        run = new_run()
        failure = (await run.call(relay, LONG_TEXT)).failure
    assert (failure.outcome, run.roles()) == ("context_overflow", ["solo", PROBE, PROBE])
    assert ODD_WORDS in failure.message
    assert sum(end.usage.tokens for end in run.ends()) == server.tokens_by_role()[PROBE] < 1000


async def test_a_limit_on_bytes_is_found_though_the_bytes_are_few_tokens():
    counted = whole(chat(usage={"prompt_tokens": 100, "completion_tokens": 2}))
    refusal = whole(b"<html>413</html>", 413)
    async with (
        serving(counted, refusal, counted, refusal) as (port, received),
        runs_at(f"http://127.0.0.1:{port}") as new_run,
    ):
        run = new_run()
        await run.call(text=LONG_TEXT)
        assert (await run.call(text=LONG_TEXT + "more")).failure.outcome == "context_overflow"
    _, request, _, filler = received
    assert filler.headers["content-length"] == request.headers["content-length"]
    assert 100 < len(filler.body["messages"][-1]["content"].split()) < 150


async def test_a_filler_that_is_served_is_metered_as_a_probe_and_not_sent_again(server):
    server.script = lambda request: GOOD if request.role == PROBE else Reply(ODD_WORDS, status=400)
    async with runs_at(server.url) as new_run:
        runs = [new_run(), new_run()]
        assert [await run.result(text=LONG_TEXT) for run in runs] == ["endpoint_failed"] * 2
    assert [run.roles().count(PROBE) for run in runs] == [2, 1]
    assert sum(end.usage.tokens for run in runs for end in run.ends()) == server.tokens_by_role()[PROBE]


async def test_no_filler_is_sent_for_a_size_that_was_served_before(server):
    server.script = in_turn(GOOD, Reply(ODD_WORDS, status=400))
    async with runs_at(server.url) as new_run:
        await new_run().call(text=LONG_TEXT)
        run = new_run()
        assert (await run.result(), run.roles()) == ("endpoint_failed", ["solo", PROBE])


async def test_the_tiny_probe_keeps_its_cap_above_a_frozen_thinking_budget(server):
    server.script = lambda request: GOOD if 4096 < cap_of(request) < 5000 else Reply(status=409)
    model = {"api": "anthropic", "body": {"thinking": {"type": "enabled", "budget_tokens": 4096}}}
    async with runs_at(server.url, model, max_attempts=1) as new_run:
        assert await new_run().result() == "endpoint_failed"


async def test_rate_limits_inside_a_stream_take_nothing_from_the_budget():
    error = {"code": "rate_limit_exceeded", "message": "Please try again in 1ms."}
    limited = streamed({"type": "response.failed", "response": {"error": error}})
    good = whole({"output": [], "usage": {"input_tokens": 5, "output_tokens": 2}})
    async with (
        serving(*[limited] * 8, good) as (port, _),
        runs_at(f"http://127.0.0.1:{port}", {"api": "openai-responses"}) as new_run,
    ):
        run = new_run(tokens=1000)
        assert await run.result() == "served"
    assert [end.usage.tokens for end in run.ends()] == [0] * 8 + [7]
