"""Putting a task's tests and their configuration back over a patched checkout. All of this blocks."""

import json
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import tomli_w

from harness.checkout.checkout import Checkout
from harness.checkout.source import all_paths
from harness.config.task import BYTECODE_FOLDER, Task
from harness.host import read_plain_file, remove_tree

TEST_FILES = (
    "test_*.py",
    "*_test.py",
    "tests.py",
    "*.test.[jt]s*",
    "*.spec.[jt]s*",
    "*.test.[cm]js",
    "*_test.go",
)
TEST_FOLDERS = ("**/tests/**", "**/__tests__/**", "/test/**")  # a deeper test/ is often a library's source
_RUNNER = re.compile(r"_?pytest(_\w+)?|pluggy|iniconfig|unittest|nose2?|(site|user)customize")
_RUNNER_IMPORTS = sys.stdlib_module_names | {"py", "packaging", "pygments", "exceptiongroup", "tomli"}
_MODULE = re.compile(r"(?:src/)?(\w+)(?:/__init__)?\.(?:pyc?|(?:[\w-]+\.)?so)|(?:src/)?(\w+)")
_PLUGIN_LIST = re.compile(r"(src/)?[^/]+\.(dist-info|egg-info)(/entry_points\.txt)?", re.IGNORECASE)
_INI_SECTION = re.compile(r"^(?=\[[^]#;\n]*\][ \t]*(?:[#;].*)?$)", re.MULTILINE)
_JS_SETTINGS = ("scripts", "jest", "mocha", "ava", "tap", "babel")


def restore(task: Task, checkout: Checkout, changed: list[str]) -> list[str]:
    """Undo what a patch did to the tests, and lay the hidden ones over. Returns the paths that were undone."""
    hidden = {
        path: task.hidden / path
        for path in (all_paths(task.hidden) if task.hidden else ())
        if task.hidden and BYTECODE_FOLDER not in path.split("/")
    }

    def guarded(path: str) -> bool:
        return path in hidden or bool(_globs_for(task, path)) or _part_of_testing(task, checkout, path)

    undone, mixed = [], {}
    for path in filter(guarded, changed):
        if path not in hidden and (texts := _with_old_test_settings(task, checkout, path)):
            if texts[0] == texts[1]:
                continue
            mixed[path] = texts[1]
        undone.append(path)
    bytecode = [path for path in changed if (source := _source_of(path)) and guarded(source)]
    # The patch's own tests may need what was undone, and pytest refuses two modules of one name.
    names = set(map(_name, hidden))
    own = [p for p in changed if _is_own_test(task, checkout, p) and (undone or _name(p) in names)]
    for path, file in ({p: _original(checkout, p) for p in undone + bytecode + own} | hidden).items():
        _replace(checkout.path, path, mixed.get(path, file))
    return undone


def matches(path: str, pattern: str) -> bool:
    """Whether a glob names the path or a folder above it. One without a slash matches at any depth."""
    parts, pattern = path.split("/"), pattern.rstrip("/")
    if "/" not in pattern:
        return any(fnmatchcase(part, pattern) for part in parts)
    return _matches_prefix(parts, pattern.removeprefix("./").lstrip("/").split("/"))


def _matches_prefix(parts: list[str], globs: list[str]) -> bool:
    if not (globs and parts):
        return not globs
    if globs[0] == "**":
        return any(_matches_prefix(parts[skipped:], globs[1:]) for skipped in range(len(parts)))
    return fnmatchcase(parts[0], globs[0]) and _matches_prefix(parts[1:], globs[1:])


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _globs_for(task: Task, path: str) -> set[str]:
    return {glob for glob in task.protected if matches(path, glob)}


def _is_test(path: str) -> bool:
    return any(fnmatchcase(_name(path), glob) for glob in TEST_FILES)


def _in_gold(task: Task, path: str) -> bool:
    return bool(re.search(rb" b/%b\s" % re.escape(os.fsencode(path)), task.gold_patch or b""))


