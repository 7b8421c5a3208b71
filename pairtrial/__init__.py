"""Pairtrial's public API under the project's own name. Each name is the same object as in `harness`."""

from typing import TYPE_CHECKING

import harness

if TYPE_CHECKING:
    from harness import *  # noqa: F403
    from harness import __version__ as __version__
else:
    __all__ = harness.__all__
    __dir__ = harness.__dir__

    def __getattr__(name):
        if name not in (*__all__, "__version__"):
            raise AttributeError(f"module 'pairtrial' has no attribute {name!r}")
        return getattr(harness, name)
