"""The server to which an outside program sends its model calls. It passes them through the run's meter."""

import asyncio
import os
import re
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio
import msgspec
import structlog
from aiohttp import web

from harness.agents.backend import RunState
from harness.agents.stop import AgentStopped
from harness.endpoint.apis.base import Json
from harness.endpoint.apis.registry import APIS
from harness.endpoint.client import Endpoint, Exchange
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import AgentFailed, AgentStarted
from harness.runtime.clock import Clock
from harness.runtime.gateway.output_cap import constrain_program
from harness.runtime.gateway.recorder import Transcript, caller_of
from harness.runtime.gateway.rules import Refused, check_request, reply_before
from harness.runtime.meter import Meter
from harness.runtime.request import Request, cache_key, label_headers

MAX_REQUEST_BYTES = 32 * 2**20
MAX_CONNECTIONS = 256
MAX_SOCKET_PATH_BYTES = 100

_APIS = {f"/v1{api.path}": api for api in APIS.values()}
_FORWARDED_HEADERS = (
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "x-codex-beta-features",
    "x-openai-internal-codex-responses-lite",
)
_END_OF_STREAM = re.compile(
    rb'^data: ?\[DONE\]|"(response\.(completed|incomplete)|message_stop)"', re.MULTILINE
)

logger = structlog.get_logger()


class Gateway:
    """Serves one run's program on a Unix socket, which is the only way out of its sandbox."""

    def __init__(
        self, state: RunState, meter: Meter, clock: Clock, endpoint_for: Callable[[str], Endpoint]
    ) -> None:
        self.key = f"pairtrial-{secrets.token_hex(16)}"
        """The program gets this in place of the real key. It works in this run only."""
        self.clock = clock
        self.transcript = Transcript(state)
        self.last_failure: tuple[str, str] | None = None
        """The outcome and the cause, if the latest model call failed."""
        self._plan = state.plan
        self._backend = state.backend
        self._meter = meter
        self._endpoint_for = endpoint_for
        self._steps: Counter[str] = Counter()
        self._stored_tokens: dict[str, int] = {}
        self._longest_reply: Counter[Endpoint] = Counter()
        self._handlers: set[asyncio.Task[object]] = set()
        self._running = False
        self._open_calls = 0
        self._work = ExitStack()

    @asynccontextmanager
    async def serving(self, path: Path) -> AsyncIterator[None]:
        """Listen at `path`. Calls that are in flight at the end are left to the meter, which drains them."""
        handlers = web.Server(self._handle, handler_cancellation=True, access_log=None)

        def connect() -> asyncio.Protocol:
            return handlers() if len(handlers.connections) < MAX_CONNECTIONS else _ClosedConnection()

        server = await asyncio.get_running_loop().create_unix_server(connect, sock=_bind(path))
        try:
            yield
        finally:
            server.close()
            for connection in handlers.connections:
                connection.force_close()
            for task in self._handlers:
                task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(*self._handlers, return_exceptions=True)

    @contextmanager
    def program_running(self) -> Iterator[None]:
        self._set_clock(running=True)
        try:
            yield
        finally:
            self._set_clock(running=False)

    def _set_clock(self, *, running: bool | None = None, calls: int = 0) -> None:
        """Count the program as at work between its calls. During a call, the meter keeps the clock."""
        self._running = self._running if running is None else running
        self._open_calls += calls
        self._work.close()
        if self._running and not self._open_calls:
            self._work.enter_context(self.clock.working())

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._handlers.add(task)
        try:
            self._check_access(http)
            return await self._answer(http)
        except Refused as refusal:
            error = {"type": "invalid_request_error", "message": f"Pairtrial's gateway: {refusal}"}
            return web.json_response({"type": "error", "error": error}, status=refusal.status)
        finally:
            self._handlers.discard(task)

    def _check_access(self, http: web.BaseRequest) -> None:
        offered = (
            http.headers.get("authorization", "").rpartition(" ")[2],
            http.headers.get("x-api-key", ""),
        )
        if not any(key.isascii() and secrets.compare_digest(key, self.key) for key in offered):
            raise Refused("this is not the run's key: use $OPENAI_API_KEY or $ANTHROPIC_API_KEY", 401)
        if http.method != "POST" or http.path not in _APIS:
            raise Refused(f"only POST to {', '.join(_APIS)} is served", 404)

    async def _answer(self, http: web.BaseRequest) -> web.StreamResponse:
        reply = _ReplyRelay()
        try:
            request = self._prepare(http, await _read_body(http), reply)
        except Refused as refusal:
            self.last_failure = refusal.outcome, f"the gateway refused a call: {refusal}"
            logger.warning("the gateway refused a call", run=str(self._plan.key), reason=str(refusal))
            raise
        except AgentStopped as stop:
            raise Refused(stop.detail) from None
        call = asyncio.create_task(self._call(request))
        call.add_done_callback(lambda _: reply.end())
        try:
            response = await reply.pass_on(http)
            exchange = await call
        finally:  # A program that hangs up gets no retry, and what is in flight is still charged.
            call.cancel()
            await asyncio.wait([call])
        if response is None:
            # The meter has made all retries that can help. A 5xx would have the program pay for more.
            made_up = {"error": {"message": exchange.failure and exchange.failure.message}}
            status = exchange.status if exchange.status and exchange.status >= 400 else 400
            body = exchange.error_body or msgspec.json.encode(made_up)
            return web.Response(body=body, status=status, content_type="application/json")
        if exchange.failure and http.transport:
            http.transport.close()  # A broken stream must not look whole.
        return response

    def _prepare(self, http: web.BaseRequest, body: Json, reply: "_ReplyRelay") -> Request:
        """Check a program's request, record what is new in it, and hold it to the frozen model."""
        caller = caller_of(http.headers)
        endpoint = self._endpoint_for(caller.role)
        api = _APIS[http.path](endpoint.model)
        check_request(body, api.history_key)
        previous = reply_before(body)
        if previous and previous not in self._stored_tokens:
            raise Refused(f"{previous!r:.80} names no whole reply of this run: send the history itself")
        agent = self.transcript.record_request(caller, body, api.history_key)
        if caller.name:  # Without a name, calls cannot be told apart by agent.
            self._count_step(agent)
        max_output_tokens = constrain_program(
            api, body, cache_key(self._plan.key), self._longest_reply[endpoint]
        )
        content = msgspec.json.encode(body)
        headers = {name: http.headers[name] for name in _FORWARDED_HEADERS if name in http.headers}
        headers = {name: value for name, value in headers.items() if value.isascii()}
        headers |= label_headers(self._plan.key, agent)
        return Request(
            agent=agent,
            endpoint=endpoint,
            content=content,
            headers=headers,
            max_input_tokens=len(content) + (self._stored_tokens[previous] if previous else 0),
            max_output_tokens=max_output_tokens,
            api=api,
            relay=reply,
        )

    def _count_step(self, agent: AgentStarted) -> None:
        limit = self._plan.role(agent.role).max_steps or self._plan.budget.max_steps
        self._steps[agent.agent] += 1
        if self._steps[agent.agent] > limit:
            detail = f"{agent.agent} used its {limit} steps"
            if self._steps[agent.agent] == limit + 1:
                self._backend.record(
                    AgentFailed(agent=agent.agent, outcome=Outcome.STEP_LIMIT, detail=detail)
                )
            raise Refused(detail, outcome=Outcome.STEP_LIMIT)

    async def _call(self, request: Request) -> Exchange:
        self._set_clock(calls=1)
        try:
            exchange = await self._meter.call(request)
        except AgentStopped:
            # The program is about to be ended. An error could make it quit before its last tools have run.
            await anyio.sleep_forever()
        finally:
            self._set_clock(calls=-1)
        failure = exchange.failure
        self.last_failure = (failure.outcome, failure.message) if failure else None
        if exchange.usage:
            self._longest_reply |= Counter({request.endpoint: exchange.usage.output})
        if exchange.turn:
            self.transcript.note_reply(exchange.turn)
            if isinstance(id := exchange.body.get("id"), str):
                bound = request.max_input_tokens + request.max_output_tokens
                self._stored_tokens[id] = exchange.usage.tokens if exchange.usage else bound
        return exchange


