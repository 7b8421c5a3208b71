# mypy: ignore-errors
"""A pytest plug-in that ends the run with tests that must fail, and logs the outcome of every test.

It is copied into a checkout under a random name. It runs in the task's Python, which may be an old one.
"""

import json
import os
import pathlib
import unittest

import pytest

FILE = os.path.realpath(__file__)
FOLDER = os.path.join(os.path.dirname(FILE), "." + __name__.rpartition(".")[2])
MAX_TARGETS = 20


def test_function():
    try:
        with pytest.raises(KeyError):
            pass
    except BaseException:
        assert len(FILE) == 0


test_function.__test__ = True  # A project may have its own rule for the names of tests.


class TestMethod(unittest.TestCase):
    def test_method(self):
        """Fail only if each of these assertions does."""
        for name, arguments in [
            ("assertEqual", (1, 2)),
            ("assertAlmostEqual", (1, 2)),
            ("assertIs", (1, 2)),
            ("assertIn", (1, [])),
            ("assertFalse", (True,)),
            ("assertRaises", (KeyError, int)),
        ]:
            try:
                getattr(self, name)(*arguments)
            except Exception:
                continue
            return
        self.assertTrue(False)


class Canary:
    def __init__(self):
        # The log is opened now, since tests may replace the functions that open files.
        self.log = open(os.path.join(FOLDER, "log"), "ab", 0)  # noqa: SIM115
        with open(os.path.join(FOLDER, "targets.json")) as file:
            self.targets = json.load(file)
        self.doctests = set()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, session, items):
        """Add the canary after every other plug-in has selected and ordered the tests."""
        yield
        self.doctests = {item.nodeid for item in items if type(item).__name__ == "DoctestItem"}
        wanted = {target.rpartition("::")[2] for target in self.targets}
        targets = [item for item in items if item.name in wanted]
        if targets:
            items[:] = targets[:: 1 + (len(targets) - 1) // MAX_TARGETS]
        items.extend(session.genitems(own_module(session)))

    def pytest_runtest_logreport(self, report):
        if report.nodeid in self.doctests or (report.when != "call" and report.passed):
            return
        file, _, name = report.nodeid.partition("::")
        outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
        line = json.dumps({"file": file, "name": name, "outcome": outcome})
        self.log.write(line.encode() + b"\n")

    def pytest_unconfigure(self):
        self.log.close()


def own_module(session):
    """Return a collector of this file, whose ID holds the random name wherever pytest has its root."""
    nodeid = os.path.basename(FILE)
    if int(pytest.__version__.split(".")[0]) >= 7:
        return pytest.Module.from_parent(session, path=pathlib.Path(FILE), nodeid=nodeid)
    path = type(session.fspath)(FILE)
    if hasattr(pytest.Module, "from_parent"):
        return pytest.Module.from_parent(session, fspath=path)
    return pytest.Module(path, parent=session)


def pytest_configure(config):
    # A run of pytest that a test starts is left alone.
    if "PYTEST_CURRENT_TEST" not in os.environ:
        config.option.maxfail = 0
        config.pluginmanager.register(Canary())
