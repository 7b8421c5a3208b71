"""Starts `pairtrial run` in a process of its own, and looks for processes that outlive it. Linux only."""

import ctypes
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from harness.cli import main as pairtrial

_PR_SET_CHILD_SUBREAPER = 36


class Launcher:
    """Launches are forked with the modules loaded, so that kills fall on the work and not on imports."""

    def __init__(self):
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["harness.trial.launch", "harness.cli.commands"])
        first = self._context.Process()
        first.start()
        first.join()
        self._own = _children()

    def start(self, folder):
        process = self._context.Process(target=_launch, args=(folder,))
        process.start()
        return process

    def audit_processes(self):
        """Check that no process outlived its trial. Orphans become children of this process."""
        deadline = time.monotonic() + 30
        while (left := _children() - self._own) and time.monotonic() < deadline:
            if not any([os.waitpid(orphan, os.WNOHANG)[0] for orphan in left]):  # noqa: C419 (reap them all)
                time.sleep(0.05)
        commands = [Path(f"/proc/{orphan}/cmdline").read_text()[:200] for orphan in left]
        for orphan in left:
            os.kill(orphan, signal.SIGKILL)
        assert not left, f"processes were left behind: {commands}"


def _launch(folder):
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    tempfile.tempdir = str(folder / "tmp")
    sys.argv = ["pairtrial", "run", str(folder / "trial.toml"), "--out", str(folder / "out")]
    pairtrial()


def _children():
    found = set()
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{os.getpid()}\n" in status.read_text():
                found.add(int(status.parent.name))
    return found
