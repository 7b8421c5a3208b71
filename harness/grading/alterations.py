"""Finds where a patch was not tested as its agent left it, so that its failure may be the harness's doing."""

import re
from collections.abc import Iterator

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
_ENTRY_POINT = re.compile(r"""([\w.-]+)["']?\s*=\s*["']?([\w.]+:[A-Za-z_][\w.]*)["']?[\]\s,]*$""")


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
        is_restored_manifest = name == "package.json" and file.path in restored
        if is_restored_manifest and _RUNS_SCRIPTS.search(task.test) and _changes(file, _BUILD_SCRIPT):
            yield f"it failed once the build script in {file.path} had been put back, as all scripts are"
        if name in _PYTHON_MANIFESTS and task.install and _changes(file, _ENTRY_POINT):
            yield f"it failed with the entry points that were installed, and not those of its {file.path}"


def _is_for_tests(task: Task, folder: str) -> bool:
    return matches_any(folder, (*task.protected, *MINING_TEST_FOLDERS))


def _changes(file: FileDiff, setting: re.Pattern[str]) -> bool:
    """Return whether a diff changes a setting of this kind, and does not merely move it or add a comma."""
    before = {found for line in file.removed for found in setting.findall(line)}
    after = {found for line in file.added for found in setting.findall(line)}
    return before != after
