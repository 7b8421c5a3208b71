"""Loads what a command needs without the garbage collector, which would take a third of a short command's time."""

import functools
import gc
from collections.abc import Callable

import harness

_ALLOCATIONS_PER_COLLECTION = 20_000
"""Python 3.11's own 700 has it visit a large repository's lists of files again and again."""


def preloading(public_name: str, command: Callable[..., None]) -> Callable[..., None]:
    """Return `command`, made to import the public function that it calls before it starts."""

    @functools.wraps(command)
    def preload_and_run(**options: object) -> None:
        if gc.isenabled() and not gc.get_freeze_count():
            _import_for_good(public_name)
        command(**options)

    return preload_and_run


def _import_for_good(public_name: str) -> None:
    """Modules live as long as the process, so no collection needs to visit them, not even the ones at exit.

    A plug-in is loaded later, and so its objects are finalised as usual.
    """
    gc.disable()
    try:
        getattr(harness, public_name)
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    finally:
        gc.enable()
