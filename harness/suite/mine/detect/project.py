"""Chooses the detector for a project's language."""

import re

from harness.suite.mine.detect.base import Commands, Snapshot
from harness.suite.mine.detect.node import node_commands
from harness.suite.mine.detect.python import python_commands

_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests?|conftest)\.py$")
_NODE_TEST = re.compile(r"((^|/)(tests?|__tests__|spec)/.*|[./](test|spec)|^test)\.[cm]?[jt]sx?$")

# The manifest of each other language, with its install command and a usual test command.
_OTHERS = {
    "Cargo.toml": ("cargo fetch", "cargo test"),
    "go.mod": ("go mod download", "go test ./..."),
    "pom.xml": (None, "mvn --offline test"),
    "Makefile": (None, "make test"),
}


def detect(snapshot: Snapshot) -> Commands:
    """Return the commands for the language that most of the project's tests are in."""
    python = sum(1 for path in snapshot.paths if _PYTHON_TEST.search(path))
    node = sum(1 for path in snapshot.paths if _NODE_TEST.search(path)) * ("package.json" in snapshot.paths)
    if node > python:
        return node_commands(snapshot)
    compiled = next((name for name in ("Cargo.toml", "go.mod") if name in snapshot.paths), None)
    if python and (not compiled or "pyproject.toml" in snapshot.paths):
        return python_commands(snapshot)
    return Commands(install=_OTHERS[compiled][0]) if compiled else Commands()


def example_test(snapshot: Snapshot) -> str:
    """Return a test command to suggest for a project whose own could not be worked out."""
    if "package.json" in snapshot.paths:
        return "npm test"
    return next((test for name, (_, test) in _OTHERS.items() if name in snapshot.paths), "./run-tests")
