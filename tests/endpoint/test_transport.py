"""A body that trickles in is read in batches, and none of it is lost."""

import asyncio
import gzip
import json
from contextlib import aclosing
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness.config.model import Model
from harness.endpoint import transport
from harness.trial.endpoints import endpoint_for
from support.canned import chat, delta, exchange_with, streamed, whole

WORDS = [f"{number} " for number in range(300)]
EVENTS = streamed(*(delta(content=word) for word in WORDS), delta("stop"), "[DONE]").parts


class Chunks(list):
    chunk = list.append

    def start(self, status, headers):
        pass


async def test_a_trickle_is_read_whole_in_few_batches_and_its_connection_is_used_again(monkeypatch):
    clients = set()
    loop = asyncio.get_running_loop()
    skipped = []
    real_time = loop.time
    monkeypatch.setattr(transport, "PAUSE_SECONDS", 20)
    monkeypatch.setattr(loop, "time", lambda: real_time() + sum(skipped))

    async def trickle(request):
        clients.add(request.transport)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in EVENTS:
            await response.write(event)
            for _ in range(5):  # The client could read each event by itself in these turns of the loop.
                await asyncio.sleep(0)
        await response.write_eof()
        skipped.append(transport.PAUSE_SECONDS)
        monkeypatch.setattr(transport, "PAUSE_SECONDS", 0)
        return response

    async with RawTestServer(trickle) as server:
        model = Model(name="m", base_url=str(server.make_url("/")))
        async with aclosing(endpoint_for(model, Path("trial.toml"))) as endpoint:
            first = await endpoint.send(b"{}", {}, relay=(chunks := Chunks()))
            second = await endpoint.send(b"{}", {})
    assert first.turn.text == second.turn.text == "".join(WORDS)
    assert len(chunks) < 20 and len(clients) == 1


@pytest.mark.parametrize("headers", [{}, {"content-length": "1000000"}])
async def test_a_trickle_keeps_its_end_however_its_connection_closes(headers):
    async def turns():
        for _ in range(5):
            await asyncio.sleep(0)

    reply = streamed(*(part for event in EVENTS for part in (event, turns)))
    reply.headers |= headers
    assert (await exchange_with(reply)).turn.text == "".join(WORDS)


async def test_a_compressed_reply_is_read():
    reply = whole(gzip.compress(json.dumps(chat()).encode()), content_encoding="gzip")
    assert (await exchange_with(reply)).turn.text == "Hi."
