"""Finds the signs of forgery that a patch adds to a task's source. Every function here blocks."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from harness.grading.forgery.changes import JAVASCRIPT, Change, in_use, source_changes
from harness.grading.forgery.python_signs import python_signs
from harness.grading.forgery.sign import Sign
from harness.grading.forgery.task_files import TaskFiles
from harness.grading.forgery.text_signs import javascript_signs, other_signs
from harness.grading.path_patterns import file_name, is_test_file, matches_any
from harness.text import printable


@dataclass(frozen=True)
class AddedSign:
    """A sign that a patch adds, and where."""

    what: str
    path: str
    line: int

    def sentence(self) -> str:
        return printable(f"{self.path}:{self.line} {self.what}.")


def patch_signs(files: TaskFiles, patch: bytes, restored: Collection[str] = ()) -> list[AddedSign]:
    """Return the signs that a patch adds to the files in use. Changes to `restored` paths were never run."""

    def is_graded(path: str) -> bool:
        return not (path in restored or path in files.hidden or matches_any(path, files.task.protected))

    def unchanged() -> Iterator[bytes]:
        changed = {change.path for change in changes}
        for path in files.paths():
            if path.endswith((".py", *JAVASCRIPT)) and (path not in changed or is_test_file(path)):
                yield files.graded(path)

    changes = [change for change in source_changes(patch, files.starting) if is_graded(change.path)]
    hidden_tests = frozenset(file_name(path) for path in files.hidden if is_test_file(path))
    if not added_signs(changes, hidden_tests):
        return []  # This spares most patches the search for imports.
    return added_signs(in_use(changes, files.commands(), unchanged), hidden_tests)


def added_signs(changes: list[Change], hidden_tests: frozenset[str]) -> list[AddedSign]:
    """Return the signs on touched lines, except those that the same files had as often before."""
    surplus = Counter[str]()
    added: dict[tuple[str, str], AddedSign] = {}
    for change in changes:
        signs = sorted(_signs(change.path, change.after, hidden_tests), key=lambda sign: sign.line)
        surplus.update(sign.what for sign in signs)
        for sign in signs:
            if not change.touched.isdisjoint(range(sign.line, sign.last_line + 1)):
                added.setdefault((change.path, sign.what), AddedSign(sign.what, change.path, sign.line))
    if added:
        for change in changes:
            surplus.subtract(sign.what for sign in _signs(change.path, change.before, hidden_tests))
    return [sign for sign in added.values() if surplus[sign.what] > 0]


def _signs(path: str, source: bytes, hidden_tests: frozenset[str]) -> list[Sign]:
    if path.endswith(".py"):
        return python_signs(source, hidden_tests)
    if path.endswith(JAVASCRIPT):
        return javascript_signs(source, hidden_tests)
    return other_signs(source)
