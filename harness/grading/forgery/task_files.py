"""Reads a task's starting and hidden files, without a checkout. Every function here blocks."""

import re
from collections.abc import Collection
from pathlib import Path

from harness.checkout.source import all_paths
from harness.config.task import Task
from harness.grading.forgery.changes import JAVASCRIPT, MAX_SOURCE_BYTES
from harness.host import read_plain_file

_FILE_BEHIND = {
    "make": "Makefile",
    "npm": "package.json",
    "pnpm": "package.json",
    "yarn": "package.json",
    "tox": "tox.ini",
}


class TaskFiles:
    """A task's files as its tests find them before any patch."""

    def __init__(self, task: Task, folder: Path, starting_paths: Collection[str]) -> None:
        self.task = task
        self.hidden = frozenset(all_paths(task.hidden) if task.hidden else ())
        self._folder = folder
        self._starting_paths = starting_paths

    def paths(self) -> list[str]:
        return sorted({*self.hidden, *self._starting_paths})

    def starting(self, path: str) -> bytes | None:
        """Return the content of a starting file, or None if there is no such file."""
        return _read(self._folder / path) if path in self._starting_paths else None

    def graded(self, path: str) -> bytes:
        """Return the content of a hidden file, or else of a starting file, or else nothing."""
        if self.task.hidden and path in self.hidden:
            return _read(self.task.hidden / path)
        return self.starting(path) or b""

    def commands(self) -> str:
        """Return the test command, followed by the text of the scripts that it seems to run."""
        texts = [self.task.test, str(self.task.details.get("eval_script") or "")]
        if self.task.judge_files:
            texts.append(_read(self.task.judge_files / "test.sh").decode(errors="replace"))
        seen = set()
        for text in texts:  # The list grows, so that a script's own scripts are read too.
            for word in re.findall(r"[\w./-]+", text):
                path = _FILE_BEHIND.get(word, word.removeprefix("./"))
                if path not in seen and not path.endswith((".py", *JAVASCRIPT)):
                    seen.add(path)
                    if script := self.graded(path):
                        texts.append(script.decode(errors="replace"))
        return "\n".join(texts)

    def may_use_pytest(self) -> bool:
        commands = self.commands()
        programs = [self.graded(word.removeprefix("./")) for word in self.task.test.split()]
        named = re.search(
            r"py\.?test", " ".join([commands, self.task.install or "", *self.task.requirements])
        )
        return bool(named) or any(b"pytest.main(" in program for program in programs)

    def may_use_node_test(self) -> bool:
        tests = (path for path in self.paths() if path.endswith(JAVASCRIPT) and "node_modules/" not in path)
        return any(b"node:test" in self.graded(path) for path in tests)


def _read(file: Path) -> bytes:
    return read_plain_file(file, MAX_SOURCE_BYTES) or b""
