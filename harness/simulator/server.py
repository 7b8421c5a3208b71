"""The simulated endpoint: a real HTTP server on loopback that keeps its own count of the tokens it served."""

import asyncio
import itertools
import json
import logging
import socket
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Self
from urllib.parse import unquote

import httpx
from aiohttp import web

from harness.simulator.apis import anthropic, openai_chat, openai_responses
from harness.simulator.apis.common import Json
from harness.simulator.script import Reply, Request, Script

BYTES_PER_TOKEN = 4

_APIS_BY_PATH = {"/chat/completions": openai_chat, "/responses": openai_responses, "/messages": anthropic}
_BACKLOG = 2048
_MAX_HEADER_BYTES = 65_536
_SHUTDOWN_SECONDS = 1.0

# Clients hang up and send broken requests on purpose, so aiohttp's complaints about them are only noise.
_SILENT = logging.Logger("pairtrial.simulator", logging.CRITICAL)


@dataclass(frozen=True)
class Served:
    """One call that the server did the work for, whether or not the reply reached the client.

    `input` and `output` are token counts. `began` and `ended` are readings of `time.monotonic`.
    """

    run: str
    agent: str
    role: str
    input: int
    output: int
    began: float
    ended: float


class Simulator:
    """A scripted model endpoint on 127.0.0.1, which serves from its own thread inside a `with` block.

    It speaks OpenAI Chat Completions, OpenAI Responses and Anthropic Messages, streamed or not. It accepts any
    key and any model name, and counts a token for every four bytes.

        with Simulator(lambda request: Reply("Done.")) as server:
            ...  # Use server.url as the model's base_url.
        print(server.tokens_by_role())

    Args:
        script: A function that is given each `Request` and returns its `Reply`. It runs in the server's thread,
            one call at a time, so a script that blocks holds up every other call. Use `Reply.seconds` to delay
            only one. If the script raises, the client gets status 400 with the exception in the message.
        port: The port to listen on. The default, 0, takes any free one.

    Attributes:
        url: The base URL, such as "http://127.0.0.1:40123/v1".
        script: The script, which may be replaced between calls.
        served: A record of each call that was answered with status 200, including those whose reply was cut.

    Raises:
        OSError: The port cannot be used.
    """

    def __init__(self, script: Script, port: int = 0) -> None:
        self.script = script
        self.served: list[Served] = []
        self._call_numbers = itertools.count(1)
        self._socket = socket.create_server(("127.0.0.1", port), backlog=_BACKLOG)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1"

    def __enter__(self) -> Self:
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._stop.done():
            self._stop.set_result(None)
        self._thread.join()
        self._socket.close()

    def tokens_by_role(self) -> dict[str, int]:
        """Return the tokens served so far to each role, input and output together."""
        totals: Counter[str] = Counter()
        for call in self.served:
            totals[call.role] += call.input + call.output
        return dict(totals)

    async def _serve(self) -> None:
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(
            app,
            handler_cancellation=False,  # A call is still served and counted after its client hangs up.
            keepalive_timeout=60,
            max_field_size=_MAX_HEADER_BYTES,
            access_log=None,
            logger=_SILENT,
        )
        await runner.setup()
        await web.SockSite(runner, self._socket, backlog=_BACKLOG).start()
        await asyncio.wrap_future(self._stop)

        handlers = runner.server.connections if runner.server else []
        with suppress(TimeoutError):
            await asyncio.wait_for(runner.cleanup(), _SHUTDOWN_SECONDS)
        for handler in handlers:  # A client whose call is still open must not wait for ever.
            handler.force_close()

    async def _answer(self, http: web.Request) -> web.StreamResponse:
        began = time.monotonic()
        api = _api_at(http.path)
        if api is None or http.method != "POST":
            return _error_response(Reply("no such path", status=404))

        content = await http.content.read()  # Unlike `http.read`, this has no size limit.
        body = json.loads(content)
        headers = httpx.Headers(http.raw_headers)
        labels = {name: unquote(headers.get(f"x-pairtrial-{name}", "")) for name in ("run", "agent", "role")}
        try:
            reply = _as_reply(self.script(Request(body, headers, **(labels | api.read(body)))))
        except Exception as error:
            reply = Reply(f"the script raised {error!r}", status=400)
        await asyncio.sleep(reply.seconds)
        if reply.status != 200:
            return _error_response(reply)

        input_tokens = len(content) // BYTES_PER_TOKEN
        output = reply.reasoning + reply.text + str(reply.calls)
        output_tokens = len(output) // BYTES_PER_TOKEN + 1
        self.served.append(
            Served(**labels, input=input_tokens, output=output_tokens, began=began, ended=time.monotonic())
        )
        whole = self._whole_reply(api, body, reply, input_tokens, output_tokens)
        if body.get("stream"):
            payload = "".join(api.events(body, whole))
            return await _send(http, reply, payload.encode(), "text/event-stream; charset=utf-8")
        return await _send(http, reply, json.dumps(whole).encode(), "application/json")

    def _whole_reply(
        self, api: ModuleType, body: Json, reply: Reply, input_tokens: int, output_tokens: int
    ) -> Json:
        whole: Json = api.whole(body, reply, f"call{next(self._call_numbers)}", input_tokens, output_tokens)
        return whole


def _api_at(path: str) -> ModuleType | None:
    """Return the module of `harness.simulator.apis` that answers at this path, if any does."""
    for suffix, api in _APIS_BY_PATH.items():
        if path.endswith(suffix):
            return api
    return None


async def _send(http: web.Request, reply: Reply, payload: bytes, content_type: str) -> web.StreamResponse:
    """Send a successful reply. A cut reply declares its full length, and closes the connection halfway."""
    headers = {
        "Content-Type": content_type,
        "Content-Length": str(len(payload)),
        "X-Pairtrial-Simulated": "true",
    }
    response = web.StreamResponse(headers=headers)
    response.headers.update(reply.headers)
    await response.prepare(http)
    if reply.cut:
        response.force_close()
        payload = payload[: len(payload) // 2]
    await response.write_eof(payload)
    return response


def _error_response(reply: Reply) -> web.Response:
    error = {"type": "simulated_error", "message": reply.text, "code": reply.status}
    text = json.dumps({"type": "error", "error": error}, ensure_ascii=False, separators=(",", ":"))
    response = web.Response(body=text.encode(), status=reply.status, content_type="application/json")
    response.headers.update(reply.headers)
    return response


def _as_reply(answer: object) -> Reply:
    """Take a script's answer, which may be a plain text."""
    if isinstance(answer, str):
        return Reply(answer)
    if not isinstance(answer, Reply):
        raise TypeError(f"a script returns a Reply or a string, not {type(answer).__name__}")
    return answer
