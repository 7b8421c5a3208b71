"""Groups a history's commits into changes: a merged pull request is one, and so is every other commit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# How GitHub, Bitbucket, Azure, Gitea and GitLab word a merge. The group is what remains of the line.
_MERGE_LINE = re.compile(
    r"\AMerge pull request #\d+.*|\AMerged in .*\(pull request #\d+\)$|\AMerged PR \d+: "
    r"|\AMerge pull request '(.*)' \(#\d+\) from .*|^See merge request \S*!\d+$",
    re.MULTILINE,
)
_BRANCH_LINE = re.compile(r"\AMerge (remote-tracking )?branch .*")
_NUMBERED_SUBJECT = re.compile(r"\A.*\(#(\d+)\)$", re.MULTILINE)


@dataclass(frozen=True)
class Logged:
    """A commit as the log gives it."""

    parents: list[str]
    message: str


def pull_requests(log: Mapping[str, Logged]) -> dict[str, list[str]]:
    """Return the commits of each merged pull request, oldest first, by the ID of its merge.

    `log` has the newest commit first. A request that only carries others, as from a release branch, is left
    out, so that those are found instead.
    """
    requests: dict[str, list[str]] = {}
    for merge, side in _merged_commits(log).items():
        message = log[merge].message
        if not (_MERGE_LINE.search(message) or _NUMBERED_SUBJECT.match(message)):
            continue
        squashed = {found[1] for id in side if (found := _NUMBERED_SUBJECT.match(log[id].message))}
        if requests.keys().isdisjoint(side) and len(squashed) < 2:
            requests[merge] = side
    return requests


def message_of(merge: Logged, parts: Sequence[Logged]) -> str:
    """Return a request's title and description, followed by what its commits add to them."""
    paragraphs: list[str] = []
    own = _BRANCH_LINE.sub("", _MERGE_LINE.sub(lambda found: found[1] or "", merge.message))
    for message in (own, *(part.message for part in parts if len(part.parents) == 1)):
        for paragraph in map(str.strip, message.split("\n\n")):
            if not any(paragraph in earlier for earlier in ("", *paragraphs)):
                paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _merged_commits(log: Mapping[str, Logged]) -> dict[str, list[str]]:
    """Return the commits that each merge brought in. A merge comes after any merge among its commits."""
    finished: list[str] = []
    seen = set()
    merged = {}
    # Each entry is a commit, the next of its parents to visit, and where the commits of its side begin.
    stack = [(id, 0, 0) for id in reversed(list(log))]
    while stack:
        id, parent, side_start = stack.pop()
        if parent == 0:
            if id in seen or id not in log:
                continue
            seen.add(id)
        if parent == 1:
            side_start = len(finished)
        parents = log[id].parents
        if parent < len(parents):
            stack += [(id, parent + 1, side_start), (parents[parent], 0, 0)]
            continue
        if len(parents) == 2:
            merged[id] = finished[side_start:]
        finished.append(id)
    return merged
