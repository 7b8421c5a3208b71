"""The server behind `pairtrial view`. It renders every answer from the ledger, and never serves a file."""

import asyncio
import logging
import os
import re
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from harness.analysis.report import build_report
from harness.analysis.runs import Metric
from harness.errors import BadInput, PairtrialError
from harness.ledger.reader import TRIAL_FILE, run_files
from harness.ledger.writer import holds_trial, is_being_written
from harness.report.html.environment import SERVED_SCRIPTS, content_policy
from harness.report.html.page import Page, read_page, waiting_page

# Any port is allowed, so that the page can be reached through a tunnel.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")
_MAX_HEADER_BYTES = 65_536  # A browser sends the cookies of every other server on localhost too.


def view_trial(
    folder: str | Path,
    *,
    port: int = 0,
    open_browser: bool = False,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> None:
    """Serves a trial's page on 127.0.0.1 until interrupted, and prints its address to standard output.

    The page follows a trial that is still running, and waits for one whose tasks are being calibrated. Ctrl-C stops
    the server, and the function then returns.

    Args:
        folder: The trial's folder.
        port: The port to listen on. The default, 0, takes any free one.
        open_browser: Whether to open the page in a browser.
        baseline: The arm to compare against, as in `load_report`.
        candidate: The arm to compare with the baseline, as in `load_report`.
        common_tasks: Whether to compare only the work that both arms ran, if they ran different work.
        metric: The grade on which to compare the arms, "resolved" or "score".

    Raises:
        BadInput: The folder holds no trial, a file of its ledger is a link out of the folder, an option does not
            fit the trial, or the port cannot be used.
        DamagedLedger: The ledger is not as it was written. Damage that appears later is shown on the page.
    """
    build = partial(
        build_report, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
    cache = _PageCache(Path(folder), partial(read_page, Path(folder), build))
    stop: Future[None] = Future()
    with _listen(port) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        # The server has its own thread, so that it leaves Ctrl-C and a notebook's event loop alone.
        thread = threading.Thread(target=lambda: asyncio.run(_serve(cache, listener, stop)), daemon=True)
        thread.start()
        with suppress(KeyboardInterrupt):
            print(address, flush=True)
            if open_browser:
                webbrowser.open(address)
            while thread.is_alive():
                time.sleep(0.2)
        stop.set_result(None)
        thread.join()


class _PageCache:
    """Holds the trial's page, and reads it again only when the ledger or its writer has changed."""

    def __init__(self, folder: Path, read: Callable[[bool], Page]) -> None:
        self._folder = folder
        self._read = read
        self._lock = threading.Lock()
        # A server that is started again may have other options, so it shares no version with this one.
        self._salt = secrets.token_hex(8)
        self._version = ""
        self._may_wait = is_being_written(folder)
        self.page: Page | None = None
        self.latest()

    def latest(self) -> tuple[str, str]:
        """Returns the page's current version and its HTML."""
        with self._lock:
            # The version is taken first, so that a change made during the read is seen the next time.
            running = is_being_written(self._folder)
            version = self._version_on_disk(running)
            if version != self._version:
                self._html = self._render(running)
                self._version = version
            return self._version, self._html

    def _render(self, running: bool) -> str:
        if self._may_wait and not holds_trial(self._folder):
            return waiting_page(self._folder, running)
        self._may_wait = False
        self.page = self._read(running)
        return self.page.html()

    def _version_on_disk(self, running: bool) -> str:
        digest = sha256(f"{self._salt} {running};".encode())
        for path in (self._folder / TRIAL_FILE, *run_files(self._folder)):
            with suppress(OSError):  # Reading the ledger will report what is wrong.
                status = path.stat()
                digest.update(f"{status.st_size} {status.st_mtime_ns};".encode())
        return digest.hexdigest()[:16]


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "No such port"
        raise BadInput(
            f"Port {port} cannot be used: {cause}. Choose another (--port), or leave it out for any free one."
        ) from None


async def _serve(cache: _PageCache, listener: socket.socket, stop: Future[None]) -> None:
    log = logging.getLogger("pairtrial.view")
    log.addFilter(_is_the_servers_fault)
    runner = web.AppRunner(
        _application(cache), shutdown_timeout=1, max_field_size=_MAX_HEADER_BYTES, access_log=None, logger=log
    )
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await asyncio.wrap_future(stop)
    await runner.cleanup()


def _is_the_servers_fault(record: logging.LogRecord) -> bool:
    """Keeps a client's malformed request from printing a traceback in the user's terminal."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _application(cache: _PageCache) -> web.Application:
    """Builds the routes. Rendering is slow for a large trial, so it runs outside the event loop."""

    async def get_page(request: web.Request) -> web.Response:
        version, html = await asyncio.to_thread(cache.latest)
        if request.query.get("since") == version:
            return web.Response(status=204)
        return web.Response(text=html, content_type="text/html", headers={"X-Version": version})

    async def get_pair(request: web.Request) -> web.Response:
        page = cache.page
        row = page.rows.get(request.match_info["id"]) if page else None
        if page is None or row is None:
            return web.Response(text="The trial has no such pair.", status=404)
        return web.Response(text=await asyncio.to_thread(page.pair, row), content_type="text/html")

    app = web.Application(middlewares=[_check_host, _report_errors])
    app.router.add_get("/", get_page)
    app.router.add_get("/pairs/{id}", get_pair)
    app.on_response_prepare.append(_add_security_headers)
    return app


@web.middleware
async def _check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Stops DNS rebinding: another site can point its name at 127.0.0.1, but its requests carry that name."""
    if not _LOOPBACK_HOST.fullmatch(request.headers.get("Host", "").lower()):
        return web.Response(text="Invalid host header", status=400)
    return await handler(request)


@web.middleware
async def _report_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answers with the error's message when the ledger cannot be read, so that the page can show it."""
    try:
        return await handler(request)
    except PairtrialError as error:
        message = str(error).encode(errors="replace")
        return web.Response(body=message, status=409, content_type="text/plain", charset="utf-8")


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["Content-Security-Policy"] = f"{content_policy(SERVED_SCRIPTS)}; frame-ancestors 'none'"
    response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cache-Control"] = "no-store"
