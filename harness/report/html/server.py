"""The server behind `pairtrial view`. It answers from the ledger alone: no address names a file."""

import os
import socket
import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from harness.analysis.report import build_report
from harness.analysis.runs import Metric
from harness.errors import BadInput, PairtrialError
from harness.ledger.reader import RUNS_FOLDER, TRIAL_FILE
from harness.report.html.page import Page, content_policy, read_page


class Follower:
    """The trial's page, read again only when its files have changed."""

    def __init__(self, folder: Path, read: Callable[[], Page]) -> None:
        self._folder, self._read, self._lock = folder, read, threading.Lock()
        self._version = ""
        self.latest()

    def version(self) -> str:
        digest = sha256()
        for path in (self._folder / TRIAL_FILE, *sorted((self._folder / RUNS_FOLDER).glob("*.jsonl"))):
            with suppress(OSError):  # reading will say what is wrong
                found = path.stat()
                digest.update(f"{found.st_size} {found.st_mtime_ns};".encode())
        return digest.hexdigest()[:16]

    def latest(self) -> tuple[str, str]:
        """The version and its HTML. The version is taken first, so a change made meanwhile is not missed."""
        with self._lock:
            if (version := self.version()) != self._version:
                self.page = self._read()
                self._html, self._version = self.page.html(), version
            return self._version, self._html


def server_for(folder: Path, read: Callable[[], Page]) -> uvicorn.Server:
    follower = Follower(folder, read)

    def whole(request: Request) -> Response:
        version, html = follower.latest()
        if request.query_params.get("since") == version:
            return Response(status_code=204)
        return HTMLResponse(html, headers={"X-Version": version})

    def pair(request: Request) -> Response:
        page = follower.page
        if row := page.rows.get(request.path_params["id"]):
            return HTMLResponse(page.pair(row))
        return PlainTextResponse("The trial has no such pair.", 404)

    def refusal(_: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), 409)

    # A page elsewhere can point its own name at 127.0.0.1, but its requests still carry that name.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost", "[::1]"])
    app = Starlette(
        routes=[Route("/", whole), Route("/pairs/{id}", pair)],
        middleware=[hosts],
        exception_handlers={PairtrialError: refusal},
    )
    headers = {
        "Content-Security-Policy": f"{content_policy(served=True)}; frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return uvicorn.Server(
        uvicorn.Config(
            app,
            headers=list(headers.items()),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            timeout_graceful_shutdown=1,
        )
    )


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
    """Serve a trial's page on 127.0.0.1 until interrupted, and print its address. Port 0 is any free one."""
    build = partial(
        build_report, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
    server = server_for(Path(folder), partial(read_page, Path(folder), build, served=True))
    with _listen(port) as listener:
        # In a thread of its own, it leaves Ctrl-C and a notebook's event loop alone.
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        with suppress(KeyboardInterrupt):
            print(address := f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
            if open_browser:
                webbrowser.open(address)
            while thread.is_alive():
                time.sleep(0.2)
        server.should_exit = True
        thread.join()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "No such port"
        raise BadInput(f"--port {port}: {cause}. Choose another, or leave it out for any free one.") from None
