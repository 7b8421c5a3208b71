"""Finds the source that mining's broad globs would take for tests, such as spec/spec.go or pod_spec.py."""

import fnmatch
import glob
import json
import posixpath
import re

from harness.config.task import TEST_CONFIGURATION
from harness.grading.declarations import declared_names
from harness.grading.own_files import has_test_content
from harness.grading.path_patterns import (
    GRADING_TEST_FOLDERS,
    MINING_HELPERS,
    MINING_TEST_GLOBS,
    MINING_TEST_SUPPORT,
    TEST_DATA_FOLDERS,
    file_name,
    is_collected,
    is_test_file,
    matches,
    matches_any,
)
from harness.sandbox.install.manifests import json_object
from harness.suite.mine.history import Change, History
from harness.suite.mine.imports import CODE, Imports, prefixes

_TEST_NAME = re.compile("|".join(map(fnmatch.translate, MINING_TEST_GLOBS)))
_ALWAYS_TESTS = (*GRADING_TEST_FOLDERS, *TEST_DATA_FOLDERS, *TEST_CONFIGURATION)
# Only files with such a line are read. It is an import, or one line of a list of imports.
_TEST_WORD = "(test|spec|setup|jest|mock|fixture|helpers__)"
_MAY_IMPORT = rf'(import|from|require|include|mod |source |\. ).*{_TEST_WORD}|{_TEST_WORD}[^ ]*(,|"| as )'


class Lookalikes:
    """The code that has a test's name or folder, holds no tests, and is imported by the head commit's product."""

    def __init__(self, history: History, head: str, test_command: str) -> None:
        self._history = history
        self._head = head
        self._test_command = test_command
        self._files = history.snapshot(head)
        self._imports = Imports(self._files)
        suspects = [
            path for path in self._files.paths if _named_like_tests(path) and self._may_be_source(path)
        ]
        places = {place for path in suspects for place in _named_like_tests(path)}
        importers = self._product_files_with(_MAY_IMPORT) if places else []
        imported = {module for path in importers for module in self._imports.of(path)}
        self._in_use = {
            place for place in places if self._is_used(place, imported) or self._is_published(place)
        }
        self._at_head = {path for path in suspects if self._is_placed(path) and not self._holds_tests(path)}

    def is_source(self, change: Change) -> bool:
        """Return whether a changed file is such code. One that the head commit lacks goes by its folder."""
        if change.path in self._files.paths:
            return change.path in self._at_head
        is_placed = self._is_placed(change.path) and self._may_be_source(change.path)
        return is_placed and not has_test_content(self._history.read(change))

    def sparing_source(self, globs: list[str]) -> list[str]:
        """Return the globs. One that covers source gives way to the places of the tests that only it guards."""
        unsafe = [each for each in globs if any(matches(path, each) for path in self._at_head)]
        safe = [each for each in globs if each not in unsafe]
        places: set[str] = set()
        for path in self._files.paths:
            if matches_any(path, unsafe) and not (matches_any(path, safe) or is_test_file(path)):
                places.update([place for place in _named_like_tests(path) if place not in self._in_use][:1])
        return [*safe, *(f"/{glob.escape(place)}" for place in sorted(places))]

    def _may_be_source(self, path: str) -> bool:
        if is_test_file(path) or matches_any(path, _ALWAYS_TESTS):
            return False
        # Node collects test-utils.js by its name, though it holds no tests.
        if is_collected(path, self._test_command) and not matches_any(file_name(path), MINING_TEST_SUPPORT):
            return False
        return bool(CODE.search(path)) or (path.endswith(".json") and matches_any(path, MINING_HELPERS))

    def _is_placed(self, path: str) -> bool:
        """Return whether the product uses every folder or file on the path that is named like a test."""
        return self._in_use.issuperset(_named_like_tests(path))

    def _holds_tests(self, path: str) -> bool:
        return has_test_content(self._files.read(path))

    def _product_files_with(self, pattern: str) -> list[str]:
        """Return the code files that have such a line and are no tests. Rust's source often holds its own tests."""
        paths = self._history.files_with(self._head, pattern)
        paths = [path for path in paths if self._may_be_source(path) and not _named_like_tests(path)]
        return [path for path in paths if path.endswith(".rs") or not self._holds_tests(path)]

    def _is_published(self, place: str) -> bool:
        """Return whether helpers are themselves a product: a public package, or a path that one exports."""
        if not matches_any(file_name(place), MINING_HELPERS):
            return False
        entry = re.compile(rf"/{re.escape(CODE.sub('', file_name(place)))}[./\"]")
        for folder in ["", *prefixes(place)]:
            package = json_object(self._files.read(posixpath.join(folder, "package.json")))
            is_public = "name" in package and not package.get("private")
            if is_public and (folder == place or entry.search(json.dumps(package.get("exports")))):
                return True
        return False

    def _is_used(self, place: str, imported: set[str]) -> bool:
        """Return whether the product imports a folder or a file. Go imports no files, so there its names count."""
        folder = posixpath.dirname(place)
        if place.endswith(".go"):
            names = declared_names(self._files.read(place), ".go")
            users = self._product_files_with("|".join(names)) if names else []
            return any(
                not names.isdisjoint(re.findall(r"\w+", self._files.read(user)))
                for user in users
                if user.endswith(".go")
                and (posixpath.dirname(user) == folder or f"/{folder}" in self._imports.of(user))
            )
        parts = CODE.sub("", place).split("/")
        # An import may start from any folder, such as src/, that is not itself a Python package.
        return f"/{'/'.join(parts)}" in imported or any(
            "/".join(parts[depth:]) in imported
            for depth in range(len(parts))
            if "/".join([*parts[:depth], "__init__.py"]) not in self._files.paths
        )


def _named_like_tests(path: str) -> list[str]:
    """Return the folders on a path, and then the file itself, whose own names match a broad glob."""
    return [place for place in prefixes(path) if _TEST_NAME.match(file_name(place))]
