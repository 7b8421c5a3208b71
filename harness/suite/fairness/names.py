"""Finds the names and files that the fix adds and that its tests mention."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from harness.suite.fairness.choice import Choice, respell
from harness.suite.fairness.commit import Commit
from harness.suite.fairness.definitions import new_definitions
from harness.suite.fairness.source import Span, whole_word
from harness.text import listed

FILES = "Files"

_PACKAGE_FILES = ("__init__", "index", "mod")


def name_choices(commit: Commit) -> Iterator[Choice]:
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for file in commit.fix:
        definitions = sorted(new_definitions(file))
        used = [
            each for each in definitions if re.search(each.use.replace("NAME", each.name), commit.test_lines)
        ]
        unused = {each.name for each in definitions} - {each.name for each in used}
        for name, _, owner in used:
            # An owner that the fix made up, and that no test names, is its own business.
            is_known = owner and unused.isdisjoint(re.findall(r"\w+", owner))
            places[name][f"`{owner}` of {file.path}" if is_known else file.path] = None
    for name, found in places.items():
        yield Choice(name, f"Names in {listed(list(found))}", uses_of(commit, name))


def file_choices(commit: Commit) -> Iterator[Choice]:
    for file in commit.fix:
        path = PurePosixPath(file.path)
        if path.stem in _PACKAGE_FILES and path.parent.name:
            path = path.parent
        stem, dot, suffix = path.name.partition(".")
        if file.is_new and stem and whole_word(stem).search(commit.test_lines):
            moved = path.with_name(respell(stem) + dot + suffix)
            spans = uses_of(commit, stem, in_any_string=True)
            yield Choice(file.path, FILES, spans, moves=(str(path), str(moved)))


def uses_of(commit: Commit, name: str, in_any_string: bool = False) -> dict[str, list[Span]]:
    """Return where the added lines have a name: in code, or as a string such as `__all__` holds."""
    word = whole_word(name)
    spans = {}
    for file in commit.fix:
        found = file.find_added(word, file.new.uncommented if in_any_string else file.new.code)
        spans[file.path] = [match.span() for match in found]
        spans[file.path] += [
            span for each in file.added_literals() if each.text == name for span in each.spans
        ]
    return spans
