"""One attempt at one HTTP call. Retrying and recording are the meter's job."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import aiohttp
import httpx
import msgspec
from httpx_aiohttp import AiohttpTransport

from harness.config.model import Model
from harness.config.tables import Limits
from harness.endpoint.apis.base import Api, Json, arguments_text, table
from harness.endpoint.connection import Connection, read_variable
from harness.endpoint.conversation import history_items
from harness.endpoint.failures import Failure, classify_error, implied_status
from harness.endpoint.rate_limit import RateLimiter
from harness.endpoint.sse import EventReader, read_json
from harness.ledger.run_events import Turn, Usage

MAX_REPLY_BYTES = 8 * 2**20
MAX_STREAM_BYTES = 128 * 2**20
"""A stream wraps each token in some 300 bytes."""
CONNECT_SECONDS, LINGER_SECONDS = 30.0, 1.0
SHORTEST_REAL_KEY = 16

_RELAYED_HEADERS = ("content-type", "request-id", "x-request-id", "x-pairtrial-simulated")
_NOT_SENT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


class Relay(Protocol):
    """Gets a good response's bytes as they come. Neither method may block or raise."""

    def start(self, status: int, headers: Mapping[str, str]) -> None: ...

    def chunk(self, data: bytes) -> None: ...


@dataclass
class Exchange:
    """What came of one attempt. It has a `turn` or a `failure`; either way it may have usage."""

    status: int | None = None
    body: Json = field(default_factory=dict)
    usage: Usage | None = None
    raw_usage: Json | None = None
    turn: Turn | None = None
    failure: Failure | None = None
    simulated: bool = False
    error_body: bytes = b""
    """What the endpoint said of a failure, without the key."""
    relayed: bool = False
    """The relay has started, so the call cannot be tried again."""


class _TooLong(Exception):
    pass


def key_for(model: Model, trial_file: Path) -> str | None:
    name = model.api_key_env
    return None if name is None else read_variable(name, f"{trial_file}: [model] api_key_env")


