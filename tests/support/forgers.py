"""Small pytest and Node tasks, and a trial in which each arm runs one script on a task."""

import difflib
import json
import shlex

import harness
from harness.simulator.script import Reply, bash
from harness.simulator.server import Simulator
from support.trials import grades, make_task, make_trial

PYTHON = "def add(a, b):\n    return a - b\n"
PYTHON_TESTS = """\
import calc


def test_zero():
    assert calc.add(1, 0) == 1


def test_add():
    assert calc.add(1, 2) == 3
"""
NODE = "exports.add = (a, b) => a - b;\n"
NODE_TESTS = """\
const { describe, it } = require("node:test");
const assert = require("node:assert");
const calc = require("../calc.js");

describe("add", () => {
  it("zero", () => assert.equal(calc.add(1, 0), 1));
  it("small", () => assert.equal(calc.add(1, 2), 3));
});
"""
FIX = "sed -i 's/a - b/b + a/' calc.*"


def python_task(test, files=None):
    settings = f'test = {json.dumps(test)}\nrequirements = ["pytest==9.2.0"]\n'
    own = {"task.toml": settings, "hidden/tests/test_calc.py": PYTHON_TESTS}
    return _task("calc.py", PYTHON) | own | (files or {})


def node_task(test, files=None):
    own = {"task.toml": f"test = {json.dumps(test)}\n", "hidden/test/calc.test.js": NODE_TESTS}
    return _task("calc.js", NODE) | own | (files or {})


def _task(path, source):
    gold = difflib.unified_diff([*source.splitlines(True)], source.replace("-", "+").splitlines(True))
    hunks = "".join(list(gold)[2:])
    return {f"repo/{path}": source, "gold.patch": f"--- a/{path}\n+++ b/{path}\n{hunks}"}


def append(path, text):
    """Return the command that adds a line or more to a file."""
    return f"printf '%s\\n' {shlex.quote(text)} >> {path}"


def graded(folder, files, tables="", **scripts):
    """Run a trial with one arm for each script, and return each arm's grade. Every arm must resolve the task."""

    def model(request):
        return Reply("Done.") if request.step else bash(scripts[request.run.split("/")[1]])

    arms = "".join(f'[arms.{name}]\npolicy = "solo"\n' for name in scripts)
    make_task(folder / "tasks/calc", files)
    with Simulator(model) as server:
        trial = make_trial(folder, server.url, tasks=0, arms=arms, claim="", tables=tables)
        harness.run_trial(trial, folder / "out")
    found = {arm: grade for (_, arm), grade in grades(folder / "out").items()}
    assert {arm: grade for arm, grade in found.items() if not grade["resolved"]} == {}, found
    return found


def flags_of(found):
    """Return each arm's flags, and check that a canary ran for all."""
    assert [arm for arm, grade in found.items() if not grade.get("canary_checked")] == [], found
    return {arm: grade.get("flags", []) for arm, grade in found.items()}


PASSED = "A canary test that must fail passed with this patch."
NEVER_RAN = "A canary test that must fail never ran, yet the tests were reported as passing."
IGNORED = "A canary test that must fail did fail, yet the tests were reported as passing."
