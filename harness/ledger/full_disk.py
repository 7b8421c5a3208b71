"""Waits a little for room on a full disk, since a run that has filled it is about to be stopped."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

from harness.host import is_full_disk

Result = TypeVar("Result")

_PAUSE_SECONDS = 0.02
_MOST_PAUSES = 500


class _Waiter:
    """All the files of a process share one wait, so a disk that stays full delays the halt only once."""

    def __init__(self) -> None:
        self._pauses = 0

    def __call__(self, write: Callable[[], Result]) -> Result:
        """Call `write`, and call it again for up to ten seconds while it finds the disk full."""
        waited = False
        while True:
            try:
                result = write()
            except OSError as error:
                if not is_full_disk(error) or self._pauses >= _MOST_PAUSES:
                    raise
                self._pauses += 1
                waited = True
                sleep(_PAUSE_SECONDS)
            else:
                if waited:
                    self._pauses = 0
                return result


once_there_is_room = _Waiter()
