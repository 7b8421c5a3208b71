"""Finds the import paths and commands that the fix declares in a package.json."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from harness.grading.path_patterns import file_name
from harness.sandbox.install.manifests import json_object
from harness.suite.fairness.choice import Choice
from harness.suite.fairness.commit import Commit
from harness.suite.fairness.source import ChangedFile, Span

_HEADINGS = {"exports": "Import paths", "imports": "Import paths", "bin": "Commands"}
# Node and the bundlers fix these conditions, and the fix did not choose them.
_USUAL_CONDITIONS = ("import", "require", "default", "node", "types", "module", "browser")


@dataclass(frozen=True)
class EntryPoint:
    """A key of `exports`, `imports` or `bin`, or a condition within one of the first two."""

    manifest: ChangedFile
    section: str
    key: str
    target: object
    package: str
    """What an import has in place of the key's leading dot."""

    @property
    def is_path(self) -> bool:
        return self.key.startswith((".", "#"))

    @property
    def spelling(self) -> str:
        return self.package + self.key[1:] if self.key.startswith(".") else self.key

    def imports_in(self, text: str) -> Iterator[re.Match[str]]:
        """Yield the quoted paths that lead here. The first group of each is the path."""
        pattern = re.escape(self.spelling).replace(r"\*", r"""[^"'`\n]+""")
        return re.finditer(rf"""["'`]({pattern})["'`]""", text)


def entry_points(commit: Commit) -> list[EntryPoint]:
    """Return all the entry points of each package.json that the fix changes."""
    return [each for file in commit.fix for each in _declared(file, file.new.text)]


def entry_point_choices(commit: Commit) -> Iterator[Choice]:
    old = {
        (file.path, each.section, each.key) for file in commit.fix for each in _declared(file, file.old.text)
    }
    for entry in entry_points(commit):
        path = entry.manifest.path
        if (path, entry.section, entry.key) in old or entry.key == ".":
            continue
        spans = _spans_of(commit, entry)
        kind = _HEADINGS[entry.section] if entry.is_path or entry.section == "bin" else "Conditions"
        yield Choice(
            entry.spelling,
            f"{kind} in `{entry.section}` of {path}",
            spans,
            likely=entry.spelling.partition("*")[0] in commit.test_lines,
            # Such a key has no letter to respell.
            edits={path: dict.fromkeys(spans[path], "./other/*")} if entry.key == "./*" else {},
        )


def _spans_of(commit: Commit, entry: EntryPoint) -> dict[str, list[Span]]:
    """Return where the key is declared, and where the fix's own code imports by it."""
    spans: dict[str, list[Span]] = {}
    for file in commit.fix if entry.is_path else ():
        start = len(entry.package) if entry.key.startswith(".") else 0
        before, _, after = entry.spelling.partition("*")
        for match in entry.imports_in(file.new.uncommented):
            first, last = match.span(1)
            spans.setdefault(file.path, []).extend(
                [(first + start, first + len(before)), (last - len(after), last)]
            )
    text = entry.manifest.new.text
    # Another section may have the same key, as `scripts` often has a command's name.
    keys = [
        key.span(1)
        for section in re.finditer(rf'"{entry.section}"\s*:\s*(?=\{{)', text)
        for key in re.compile(rf'"({re.escape(entry.key)})"\s*:').finditer(
            text, section.end(), json.JSONDecoder().raw_decode(text, section.end())[1]
        )
    ]
    return spans | {entry.manifest.path: keys}


def _declared(file: ChangedFile, text: str) -> Iterator[EntryPoint]:
    if file_name(file.path) != "package.json":
        return
    manifest = json_object(text.removeprefix("\ufeff"))
    for section in _HEADINGS:
        for key, target in dict(_keys_in(manifest.get(section))).items():
            if section == "bin" or key not in _USUAL_CONDITIONS:
                yield EntryPoint(file, section, key, target, str(manifest.get("name", ".")))


def _keys_in(value: object) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield key, inner
            yield from _keys_in(inner)