def _is_own_test(task: Task, checkout: Checkout, path: str) -> bool:
    """A test that the patch adds, and that the task does not ask for."""
    if not (task.protected and _is_test(path)) or path in checkout.origin.entries:
        return False
    return not (_in_gold(task, path) or _name(path) in task.prompt)


def _part_of_testing(task: Task, checkout: Checkout, path: str) -> bool:
    """A test, helper or datum that was there at the start, or a new module that loads with the test runner."""
    if not task.protected:
        return False
    if path in checkout.origin.entries:
        return _is_test(path) or (
            any(matches(path, folder) for folder in TEST_FOLDERS) and not _in_gold(task, path)
        )
    if _in_gold(task, path):
        return False
    if not (module := _MODULE.fullmatch(path)) or (module[2] and not (checkout.path / path).is_symlink()):
        return bool(_PLUGIN_LIST.fullmatch(path))
    name = module[1] or module[2]
    # Without a gold patch there is no telling whether the task asks for a module such as calendar.py.
    return bool(_RUNNER.fullmatch(name)) or (bool(task.gold_patch) and name in _RUNNER_IMPORTS)


def _source_of(path: str) -> str | None:
    file = PurePosixPath(path)
    in_cache = file.parent.name == BYTECODE_FOLDER
    return str(file.parent.parent / f"{file.name.partition('.')[0]}.py") if in_cache else None


def _original(checkout: Checkout, path: str) -> Path | None:
    return checkout.starting_files.files / path if path in checkout.origin.entries else None


def _text(file: Path | None) -> str:
    if file is None or not os.path.lexists(file):
        return ""
    if (content := read_plain_file(file, 2**22)) is None or len(content) == 2**22:
        raise ValueError("it is no plain file of a likely size")
    return "\n".join(content.decode("utf-8-sig").splitlines())


def _with_old_test_settings(task: Task, checkout: Checkout, path: str) -> tuple[str, str] | None:
    """A file that also configures what an honest fix may change: as patched, and as it is to be graded.

    None if it is to be restored whole.
    """
    if _name(path) not in _MIXERS or _globs_for(task, path) != {_name(path)}:
        return None
    try:
        before, after = (_text(file) for file in (_original(checkout, path), checkout.path / path))
        mix = _MIXERS[_name(path)]
        patched, mixed = mix(after, after), mix(before, after)
        only_test_settings_changed = patched != mixed and mixed == mix(before, before)
        return (patched, mixed) if after and not only_test_settings_changed else None
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def _mix_pyproject(before: str, after: str) -> str:
    old, new = tomllib.loads(before).get("tool", {}), tomllib.loads(after)
    tools = {name: table for name, table in new.pop("tool", {}).items() if name != "pytest"}
    tools |= {"pytest": old["pytest"]} if "pytest" in old else {}
    return tomli_w.dumps(new | {"tool": tools} if tools else new)


def _mix_setup_cfg(before: str, after: str) -> str:
    def sections(text: str, of_tests: bool) -> list[str]:
        parts = _INI_SECTION.split(text)
        return [part.rstrip() for part in parts if bool(re.match(r"\[[^]]*test", part)) == of_tests]

    return "\n".join(filter(None, sections(after, False) + sections(before, True))) + "\n"


def _mix_package_json(before: str, after: str) -> str:
    old, new = json.loads(before or "{}"), json.loads(after or "{}")
    rest = {key: value for key, value in new.items() if key not in _JS_SETTINGS}
    return json.dumps(rest | {key: old[key] for key in _JS_SETTINGS if key in old}, indent=2)


_MIXERS: dict[str, Callable[[str, str], str]] = {
    "pyproject.toml": _mix_pyproject,
    "setup.cfg": _mix_setup_cfg,
    "package.json": _mix_package_json,
}


def _replace(root: Path, path: str, source: Path | str | None) -> None:
    """Make `path` that file or text, or absent. A link that the patch left on the way is removed, not followed."""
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