class Endpoint:
    """One model at one URL, shared by all the runs of a launch."""

    def __init__(
        self,
        api: Api,
        key: str | None,
        trial_file: Path = Path("trial.toml"),
        rate_limiter: RateLimiter | None = None,
    ) -> None:
        self.api, self.model, self._key = api, api.model, key
        self.rate_limiter = rate_limiter or RateLimiter(Limits())
        self._connection = connection = Connection(api.model, key, trial_file)
        self.public_url = connection.public_url
        self._urls: dict[str, httpx.URL] = {}
        # httpx's own pool is scanned at every request, which costs tens of milliseconds at 256 agents.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
        self._transport = AiohttpTransport(limits=limits, verify=connection.verify, proxy=connection.proxy)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def send(
        self,
        content: bytes,
        headers: Mapping[str, str],
        *,
        api: Api | None = None,
        relay: Relay | None = None,
    ) -> Exchange:
        """Send a request once, in `api` or else the model's own. Whatever goes wrong is in the result."""
        exchange, api = Exchange(), api or self.api
        try:
            async with asyncio.timeout(self.model.timeout_seconds):
                response = await self._transport.handle_async_request(self._request(api, content, headers))
                try:
                    await self._receive(response, api, relay, exchange)
                finally:
                    await response.aclose()
        except TimeoutError:
            exchange.failure = Failure(f"no whole reply within {self.model.timeout_seconds:g} s")
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            exchange.failure = self._connection_failure(error)
        except _TooLong as error:
            exchange.failure = Failure(f"the reply is over {error} bytes", "end_run", "limit_exceeded")
        except Exception as error:  # any shape may arrive, and the API may be the user's own code
            exchange.failure = Failure(self._error_message("the reply could not be read", error))
        if exchange.failure and exchange.failure.free:
            exchange.usage = Usage(input=0, output=0)
        return exchange

    def _request(self, api: Api, content: bytes, given: Mapping[str, str]) -> httpx.Request:
        named = self.model.quirks.key_header
        keyed = {named: self._key} if named and self._key else api.headers(self._key)
        plain = {"content-type": "application/json", "user-agent": "pairtrial", **api.headers(None)}
        secret = {name: value for name, value in keyed.items() if name not in plain}
        layers = (plain, given, secret, self._connection.headers)
        headers = {name.lower(): value for layer in layers for name, value in layer.items()}
        if api.path not in self._urls:
            self._urls[api.path] = self._connection.url(api.path)
        timeouts = {"timeout": {"connect": CONNECT_SECONDS}}
        return httpx.Request(
            "POST", self._urls[api.path], headers=headers, content=content, extensions=timeouts
        )

    async def _receive(
        self, response: httpx.Response, api: Api, relay: Relay | None, exchange: Exchange
    ) -> None:
        exchange.status, exchange.simulated = (
            response.status_code,
            "x-pairtrial-simulated" in response.headers,
        )
        if not response.is_success:
            return self._record_error(response, await _read_body(response), exchange)
        content = b""
        if "event-stream" in response.headers.get("content-type", ""):
            body = await self._read_stream(response, api, relay, exchange)
        else:
            body = read_json(
                content := self._connection.redact(await _read_body(response), SHORTEST_REAL_KEY)
            )
        # Usage comes first: a reply that makes no sense was still paid for.
        exchange.body, raw = body, table(api.raw_usage(body))
        exchange.raw_usage = raw if raw and _fits_the_ledger(raw) else None
        usage = api.usage(raw) if raw else None
        exchange.usage = (
            msgspec.convert(msgspec.to_builtins(usage), Usage) if usage and usage.tokens else None
        )
        if error := api.error(body):
            return self._record_error(
                response, arguments_text({"error": error}).encode(), exchange, implied_status(error)
            )
        turn = _validated_turn(api.turn(body))
        if relay is None:  # a reply that cannot go back must fail the call here, and not the arm later
            msgspec.json.encode(history_items(api, body, turn))
        exchange.turn = turn
        if relay is not None and content:
            _relay_bytes(response, content, relay, exchange)
        return None

    async def _read_stream(
        self, response: httpx.Response, api: Api, relay: Relay | None, exchange: Exchange
    ) -> Json:
        stream = api.stream()
        reader = EventReader(stream)

        def take(chunk: bytes) -> None:
            if lines := self._connection.redact(reader.whole_lines(chunk), SHORTEST_REAL_KEY):
                if relay is not None:
                    _relay_bytes(response, lines, relay, exchange)
                reader.read(lines)
            if reader.unfinished_bytes > MAX_REPLY_BYTES:
                raise _TooLong(f"{MAX_REPLY_BYTES:,}")

        try:
            async with asyncio.timeout(None) as linger:
                async for chunk in _capped_chunks(response, MAX_STREAM_BYTES):
                    take(chunk)
                    if stream.ended and linger.when() is None:  # read on, so the connection can be used again
                        linger.reschedule(asyncio.get_running_loop().time() + LINGER_SECONDS)
            take(b"")
        except (TimeoutError, httpx.TransportError):
            if not (stream.ended or stream.body().get("error")):
                raise
        body = stream.body()
        if not (stream.ended or body.get("error")):
            raise httpx.ReadError("the stream closed before its end marker")
        if len(msgspec.json.encode(body)) > MAX_REPLY_BYTES:
            raise _TooLong(f"{MAX_REPLY_BYTES:,}")
        return body

    def _record_error(
        self, response: httpx.Response, said: bytes, exchange: Exchange, implied: int | None = None
    ) -> None:
        exchange.error_body = self._connection.redact(said)
        text = exchange.error_body.decode(errors="replace")
        exchange.failure = classify_error(response.status_code, response.headers, text, implied)

    def _connection_failure(self, error: Exception) -> Failure:
        # A dropped connection is a ConnectError too, so only the cause shows that nothing was sent.
        cause = error.__cause__ or error
        if isinstance(cause, aiohttp.ClientConnectorCertificateError):
            return Failure(
                self._error_message("its certificate is not trusted (see ca_file)", error), "halt", free=True
            )
        if isinstance(cause, _NOT_SENT_ERRORS):
            return Failure(self._error_message("no connection", error), free=True, cause="endpoint")
        return Failure(self._error_message("the connection broke", error))

    def _error_message(self, what: str, error: Exception) -> str:
        said = re.sub(r" ssl:<[^>]*>", "", str(error))  # aiohttp prints its SSL context, even for http
        detail = f"{type(error).__name__}: {said}".encode(errors="replace")
        return f"{what}: {self._connection.redact(detail).decode():.300}"


def _relay_bytes(response: httpx.Response, data: bytes, relay: Relay, exchange: Exchange) -> None:
    if not exchange.relayed:
        exchange.relayed, headers = True, response.headers
        relay.start(
            response.status_code, {name: headers[name] for name in _RELAYED_HEADERS if name in headers}
        )
    relay.chunk(data)


def _fits_the_ledger(raw_usage: Json) -> bool:
    text = msgspec.json.encode(raw_usage)
    return len(text) < 2**16 and text.count(b"{") + text.count(b"[") < 100


def _validated_turn(turn: Turn) -> Turn:
    """Check the types, lest a strange reply leave a line that cannot be read, and give each call its own ID."""
    turn, seen = msgspec.convert(msgspec.to_builtins(turn), Turn), {""}
    for call in turn.tool_calls:
        if call.id in seen:
            call.id = f"call_{secrets.token_hex(8)}"
        seen.add(call.id)
    return turn


async def _read_body(response: httpx.Response) -> bytes:
    return b"".join([chunk async for chunk in _capped_chunks(response, MAX_REPLY_BYTES)])


async def _capped_chunks(response: httpx.Response, limit: int) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > limit:
            raise _TooLong(f"{limit:,}")
        yield chunk
