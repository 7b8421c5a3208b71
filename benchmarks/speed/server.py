"""The scripted model that every contender talks to. It runs in its own process and keeps its own count.

usage: python server.py     PUT /workload starts a new count, and GET /count reads it.

It prints its URL, and then an empty line at the first call of each count.
"""

import asyncio
import json
import socket
import time
from dataclasses import asdict, dataclass

import msgspec
from aiohttp import web

from harness.simulator.apis import openai_chat
from harness.simulator.script import Reply, bash

FIRST_NUMBER, LINE_BYTES = 1000, 5
WORD = "word"
OTHER_EVENTS = 5
"""Besides its words, a streamed reply has its role, a tool call, the finish, the usage and [DONE]."""
SECONDS_BETWEEN_EVENTS = 0.001


@dataclass(frozen=True)
class Workload:
    """A step is one model call and the command that it asks for. A run's last reply ends it."""

    runs: int
    steps: int
    at_once: int
    output_bytes: int = 20
    reply_seconds: float = 0.0
    events: int = 0
    """If set, every contender must ask for a stream, and gets this many events, each in a write of its own."""

    @property
    def calls(self) -> int:
        return self.runs * self.steps


@dataclass
class Count:
    by_step: list[int]
    """The calls that came with so many earlier replies, and with the last command's true output."""
    calls: int = 0
    most_at_once: int = 0
    first_to_last_seconds: float = 0.0


class ScriptedModel:
    async def begin(self, request: web.Request) -> web.Response:
        self.workload = Workload(**await request.json())
        self.count, self.at_once = Count([0] * self.workload.steps), 0
        return web.Response()

    async def tell(self, request: web.Request) -> web.Response:
        return web.json_response(asdict(self.count))

    async def answer(self, request: web.Request) -> web.StreamResponse:
        count, content = self.count, await request.read()
        if not count.calls:
            self.first_call = time.monotonic()
            print(flush=True)
        count.calls, count.first_to_last_seconds = count.calls + 1, time.monotonic() - self.first_call
        id, body = f"call{count.calls}", msgspec.json.decode(content)
        step = sum(message["role"] == "assistant" for message in body["messages"])
        if self.follows_the_script(body, step):
            count.by_step[step] += 1

        self.at_once += 1
        count.most_at_once = max(count.most_at_once, self.at_once)
        await asyncio.sleep(self.workload.reply_seconds)
        self.at_once -= 1

        whole = openai_chat.whole(body, self.reply(step, request), id, len(content) // 4, 20)
        if self.workload.events:
            return await self.trickle(request, openai_chat.events(body, whole))
        if body.get("stream"):
            return web.Response(
                text="".join(openai_chat.events(body, whole)), content_type="text/event-stream"
            )
        return web.Response(text=json.dumps(whole), content_type="application/json")

    def follows_the_script(self, body: dict, step: int) -> bool:
        """Return whether a request has the last command's true output, and all the text that was streamed."""
        if self.workload.events and not body.get("stream"):
            return False
        if step == 0:
            return True
        *_, reply, result = body["messages"]
        if self.workload.events and str(reply["content"]).count(WORD) != self.workload.events - OTHER_EVENTS:
            return False
        return "\n".join(map(str, self.numbers(step - 1))) in result["content"]

    async def trickle(self, request: web.Request, events: list[str]) -> web.StreamResponse:
        """Send a reply's events one at a time, with enough words after the first to make up the number."""
        first, *rest = events
        chunk = json.loads(first.removeprefix("data: "))
        words = []
        for number in range(self.workload.events - len(events)):  # LiteLLM rejects a chunk that is repeated.
            chunk["choices"][0]["delta"] = {"content": f" {WORD}{number}"}
            words.append(f"data: {msgspec.json.encode(chunk).decode()}\n\n")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in (first, *words, *rest):
            await asyncio.sleep(SECONDS_BETWEEN_EVENTS)
            await response.write(event.encode())
        return response

    def numbers(self, step: int) -> range:
        """Return the output that a step's command should print."""
        return range(FIRST_NUMBER + step, FIRST_NUMBER + step + self.workload.output_bytes // LINE_BYTES)

    def reply(self, step: int, request: web.Request) -> Reply:
        if step < self.workload.steps - 1:
            return bash(f"seq {self.numbers(step)[0]} {self.numbers(step)[-1]}")
        last_command = request.headers.get("x-last-command")  # mini-swe-agent ends only by a command
        return bash(last_command) if last_command else Reply("Done.")


if __name__ == "__main__":
    model, app = ScriptedModel(), web.Application(client_max_size=2**26)
    app.router.add_put("/workload", model.begin)
    app.router.add_get("/count", model.tell)
    app.router.add_post("/v1/chat/completions", model.answer)
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, backlog=2048, access_log=None, print=None)
