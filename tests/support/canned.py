"""A loopback server that sends exactly the bytes that it is given, for reply shapes that no simulator makes."""

import asyncio
import json
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness.config.model import Model
from harness.endpoint.apis.base import ToolSpec
from harness.endpoint.conversation import Conversation
from harness.trial.endpoints import endpoint_for

BASH = ToolSpec("bash", "Runs a command.", {"type": "object", "properties": {"command": {"type": "string"}}})


@dataclass
class Canned:
    """A reply. Its parts are bytes, an Event to wait for, or a function to await."""

    parts: list
    status: int = 200
    headers: dict = field(default_factory=dict)


def whole(body, status=200, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Canned([content], status, {"content-type": "application/json"} | named)


def streamed(*events):
    """An event is an object, the text after `data:`, raw bytes, or an Event to wait for."""
    texts = [json.dumps(event) if isinstance(event, dict) else event for event in events]
    parts = [f"data: {text}\n\n".encode() if isinstance(text, str) else text for text in texts]
    return Canned(parts, 200, {"content-type": "text/event-stream; charset=utf-8"})


def chat(message=None, usage=None, finish="stop"):
    choice = {"message": {"role": "assistant"} | (message or {"content": "Hi."}), "finish_reason": finish}
    return {"choices": [choice], "usage": usage or {"prompt_tokens": 5, "completion_tokens": 2}}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


@dataclass
class Received:
    target: str
    headers: dict
    body: dict


@asynccontextmanager
async def serving(*replies, tls=None):
    """Gives (port, the requests so far). The last reply is repeated."""
    received, handlers = [], []

    async def answer(reader, writer):
        handlers.append(asyncio.current_task())
        try:
            first, *others = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in others)}
            body = json.loads(await reader.readexactly(int(headers["content-length"])))
            reply = replies[min(len(received), len(replies) - 1)]
            received.append(Received(first.split()[1], headers, body))
            head = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
            writer.write(f"HTTP/1.1 {reply.status} X\r\nconnection: close\r\n{head}\r\n".encode())
            for part in reply.parts:
                if isinstance(part, asyncio.Event):
                    await part.wait()
                elif callable(part):
                    await part()
                else:
                    writer.write(part)
                    await writer.drain()
        except (ConnectionError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        yield server.sockets[0].getsockname()[1], received
        for handler in handlers:
            handler.cancel()


async def converse(
    *replies, url="http://127.0.0.1:{port}/v1", tls=None, folder=Path(), relay=None, **settings
):
    """One call per reply, with each tool call answered. Gives the exchanges and what the server received."""
    async with serving(*replies, tls=tls) as (port, received):
        if "proxy" in settings:
            settings["proxy"] = settings["proxy"].replace("{port}", str(port))
        model = Model(**{"name": "m", "base_url": url.replace("{port}", str(port))} | settings)
        async with aclosing(endpoint_for(model, folder / "trial.toml")) as endpoint:
            conversation, exchanges = Conversation(endpoint.api, "Be brief.", [BASH], "run-1"), []
            conversation.add_user("List the files.")
            for _ in replies:
                exchanges.append(exchange := await endpoint.send(conversation.request(), {}, relay=relay))
                if exchange.turn:
                    conversation.add_reply(exchange.items, exchange.turn, exchange.usage)
                    conversation.add_results([(call, "a.txt") for call in exchange.turn.tool_calls])
    return exchanges, received


async def exchange_with(reply, **settings):
    return (await converse(reply, **settings))[0][0]


async def sent_with(**settings):
    return (await converse(whole(chat()), **settings))[1][0]
