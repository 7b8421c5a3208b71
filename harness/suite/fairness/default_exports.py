"""Finds the JavaScript modules to which the fix gives a default export that its tests could be importing."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from harness.suite.fairness.choice import Choice
from harness.suite.fairness.commit import Commit
from harness.suite.fairness.entry_points import EntryPoint, entry_points
from harness.suite.fairness.source import ChangedFile, Span

_SCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_PATH = r"""\s*["'](?P<path>[^"'\n]+)["']"""


class _Form(NamedTuple):
    """One way to export a module's main value."""

    heading: str
    exports: dict[str, str]
    """Patterns of the export. The first group of each gives way to a text that leaves valid code without it."""
    imports: tuple[str, ...]


_FORMS = (
    _Form(
        "Modules with a default export",
        {
            r"\b(export\s+default)\s+(?:async\s+|abstract\s+)?(?:function\b[\s*]*|class\s+)(?!extends\b)[\w$]": "",
            r"\b(export\s+default)\b": "const notTheDefault =",
            r"\bexport\b[^;()=]{0,2000}?\bas\s+(default)\b": "notTheDefault",
            r"\bexport\s*\{(?:[^{}]*,)?\s*(default)\s*[,}]": "default as notTheDefault",
        },
        (
            rf"\bimport\s+(?!type\b)[\w$]+\s*(?:,[^;\"']*?)?\bfrom{_PATH}",
            rf"\b(?:import|export)\s*\{{[^{{}}]*\bdefault\b[^{{}}]*\}}\s*from{_PATH}",
            rf"\b(?:import|require)\({_PATH}\)\)?\.default\b",
            rf"\bdefault\s*:[^{{}}]*\}}\s*=\s*(?:await\s+import|require)\({_PATH}",
            rf"\b([\w$]+)\s*(?:from|=\s*(?:await\s+import|require)\(){_PATH}(?=(?s:.*?)\b\1\.default\b)",
        ),
    ),
    _Form(
        "Modules whose `module.exports` is a function or a class",
        {r"\b(module\.exports)\s*=(?!\s*[={])": "module.notTheExports"},
        (
            rf"\brequire\({_PATH}\)\(",
            rf"\b([\w$]+)\s*(?:from|=\s*require\(){_PATH}(?!\)\.)(?=(?s:.*?)(?<![\w$.])\1\()",
        ),
    ),
)


def default_export_choices(commit: Commit) -> Iterator[Choice]:
    scripts = [file for file in commit.fix if _SCRIPT.search(file.path)]
    entries = entry_points(commit)
    for form in _FORMS if scripts else ():
        by_tests = _imported(form, [file for file in commit.tests if _SCRIPT.search(file.path)])
        by_fix = _imported(form, scripts)
        for file in scripts if by_tests else ():
            edits = _exports(form, file.new.code)
            if not edits or _exports(form, file.old.code):
                continue
            public = _public_paths(file, entries, by_tests)
            is_named = bool(public) or _module_name(file.path) in map(_module_name, by_tests)
            is_internal = _module_name(file.path) in map(_module_name, by_fix) or _public_paths(
                file, entries, by_fix
            )
            # Without an export that the fix itself imports, the tests would fail whether they need it or not.
            if is_named or not is_internal:
                for spelling in public or [file.path]:
                    yield Choice(spelling, form.heading, {}, likely=is_named, edits={file.path: edits})


def _exports(form: _Form, code: str) -> dict[Span, str]:
    """Return the edits that take a module's default export away."""
    edits: dict[Span, str] = {}
    for pattern, replacement in form.exports.items():
        for match in re.finditer(pattern, code):
            edits.setdefault(match.span(1), replacement)
    return edits


def _imported(form: _Form, files: list[ChangedFile]) -> set[str]:
    """Return the paths from which these files import a default export."""
    return {
        match["path"]
        for file in files
        for pattern in form.imports
        for match in re.finditer(pattern, file.new.uncommented)
    }


def _public_paths(file: ChangedFile, entries: list[EntryPoint], imported: set[str]) -> list[str]:
    """Return the imported paths that a package.json leads to this file, or to what is built from it."""
    paths = set()
    for path in imported:
        for entry in entries:
            if entry.is_path and any(entry.imports_in(f'"{path}"')):
                before, _, after = entry.spelling.partition("*")
                targets = str(entry.target).replace("*", path.removeprefix(before).removesuffix(after))
                if _module_name(file.path) in map(_module_name, re.findall(r"\./[^'\"]+", targets)):
                    paths.add(path)
    return sorted(paths)


def _module_name(path: str) -> str:
    file = PurePosixPath(_SCRIPT.sub("", path))
    return file.parent.name if file.name == "index" else file.name
