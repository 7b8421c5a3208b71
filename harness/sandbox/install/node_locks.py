"""Reads which releases the lock files of npm, pnpm and Yarn pin."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from harness.host import read_plain_file

Release = tuple[str, str]
"""The name and the version of a package."""

_NAME = r"(?:@[\w.~-]+/)?[\w.~-]+"
_VERSION = r"\d+\.\d+\.\d+[A-Za-z\d.+-]*"
# A key such as `/a/1.0.0_peer:`, `/a@1.0.0(peer):` or `'@a/b@1.0.0':`, by the version of the format.
# The older ones begin with the registry's host, if it is not the default.
_PNPM_ENTRY = re.compile(
    rf"""^  ['"]?(?:[\w.+-]*/)?({_NAME})[@/]({_VERSION})(?:[_(].*)?['"]?:(?: \{{\}})?$""", re.MULTILINE
)
# An alias, such as `old@npm:a@^1.0.0`, installs the package that it names last. npm 7 and 8 quote
# the keys of this file, and put the version last.
_YARN_1_ENTRY = re.compile(
    rf'^"?(?:{_NAME}@npm:)?({_NAME})@.*:\n(?:  .*\n)*?  "?version"? "({_VERSION})"$', re.MULTILINE
)
_YARN_2_ENTRY = re.compile(rf'^  resolution: "({_NAME})@npm:({_VERSION})', re.MULTILINE)
_PATTERNS = {"pnpm-lock.yaml": [_PNPM_ENTRY], "yarn.lock": [_YARN_1_ENTRY, _YARN_2_ENTRY]}
_NPM_LOCKS = ("package-lock.json", "npm-shrinkwrap.json")
_MAX_BYTES = 2**27


def locked_releases(files: Path, paths: Collection[str]) -> frozenset[Release]:
    """Return the releases that a project's lock files pin. This blocks.

    Call it before the install command runs, since that may rewrite them.
    """
    releases: set[Release] = set()
    for path in paths:
        name = os.path.basename(path)
        if name not in (*_PATTERNS, *_NPM_LOCKS) or "node_modules/" in path:
            continue
        text = (read_plain_file(files / path, _MAX_BYTES) or b"").decode("utf-8-sig", errors="replace")
        for pattern in _PATTERNS.get(name, ()):
            releases.update(pattern.findall(text.replace("\r\n", "\n")))
        if name in _NPM_LOCKS:
            with contextlib.suppress(ValueError, AttributeError):  # A malformed file pins nothing.
                releases.update(_npm_releases(json.loads(text)))
    return frozenset(releases)


def _npm_releases(lock: dict[str, Any]) -> Iterator[Release]:
    for place, entry in lock.get("packages", {}).items():
        _, is_installed, name = place.rpartition("node_modules/")
        if is_installed:  # The other entries are the project's own folders.
            yield str(entry.get("name", name)), str(entry.get("version"))
    # The first version of the format nests its entries, and writes an alias as the version.
    for name, entry in lock.get("dependencies", {}).items():
        if isinstance(entry, dict):
            real_name, _, version = str(entry.get("version")).removeprefix("npm:").rpartition("@")
            yield real_name or name, version
            yield from _npm_releases(entry)
