"""Digesting a plug-in's code: its own files, and the modules that they import from their own package.

Import statements are read from the source, so one inside a function counts, and nothing is run.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from importlib.machinery import all_suffixes
from pathlib import Path

from harness.errors import BadInput
from harness.held_sources import read_source
from harness.plugins import PROMPTS_SUFFIX, prompts_file, source_file
from harness.python_source import parse_python

Code = dict[str, str]
"""The SHA-256 of each module by its name, and of each prompts file. A file run by path has its file name."""

_BUILT_IN_PACKAGES = ("harness.arms", "harness.judges")
_HARNESS = ("harness", "pairtrial")
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")

_imported: dict[str, tuple[object, str]] = {}
"""The spec and the digest that each imported module had when it was first digested in this process."""


def code_of(plugin: type, base: type) -> Code:
    """Digest the code of a plug-in, and of the subclasses of `base` that it extends."""
    code: Code = {}
    for kind in plugin.__mro__:
        if issubclass(kind, base) and kind is not base:
            code |= _code_from(kind)
    return dict(sorted(code.items()))


def is_module(name: str) -> bool:
    """Return whether a key of `Code` names an importable module, and not a file."""
    return not name.endswith((".py", PROMPTS_SUFFIX))


def modules_that_differ(code: Code) -> list[str]:
    """Return the names of the modules in `code` that are missing or different on this machine."""
    differing = []
    for name in filter(is_module, code):
        file = _find_module(name)
        expected = {key: code[key] for key in (name, name + PROMPTS_SUFFIX) if key in code}
        if not file or _digests(name, file) != expected:
            differing.append(name)
    return differing


def changed_names(before: Code, after: Code) -> list[str]:
    """Return the names of the modules and files that were added, removed or edited."""
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def _code_from(kind: type) -> Code:
    """Digest the file that defines a class, and all that it imports from its own package."""
    home = source_file(kind)
    name = kind.__module__
    if getattr(sys.modules[name], "__spec__", None):
        code = {}
        waiting = [name]
    else:
        code = _digests(home.name, home)
        waiting = list(_imports(home, ""))
    seen = set()
    while waiting:
        module = waiting.pop()
        if not module or module in seen:
            continue
        seen.add(module)
        parent = module.rpartition(".")[0]
        waiting.append(parent)  # Importing a module runs its package's __init__.py first.
        file = _find_module(module) if _is_own(module, name, home) else None
        if file:
            code |= _digests(module, file)
            _refuse_stale(module, code[module])
            waiting += _imports(file, module if file.stem == "__init__" else parent)
    return code


def _is_own(module: str, plugin_module: str, home: Path) -> bool:
    """Return whether a module is in the package of the plug-in at `home`, or beside one that has no package."""
    top = module.partition(".")[0]
    if top in _HARNESS:
        return any(
            module.startswith(f"{package}.") and plugin_module.startswith(f"{package}.")
            for package in _BUILT_IN_PACKAGES
        )
    if top == plugin_module.partition(".")[0]:
        return True
    if top in sys.stdlib_module_names:
        return False
    file, folders = _find_top_level(top)
    home = home.resolve()
    if any(folder.resolve() in home.parents for folder in folders):
        return True
    places = folders or ([file] if file else [])
    is_beside = any(place.resolve().parent == home.parent for place in places)
    return is_beside and home.parent.name not in _LIBRARY_FOLDERS


def _imports(file: Path, package: str) -> Iterator[str]:
    """Yield the full name of everything that a file imports. Some of the names are not those of modules."""
    if file.suffix != ".py":
        return
    try:
        tree = parse_python(read_source(file))
    except (SyntaxError, ValueError):
        return  # It cannot be imported either.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names = [alias.name for alias in node.names]
                if names == ["*"]:
                    names += getattr(sys.modules.get(origin), "__all__", [])
                yield from (f"{origin}.{name}" for name in names)


def _find_module(name: str) -> Path | None:
    """Return a module's file, without importing it or its packages."""
    top, *inner = name.split(".")
    file, folders = _find_top_level(top)
    for part in inner:
        stems = [stem for folder in folders for stem in (folder / part / "__init__", folder / part)]
        file = _first_file(Path(f"{stem}{suffix}") for stem in stems for suffix in all_suffixes())
        folders = [folder / part for folder in folders if (folder / part).is_dir()]
    return file


def _find_top_level(name: str) -> tuple[Path | None, list[Path]]:
    """Return the file of a top-level module, and its folders if it is a package."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return None, []
    file = _first_file([Path(spec.origin)]) if spec.origin and spec.has_location else None
    return file, [Path(folder) for folder in spec.submodule_search_locations or ()]


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def _digests(name: str, file: Path) -> Code:
    """Digest one module, and its prompts file if it has one."""
    code = {name: sha256(read_source(file)).hexdigest()}
    if prompts_file(file).is_file():
        code[name + PROMPTS_SUFFIX] = sha256(read_source(prompts_file(file))).hexdigest()
    return code


def _refuse_stale(name: str, digest: str) -> None:
    """Refuse a module that was edited after this process imported it, since the old code would still run."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    earlier_spec, earlier_digest = _imported.get(name, (None, ""))
    if spec is None or spec is not earlier_spec:
        _imported[name] = (spec, digest)
    elif digest != earlier_digest:
        raise BadInput(
            f"The module {name} was changed after this Python imported it. Undo the change, or restart Python."
        )
