"""Gives each case of a JUnit report an ID that tells it from the others, and that no right fix changes."""

import re
from collections import defaultdict
from collections.abc import Sequence

from .junit_report import Case

_INTERRUPTED = "(interrupted)"
_PASSES_FIRST = {True: 0, False: 1, None: 2}
_VOLATILE = [
    (re.compile(r"\(line \d+\)"), "(line N)"),  # Rust's doctests
    (re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}|\b0x(?:0000)?(?:7f|55|56|c0)[0-9a-f]{8,10}\b"), "0x…"),
    (re.compile(r"(?<=[\w;])@[0-9a-f]{5,8}(?![\w.@-])"), "@…"),  # Java's Object.toString
    (re.compile(r"/pytest-of-[^/]+/pytest-\d+|/tmp\w{8}(?!\w)|/tmp\.\w{10}(?!\w)"), "/…"),
    (re.compile(r"(?:(?<=took )|(?<=\()(?=[^()]*\)$))\d+(?:\.\d+)? ?(?:ms|s)\b"), "… ms"),
]


def by_id(cases: Sequence[Case], checkout: str) -> dict[str, Case]:
    """Return the cases by file, suites, class and name. `checkout` is the folder in which the tests ran."""
    namesakes = defaultdict(list)
    for case in _without_reruns(cases):
        id = _full_name(case).replace(f"{checkout}/", "")
        for pattern, replacement in _VOLATILE:
            id = pattern.sub(replacement, id)
        namesakes[id].append(case)
    for group in namesakes.values():
        # Node reports its files in a fixed order. Another runner's order may change, so only the counts matter.
        if not is_by_node(group[0]):
            group.sort(key=lambda case: _PASSES_FIRST[case.passed])
    return _numbered(namesakes)


def by_first_id(cases: Sequence[Case]) -> dict[str, Case]:
    """Return the cases by class and name alone, as trials of ledger format 1 froze them."""
    return _numbered({id: [_worst(group)] * len(group) for id, group in _by_short_name(cases).items()})


def is_by_node(case: Case) -> bool:
    return case.classname == "test" and not case.by_pytest


def _full_name(case: Case) -> str:
    if case.by_pytest:
        return _short_name(case)
    classname = "" if is_by_node(case) else case.classname
    suites = [suite for suite in case.suites if suite != classname]
    return "::".join(filter(None, (case.file, *suites, classname, case.name))) or _INTERRUPTED


def _short_name(case: Case) -> str:
    return "::".join(filter(None, (case.classname, case.name))) or _INTERRUPTED


def _by_short_name(cases: Sequence[Case]) -> dict[str, list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[_short_name(case)].append(case)
    return groups


def _without_reruns(cases: Sequence[Case]) -> list[Case]:
    """Merge the cases that pytest writes for one test. A try that it ran again looks like a pass."""
    merged = map(_worst, _by_short_name([case for case in cases if case.by_pytest]).values())
    return [*merged, *(case for case in cases if not case.by_pytest)]


def _worst(cases: list[Case]) -> Case:
    return min(cases, key=lambda case: (case.passed is not False, case.passed is not None))


def _numbered(namesakes: dict[str, list[Case]]) -> dict[str, Case]:
    """Give each repeat of an ID its own entry, so that one test cannot stand in for an absent namesake."""
    numbered: dict[str, Case] = {}
    for id, group in namesakes.items():
        for number, case in enumerate(group, 1):
            key = id if number == 1 else f"{id} #{number}"
            numbered[key] = _worst([case, numbered.get(key, case)])  # A title may itself end in " #2".
    return numbered
