"""Finds, during calibration, the tests whose IDs depend on chance or on the text of the gold patch."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from harness.checkout.patch import parse_patch
from harness.config.task import Task
from harness.grading.judge import Findings

_PARAMETERS = re.compile(r"\[.*", re.DOTALL)
_NEW_FILE = re.compile(rb"^(new file mode |rename to |copy to |--- /dev/null)", re.MULTILINE)
_WORD_WITH_DIGIT = re.compile(r"\b[^\W\d]*\d[\w.]*")


def family(test: str) -> str:
    """Return an ID without its parameters in brackets or, if it has none, without its words that hold digits."""
    return _PARAMETERS.sub("[…]", test) if "[" in test else _WORD_WITH_DIGIT.sub("…", test)


def varying_families(runs: Sequence[Findings]) -> list[str]:
    """Return the families that have equally many tests in each run of one patch, but under other IDs."""
    members: defaultdict[str, list[set[str]]] = defaultdict(lambda: [set() for _ in runs])
    for number, run in enumerate(runs):
        for test in run.passed:
            members[family(test)][number].add(test)
    return sorted(
        name
        for name, each in members.items()
        if len(set(map(len, each))) == 1 and any(tests != each[0] for tests in each)
    )


def with_numbers(findings: Findings, families: Collection[str]) -> Findings:
    """Name the tests of these families by number, passes first, so that as many must pass as do with gold."""
    if not families:
        return findings
    counts = Counter[str]()
    renamed = {}
    for test in sorted(findings.passed, key=lambda test: not findings.passed[test]):
        if (name := family(test)) in families:
            counts[name] += 1
            renamed[test] = f"{name} #{counts[name]}"
    return Findings(
        {renamed.get(test, test): passed for test, passed in findings.passed.items()},
        findings.note,
        {renamed.get(test, test): message for test, message in findings.messages.items()},
    )


def unnamed_new_files(task: Task, gold: bytes) -> list[str]:
    """Return the files that the gold patch adds and the prompt does not name."""
    added = [diff.path for diff in parse_patch(gold) if _NEW_FILE.search(diff.header)]
    return [
        path
        for path in added
        if not re.search(rf"\b{re.escape(PurePosixPath(path).stem)}\b", task.prompt, re.I)
    ]


def golds_own(task: Task, gold: bytes, start: Findings, tests: Collection[str]) -> set[str]:
    """Return those of the tests that exist only because of how the gold patch is written.

    These are a doctest that gold adds to a source file, and a case of a test that already passed for every
    other file, for a file that gold adds. Another right fix need have neither, unless the prompt names the file.
    """
    new = [test for test in tests if test not in start.passed]
    failing = {family(test) for test, passed in start.passed.items() if not passed}
    passing = {family(test) for test in start.passed} - failing
    own: set[str] = set()
    unnamed = unnamed_new_files(task, gold)
    for diff in parse_patch(gold):
        file = PurePosixPath(diff.path)
        module = diff.path.removesuffix(".py").replace("/", ".")
        if any(re.search(r">>>|```", line) for line in diff.added) and module not in start.passed:
            doctest = re.compile(rf"{re.escape(module)}::\w+(\.\w+)+$|(.*::)?{re.escape(diff.path)} - ")
            own.update(filter(doctest.match, new))
        if diff.path in unnamed:
            parameter = re.compile(rf"\b{re.escape(file.name)}\b")
            own.update(test for test in new if family(test) in passing and parameter.search(test))
    return own
