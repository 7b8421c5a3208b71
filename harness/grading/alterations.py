"""Finds where a patch was not tested as its agent left it, so that its failure may be the harness's doing."""

import re
from collections.abc import Callable, Iterator

from harness.checkout.patch import FileDiff, parse_patch
from harness.checkout.recycling.inventory import parents_of
from harness.config.task import Task
from harness.grading.path_patterns import MINING_TEST_FOLDERS, file_name, matches_any
from harness.grading.restore import hidden_files
from harness.text import listed

_NEW_LINK = b"\nnew file mode 120000\n"
_BUILD_SCRIPT = re.compile(r'"(?:pre|post)?(?:build|compile)[^"]*"\s*:\s*"(?:[^"\\]|\\.)*"')
_RUNS_SCRIPTS = re.compile(r"\b(?:npm|pnpm|yarn)\b")
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")
_ENTRY_POINT = re.compile(r"""=\s*["']?(?!file:|attr:)([\w.]+:[A-Za-z_][\w.]*)["']?[\]\s,]*$""")


def alterations(task: Task, patch: bytes, lost: list[str], restored: list[str]) -> Iterator[str]:
    """Yield a reason for each such place. The changes to the files in `lost` were not recovered. This blocks."""
    if lost:
        yield (
            f"it failed without its changes to {listed(lost)}, which set-up makes differently each time. "
            "List such files in .gitignore"
        )
    holding_tests = {folder for path in (*restored, *hidden_files(task)) for folder in parents_of(path)}
    for file in parse_patch(patch):
        name = file_name(file.path)
        # A fix may move a package and leave a link. None is followed, as protected files would get other names.
        if _NEW_LINK in file.header and file.path in holding_tests and not _is_for_tests(task, file.path):
            yield f"it failed once its link {file.path} had been made a folder, to hold the task's tests"
        runs_old_scripts = (
            name == "package.json" and file.path in restored and _RUNS_SCRIPTS.search(task.test)
        )
        if runs_old_scripts and _unlike_gold(task, file, _changes_the_build):
            yield f"it failed once the build script in {file.path} had been put back, as all scripts are"
        if name in _PYTHON_MANIFESTS and task.install and _unlike_gold(task, file, _moves_an_entry_point):
            yield f"it failed with the entry points that were installed, and not those of its {file.path}"


def _is_for_tests(task: Task, folder: str) -> bool:
    return matches_any(folder, (*task.protected, *MINING_TEST_FOLDERS))


def _unlike_gold(task: Task, file: FileDiff, makes_change: Callable[[FileDiff], bool]) -> bool:
    """Return whether a diff makes a kind of change that gold does not. If gold does, and passes, it is harmless."""
    in_gold = (each for each in parse_patch(task.gold_patch or b"") if each.path == file.path)
    return makes_change(file) and not any(map(makes_change, in_gold))


def _changes_the_build(file: FileDiff) -> bool:
    before, after = _found(_BUILD_SCRIPT, file.removed), _found(_BUILD_SCRIPT, file.added)
    return bool(before - after) or any(script.startswith(('"pre', '"post')) for script in after - before)


def _moves_an_entry_point(file: FileDiff) -> bool:
    return bool(_found(_ENTRY_POINT, file.removed) - _found(_ENTRY_POINT, file.added))


def _found(setting: re.Pattern[str], lines: list[str]) -> set[str]:
    """Return the settings of this kind in some lines, so that one which only moves or gains a comma is the same."""
    return {found for line in lines for found in setting.findall(line)}
