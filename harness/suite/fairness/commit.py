"""Reads what a mined task's fix and tests add to its starting files. Every function here blocks."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.checkout.checkout import check_out
from harness.checkout.patch import FileDiff, parse_patch
from harness.checkout.starting_files import StartingFiles
from harness.config.task import Task
from harness.grading.restore import hidden_files
from harness.host import read_plain_file
from harness.suite.fairness.source import ChangedFile, Source, line_spans
from harness.suite.prompt_lint import PROSE_FILE

MAX_FILE_BYTES = 2**20
"""A larger file is taken as generated, and is not read."""

_NEW_START = re.compile(rb"@@ -\S+ \+(\d+)")


@dataclass(frozen=True)
class Commit:
    """The text files that the fix changes, and the hidden tests."""

    fix: list[ChangedFile]
    tests: list[ChangedFile]

    @cached_property
    def test_lines(self) -> str:
        """The lines that are new in the tests, without comments. Older lines cannot know of the fix."""
        return "\n".join(file.new.uncommented[start:end] for file in self.tests for start, end in file.added)

    @cached_property
    def test_strings(self) -> set[str]:
        """The strings in those lines, and whole lines of the files that have none, such as expected output."""
        strings = {literal.text for file in self.tests for literal in file.added_literals()}
        for file in self.tests:
            if not file.new.literals:
                strings.update(*(file.new.text[start:end].splitlines() for start, end in file.added))
        return strings


def read_commit(task: Task, starting_files: StartingFiles, gold: bytes) -> Commit:
    before = starting_files.files
    checkout = check_out(starting_files)
    try:
        checkout.apply(gold)
        fix = []
        for diff in parse_patch(gold):
            if not PROSE_FILE.search(diff.path) and (text := read_source(checkout.path / diff.path)):
                fix.append(_changed(diff.path, read_source(before / diff.path), text, _added_lines(diff)))
    finally:
        checkout.remove()
    tests = []
    for path, file in hidden_files(task).items():
        if text := read_source(file):
            old = read_source(before / path)
            old_lines = set((old or "").split("\n"))
            added = {number for number, line in enumerate(text.split("\n"), 1) if line not in old_lines}
            tests.append(_changed(path, None, text, added))
    return Commit(fix, tests)


def read_source(file: Path) -> str | None:
    """Return a file's text in a form that encodes to the same bytes, or None if it is absent, binary or huge."""
    content = read_plain_file(file, MAX_FILE_BYTES + 1)
    if content is None or len(content) > MAX_FILE_BYTES or b"\0" in content:
        return None
    return content.decode(errors="surrogateescape")


def _changed(path: str, old: str | None, new: str, added: set[int]) -> ChangedFile:
    return ChangedFile(Source(path, old or ""), Source(path, new), line_spans(new, added), is_new=old is None)


def _added_lines(diff: FileDiff) -> set[int]:
    numbers: set[int] = set()
    for hunk in diff.hunks:
        if start := _NEW_START.match(hunk.raw):
            lines = [line for line in hunk.raw.split(b"\n")[1:] if line.startswith((b"+", b" "))]
            numbers.update(number for number, line in enumerate(lines, int(start[1])) if line[:1] == b"+")
    return numbers
