"""From one commit to one task folder: which files are tests, and what the agent is told."""

import re
import shlex
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Self

import jinja2
import tomli_w

from harness.config.task import TaskFile
from harness.grading.restore import matches
from harness.suite.mine.history import Change, Commit, History
from harness.suite.prompt_lint import changed_lines

BUNDLE = "starts.bundle"
MAX_NAMES = 20

_CONVENTIONS = tomllib.loads(files("harness.suite.mine").joinpath("conventions.toml").read_text())

_TRAILER = re.compile(r"^([\w-]+-by|Change-Id|git-svn-id):.*$|^\(cherry picked from .*$", re.I | re.M)
_NAME = re.compile(r"[^\W\d][\w$]{2,}")
_STRING = re.compile(r"""(["'`])((?:\\.|(?!\1)[^\\])*)\1""")
_COMMENT = re.compile(r"(^|\s)(#|//|/?\*|--)\s.*|\"\"\".*")
_DEFINITION = re.compile(r"\b(?:def|class|function|func|fn|fun|struct|enum|interface|export const)\s+(\w+)")


@dataclass(frozen=True)
class Candidate:
    """A commit, with its changes sorted into the tests and all the rest."""

    commit: Commit
    tests: list[Change]
    rest: list[Change]

    @classmethod
    def of(cls, commit: Commit, test_globs: Sequence[str]) -> Self:
        tests = [change for change in commit.changes if _matches(change.path, test_globs)]
        rest = [change for change in commit.changes if not _matches(change.path, test_globs)]
        return cls(commit, [change for change in tests if not change.deleted], rest)

    @property
    def source(self) -> list[Change]:
        return [change for change in self.rest if not _matches(change.path, _CONVENTIONS["prose"])]

    @property
    def id(self) -> str:
        return "-".join([self.commit.id[:8], *re.findall(r"[a-z0-9]+", self.commit.subject.lower())[:5]])[:60]

    def write(self, history: History, table: TaskFile, folder: Path) -> None:
        """Write the task folder. `table` is what all tasks of the suite share."""
        for change in self.tests:
            history.write(change, folder / "hidden")
        (folder / "gold.patch").write_bytes(history.patch(self.commit, self.rest))
        (folder / "prompt.md").write_text(self._prompt(history), encoding="utf-8")
        own = {
            "test": table.test.replace("{tests}", shlex.join(self._runnable_tests())),
            "repo": f"../{BUNDLE}",
            "commit": history.start_of(self.commit),
        }
        settings = tomli_w.dumps(table.model_dump(exclude_defaults=True) | own)
        (folder / "task.toml").write_text(
            f"# Mined from commit {self.commit.id}\n{settings}", encoding="utf-8"
        )

    def _runnable_tests(self) -> list[str]:
        """The changed tests, less their data and helpers if their names tell them apart."""
        paths = [change.path for change in self.tests]
        languages = {PurePosixPath(change.path).suffix for change in self.source}
        code = [path for path in paths if PurePosixPath(path).suffix in languages]
        return [path for path in code if _matches(path, _CONVENTIONS["test_files"])] or code or paths

    def _prompt(self, history: History) -> str:
        template: jinja2.Template = jinja2.Template(
            _CONVENTIONS["prompt"], trim_blocks=True, undefined=jinja2.StrictUndefined
        )
        return template.render(
            message=_TRAILER.sub("", self.commit.message).strip() or "(The commit has no message.)",
            names=self._new_names(history),
        )

    def _new_names(self, history: History) -> list[str]:
        """What both the fix and its tests spell out, and the starting files do not: no agent could guess it."""
        fix = history.patch(self.commit, self.source)
        added, removed = _code(changed_lines(fix, "+")), _code(changed_lines(fix, "-"))
        tests = _code(changed_lines(history.patch(self.commit, self.tests), "+"))
        used = set(_NAME.findall(tests))
        names = set(_NAME.findall(_STRING.sub("", added))) & used
        names |= {PurePosixPath(change.path).stem for change in self.source if not change.deleted} & used
        texts = {text for _, text in _STRING.findall(added) if _NAME.search(text) and text in tests}
        defined = set(_DEFINITION.findall(added)) - set(_DEFINITION.findall(removed))
        new = [
            name
            for name in sorted(names) + sorted(texts - names)
            if name in defined or not history.mentions(self.commit.parent, name)
        ]
        return new[:MAX_NAMES]


def usual_test_globs() -> list[str]:
    return [*_CONVENTIONS["test_folders"], *_CONVENTIONS["test_files"]]


def globs_in_use(globs: list[str], candidates: list[Candidate]) -> list[str]:
    paths = {change.path for candidate in candidates for change in candidate.tests}
    return [glob for glob in globs if any(_matches(path, [glob]) for path in paths)]


def _matches(path: str, globs: Iterable[str]) -> bool:
    return any(matches(path, glob) for glob in globs)


def _code(lines: list[str]) -> str:
    return "\n".join(_COMMENT.sub("", line) for line in lines)
