"""Finding a plug-in class by the name that a trial or task file gives it."""

import functools
import hashlib
import importlib
import inspect
import sys
import traceback
import types
from importlib.metadata import entry_points
from pathlib import Path
from typing import TypeVar

from harness.errors import BadInput
from harness.text import suggest

Plugin = TypeVar("Plugin")


def load_plugin(name: str, group: str, base: type[Plugin], folder: Path, where: str) -> type[Plugin]:
    """The subclass of `base` that `name` means: an entry point, "module:Class" or "file.py:Class".

    A file is relative to `folder`. `where` opens any error, as in `trial.toml: [arms.a] policy`.
    """
    origin, _, class_name = (name if ":" in name else _entry_point(name, group, where)).rpartition(":")
    file = plugin_file(name, folder)
    if file and not file.is_file():
        raise BadInput(f'{where} = "{name}": there is no file {file}. Check the path.')
    try:
        module = _run_file(file, file.read_bytes()) if file else importlib.import_module(origin)
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
        at_line = f" at line {lines[-1]}" if lines else ""
        cause = f"{type(error).__name__}: {error}"
        if file and isinstance(error, ModuleNotFoundError):
            cause += ". A plug-in file is frozen alone: move that code into it, or install it as a package."
        raise BadInput(f'{where} = "{name}": loading failed{at_line}: {cause}') from None
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if class_name not in classes:
        raise BadInput(
            f'{where} = "{name}": {origin} has no {base.__name__} named "{class_name}". '
            + suggest(class_name, classes)
        )
    if inspect.isabstract(found := classes[class_name]):
        missing = ", ".join(sorted(vars(found)["__abstractmethods__"]))
        raise BadInput(f'{where} = "{name}": {class_name} must define {missing}.')
    return found


def plugin_file(name: str, folder: Path) -> Path | None:
    """The file that `name` points to, if it has the form "file.py:Class"."""
    origin = name.rpartition(":")[0]
    return (folder / origin).resolve() if origin.endswith(".py") else None


def source_file(plugin: type) -> Path:
    return Path(inspect.getfile(plugin))


@functools.cache
def _registered(group: str) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=group)}


def _entry_point(name: str, group: str, where: str) -> str:
    known = _registered(group)
    if name not in known:
        raise BadInput(
            f'{where} = "{name}" is not known. {suggest(name, known)} Your own is "file.py:Class".'
        )
    return known[name]


@functools.cache
def _run_file(file: Path, source: bytes) -> types.ModuleType:
    # Compiled from the bytes at hand: cached bytecode could differ from the source that is digested.
    module = types.ModuleType("pairtrial_plugin_" + hashlib.sha256(bytes(file) + source).hexdigest()[:12])
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), vars(module))
    return module
