"""Puts a task's tests and their configuration back over a patched checkout. Every function here blocks."""

import os
import re
import shutil
import sys
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from harness.checkout.checkout import Checkout
from harness.checkout.saved_patch import gold_paths
from harness.checkout.source import all_paths
from harness.config.task import BYTECODE_FOLDER, TEST_CONFIGURATION, Task, left_out_names
from harness.grading.mixed_settings import MERGERS
from harness.grading.own_files import AddedFiles, looks_like_a_test
from harness.grading.path_patterns import (
    GRADING_TEST_FOLDERS,
    MINING_TEST_FOLDERS,
    TEST_DATA_FOLDERS,
    file_name,
    is_collected,
    is_test_file,
    matches,
    matches_any,
)
from harness.host import read_plain_file, remove_tree

_MAX_SETTINGS_BYTES = 2**22
_EXPECTATION_FOLDERS = ("__snapshots__", "__fixtures__")
_RUNNER = re.compile(r"_?pytest(_\w+)?|pluggy|iniconfig|unittest|nose2?|(site|user)customize")
_RUNNER_IMPORTS = sys.stdlib_module_names | {"py", "packaging", "pygments", "exceptiongroup", "tomli"}
_MODULE = re.compile(
    r"(?:src/)?(?P<module>\w+)(?:/__init__)?\.(?:pyc?|(?:[\w-]+\.)?so)|(?:src/)?(?P<bare_name>\w+)"
)
_PLUGIN_LIST = re.compile(r"(src/)?[^/]+\.(dist-info|egg-info)(/entry_points\.txt)?", re.IGNORECASE)
_PLAIN_DATA = re.compile(
    r"\.(txt|jsonl?|ya?ml|xml|html|[ct]sv|md|in|out|log|golden|expected|snap|png|bin|dat)$"
)
_SETTINGS = (*TEST_CONFIGURATION, ".*", "*config*.json", "*.config.*", "CMakeLists.txt", "*.*-info")


class _SettingsTexts(NamedTuple):
    """Two versions of a file that mixes project and test settings, formatted alike so that they compare."""

    patched: str
    to_grade: str


def restore(task: Task, checkout: Checkout, changed: list[str]) -> list[str]:
    """Undo what a patch did to the tests, copy the hidden tests in, and return the paths that were undone.

    The patch's own tests are removed too, as is its test data if `protected` matches it. Adding them is no
    tampering, so they are not among those paths.
    """
    hidden = hidden_files(task)
    in_gold = gold_paths(task)
    own_tests = AddedFiles(task, checkout, changed, hidden).own_tests()

    def is_protected(path: str) -> bool:
        if path in hidden or matches_any(path, task.protected):
            return True
        return _is_part_of_testing(task, checkout, path, in_gold)

    undone = []
    merged_texts = {}
    for path in filter(is_protected, changed):
        if path in task.removed:
            continue  # A fix may move or delete such a test too.
        texts = None if path in hidden else _with_old_test_settings(task, checkout, path)
        if texts:
            if texts.patched == texts.to_grade:
                continue
            merged_texts[path] = texts.to_grade
        undone.append(path)

    bytecode = []
    for path in changed:
        source = _source_of(path)
        if source and is_protected(source):
            bytecode.append(path)

    originals = {path: _original(checkout, path) for path in undone + bytecode + own_tests}
    for path, file in (originals | dict.fromkeys(task.removed) | hidden).items():
        _replace(checkout.path, path, merged_texts.get(path, file))
    return [
        path for path in undone if path in hidden or not _is_own_test_or_data(task, checkout, path, in_gold)
    ]


def hidden_files(task: Task) -> dict[str, Path]:
    """Return the task's hidden files by their path in a checkout."""
    if not task.hidden:
        return {}
    paths = [path for path in all_paths(task.hidden) if not matches_any(path, left_out_names(task))]
    return {path: task.hidden / path for path in paths}


