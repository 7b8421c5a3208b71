"""Sending one HTTP request to a model and reading its reply. The meter does the retrying and recording."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import aiohttp
import msgspec

from harness.config.model import Model
from harness.config.tables import Limits
from harness.endpoint.apis.base import Api, Json, Stream, table
from harness.endpoint.connection import Connection, read_variable
from harness.endpoint.conversation import history_items
from harness.endpoint.failures import Failure, classify_error, implied_status
from harness.endpoint.probe import Size
from harness.endpoint.rate_limit import RateLimiter
from harness.endpoint.sse import EventReader, read_json
from harness.endpoint.timeouts import CallTimer
from harness.endpoint.transport import Transport, read_chunks
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import Turn, Usage

MAX_REPLY_BYTES = 8 * 2**20
MAX_STREAM_BYTES = 128 * 2**20
"""This is larger than the cap on a reply because a stream wraps each token in about 300 bytes."""
LINGER_SECONDS = 1.0
"""How long a stream is read after its end marker, so that the connection can be reused."""
SHORTEST_REAL_KEY = 16
"""A shorter key is a placeholder and may be an ordinary word, so it is not redacted from good replies."""

_RELAYED_HEADERS = ("content-type", "request-id", "x-request-id", "x-pairtrial-simulated")
_FIELDS_OF_A_BARE_ERROR = {"error", "type", "id", "request_id", "user_id"}
_NOT_SENT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


class Relay(Protocol):
    """Receives a successful response's bytes as they arrive. Neither method may block or raise."""

    def start(self, status: int, headers: Mapping[str, str]) -> None: ...

    def chunk(self, data: bytes) -> None: ...


@dataclass
class Exchange:
    """The result of one attempt. It has a `turn` or a `failure`, and in either case it may have usage."""

    status: int | None = None
    body: Json = field(default_factory=dict)
    usage: Usage | None = None
    raw_usage: Json | None = None
    turn: Turn | None = None
    items: bytes = b""
    """The reply as a JSON list of history items. A call that is relayed has none."""
    failure: Failure | None = None
    simulated: bool = False
    error_body: bytes = b""
    """The endpoint's error response, with secrets redacted."""
    relayed: bool = False
    """The relay has started, so the call cannot be tried again."""


class _TooLong(Exception):
    """A reply is over a size cap. The message is the cap in bytes."""


