"""Holding plug-ins' source files in memory, so that a launch runs the code that it digested."""

import sys
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path

_held_sources: ContextVar[dict[Path, bytes] | None] = ContextVar("held_sources", default=None)


@contextmanager
def holding_sources(sources: dict[Path, bytes]) -> Iterator[None]:
    """Read each plug-in file at most once in this block, and keep it in `sources`, so that edits do not matter."""
    if _HELD_FINDER not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _HELD_FINDER)
    token = _held_sources.set(sources)
    try:
        yield
    finally:
        _held_sources.reset(token)


def read_source(file: Path) -> bytes:
    """Return a plug-in file's content. Inside `holding_sources`, that is its content when it was first read."""
    held = _held_sources.get()
    if held is None:
        return file.read_bytes()
    if file not in held:
        held[file] = file.read_bytes()
    return held[file]


def is_held(file: Path) -> bool:
    return file in (_held_sources.get() or ())


class _HeldFinder:
    """Imports a held module from its held content. An import inside a function may come long after an edit."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if _held_sources.get() else None
        if not (spec and isinstance(spec.loader, SourceFileLoader) and is_held(Path(spec.loader.path))):
            return None
        spec.loader = _HeldLoader(name, spec.loader.path)
        return spec


class _HeldLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> types.CodeType:
        return compile(read_source(Path(self.path)), self.path, "exec")


_HELD_FINDER = _HeldFinder()
