"""Finds the Go functions that the fix gives other parameters or results, and that its tests call."""

import re
from collections.abc import Iterator

from harness.suite.fairness.choice import Choice
from harness.suite.fairness.commit import Commit

_GO_FUNCTION = re.compile(
    r"^func[ \t]+(?:\((?:\w+ +)?\*?(?P<owner>\w+)[^)\n]*\)[ \t]*)?(?P<name>\w+)"
    r"(?P<rest>(?:(?:interface|struct)\{\}|(?!\nfunc\b)[^{])*+)",
    re.MULTILINE,
)


def signature_choices(commit: Commit) -> Iterator[Choice]:
    """Yield each changed signature. Go's tests often call private functions, and do not compile with another."""
    for file in commit.fix:
        if not file.path.endswith(".go"):
            continue
        old = {found.group("owner", "name"): _shape(found) for found in _GO_FUNCTION.finditer(file.old.code)}
        for found in _GO_FUNCTION.finditer(file.new.code):
            is_changed = old.get(found.group("owner", "name")) not in (None, _shape(found))
            if is_changed and re.search(rf"(?<!\w){found['name']}[(\[]", commit.test_lines):
                spans = {file.path: [found.span("name")]}
                yield Choice(" ".join(found[0].split()), f"Signatures in {file.path}", spans)


def _shape(function: re.Match[str]) -> str:
    """Return a function's parameters and results in a form that their layout does not change."""
    return "".join(function["rest"].split()).replace(",)", ")")
