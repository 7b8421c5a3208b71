"""Tells an agent's own tests and litter from the files that its fix needs. Everything here blocks."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from harness.checkout.checkout import Checkout
from harness.checkout.dates import is_compiled
from harness.checkout.saved_patch import gold_paths
from harness.config.task import Task
from harness.grading.declarations import COMPILED_TOGETHER, declared_names
from harness.grading.listed_folders import listed_folders
from harness.grading.path_patterns import (
    GRADING_TEST_FOLDERS,
    file_name,
    is_collected,
    is_test_file,
    matches_any,
)
from harness.host import read_plain_file

_MAX_TEXT_BYTES = 2**20
_MAX_FILES = 500
"""Only so many added files are traced. If there are more, the tests among them are judged by their names."""

_INERT = re.compile(r"(\.(md|rst|log|out|orig|rej|bak|patch|diff|pyc)|~|(^|/)\.git\w+)$")
"""No runner or build picks up these files by itself, and a name in one of them is no use of that file."""
_TEST_CONTENT = re.compile(r"^\s*(?:async )?def test|^assert\b|\b(?:it|test)\([\"'`]", re.MULTILINE)
_ASKS_FOR_TESTS = re.compile(
    r"(?<!not )(?<!n't )(?<!the )\b(?:add|write|create)(?: \w+){0,6} tests?\b", re.IGNORECASE
)
_STANDS_FOR_FOLDER = ("__init__", "index", "mod")
_RELATIVE_PATH = re.compile(r"""["'`](\.\.?/[^"'`\n]*)["'`]""")


class AddedFiles:
    """The files that a patch adds to a task, other than those that the task asks for."""

    def __init__(self, task: Task, checkout: Checkout, changed: list[str], hidden: dict[str, Path]) -> None:
        self._task = task
        self._checkout = checkout
        self._hidden = hidden
        starting = checkout.origin.entries
        self._edited = [path for path in changed if path in starting and path not in hidden]
        gone = {path for path in self._edited if not (checkout.path / path).exists()}
        self._present = {*starting, *hidden} - gone
        expected = {*starting, *hidden, *gold_paths(task)}
        new = [path for path in changed if path not in starting]
        self._taken_names = {name for path in self._present for name in _names(path)} if new else set()
        unexpected = [path for path in new if path not in expected]
        self._loaded = self._found_by_listing(unexpected, expected)
        named = {path for path in unexpected if self._is_asked_for(path)}
        self._added = [path for path in unexpected if path not in named and path not in self._loaded]
        self._asked_for = sorted({*new} - {*self._added, *hidden})
        # A prompt may name a test only to show the fault. If gold does without it, so may a patch.
        optional = [path for path in unexpected if task.gold_patch or path not in named]
        self._optional_tests = [path for path in optional if self._is_test(path) and task.protected]

    def own_tests(self) -> list[str]:
        """Return the added files that a test runner would collect, and that neither the fix nor the task uses."""
        tests = [path for path in self._added if self._is_test(path) or self._shadows_from_tests(path)]
        if not tests or not self._task.protected:
            return []
        # pytest refuses two modules of one name.
        clashing = {file_name(path) for path in self._hidden if path.endswith(".py")}
        needed = (
            set(tests) if self._may_need_new_tests() else self._needed(self._fix_texts(), self._task_texts())
        )
        needed = {
            path for path in needed if file_name(path) not in clashing and not self._shadows_from_tests(path)
        }
        return [path for path in tests if path not in needed]

    def litter(self, output: str) -> list[list[str]]:
        """Return the sets of files without which a patch that failed with this output deserves another try.

        The first is all that nothing refers to. The second is those of them that the output names, in case the
        fix finds the others by itself. The third is all that the fix does not refer to, since a scratch file may
        shadow a module that the task's own code imports. The last adds the tests that were kept to the first,
        since a mention of one may be only a comment.

        A word that matches a file's constant or variable may be a local of the same name. So the same sets follow
        again, with only functions and types counted as uses.
        """
        own_tests = set(self.own_tests())
        suspects = [path for path in self._added if path not in own_tests and self._could_do_harm(path)]
        kept_tests = [path for path in self._optional_tests if path not in own_tests]
        if not suspects and not kept_tests:
            return []
        choices = self._choices(suspects, kept_tests, output, with_values=True)
        if any(path.endswith(COMPILED_TOGETHER) for path in suspects):
            choices += self._choices(suspects, kept_tests, output, with_values=False)
        return [paths for number, paths in enumerate(choices) if paths and paths not in choices[:number]]

    def _choices(
        self, suspects: list[str], kept_tests: list[str], output: str, with_values: bool
    ) -> list[list[str]]:
        needed = self._needed(self._fix_texts(), self._task_texts(), with_values=with_values)
        unprotected = (each for each in self._fix_texts() if not self._is_protected(each[0]))
        needed_by_fix = self._needed(unprotected, with_values=with_values)
        unused = [path for path in suspects if path not in needed]
        named = [path for path in unused if re.search(rf"\b{re.escape(_names(path)[1])}\b", output)]
        unused_by_fix = [path for path in suspects if path not in needed_by_fix]
        return [unused, named, unused_by_fix, [*dict.fromkeys(unused + kept_tests)]]

    def _may_need_new_tests(self) -> bool:
        """Return whether the task may be to write tests, under names of the agent's own choosing."""
        task = self._task
        if task.frozen_in_format_1:  # That release kept them, whatever the task.
            return True
        if any(map(self._is_test, self._hidden)):  # An agent's test could run beside those, and bend them.
            return False
        if not task.gold_patch:
            return bool(_ASKS_FOR_TESTS.search(task.prompt))
        new_in_gold = gold_paths(task) - {*self._checkout.origin.entries, *self._hidden}
        return any(map(self._is_test, new_in_gold))

    def _is_test(self, path: str) -> bool:
        return is_collected(path, self._task.test)

    def _found_by_listing(self, paths: list[str], expected: set[str]) -> set[str]:
        """Return the files that join others of their type in a folder that the task's own code lists."""
        places = {_place(path) for path in expected} if paths else set()
        joining = [
            path
            for path in paths
            if "/" in path and _place(path) in places and not matches_any(path, GRADING_TEST_FOLDERS)
        ]
        sources = (each for each in self._task_texts() if not self._is_test(each[0]))
        listed = listed_folders({posixpath.dirname(path) for path in joining}, sources)
        return {path for path in joining if posixpath.dirname(path) in listed and not self._holds_tests(path)}

    def _holds_tests(self, path: str) -> bool:
        return self._is_test(path) and has_test_content(_text(self._checkout.path / path))

    def _shadows_from_tests(self, path: str) -> bool:
        """Return whether the tests would import this file of their own folder in place of the task's module."""
        name = file_name(path)
        in_task = not self._present.isdisjoint((name, f"src/{name}"))
        return (
            in_task
            and name.endswith(".py")
            and matches_any(path, ("/tests/*", "/test/*"))
            and name != "__init__.py"
        )

    def _could_do_harm(self, path: str) -> bool:
        if self._is_test(path) and not self._task.protected:  # The task may be to write tests.
            return False
        return not (_INERT.search(path) or self._is_protected(path) or is_compiled(self._checkout.path, path))

    def _is_protected(self, path: str) -> bool:
        return matches_any(path, self._task.protected)

    def _is_asked_for(self, path: str) -> bool:
        """Return whether the prompt or the test command names the file."""
        name, module = _names(path)
        if name in self._taken_names:
            return _has_word(f"{self._task.prompt} {self._task.test}", path)
        if f"`{module}`" in self._task.prompt and module not in self._taken_names | {"test"}:
            return True
        return "." in name and _has_word(f"{self._task.prompt} {self._task.test}", name)

    def _fix_texts(self) -> Iterator[tuple[str, str]]:
        """Yield each new file that the task asks for, and the new lines of each starting file but the tests."""
        yield from ((path, _text(self._checkout.path / path)) for path in self._asked_for)
        for path in self._edited:
            if not _INERT.search(path):
                before = set(_text(self._checkout.starting_files.files / path).splitlines())
                if not (self._is_test(path) and (is_test_file(path) or looks_like_a_test("\n".join(before)))):
                    after = _text(self._checkout.path / path).splitlines()
                    yield path, "\n".join(line for line in after if line not in before)

    def _task_texts(self) -> Iterator[tuple[str, str]]:
        """Yield the text of each hidden file, and of each starting file that the patch leaves in place."""
        files = self._checkout.starting_files.files
        for path in self._present:
            if not _INERT.search(path):
                yield path, _text(self._hidden.get(path) or files / path)

    def _needed(self, *roots: Iterable[tuple[str, str]], with_values: bool = True) -> set[str]:
        """Return the added files that these texts refer to, directly or through each other."""
        traced = sorted(self._added, key=lambda path: path.count("/"))[:_MAX_FILES]
        waiting = {path: self._own_definitions(path, with_values) for path in traced}
        needed: set[str] = set()
        reached: list[tuple[str, str]] = []
        for texts in (*roots, reached):  # The last grows as it is read.
            for source, text in texts:
                used = [path for path, names in waiting.items() if self._uses(source, text, path, names)]
                for path in used:
                    del waiting[path]
                    needed.add(path)
                    reached.append((path, "" if _INERT.search(path) else _text(self._checkout.path / path)))
        return needed

    def _uses(self, source: str, text: str, path: str, definitions: Collection[str]) -> bool:
        """Return whether the text of the file `source` imports or names `path`, or uses what it defines."""
        if any(_has_word(text, name) for name in definitions):
            return True
        name, module = _names(path)
        if module not in text:
            return False
        file = PurePosixPath(path)
        spellings = {path, str(file.with_name(file.stem))}
        if file.stem in _STANDS_FOR_FOLDER:
            spellings.add(str(file.parent))
        folder = posixpath.dirname(source)
        if any(posixpath.normpath(f"./{folder}/{to}") in spellings for to in _RELATIVE_PATH.findall(text)):
            return True
        if module in self._taken_names:  # The bare name may mean the task's own file, so it needs its folder.
            if file.stem in _STANDS_FOR_FOLDER or not file.parent.name:
                return False
            if re.search(rf"\b{re.escape(file.parent.name)}(\W|::| import ){re.escape(module)}\b", text):
                return True
            if folder != str(file.parent):
                return False
            text = _RELATIVE_PATH.sub("", text)
        if "." in name and _has_word(text, name):
            return True
        return bool(re.search(_import_pattern(file.suffix, module), text))

    def _own_definitions(self, path: str, with_values: bool) -> set[str]:
        """Return the names that only this file defines, for a language whose files need not import each other."""
        file = PurePosixPath(path)
        if file.suffix not in COMPILED_TOGETHER or self._is_test(path):
            return set()
        names = _definitions(self._checkout.path / path, with_values)
        for other in self._present:
            if other.endswith(file.suffix) and posixpath.dirname(other) == posixpath.dirname(path):
                names -= _definitions(self._checkout.path / other)
        return names


def looks_like_a_test(text: str) -> bool:
    """Return whether a file has a test's content. A library's source can have a test's name or place."""
    return bool(re.search(r"node:test|\bdescribe\(|\bassert\.\w+\(|\bTestCase\)|@Test|#\[test]", text))


def has_test_content(text: str) -> bool:
    """Return whether a file looks like a test, or has a plain test function or a top-level assertion."""
    return looks_like_a_test(text) or bool(_TEST_CONTENT.search(text))


def _import_pattern(suffix: str, module: str) -> str:
    """Return a pattern for the ways in which code refers to a file of this kind without its suffix."""
    word = re.escape(module)
    if suffix in (".py", ".rs"):
        statement = rf"(?m)^\s*(?:from|import|(?:pub\S* )?(?:mod|use))\b(?:[^\n(]*|[^\n(]*\([^)]*)\b{word}\b"
        return rf"""{statement}|["'][\w.]*\.{word}["'.:]|import_module\(["']{word}\b"""
    if suffix in (".java", ".kt", ".cs", ".scala"):
        return rf"\b{word}\b"
    return rf"""["'][^"'\s]*/{word}["']|\b{word}\.o\b"""


def _names(path: str) -> tuple[str, str]:
    """Return a file's name, and the name by which it is imported."""
    file = PurePosixPath(path)
    if file.stem in _STANDS_FOR_FOLDER and file.parent.name:
        return file.name, file.parent.name
    return file.name, file.stem


def _place(path: str) -> tuple[str, str]:
    """Return a file's folder and suffix."""
    return posixpath.dirname(path), posixpath.splitext(path)[1]


def _has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<![\w.*-]){re.escape(word)}(?![\w-])", text))


def _definitions(file: Path, with_values: bool = True) -> set[str]:
    return declared_names(_text(file), file.suffix, with_values)


def _text(file: Path) -> str:
    """Return a file's text without its overlong lines, or nothing for a binary file or a link."""
    content = read_plain_file(file, _MAX_TEXT_BYTES) or b""
    if b"\0" in content:
        return ""
    return "\n".join(line for line in content.decode(errors="replace").split("\n") if len(line) < 1000)