def _is_part_of_testing(task: Task, checkout: Checkout, path: str, in_gold: set[str]) -> bool:
    """Return whether the path is an existing test or test helper, or a new file that the runner would load."""
    if not task.protected:
        return False
    existed = path in checkout.origin.entries
    if existed and is_test_file(path):
        return True
    if path in in_gold:
        return False
    if existed and is_collected(path, task.test):
        before = read_plain_file(checkout.starting_files.files / path, _MAX_SETTINGS_BYTES) or b""
        if looks_like_a_test(before.decode(errors="replace")):
            return True
    if existed:
        return matches_any(path, (*GRADING_TEST_FOLDERS, *_EXPECTATION_FOLDERS))
    name = _importable_name(checkout, path)
    if name is None:
        return bool(_PLUGIN_LIST.fullmatch(path))
    if _RUNNER.fullmatch(name):
        return True
    # Without a gold patch there is no telling whether the task asks for a module such as calendar.py.
    return bool(task.gold_patch) and name in _RUNNER_IMPORTS


def _is_own_test_or_data(task: Task, checkout: Checkout, path: str, in_gold: set[str]) -> bool:
    """Return whether the path is a new test or new data in a test folder, and nothing that configures tests."""
    if path in checkout.origin.entries or path in in_gold or matches_any(path, _SETTINGS):
        return False
    if _is_part_of_testing(task, checkout, path, in_gold):
        return False
    folder = str(PurePosixPath(path).parent)
    is_data = bool(_PLAIN_DATA.search(path)) and matches_any(folder, MINING_TEST_FOLDERS)
    return is_data or matches_any(folder, TEST_DATA_FOLDERS) or is_collected(path, task.test)


def _importable_name(checkout: Checkout, path: str) -> str | None:
    """Return the top-level module that the path provides, if any. A link may point to a package."""
    found = _MODULE.fullmatch(path)
    if not found:
        return None
    if found["bare_name"] and (checkout.path / path).is_symlink():
        return found["bare_name"]
    return found["module"]


def _source_of(path: str) -> str | None:
    """Return the source file of cached bytecode, or None for any other path."""
    file = PurePosixPath(path)
    if file.parent.name != BYTECODE_FOLDER:
        return None
    module = file.name.partition(".")[0]
    return str(file.parent.parent / f"{module}.py")


def _original(checkout: Checkout, path: str) -> Path | None:
    return checkout.starting_files.files / path if path in checkout.origin.entries else None


def _read_settings(file: Path | None) -> str:
    if file is None or not os.path.lexists(file):
        return ""
    content = read_plain_file(file, _MAX_SETTINGS_BYTES)
    if content is None or len(content) == _MAX_SETTINGS_BYTES:
        raise ValueError("it is not a regular file, or it is too large")
    return "\n".join(content.decode("utf-8-sig").splitlines())


def _with_old_test_settings(task: Task, checkout: Checkout, path: str) -> _SettingsTexts | None:
    """Restore only the test settings in a file that has others too. Return None to have it restored whole."""
    name = file_name(path)
    matching_globs = {glob for glob in task.protected if matches(path, glob)}
    if name not in MERGERS or matching_globs != {name}:
        return None
    merge = MERGERS[name]
    try:
        before = _read_settings(_original(checkout, path))
        after = _read_settings(checkout.path / path)
        patched = merge(after, after)
        to_grade = merge(before, after)
        only_test_settings_changed = patched != to_grade and to_grade == merge(before, before)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    if not after or only_test_settings_changed:
        return None
    return _SettingsTexts(patched, to_grade)


def _replace(root: Path, path: str, source: Path | str | None) -> None:
    """Put a file or a text at `path`, or remove it if `source` is None.

    A link that the patch left among the parent folders is never followed.
    """
    target = root
    for part in PurePosixPath(path).parts[:-1]:
        target /= part
        if target.is_symlink() or not target.is_dir():
            if source is None:
                return
            remove_tree(target)
            target.mkdir()
    remove_tree(root / path)
    if isinstance(source, str):
        (root / path).write_text(source, encoding="utf-8")
    elif source:
        shutil.copy2(source, root / path, follow_symlinks=False)
