"""Works out the commands of a project that is tested with pytest, and installed with pip, uv or Poetry."""

import ast
import configparser
import contextlib
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from harness.suite.mine.detect.base import Commands, Snapshot

TEST = "python -m pytest --junitxml={junit}"

_PIP = "python -m pip install"
# These run the project's build backend on the checkout, which leaves the files that it generates there.
_GENERATE = f'{_PIP} --no-deps --no-index --no-build-isolation --ignore-installed --prefix "$TMPDIR/own" -e .'
_COMPILE = "python setup.py --quiet build_ext --inplace"
_VERSION_FILE = re.compile(r"\b(write_to|version[-_]file)\s*=|['\"](write_to|version_file)['\"]")
_TEST_NAMES = ("test", "tests", "testing")
_REQUIREMENTS = re.compile(
    r"(?:(\w+)[-_])?requirements(?:[-_./](\w+))?\.txt|(tests?)/requirements(?:[-_]\w+)?\.txt"
)

Sets = Mapping[str, list[str]]
"""Lists of requirements, by the name of their extra, group or file."""


def python_commands(snapshot: Snapshot) -> Commands:
    pyproject = _toml(snapshot.read("pyproject.toml"))
    if "uv.lock" in snapshot.paths:
        install, wanted = _with_uv(pyproject)
    elif "poetry.lock" in snapshot.paths or _at(pyproject, "tool", "poetry", "dependencies"):
        install, wanted = _with_poetry(pyproject)
    else:
        install, wanted = None, _pip_arguments(snapshot, pyproject)
    compiles = "ext_modules" in snapshot.read("setup.py")
    generates = _VERSION_FILE.search(snapshot.read("pyproject.toml") + snapshot.read("setup.py"))
    if compiles or generates:
        wanted += _build_requirements(pyproject)
    steps = [install, f"{_PIP} {shlex.join(wanted)}" if wanted else None]
    test = " ".join([TEST, *map(shlex.quote, _tests_that_pytest_misses(snapshot))])
    return Commands(
        test=f"{_COMPILE} && {test}" if compiles else test,
        install=" && ".join(filter(None, steps)),
        setup=_COMPILE if compiles else _GENERATE if generates else None,
    )


def _tests_that_pytest_misses(snapshot: Snapshot) -> list[str]:
    """Return the files named test.py or tests.py, if the project has none that pytest finds by itself."""
    names = {path: path.rpartition("/")[2] for path in snapshot.paths if path.endswith(".py")}
    if any(name.startswith("test_") or name.endswith("_test.py") for name in names.values()):
        return []
    return sorted(path for path, name in names.items() if name in ("test.py", "tests.py"))


def _with_uv(pyproject: dict[str, Any]) -> tuple[str, list[str]]:
    """Return the command that installs from uv.lock, and what pip must add."""
    groups = _groups(pyproject)
    groups["dev"] = [*groups.get("dev", []), *_at(pyproject, "tool", "uv", "dev-dependencies")]
    sets = {f"--group {name}": wanted for name, wanted in groups.items()}
    sets |= {
        f"--extra {name}": wanted
        for name, wanted in _at(pyproject, "project", "optional-dependencies").items()
    }
    chosen = _for_tests(sets)
    sync = shlex.join(["sync", "--frozen", "--inexact", "--no-default-groups", *" ".join(chosen).split()])
    command = f'{_PIP} --target "$TMPDIR/uv" uv && "$TMPDIR/uv/bin/uv" {sync}'
    return command, [] if _has_pytest(sets, chosen) else ["pytest"]


def _with_poetry(pyproject: dict[str, Any]) -> tuple[str, list[str]]:
    """Return the command that installs with Poetry, and what pip must add."""
    poetry = _at(pyproject, "tool", "poetry")
    groups = _groups(pyproject) | {
        name: list(_at(group, "dependencies")) for name, group in _at(poetry, "group").items()
    }
    if "dev-dependencies" in poetry:
        groups["dev"] = [*groups.get("dev", []), *poetry["dev-dependencies"]]
    chosen = _for_tests(groups)
    own = '"$TMPDIR/poetry"'
    # Poetry refuses to be asked for the main group of a project that declares no dependencies.
    project = _at(pyproject, "project")
    has_main = "dependencies" in poetry or "dependencies" in project or _at(project, "optional-dependencies")
    names = ["main", *chosen] if has_main or "main" in groups else chosen
    only = f"--only {shlex.quote(','.join(names))}" if names else "--only-root"
    command = (
        f"python -m venv {own} && {own}/bin/pip install poetry"
        f" && {own}/bin/poetry install --no-interaction --all-extras {only}"
    )
    return command, [] if _has_pytest(groups, chosen) else ["pytest"]


