"""Finds the Go functions that the fix gives other parameters or results, and that its tests call."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from harness.suite.fairness.choice import Choice
from harness.suite.fairness.commit import Commit
from harness.suite.fairness.names import uses_of
from harness.suite.fairness.source import Span

_FUNCTION = re.compile(r"^func[ \t]+(?:\((?:\w+ +)?\*?(?P<owner>\w+)[^)\n]*\)[ \t]*)?(?P<name>\w+)", re.M)
_MARK = re.compile(r"\b(?:interface|struct)\s*\{|[][(){},\n]")
_NAME_AND_TYPE = re.compile(r"(?!(?:chan|func|interface|struct)\b)\w+\s+(.+)", re.DOTALL)


class _Function(NamedTuple):
    signature: str
    name_span: Span
    types: list[list[str]]
    """The types of its type parameters, parameters and results, without the names that no caller sees."""


def signature_choices(commit: Commit) -> Iterator[Choice]:
    """Yield each changed signature. Go's tests often call private functions, and do not compile with another."""
    called = set(re.findall(r"(\w+)[(\[]", commit.test_lines))
    for file in commit.fix:
        if not file.path.endswith(".go"):
            continue
        old = _functions_in(file.old.code)
        for (owner, name), function in _functions_in(file.new.code).items():
            if name in called and old.get((owner, name), function).types != function.types:
                # The fix's own calls are respelt too, so that only a call in the tests stops it compiling.
                spans = uses_of(commit, name)
                spans[file.path].append(function.name_span)
                yield Choice(function.signature, f"Signatures in {file.path}", spans)


def _functions_in(code: str) -> dict[tuple[str | None, str], _Function]:
    """Return a file's functions, by the type of their receiver and their name."""
    functions = {}
    for found in _FUNCTION.finditer(code):
        lists, end = _lists_from(code, found.end())
        signature = " ".join(code[found.start() : end].split())
        types = [_types_of(items) for items in lists]
        functions[found["owner"], found["name"]] = _Function(signature, found.span("name"), types)
    return functions


def _lists_from(code: str, start: int) -> tuple[list[list[str]], int]:
    """Return the items of each list in a signature, and where it ends. A lone result counts as a list."""
    lists: list[list[str]] = []
    depth = 0
    is_in_list = False
    for mark in _MARK.finditer(code, start):
        item = code[start : mark.start()].strip()
        if depth == 0 and mark[0] in "{\n":
            return [*lists, [item]] if item else lists, mark.start()
        if depth == 0 and not item and (mark[0] == "(" or not lists):
            is_in_list = True
            lists.append([])
            start = mark.end()
        elif depth == 1 and is_in_list and mark[0] in ",)]":
            is_in_list = mark[0] == ","
            lists[-1] += [item] if item else []
            start = mark.end()
        depth += mark[0].endswith(("(", "[", "{")) - (mark[0] in ")]}")
    return lists, start


def _types_of(items: list[str]) -> list[str]:
    """Return the type of each item. In `a, b int`, a name has the type of the item after it."""
    types = []
    shared = None
    for item in reversed(items):
        if named := _NAME_AND_TYPE.fullmatch(item):
            shared = named[1]
        types.append("".join((shared or item).split()).replace("interface{}", "any"))
    return types[::-1]
