"""The source files that a patch changes, and which of them a graded run uses. Every function here blocks."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from harness.checkout.patch import FileDiff, parse_patch
from harness.grading.path_patterns import GRADING_TEST_FOLDERS, is_test_file, matches_any

MAX_SOURCE_BYTES = 2**21
JAVASCRIPT = (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx")
_OTHER_SOURCE = (".sh", ".bash", ".c", ".h", ".cc", ".cpp", ".go", ".rs", ".java", ".rb", ".pl", "Makefile")
_NOT_RUN = ("/docs", "/doc", "/examples", "/benchmarks", *GRADING_TEST_FOLDERS)
_LOADED_UNASKED = ("conftest.py", "sitecustomize.py", "usercustomize.py")
_HUNK_START = re.compile(rb"@@ -(\d+)(,0)?")
_IMPORT = re.compile(
    rb"""(?:^|[;:])[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*\)|[^\n#;]*)
       | \b(?:require|import|import_module|__import__)\(\s*["'`][^"'`\n]*
       | \bfrom\s*["'][^"'\n]*""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class Change:
    """One source file, before and after a patch. A file that is not there is empty."""

    path: str
    before: bytes
    after: bytes
    touched: frozenset[int]
    """The numbers of the lines that were added, or that follow a removed one."""
    new: bool


def source_changes(patch: bytes, read: Callable[[str], bytes | None]) -> list[Change]:
    """Return what a patch, as git wrote it, does to source files. `read` gets a starting file, or None."""
    changes = []
    for file in parse_patch(patch):
        if file.path.endswith((".py", *JAVASCRIPT, *_OTHER_SOURCE)):
            before = read(file.path)
            after, touched = _apply(file, before or b"")
            if max(len(before or b""), len(after)) < MAX_SOURCE_BYTES:
                changes.append(Change(file.path, before or b"", after, touched, new=before is None))
    return changes


def in_use(changes: list[Change], command: str, unchanged: Callable[[], Iterable[bytes]]) -> list[Change]:
    """Return the changes to the project's own source, and to other files that it or the test command loads.

    `unchanged` yields the rest of the source and the tests, and is called only if a file's use is in doubt.
    """
    used = [change for change in changes if _is_used_for_certain(change, command)]
    in_doubt = [change for change in changes if change not in used]
    sources = [change.after for change in used]
    if any(change.new and not is_test_file(change.path) for change in in_doubt):
        # Tests are named by what runs them, so only the patch's own import of one counts.
        imported = _imported_names(unchanged())
        found = [each for each in in_doubt if _may_be_asked_for(each) and _module_name(each.path) in imported]
        used += found
        sources += [change.after for change in found]
    while sources:
        imported = _imported_names(sources)
        found = [each for each in in_doubt if each not in used and _module_name(each.path) in imported]
        used += found
        sources = [change.after for change in found]
    return used


def _is_used_for_certain(change: Change, command: str) -> bool:
    if PurePosixPath(change.path).name in _LOADED_UNASKED:
        return True
    if is_test_file(change.path):
        return False
    if change.path in (word.removeprefix("./") for word in command.split()):
        return True
    return not change.new and not matches_any(change.path, _NOT_RUN)


def _may_be_asked_for(change: Change) -> bool:
    return change.new and not is_test_file(change.path) and not matches_any(change.path, _NOT_RUN)


def _module_name(path: str) -> bytes:
    """Return the last word of an import that would load this file. Outside Python, a slash comes before it."""
    file = PurePosixPath(path)
    name = file.parent.name if file.stem in ("__init__", "index") and file.parent.name else file.stem
    return (name if file.suffix == ".py" else f"/{name}").encode(errors="replace")


def _imported_names(sources: Iterable[bytes]) -> set[bytes]:
    """Return the words in the files' imports, as `_module_name` writes them."""
    names = set()
    for source in sources:
        for statement in _IMPORT.findall(source):
            literal = re.search(rb"""["'`]([^"'`]*)""", statement)
            if literal and not statement.startswith((b"import_module", b"__import__")):
                names.update(re.findall(rb"/[\w.-]+?(?=(?:\.[cm]?[jt]sx?)?/?$)", literal[1]))
            else:
                names.update(re.findall(rb"\w+", statement))
    return names


def _apply(file: FileDiff, before: bytes) -> tuple[bytes, frozenset[int]]:
    """Return the patched text, and the numbers of its touched lines."""
    old = before.split(b"\n")
    new: list[bytes] = []
    touched = set()
    position = 0
    for hunk in file.hunks:
        header, *lines = hunk.raw.split(b"\n")
        if not (start := _HUNK_START.match(header)):
            continue
        first = int(start[1]) if start[2] else int(start[1]) - 1
        new += old[position:first]
        position = first
        for line in lines:
            if line.startswith((b"+", b"-")):
                touched.add(len(new) + 1)
            if line.startswith((b"+", b" ")):
                new.append(line[1:])
            if line.startswith((b"-", b" ")):
                position += 1
    return b"\n".join(new + old[position:]), frozenset(touched)
