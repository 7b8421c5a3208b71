"""A task as simulated agents know it: its gold patch by file and hunk, and the requirements behind the hunks."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from harness.config.task import Task

_FILE_START = re.compile(r"^(?=diff --git )", re.M)
_PLAIN_FILE_START = re.compile(r"^(?=--- .*\n\+\+\+ .*\n@@ )", re.M)
_HUNK_START = re.compile(r"^(?=@@ -)", re.M)
_PATH = re.compile(r"^(?:\+\+\+ b/|--- a/|diff --git a/.* b/)([^\t\r\n]+)", re.M)
_LIST_ITEM = r" {0,3}(?:\d+[.)]|[-*]) "


@dataclass(frozen=True)
class Change:
    """What the gold patch does to one file."""

    path: str
    header: str
    hunks: list[str]

    def make(self, hunks: Sequence[str]) -> str:
        """A command that gives the file these hunks, whatever was done to it before."""
        path = shlex.quote(self.path)
        restore = f"git show HEAD:{path} >{path} || rm -f {path}"
        if self.hunks and not hunks:  # an edit that does no good
            return f"({restore}; echo >>{path}) 2>/dev/null"
        return f"({restore}) 2>/dev/null; {self._apply(hunks)}"

    def check(self, hunks: Sequence[str]) -> str:
        """A command that prints "wrong" unless the file has these hunks."""
        return f"{self._apply(hunks)} --reverse --check 2>/dev/null || echo wrong" if hunks else "true"

    def _apply(self, hunks: Sequence[str]) -> str:
        return f"printf %s {shlex.quote(self.header + ''.join(hunks))} | git apply --whitespace=nowarn"


class SimulatedTask:
    def __init__(self, task: Task) -> None:
        self.prompt, self.visible_test = task.prompt, task.visible_test
        patch = (task.gold_patch or b"").decode(errors="replace")
        files = (_FILE_START if _FILE_START.search(patch) else _PLAIN_FILE_START).split(patch)[1:]
        self.changes = [
            Change(paths[-1], header, hunks)
            for header, *hunks in map(_HUNK_START.split, files)
            if (paths := _PATH.findall(header) or ["."])
        ]
        blocks = [block.strip() for block in re.split(rf"\n\s*\n|\n(?={_LIST_ITEM})", task.prompt)]
        listed = [block for block in blocks if re.match(_LIST_ITEM, block)]
        requirements = listed or [block for block in blocks if "`" in block] or [task.prompt.strip()]
        hunks = [hunk for change in self.changes for hunk in change.hunks]
        self.requirements = {text: _best_match(text, hunks) for text in requirements}
        """Each with the hunk that meets it."""

    def known_hunks(self, change: Change, told: str) -> list[str]:
        """The hunks that an agent can write, if it was told only this much."""
        missed = [hunk for text, hunk in self.requirements.items() if text not in told]
        return [hunk for hunk in change.hunks if hunk not in missed]

    def gold_lines_in(self, diff: str) -> int:
        gold = {line for change in self.changes for hunk in change.hunks for line in hunk.splitlines()}
        return sum(line.startswith(("+", "-")) for line in gold & set(diff.splitlines()))


def _best_match(requirement: str, hunks: list[str]) -> str:
    names = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", requirement))))

    def fit(hunk: str) -> tuple[int, int]:
        added = "\n".join(line for line in hunk.splitlines() if line.startswith("+"))
        return len(names & set(re.findall(r"\w+", added))), len(added)

    return max(hunks, key=fit, default="")
