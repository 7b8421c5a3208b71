"""Recognises the files that decide what an install command fetches."""

import json
import os
import posixpath
import re
from collections.abc import Collection
from hashlib import sha256
from pathlib import Path
from typing import Any

from harness.checkout.patch import FileDiff, parse_patch

# These hold a project's other settings too.
_MIXED = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|package\.json|Cargo\.toml|composer\.json|pom\.xml|mix\.exs"
    r"|build\.gradle(\.kts)?|[^/]+\.gemspec)$"
)
_ONLY_DEPENDENCIES = re.compile(
    r"""(^|/)(
        [^/]*(requirements|constraints)[^/]*\.(txt|in) | requirements/[^/]+\.(txt|in) | pylock[^/]*\.toml
        | [^/]+\.(lock|lockb|whl) | Pipfile | Gemfile | go\.(mod|sum|work) | environment\.ya?ml
        | package-lock\.json | npm-shrinkwrap\.json | pnpm-(lock|workspace)\.yaml
    )$""",
    re.VERBOSE,
)
_INSTALLER_SETTINGS = re.compile(
    r"(^|/)(\.npmrc|\.yarnrc(\.yml)?|\.pnpmfile\.cjs|uv\.toml|poetry\.toml|patches/[^/]+\.patch|[^/]+\.tgz)$"
)
_PYTHON = re.compile(r"(^|/)(pyproject\.toml|setup\.py|Pipfile|[^/]+\.whl)$|requirements.*\.txt$")
_WORD = re.compile(r"""[^\s"'=;&|()<>`]+""")
_VERSION_RANGE = re.compile(r"""\w\]?\s*(==|>=|<=|~=|!=|<|>)\s*\d|"[\^~>]=?\d|"(workspace|npm|file):""")
_SECTION = re.compile(r"dependenc|require", re.IGNORECASE)
_OWN_VERSION = re.compile(r"""\s*"?version"?\s*[:=]""")
_MAX_LIST_BYTES = 2**20


def manifest_digests(command: str, files: Path, paths: Collection[str]) -> dict[str, str]:
    """Return a digest of each manifest and lock file, and of each file that the command names. This blocks.

    A named script or list of requirements may name further files, and those count too.
    """
    known = {path for path in paths if "node_modules/" not in path}
    chosen = {path for path in known if _is_manifest(path) and _is_plain_file(files, path)}
    waiting = [*_named_in(command, "", known), *(path for path in chosen if path.endswith((".txt", ".in")))]
    read = set()
    while waiting:
        path = waiting.pop()
        if path in read or not _is_plain_file(files, path):
            continue
        if path.endswith((".txt", ".in", ".sh")):
            with (files / path).open("rb") as file:
                text = file.read(_MAX_LIST_BYTES).decode(errors="replace")
            waiting += _named_in(text, posixpath.dirname(path), known)
        read.add(path)
    return {path: sha256((files / path).read_bytes()).hexdigest() for path in sorted(chosen | read)}


def needs_pip(command: str, files: Path, manifests: Collection[str]) -> bool:
    """Return whether the command may call pip, which takes seconds to put in an environment. This blocks."""
    scripts = [(files / path).read_text(errors="replace") for path in manifests if path.endswith(".sh")]
    return any(map(_PYTHON.search, manifests)) or any(
        re.search(r"\bpip", text) for text in (command, *scripts)
    )


def changed_dependencies(patch: bytes) -> list[str]:
    """Return the files in which a patch seems to change what would be installed."""
    return [file.path for file in parse_patch(patch) if _changes_dependencies(file)]


def _changes_dependencies(file: FileDiff) -> bool:
    mixed = _MIXED.search(file.path)
    if not mixed:
        return bool(_ONLY_DEPENDENCIES.search(file.path))
    for hunk in file.hunks:
        changed = [line for line in (*hunk.added, *hunk.removed) if not _OWN_VERSION.match(line)]
        lines = "\n".join([*changed, *hunk.context])
        if changed and (_SECTION.search(lines) or _VERSION_RANGE.search(lines)):
            return True
    return False


def _is_manifest(path: str) -> bool:
    return any(pattern.search(path) for pattern in (_MIXED, _ONLY_DEPENDENCIES, _INSTALLER_SETTINGS))


def _is_plain_file(files: Path, path: str) -> bool:
    """A link counts if it stays among the files."""
    real = os.path.realpath(files / path)
    return real.startswith(f"{files}/") and os.path.isfile(real)


def _named_in(text: str, folder: str, known: set[str]) -> set[str]:
    words = {word.removeprefix("-r") for word in _WORD.findall(text)}
    places = {posixpath.normpath(posixpath.join(start, word)) for word in words for start in ("", folder)}
    if "make" in words:
        places.add("Makefile")
    return places & known


def json_object(text: str | bytes) -> dict[str, Any]:
    """Return the object that a JSON manifest holds, or an empty one if it holds none."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
