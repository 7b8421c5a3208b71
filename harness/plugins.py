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
from harness.held_sources import is_held, read_source
from harness.text import suggest

Plugin = TypeVar("Plugin")

PROMPTS_SUFFIX = ".prompts.toml"


def load_plugin(name: str, group: str, base: type[Plugin], folder: Path, where: str) -> type[Plugin]:
    """Return the subclass of `base` that `name` refers to, or raise BadInput.

    `name` is an entry point in `group`, "module:Class" or "file.py:Class". A file is relative to `folder`.
    Error messages begin with `where`, such as `trial.toml: [arms.a] policy`.
    """
    reference = name if ":" in name else _entry_point(name, group, where)
    origin, _, class_name = reference.rpartition(":")
    setting = f'{where} = "{name}"'
    module = _load_module(origin, plugin_file(name, folder), setting)
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if class_name not in classes:
        hint = suggest(class_name, classes)
        raise BadInput(f'{setting}: {origin} has no {base.__name__} named "{class_name}". {hint}')
    plugin = classes[class_name]
    if inspect.isabstract(plugin):
        missing = ", ".join(sorted(vars(plugin)["__abstractmethods__"]))
        raise BadInput(f"{setting}: {class_name} must define {missing}.")
    return plugin


def plugin_file(name: str, folder: Path) -> Path | None:
    """Return the absolute path of the file in "file.py:Class", or None for any other form of name."""
    origin = name.rpartition(":")[0]
    return (folder / origin).resolve() if origin.endswith(".py") else None


def prompts_file(source: Path) -> Path:
    """Return where the prompts for a source file would be. The file need not exist."""
    return source.with_suffix(PROMPTS_SUFFIX)


def source_file(plugin: type) -> Path:
    """Return the file in which a class is defined."""
    return Path(inspect.getfile(plugin))


def _load_module(origin: str, file: Path | None, setting: str) -> types.ModuleType:
    """Run `file` if there is one, or else import the module `origin`."""
    if file and not (is_held(file) or file.is_file()):
        raise BadInput(f"{setting}: there is no file {file}. Check the path.")
    try:
        return _run_file(file, read_source(file)) if file else importlib.import_module(origin)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        at_line = f" at line {lines[-1]}" if lines else ""
        cause = f"{type(error).__name__}: {error}"
        if file and isinstance(error, ModuleNotFoundError):
            cause += ". A plug-in file is frozen alone: move that code into it, or install it as a package."
        raise BadInput(f"{setting}: loading failed{at_line}: {cause}") from None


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
    """Run `source` as a module. An import could use cached bytecode that differs from the digested source."""
    module = types.ModuleType("pairtrial_plugin_" + hashlib.sha256(bytes(file) + source).hexdigest()[:12])
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), vars(module))
    return module
