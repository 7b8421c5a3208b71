"""Recognises what tools leave in a checkout: environments, caches and logs."""

import os
import re
from typing import Literal

Kind = Literal["environment", "cache", "log", "too_large"]
"""Why something new is no part of a patch."""

LARGE_LOG_BYTES = 2**18
"""A smaller log is kept, since it may be a sample that the fix needs."""

_ENVIRONMENT = re.compile(r"(^|/)(node_modules|__pypackages__|lib(64)?/python[\d.]+t?/site-packages)/\Z")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta", "bin/activate_this.py")
_CACHE = re.compile(
    r"(^|/)(__pycache__|\.(pytest|mypy|ruff)_cache|\.(parcel|sass)-cache"
    r"|\.(hypothesis|tox|nox|eggs|gradle|npm|pnpm-store|nyc_output|ccache|ipynb_checkpoints))/\Z"
)
_CACHE_MARKER = "CACHEDIR.TAG"
_BYTECODE = (".pyc", ".pyo")
_LOG = re.compile(
    r"(\.log(\.\d+)?|(^|/)nohup\.out|(^|[/_.-])log\.txt|(^|/)logs?/[^/.]*(\.(txt|out|err))?)\Z", re.IGNORECASE
)


def kind_of_folder(root: str, folder: str) -> Kind | None:
    """Return what kind of litter a new folder is, if any, without listing it. Its path ends in a slash."""
    place = f"{root}/{folder}"
    if _ENVIRONMENT.search(folder) or any(os.path.lexists(place + name) for name in _ENVIRONMENT_MARKERS):
        return "environment"
    if _CACHE.search(folder) or os.path.lexists(place + _CACHE_MARKER):
        return "cache"
    return None


def kind_of_file(path: str, size: int) -> Kind | None:
    """Return what kind of litter a new file is, if any."""
    if path.endswith(_BYTECODE):
        return "cache"
    if size >= LARGE_LOG_BYTES and is_log(path):
        return "log"
    return None


def is_log(path: str) -> bool:
    return bool(_LOG.search(path))