def _pip_arguments(snapshot: Snapshot, pyproject: dict[str, Any]) -> list[str]:
    setup_cfg = _ini(snapshot.read("setup.cfg"))
    is_package = "setup.py" in snapshot.paths or "project" in pyproject or "build-system" in pyproject
    extras = {name: _lines(text) for name, text in setup_cfg.get("options.extras_require", {}).items()}
    extras |= _extras_in_setup_py(snapshot.read("setup.py"))
    extras |= _at(pyproject, "project", "optional-dependencies")
    groups = _groups(pyproject)
    files = {
        path: _lines(snapshot.read(path)) for path in sorted(snapshot.paths) if _REQUIREMENTS.fullmatch(path)
    }
    sets = {f"extra {name}": wanted for name, wanted in extras.items()}
    sets |= {f"group {name}": wanted for name, wanted in groups.items()}
    sets |= {f"file {path} {_purpose_of(path)}": wanted for path, wanted in files.items()}
    # What a test runner's own environment lists is a last resort, since it may hold variables.
    if not _for_tests(sets):
        sets["tox test"] = _plain(_lines(_ini(snapshot.read("tox.ini")).get("testenv", {}).get("deps", "")))
        sets["hatch test"] = _plain(_hatch_dependencies(pyproject))
    chosen = _for_tests(sets)
    arguments = []
    if is_package:
        names = ",".join(key.split()[1] for key in chosen if key.startswith("extra "))
        arguments += ["-e", f".[{names}]" if names else "."]
    elif "requirements.txt" in files and "file requirements.txt main" not in chosen:
        arguments += ["-r", "requirements.txt"]
    for key in chosen:
        if key.startswith("file "):
            arguments += ["-r", key.split()[1]]
        elif not key.startswith("extra "):
            arguments += sets[key]
    return arguments if _has_pytest(sets, chosen) else [*arguments, "pytest"]


def _for_tests(sets: Sets) -> list[str]:
    """Return the sets that are named for tests, and else the one that has pytest. A key ends in the set's name."""
    named = [key for key, wanted in sets.items() if wanted and key.split()[-1] in _TEST_NAMES]
    if named:
        return named
    with_pytest = [key for key in sets if _has_pytest(sets, [key])]
    return sorted(with_pytest, key=lambda key: (key.split()[-1] != "dev", len(sets[key])))[:1]


def _has_pytest(sets: Sets, keys: list[str]) -> bool:
    return any(re.match(r"pytest\b(?![-_])", wanted, re.IGNORECASE) for key in keys for wanted in sets[key])


def _purpose_of(path: str) -> str:
    found = _REQUIREMENTS.fullmatch(path)
    assert found
    return next(filter(None, found.groups()), "main")


def _groups(pyproject: dict[str, Any]) -> dict[str, list[str]]:
    """Return the dependency groups, each with those that it includes."""
    groups = _at(pyproject, "dependency-groups")

    def expand(name: str, seen: frozenset[str]) -> Iterator[str]:
        for entry in groups.get(name, ()) if name not in seen else ():
            if isinstance(entry, str):
                yield entry
            else:
                yield from expand(entry.get("include-group", ""), seen | {name})

    return {name: list(expand(name, frozenset())) for name in groups}


def _extras_in_setup_py(source: str) -> dict[str, list[str]]:
    """Return the extras that are written out in the call of `setup`. The file is never run."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if (
                isinstance(node, ast.keyword)
                and node.arg == "extras_require"
                and isinstance(node.value, ast.Dict)
            ):
                return {
                    str(key.value): [
                        str(each.value) for each in ast.walk(value) if isinstance(each, ast.Constant)
                    ]
                    or ["(computed)"]
                    for key, value in zip(node.value.keys, node.value.values, strict=True)
                    if isinstance(key, ast.Constant)
                }
    return {}


def _hatch_dependencies(pyproject: dict[str, Any]) -> list[str]:
    environments = _at(pyproject, "tool", "hatch", "envs")
    chosen: dict[str, Any] = next(
        (environments[name] for name in ("hatch-test", "test", "default") if name in environments), {}
    )
    return [*chosen.get("dependencies", ()), *chosen.get("extra-dependencies", ())]


def _build_requirements(pyproject: dict[str, Any]) -> list[str]:
    wanted = list(_at(pyproject, "build-system", "requires")) or ["setuptools", "setuptools-scm"]
    is_hatch = any(each.startswith("hatchling") for each in wanted)
    return [*wanted, "editables" if is_hatch else "wheel"]


def _plain(requirements: list[str]) -> list[str]:
    """Return the requirements that hold for every environment, without those that name a variable or a factor."""
    return [each for each in requirements if not re.search(r"[{:]|^-", each)]


def _lines(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.split("\n"))
    return [line for line in lines if line]


def _at(table: Any, *keys: str) -> Any:
    """Return the value under these keys, or an empty table."""
    for key in keys:
        table = table.get(key, {}) if isinstance(table, dict) else {}
    return table


def _toml(text: str) -> dict[str, Any]:
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text)
    return {}


def _ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error):
        parser.read_string(text)
        return {name: dict(parser[name]) for name in parser.sections()}
    return {}
