"""What simulated agents know of a task: its gold patch by file and hunk, and the requirement behind each hunk."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from harness.checkout.patch import FileDiff, parse_patch
from harness.checkout.saved_patch import read_gold
from harness.config.task import Task

_LIST_ITEM = r" {0,3}(?:\d+[.)]|[-*]) "


@dataclass(frozen=True)
class Change:
    """What the gold patch does to one file."""

    path: str
    header: str
    hunks: list[str]

    def make(self, hunks: Sequence[str]) -> str:
        """Return a command that resets the file and then applies these hunks to it."""
        path = shlex.quote(self.path)
        restore = f"git show HEAD:{path} >{path} || rm -f {path}"
        if self.hunks and not hunks:  # The agent knows none of the fix, so it makes a useless edit.
            return f"({restore}; echo >>{path}) 2>/dev/null"
        return f"({restore}) 2>/dev/null; {self._apply(hunks)}"

    def check(self, hunks: Sequence[str]) -> str:
        """Return a command that prints "wrong" unless the file has these hunks."""
        if not hunks:
            return "true"
        return f"{self._apply(hunks)} --reverse --check 2>/dev/null || echo wrong"

    def _apply(self, hunks: Sequence[str]) -> str:
        return f"printf %s {shlex.quote(self.header + ''.join(hunks))} | git apply --whitespace=nowarn"


class SimulatedTask:
    """A task whose gold patch a simulated agent can reproduce, as far as it was told the requirements."""

    def __init__(self, task: Task) -> None:
        self.prompt = task.prompt
        self.visible_test = task.visible_test
        self.changes = [_as_change(file) for file in parse_patch(read_gold(task))]
        self._hunks = [hunk for change in self.changes for hunk in change.hunks]
        self.requirements = {text: _best_match(text, self._hunks) for text in _requirements_in(task.prompt)}
        """The hunk that meets each requirement, by the requirement's text."""

    def known_hunks(self, change: Change, told: str) -> list[str]:
        """Return the hunks that an agent can write: all but those whose requirement is missing from `told`."""
        missed = [hunk for text, hunk in self.requirements.items() if text not in told]
        return [hunk for hunk in change.hunks if hunk not in missed]

    def gold_lines_in(self, diff: str) -> int:
        """Count the gold patch's added and removed lines that also appear in `diff`."""
        gold = {line for hunk in self._hunks for line in hunk.splitlines()}
        return sum(line.startswith(("+", "-")) for line in gold & set(diff.splitlines()))


def _best_match(requirement: str, hunks: list[str]) -> str:
    """Return the hunk that adds the most of the names in the requirement's code spans. The longest wins a tie."""
    names = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", requirement))))

    def fit(hunk: str) -> tuple[int, int]:
        added = "\n".join(line for line in hunk.splitlines() if line.startswith("+"))
        return len(names & set(re.findall(r"\w+", added))), len(added)

    return max(hunks, key=fit, default="")


def _as_change(file: FileDiff) -> Change:
    """Convert a file's diff to valid text, since it is sent in a simulated model's reply."""
    path = os.fsencode(file.path).decode(errors="replace")
    hunks = [hunk.raw.decode(errors="replace") for hunk in file.hunks]
    return Change(path or ".", file.header.decode(errors="replace"), hunks)


def _requirements_in(prompt: str) -> list[str]:
    """Return the prompt's list items, or else its paragraphs that mention code, or else all of it."""
    blocks = [block.strip() for block in re.split(rf"\n\s*\n|\n(?={_LIST_ITEM})", prompt)]
    list_items = [block for block in blocks if re.match(_LIST_ITEM, block)]
    with_code = [block for block in blocks if "`" in block]
    return list_items or with_code or [prompt.strip()]
