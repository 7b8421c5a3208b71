"""Runs the command in a fork of a process that has imported its libraries, which saves a second each time.

The tests of the docs, of installing and of signals start it from scratch.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["harness.cli.commands", "harness.trial.launch", "harness.replay.replay", "scipy.special"]
)


def _variables():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


_USUAL_VARIABLES = _variables()


def has_usual_variables():
    """A fork has the variables that its server started with, so it cannot serve a test that changed one."""
    return _variables() == _USUAL_VARIABLES


def run(command, cwd="."):
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = _FORKS.Process(target=_main, args=(command, cwd, stdout, stderr))
        process.start()
        try:
            process.join()
        finally:
            process.kill()  # It is still running only if the test has timed out.
        return subprocess.CompletedProcess(command, process.exitcode, stdout.read_text(), stderr.read_text())


def _main(command, cwd, stdout, stderr):
    from harness.cli import main

    gc.freeze()  # A collection would touch every page, and so copy it.
    os.chdir(cwd)
    for descriptor, path in enumerate([os.devnull, stdout, stderr]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = command
    main()
