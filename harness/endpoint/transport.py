"""Posting a request over a pool of connections, and reading a body that trickles in with few wake-ups."""

import asyncio
import base64
from collections.abc import AsyncIterator, Mapping

import aiohttp
from yarl import URL

from harness.endpoint.connection import Connection

CONNECT_SECONDS = 30.0
KEEP_ALIVE_SECONDS = 2.0

READS_BEFORE_PAUSING = 8
PAUSE_SECONDS = 0.025
"""How long a trickling body gathers in the kernel between reads. Its end is seen at most this much later."""
TRICKLE_BYTES = 32 * 2**10
"""A larger read is worth its wake-up, so no pause follows it."""

_UNWANTED_HEADERS = ("User-Agent", "Accept", "Accept-Encoding", "Content-Type")


class Transport:
    """The connections to one endpoint. It follows no redirect and keeps no cookie."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._session: aiohttp.ClientSession | None = None
        self._urls: dict[str, URL] = {}
        self._proxy_url = URL(str(connection.proxy.url)) if connection.proxy else None
        self._proxy_headers = {}
        if connection.proxy and connection.proxy.raw_auth:
            credentials = base64.b64encode(b":".join(connection.proxy.raw_auth)).decode()
            self._proxy_headers["proxy-authorization"] = f"Basic {credentials}"

    async def post(self, path: str, headers: Mapping[str, str], content: bytes) -> aiohttp.ClientResponse:
        """Send a request, and return the response once its headers have come. The caller must release it."""
        if path not in self._urls:
            self._urls[path] = URL(str(self._connection.url(path)), encoded=True)
        url = self._urls[path]
        tunnelled = url.scheme == "https"  # Only the proxy may see its password.
        self._session = self._session or self._open_session()
        return await self._session.post(
            url,
            data=content,
            headers=headers if tunnelled else {**headers, **self._proxy_headers},
            allow_redirects=False,
            ssl=self._connection.verify,
            proxy=self._proxy_url,
            proxy_headers=self._proxy_headers if tunnelled else None,
        )

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    def _open_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_UNWANTED_HEADERS,
        )


async def read_chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yield a body as it comes. Events are read in batches, as a wake-up costs far more than parsing one."""
    reads = 0
    while chunk := await response.content.readany():
        yield chunk
        reads += 1
        if reads >= READS_BEFORE_PAUSING and len(chunk) < TRICKLE_BYTES:
            await _pause_reading(response)


async def _pause_reading(response: aiohttp.ClientResponse) -> None:
    # A response that has come whole has no connection any more, and so never pauses another's.
    transport = response.connection.transport if response.connection else None
    if transport is None or transport.is_closing():
        return
    transport.pause_reading()
    try:
        await asyncio.sleep(PAUSE_SECONDS)
    finally:
        if not transport.is_closing():
            transport.resume_reading()
