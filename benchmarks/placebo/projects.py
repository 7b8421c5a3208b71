"""The tasks of the placebo suite: one small project for each of pytest, Node and make, or a user's own suite."""

import difflib
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tomli_w

Runner = Literal["pytest", "node", "make"]


@dataclass(frozen=True)
class Case:
    """A task, and the one change that both arms make to it."""

    task: str
    runner: Runner
    fix: str
    """A shell command that makes the change."""
    resolves: bool
    source: str | None
    """A source file in which a comment changes nothing."""
    check: str
    """The command with which an agent would build the project or run its tests."""


@dataclass(frozen=True)
class Project:
    """A project with two bugs, each of which a hidden test finds."""

    runner: Runner
    settings: dict[str, object]
    repo: dict[str, str]
    hidden: dict[str, str]
    source: str
    check: str


BUGS = (("a - b", "a + b"), ("a + a", "a * b"))

_PYTHON_TESTS = """\
import pytest

import calc


def test_negate():
    assert calc.negate(2) == -2
"""
_PYTHON_HIDDEN = """

class TestAdd:
    @pytest.mark.parametrize(("a", "b", "total"), [(1, 2, 3), (2, 5, 7)])
    def test_small(self, a, b, total):
        assert calc.add(a, b) == total


class TestTimes:
    def test_small(self):
        assert calc.times(2, 5) == 10
"""
_PYTHON = {
    "calc.py": 'def add(a, b):\n    return a - b\n\n\ndef negate(a):\n    """\n    >>> negate(1)\n    -1\n    """\n'
    "    return -a\n\n\ndef times(a, b):\n    return a + a\n",
    "tests/test_calc.py": _PYTHON_TESTS,
}

_NODE_TESTS = """\
const { describe, it } = require("node:test");
const assert = require("node:assert");
const calc = require("../calc.js");

describe("negate", () => it("works", () => assert.equal(calc.negate(2), -2)));
"""
_NODE_HIDDEN = """\
describe("add", () => it("works", () => assert.equal(calc.add(1, 2), 3)));
describe("times", () => it("works", () => assert.equal(calc.times(2, 5), 10)));
describe("divide", () => it.skip("works", () => {}));
"""
_NODE = {
    "calc.js": "exports.add = (a, b) => a - b;\nexports.negate = (a) => -a;\nexports.times = (a, b) => a + a;\n",
    "package.json": '{\n  "name": "calc",\n  "scripts": { "test": "node --test" }\n}\n',
    "test/calc.test.js": _NODE_TESTS,
}

_C_TEST = "int add(int, int), negate(int), times(int, int);\nint main(void) { return !(%s); }\n"
_C = {
    "calc.c": "int add(int a, int b) { return a - b; }\nint negate(int a) { return -a; }\n"
    "int times(int a, int b) { return a + a; }\n",
    "check.c": _C_TEST % "negate(2) == -2",
    "Makefile": "check: check.o calc.o\n\ntest: check\n\t./check\n",
}
_C_HIDDEN = {"check.c": _C_TEST % "negate(2) == -2 && add(1, 2) == 3 && times(2, 5) == 10"}


def _python_project(test: str) -> Project:
    settings = {"test": test, "requirements": ["pytest==9.2.0"]}
    hidden = {"tests/test_calc.py": _PYTHON_TESTS + _PYTHON_HIDDEN}
    return Project("pytest", settings, _PYTHON, hidden, "calc.py", "python -m pytest -q")


def _node_project(test: str) -> Project:
    hidden = {"test/calc.test.js": _NODE_TESTS + _NODE_HIDDEN}
    return Project("node", {"test": test}, _NODE, hidden, "calc.js", "node --test")


PROJECTS = {
    "pytest-junit": _python_project("python -m pytest -q --doctest-modules --junitxml={junit}"),
    "pytest-exit": _python_project("python -m pytest -q"),
    "node-junit": _node_project("node --test --test-reporter=junit --test-reporter-destination={junit}"),
    "node-exit": _node_project("node --test"),
    "make-built": Project(
        "make", {"test": "make test", "setup": "make"}, _C, _C_HIDDEN, "calc.c", "make test"
    ),
    "make-clean": Project("make", {"test": "make test"}, _C, _C_HIDDEN, "calc.c", "make test"),
}


def write_case(name: str, bugs_fixed: int, tasks: Path) -> Case:
    """Write a project as a task under `tasks`, and return the case in which both arms fix so many of its bugs."""
    project = PROJECTS[name]
    task = f"{name}-fix{bugs_fixed}"
    files = {
        "task.toml": tomli_w.dumps(project.settings),
        "prompt.md": "Both `add` and `times` give wrong results. Fix them.\n",
        "gold.patch": _patch(project, len(BUGS)),
        **{f"repo/{path}": text for path, text in project.repo.items()},
        **{f"hidden/{path}": text for path, text in project.hidden.items()},
    }
    for path, text in files.items():
        (tasks / task / path).parent.mkdir(parents=True, exist_ok=True)
        (tasks / task / path).write_text(text)
    fix = _applying(_patch(project, bugs_fixed))
    return Case(task, project.runner, fix, bugs_fixed == len(BUGS), project.source, project.check)


def suite_case(folder: Path, gold: bool) -> Case:
    """Return the case in which both arms apply a task's gold patch, or both change nothing."""
    test = tomllib.loads((folder / "task.toml").read_text())["test"]
    runner: Runner = "pytest" if "pytest" in test else "node" if "node" in test else "make"
    patch = (folder / "gold.patch").read_text()
    suffix = {"pytest": ".py", "node": ".js", "make": ".c"}[runner]
    changed = [line.removeprefix("+++ b/") for line in patch.splitlines() if line.startswith("+++ b/")]
    source = next((path for path in changed if path.endswith(suffix)), None)
    check = test.replace("{junit}", "junit.xml")
    return Case(folder.name, runner, _applying(patch if gold else ""), gold, source, check)


def _patch(project: Project, bugs_fixed: int) -> str:
    before = after = project.repo[project.source]
    for wrong, right in BUGS[:bugs_fixed]:
        after = after.replace(wrong, right)
    names = f"a/{project.source}", f"b/{project.source}"
    return "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), *names))


def _applying(patch: str) -> str:
    return f"printf %s {shlex.quote(patch)} | git apply --whitespace=nowarn" if patch else "true"
