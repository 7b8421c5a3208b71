"""The simulated endpoint: real HTTP on loopback, with its own count of what it served."""

import asyncio
import itertools
import json
import socket
import threading
import time
from collections import Counter
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

import starlette.requests
import uvicorn
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from harness.simulator.apis import anthropic as messages
from harness.simulator.apis import openai_chat as chat
from harness.simulator.apis import openai_responses as responses
from harness.simulator.script import Reply, Request, Script

BYTES_PER_TOKEN = 4
DIALECTS = {"/chat/completions": chat, "/responses": responses, "/messages": messages}


@dataclass(frozen=True)
class Served:
    """One call that the server did the work for, whether or not the reply got through."""

    run: str
    agent: str
    role: str
    input: int
    output: int
    began: float
    ended: float


class Simulator:
    """Serves `script` at `url` from a thread, for the length of a `with` block."""

    def __init__(self, script: Script, port: int = 0) -> None:
        self.script = script
        self.served: list[Served] = []
        self._ids = itertools.count(1)
        self._socket = socket.create_server(("127.0.0.1", port), backlog=2048)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1"

    def __enter__(self) -> Self:
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            timeout_keep_alive=60,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._socket.close()

    def tokens_by_role(self) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for call in self.served:
            totals[call.role] += call.input + call.output
        return dict(totals)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        http, began = starlette.requests.Request(scope, receive), time.monotonic()
        dialect = next((DIALECTS[path] for path in DIALECTS if scope["path"].endswith(path)), None)
        if dialect is None or http.method != "POST":
            return await _error(Reply("no such path", status=404))(scope, receive, send)
        content = await http.body()
        body = json.loads(content)
        labels = {
            name: unquote(http.headers.get(f"x-pairtrial-{name}", "")) for name in ("run", "agent", "role")
        }
        try:
            reply = self.script(Request(body, http.headers, **(labels | dialect.read(body))))
        except Exception as error:
            reply = Reply(f"the script raised {error!r}", status=400)
        await asyncio.sleep(reply.seconds)
        if reply.status != 200:
            return await _error(reply)(scope, receive, send)

        input = len(content) // BYTES_PER_TOKEN
        output = (len(reply.text) + len(str(reply.calls))) // BYTES_PER_TOKEN + 1
        self.served.append(Served(**labels, input=input, output=output, began=began, ended=time.monotonic()))
        whole, streamed = (
            dialect.whole(body, reply, f"call{next(self._ids)}", input, output),
            body.get("stream"),
        )
        response = Response(
            "".join(dialect.events(body, whole)) if streamed else json.dumps(whole),
            headers={"X-Pairtrial-Simulated": "true", **reply.headers},
            media_type="text/event-stream" if streamed else "application/json",
        )
        await send({"type": "http.response.start", "status": 200, "headers": response.raw_headers})
        sent = response.body[: len(response.body) // 2] if reply.cut else response.body
        return await send({"type": "http.response.body", "body": bytes(sent), "more_body": reply.cut})


def _error(reply: Reply) -> Response:
    body = {
        "type": "error",
        "error": {"type": "simulated_error", "message": reply.text, "code": reply.status},
    }
    return JSONResponse(body, reply.status, reply.headers)
