"""The report as a page: written to a file, or served on loopback while the trial goes on."""

import os
import socket
import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness.analysis.report import Report, build_report
from harness.analysis.runs import Metric
from harness.errors import BadInput
from harness.ledger.reader import PROTOCOL_FILE, RUNS_FOLDER, TRIAL_FILE, Ledger, read_ledger
from harness.report.html.page import Page, refuse_links


def write_page(
    folder: str | Path,
    file: str | Path,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    common_tasks: bool = False,
    metric: Metric | None = None,
) -> Report:
    """Write a trial's report to `file` as one HTML page, and return it. The options are `load_report`'s."""
    build = partial(
        build_report, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
    page, file = _read_page(Path(folder), build, served=False), Path(file)
    own = [
        page.ledger.folder / name
        for name in (PROTOCOL_FILE, TRIAL_FILE, RUNS_FOLDER, *page.ledger.protocol.plugins)
    ]
    if any(file.resolve().is_relative_to(path.resolve()) for path in own):
        raise BadInput(f"{file}: is part of the trial's ledger. Choose another file for --html.")
    content = page.html().encode()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise BadInput(
            f"{file}: cannot be written: {error.strerror}. Choose another file for --html."
        ) from None
    return page.report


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
    from harness.report.html.server import server_for  # writing a file needs no web server

    build = partial(
        build_report, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric
    )
    server = server_for(Path(folder), partial(_read_page, Path(folder), build, served=True))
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


def _read_page(folder: Path, build: Callable[[Ledger], Report], *, served: bool) -> Page:
    ledger = read_ledger(folder)
    refuse_links(folder, [PROTOCOL_FILE, TRIAL_FILE, *ledger.attempts])
    return Page(build(ledger), ledger, served)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "No such port"
        raise BadInput(f"--port {port}: {cause}. Choose another, or leave it out for any free one.") from None