def key_for(model: Model, trial_file: Path) -> str | None:
    """Return the model's API key from the environment, or None if it needs none. Raise BadInput if unset."""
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
        self.api = api
        self.model = api.model
        self._key = key
        self.rate_limiter = rate_limiter or RateLimiter(Limits())
        connection = Connection(api.model, key, trial_file)
        self._connection = connection
        self.public_url = connection.public_url
        self.largest_served = Size(0, 0, 0)
        """The request with the most input that the endpoint is known to serve."""
        self._transport = Transport(connection)

    async def aclose(self) -> None:
        await self._transport.aclose()

    def note_served(self, size: Size) -> None:
        if size.input_tokens >= self.largest_served.input_tokens:
            self.largest_served = size

    async def send(
        self,
        content: bytes,
        headers: Mapping[str, str],
        *,
        api: Api | None = None,
        relay: Relay | None = None,
    ) -> Exchange:
        """Send a request once. An error is not raised, but returned as the exchange's `failure`.

        `api` is the API that `content` is written in, if it is not the model's own.
        """
        exchange = Exchange()
        api = api or self.api
        timer = CallTimer(self.model, streamed=b'"stream":true' in content)
        try:
            async with timer:
                response = await self._transport.post(api.path, self._headers(api, headers), content)
                async with response:
                    await self._receive(response, api, relay, exchange, timer)
        except (aiohttp.ClientError, OSError) as error:  # A TimeoutError is an OSError.
            timed_out = timer.timeout.expired()
            exchange.failure = Failure(timer.reason) if timed_out else self._connection_failure(error)
        except _TooLong as error:
            exchange.failure = Failure(f"the reply is over {error} bytes", "end_run", Outcome.LIMIT_EXCEEDED)
        except Exception as error:  # a reply can have any shape, and the API may be a user's class
            exchange.failure = Failure(self._error_message("the reply could not be read", error))
        if exchange.failure and exchange.failure.free:
            exchange.usage = Usage(input=0, output=0)
        if exchange.failure and exchange.failure.used_up_the_cap and self.model.ask_to_go_on and not relay:
            exchange.failure = None
            exchange.turn = Turn(stop="length")
        return exchange

    def _headers(self, api: Api, given: Mapping[str, str]) -> dict[str, str]:
        key_header = self.model.quirks.key_header
        with_key = {key_header: self._key} if key_header and self._key else api.headers(self._key)
        defaults = {"content-type": "application/json", "user-agent": "pairtrial", **api.headers(None)}
        credentials = {name: value for name, value in with_key.items() if name not in defaults}
        # Later layers win, so a caller can replace a default but never the credentials.
        layers = (defaults, given, credentials, self._connection.headers)
        return {name.lower(): value for layer in layers for name, value in layer.items()}

    async def _receive(
        self,
        response: aiohttp.ClientResponse,
        api: Api,
        relay: Relay | None,
        exchange: Exchange,
        timer: CallTimer,
    ) -> None:
        """Read a response into `exchange`, which keeps what was learnt even if a later step raises."""
        exchange.status = response.status
        exchange.simulated = "x-pairtrial-simulated" in response.headers
        if not 200 <= response.status < 300:
            self._record_error(response, await _read_body(response, timer), exchange)
            return
        content = b""
        if "event-stream" in response.headers.get("content-type", ""):
            stream = api.stream()
            body = await self._read_stream(response, stream, relay, exchange, timer)
            before_output = stream.output_events == 0
        else:
            content = self._connection.redact(await _read_body(response, timer), SHORTEST_REAL_KEY)
            body = read_json(content)
            before_output = body.keys() <= _FIELDS_OF_A_BARE_ERROR
        exchange.body = body
        # Usage comes first: a reply that makes no sense was still paid for.
        _record_usage(api, body, exchange)
        if error := api.error(body):
            error_body = msgspec.json.encode({"error": error})
            self._record_error(
                response, error_body, exchange, implied_status(error), before_output and not exchange.usage
            )
            return
        turn = _validated_turn(api.turn(body))
        if exchange.usage and not exchange.usage.output and (turn.text.strip() or turn.tool_calls):
            exchange.usage = None  # The server wrote zero for what it did not count.
        if relay is None:
            # A reply that cannot be added to the history must fail this call, not crash the arm later.
            exchange.items = msgspec.json.encode(history_items(api, body, turn))
        exchange.turn = turn
        if relay is not None and content:
            _relay_bytes(response, content, relay, exchange)

    async def _read_stream(
        self,
        response: aiohttp.ClientResponse,
        stream: Stream,
        relay: Relay | None,
        exchange: Exchange,
        timer: CallTimer,
    ) -> Json:
        """Read server-sent events, and return the body that the reply would have had without streaming."""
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
                    progress = reader.progress
                    take(chunk)
                    timer.heard(output=reader.progress > progress)
                    if stream.ended and linger.when() is None:
                        linger.reschedule(asyncio.get_running_loop().time() + LINGER_SECONDS)
            take(b"")
            if stream.all_but_ended and not reader.unfinished_bytes:  # It closed cleanly, between events.
                stream.ended = True
        except (TimeoutError, aiohttp.ClientError):
            if not (stream.ended or stream.body().get("error")):
                raise
        body = stream.body()
        if not (stream.ended or body.get("error")):
            raise aiohttp.ClientPayloadError("the stream closed before its end marker")
        if len(msgspec.json.encode(body)) > MAX_REPLY_BYTES:
            raise _TooLong(f"{MAX_REPLY_BYTES:,}")
        return body

    def _record_error(
        self,
        response: aiohttp.ClientResponse,
        body: bytes,
        exchange: Exchange,
        implied: int | None = None,
        before_output: bool = False,
    ) -> None:
        exchange.error_body = self._connection.redact(body)
        text = exchange.error_body.decode(errors="replace")
        exchange.failure = classify_error(response.status, response.headers, text, implied, before_output)

    def _connection_failure(self, error: Exception) -> Failure:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return Failure(
                self._error_message("its certificate is not trusted (see ca_file)", error), "halt", free=True
            )
        if isinstance(error, _NOT_SENT_ERRORS):
            return Failure(self._error_message("no connection", error), free=True, cause="endpoint")
        return Failure(self._error_message("the connection broke", error))

    def _error_message(self, what: str, error: Exception) -> str:
        text = re.sub(r" ssl:<[^>]*>", "", str(error))  # aiohttp prints its SSL context, even for http
        detail = f"{type(error).__name__}: {text}".encode(errors="replace")
        return f"{what}: {self._connection.redact(detail).decode():.300}"


def _relay_bytes(response: aiohttp.ClientResponse, data: bytes, relay: Relay, exchange: Exchange) -> None:
    if not exchange.relayed:
        exchange.relayed = True
        headers = {name: response.headers[name] for name in _RELAYED_HEADERS if name in response.headers}
        relay.start(response.status, {name: value for name, value in headers.items() if value.isascii()})
    relay.chunk(data)


def _record_usage(api: Api, body: Json, exchange: Exchange) -> None:
    raw = table(api.raw_usage(body))
    if not raw:
        return
    if _fits_the_ledger(raw):
        exchange.raw_usage = raw
    usage = api.usage(raw)
    if usage and usage.input:  # No request is empty, so a zero means that the server did not count it.
        exchange.usage = msgspec.convert(msgspec.to_builtins(usage), Usage)  # this checks the fields' types


def _fits_the_ledger(raw_usage: Json) -> bool:
    """Return whether a usage object is small and shallow enough to be stored as it is."""
    text = msgspec.json.encode(raw_usage)
    return len(text) < 2**16 and text.count(b"{") + text.count(b"[") < 100


def _validated_turn(turn: Turn) -> Turn:
    """Check a turn's types, so that its ledger line can be read back, and give each tool call a unique ID."""
    turn = msgspec.convert(msgspec.to_builtins(turn), Turn)
    seen = {""}  # an empty ID is replaced, like a repeated one
    for call in turn.tool_calls:
        if call.id in seen:
            call.id = f"call_{secrets.token_hex(8)}"
        seen.add(call.id)
    return turn


async def _read_body(response: aiohttp.ClientResponse, timer: CallTimer) -> bytes:
    chunks = []
    async for chunk in _capped_chunks(response, MAX_REPLY_BYTES):
        chunks.append(chunk)
        timer.heard(output=not chunk.isspace())  # DeepSeek and OpenRouter send blank lines while they work.
    return b"".join(chunks)


async def _capped_chunks(response: aiohttp.ClientResponse, limit: int) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in read_chunks(response):
        size += len(chunk)
        if size > limit:
            raise _TooLong(f"{limit:,}")
        yield chunk
