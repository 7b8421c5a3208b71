"""A call times out on silence. The server moves the event loop's clock on, so no test waits or is timed."""

import asyncio

import pytest

from support.canned import Canned, chat, delta, exchange_with, streamed, whole

TEXT = {"type": "content_block_delta", "index": 0, "delta": {"text": "a"}}
BLOCK = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
STREAMS = {
    "openai-chat": ([], delta(content="a"), [delta("stop"), "[DONE]"]),
    "openai-responses": (
        [],
        {"type": "response.output_text.delta", "delta": "a"},
        [{"type": "response.completed", "response": {}}],
    ),
    "anthropic": ([BLOCK], TEXT, [{"type": "message_stop"}]),
}


@pytest.fixture
async def pause(monkeypatch):
    """Make a part of a reply that lets so many seconds pass, once the client has read what came before."""
    loop = asyncio.get_running_loop()
    real_time = loop.time
    skipped = []
    monkeypatch.setattr(loop, "time", lambda: real_time() + sum(skipped))

    def pause_for(seconds):
        async def part():
            for seconds_now in (seconds, 0):
                for _ in range(30):
                    await asyncio.sleep(0)
                skipped.append(seconds_now)

        return part

    return pause_for


async def result_of(reply, **settings):
    failure = (await exchange_with(reply, **settings)).failure
    return failure.message if failure else "served"


@pytest.mark.parametrize("api", STREAMS)
async def test_a_healthy_stream_may_last_for_hours(api, pause):
    first, output, last = STREAMS[api]
    assert await result_of(streamed(*first, *[output, pause(500)] * 20, *last), api=api) == "served"


@pytest.mark.parametrize(
    ("settings", "gap", "result"),
    [
        ({}, 700, "silent for 600 s"),
        ({"silence_seconds": 100}, 150, "silent for 100 s"),
        ({"timeout_seconds": 1000}, 400, "no whole reply within 1000 s"),
        ({"timeout_seconds": 5000}, 1500, "served"),
        ({"timeout_seconds": 5000, "silence_seconds": 100}, 150, "silent for 100 s"),
    ],
)
async def test_each_limit_is_kept_and_a_stated_timeout_bounds_only_the_whole_call(
    settings, gap, result, pause
):
    reply = streamed(*[delta(content="a"), pause(gap)] * 3, delta("stop"), "[DONE]")
    assert result in await result_of(reply, **settings)


@pytest.mark.parametrize(
    ("api", "ping"),
    [
        ("openai-chat", b": OPENROUTER PROCESSING\n\n"),
        ("openai-chat", delta(content="")),
        ("openai-responses", {"type": "keepalive"}),
        ("anthropic", {"type": "ping"}),
    ],
)
@pytest.mark.parametrize(("pings", "result"), [(3, "served"), (20, "no output for 1200 s")])
async def test_pings_keep_a_stream_alive_but_not_for_ever(api, ping, pings, result, pause):
    first, output, last = STREAMS[api]
    reply = streamed(*first, *[ping, pause(300)] * pings, output, *last)
    assert result in await result_of(reply, api=api)


@pytest.mark.parametrize("filler", [b"", b"\n"])
@pytest.mark.parametrize(("seconds", "served"), [(1000, True), (1400, False)])
async def test_a_reply_that_is_not_streamed_gets_twice_as_long(filler, seconds, served, pause):
    reply = Canned([filler, pause(seconds / 2)] * 2 + whole(chat()).parts)
    assert (await result_of(reply, stream=False) == "served") is served