class _ClosedConnection(asyncio.Protocol):
    """Closes a connection at once, so that one program cannot use up the file descriptors of all runs."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class _ReplyRelay:
    """Carries a reply to the program as it comes. A slow or absent reader never holds up the endpoint."""

    def __init__(self) -> None:
        self._response: web.StreamResponse | None = None
        self._chunks: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._held = bytearray()

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        self._response = web.StreamResponse(status=status, headers=headers)

    def chunk(self, data: bytes) -> None:
        """Hold a stream's last event back until the call is recorded, because a program acts on it at once."""
        if self._held or _END_OF_STREAM.search(data):
            self._held += data
        else:
            self._chunks.put_nowait(data)

    def end(self) -> None:
        self._chunks.put_nowait(bytes(self._held))
        self._chunks.put_nowait(None)

    async def pass_on(self, http: web.BaseRequest) -> web.StreamResponse | None:
        while (data := await self._chunks.get()) is not None:
            if self._response is not None:
                with suppress(ConnectionError):
                    await self._response.prepare(http)
                    await self._response.write(data)
        return self._response


async def _read_body(http: web.BaseRequest) -> Json:
    if http.headers.get("expect", "").lower() == "100-continue":
        await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        http.writer.output_size = 0
    content = bytearray()
    try:
        async for data in http.content.iter_any():
            content += data
            if len(content) > MAX_REQUEST_BYTES:
                raise Refused(f"a request may have {MAX_REQUEST_BYTES:,} bytes", 413, Outcome.LIMIT_EXCEEDED)
        return msgspec.json.decode(content, type=Json)
    except (msgspec.MsgspecError, UnicodeError, RecursionError, web.RequestPayloadError) as error:
        raise Refused(f"the request is no JSON object: {error}") from None


def _bind(path: Path) -> socket.socket:
    """Bind a socket at `path`, even if that is longer than the 100 bytes or so that the system takes."""
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        short = len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES
        listener.bind(str(path) if short else f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)
    path.chmod(0o666)
    return listener
