"""The entry point of the `pairtrial` command. It takes over Ctrl-C before it imports anything slow.

The subcommands are listed in `commands.py`. While a trial runs, `concurrency.py` handles Ctrl-C instead.
"""

import atexit
import os
import signal
import sys
from types import FrameType

from harness.errors import Halted


def main() -> None:
    """Runs the command. Ctrl-C ends it with one line and the exit status of a halt."""
    ctrl_c = _CtrlC()
    # A shell starts a background job with Ctrl-C ignored, and that must stay so.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, ctrl_c.handle)
        sys.unraisablehook = _stop_if_interrupted
        # Otherwise a Ctrl-C while Python unloads its modules would replace the command's exit status.
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)
    try:
        try:
            from harness.cli.commands import run_command

            run_command()
        finally:
            ctrl_c.command_ended = True
    except BaseException as error:
        # Libraries turn KeyboardInterrupt into errors of their own. For `view`, Ctrl-C is the normal end.
        succeeded = isinstance(error, SystemExit) and not error.code
        if succeeded or not ctrl_c.pressed:
            raise
        _say_interrupted()
        sys.exit(Halted.exit_status)


class _CtrlC:
    """Raises KeyboardInterrupt where the command can clean up after it, and otherwise exits at once."""

    pressed = False
    command_ended = False

    def handle(self, number: int, frame: FrameType | None) -> None:
        self.pressed = True
        if self.command_ended or _is_importing(frame):
            _stop_now()
        raise KeyboardInterrupt


def _is_importing(frame: FrameType | None) -> bool:
    """Returns whether a module is being imported. Compiled modules print or swallow an exception raised there."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _stop_if_interrupted(unraisable: "sys.UnraisableHookArgs") -> None:
    """Handles a Ctrl-C that arrived in a finaliser, where Python would print it and carry on."""
    if unraisable.exc_type is KeyboardInterrupt:
        _stop_now()
    sys.__unraisablehook__(unraisable)


def _stop_now() -> None:
    """Exits without cleaning up. That is safe, because a ledger survives a crash at any moment."""
    try:
        _say_interrupted()
    finally:
        os._exit(Halted.exit_status)


def _say_interrupted() -> None:
    os.write(2, b"interrupted. Run the same command again to go on.\n")
