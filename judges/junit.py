"""The judge that goes by a JUnit XML report."""

import shlex
from collections import Counter
from xml.parsers import expat

from harness import Findings, Judge, Shell, Task, UnreadableFile

MAX_REPORT_BYTES = 64 * 2**20
MAX_ELEMENTS = 1_000_000

# Otherwise one test file that imports a name still to be written hides every test that passes at the start.
_CONTINUE_ON_COLLECTION_ERRORS = 'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS --continue-on-collection-errors"'


class JUnit(Judge):
    """Reads the report that the test command writes to `{junit}`. What the command prints is never trusted."""

    async def test(self, task: Task, shell: Shell) -> Findings:
        path = f"{shell.scratch}/junit.xml"
        command = task.test.replace("{junit}", shlex.quote(path))
        script = f"{_CONTINUE_ON_COLLECTION_ERRORS}\n{command}"
        result = await shell.run(script, task.timeout_seconds, max_bytes=1000)
        if result.exit_code is None:
            return Findings({}, result.output)
        try:
            passed = outcomes(await shell.read(path, MAX_REPORT_BYTES))
        except (UnreadableFile, expat.ExpatError, ValueError, LookupError) as error:
            return Findings({}, f"{result.output}\nno test report: {error}")
        if passed and not result.ok and all(passed.values()):  # The runner stopped early.
            passed["exit code"] = False
        return Findings(passed, result.output)


def outcomes(report: bytes) -> dict[str, bool | None]:
    """Return the outcome of each test in a report, by test ID."""
    # The code under test can write anything here, so the report is streamed through expat with caps on its
    # size. A JUnit library would build the whole tree in memory.
    passed: dict[str, bool | None] = {}
    inside: list[str | None] = [None]  # for each open element, its ID if it is a test case
    times = Counter[str]()
    elements = 0

    def opened(tag: str, attributes: dict[str, str]) -> None:
        nonlocal elements
        elements += 1
        if elements > MAX_ELEMENTS:
            raise ValueError(f"it has more than {MAX_ELEMENTS:,} elements")
        id = None
        if tag == "testcase":
            id = "::".join(filter(None, (attributes.get("classname"), attributes.get("name"))))
            # pytest leaves a case with no name where it was interrupted.
            ran = bool(id) and attributes.get("status") not in ("notrun", "disabled", "skipped")
            id = id or "(interrupted)"
            times[id] += 1
            passed[id] = passed.get(id, True) and (ran or None)  # an ID that occurs twice must pass twice
        elif (case := inside[-1]) is not None and tag in ("failure", "error", "skipped"):
            passed[case] = False if tag != "skipped" or passed[case] is False else None
        inside.append(id)

    def refuse(*_: object) -> None:
        raise ValueError("it declares entities")

    parser = expat.ParserCreate()
    parser.StartElementHandler = opened
    parser.EndElementHandler = lambda _: inside.pop()
    parser.EntityDeclHandler = refuse
    parser.Parse(report, True)
    # Each repeat of an ID gets its own entry, so that one test cannot stand in for an absent namesake.
    repeats = {}
    for id, count in times.items():
        for number in range(2, count + 1):
            repeats[f"{id} #{number}"] = passed[id]
    return passed | repeats
