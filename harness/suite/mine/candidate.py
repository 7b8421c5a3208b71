"""Turns one commit into one task folder, deciding which files are tests."""

import re
import shlex
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Self

import tomli_w

from harness.config.task import TaskFile
from harness.grading.path_patterns import (
    MINING_RUNNER_FILES,
    MINING_TEST_FILES,
    MINING_TEST_SUPPORT,
    matches,
    matches_any,
)
from harness.suite.fairness.prompt import draft_prompt
from harness.suite.mine.history import Change, Commit, History
from harness.suite.mine.lookalikes import Lookalikes

BUNDLE = "starts.bundle"

_CONVENTIONS = tomllib.loads(files("harness.suite.mine").joinpath("conventions.toml").read_text())
_HOUSEKEEPING = _CONVENTIONS["housekeeping"]


@dataclass(frozen=True)
class Candidate:
    """A commit, with its changes sorted into the tests and all the rest."""

    commit: Commit
    tests: list[Change]
    rest: list[Change]
    removed: list[str]
    """The test files that the commit deleted or moved away."""

    @classmethod
    def of(cls, commit: Commit, test_globs: Sequence[str], lookalikes: Lookalikes | None) -> Self:
        def is_test(change: Change) -> bool:
            if not matches_any(change.path, test_globs) or matches_any(change.path, _HOUSEKEEPING):
                return False
            return not (lookalikes and lookalikes.is_source(change))

        tests = [change for change in commit.changes if is_test(change)]
        if lookalikes and all(_only_sets_up_the_runner(change.path) for change in tests):
            tests = []  # Such a commit asks for no new behaviour.
        test_paths = {change.path for change in tests}
        rest = [change for change in commit.changes if change.path not in test_paths]
        removed = [change.path for change in tests if change.deleted]
        return cls(commit, [change for change in tests if not change.deleted], rest, removed)

    @property
    def source(self) -> list[Change]:
        """The changes that are not tests, prose or housekeeping."""
        others = [*_CONVENTIONS["prose"], *_HOUSEKEEPING]
        return [change for change in self.rest if not matches_any(change.path, others)]

    @property
    def id(self) -> str:
        """The task's ID: the commit's short ID and the first words of its subject."""
        words = re.findall(r"[a-z0-9]+", self.commit.subject.lower())
        return "-".join([self.commit.id[:8], *words[:5]])[:60]

    def write(self, history: History, table: TaskFile, folder: Path) -> None:
        """Write the task folder. `table` holds the settings that do not depend on the change."""
        for change in self.tests:
            history.write(change, folder / "hidden")
        (folder / "gold.patch").write_bytes(history.patch(self.commit, self.rest))
        (folder / "prompt.md").write_text(draft_prompt(self.commit.message), encoding="utf-8")
        own = {
            "test": table.test.replace("{tests}", shlex.join(self.runnable_tests())),
            "repo": f"../{BUNDLE}",
            "commit": history.start_of(self.commit.parent),
            "tag": history.tag_at(self.commit.parent),
            "removed": self.removed,
        }
        settings = tomli_w.dumps(table.model_copy(update=own).model_dump(exclude_defaults=True))
        (folder / "task.toml").write_text(
            f"# Mined from commit {self.commit.id}\n{settings}", encoding="utf-8"
        )

    def runnable_tests(self) -> list[str]:
        """Return the changed tests, without their data and helpers where the names tell them apart."""
        paths = [change.path for change in self.tests]
        paths = [path for path in paths if not _only_serves_tests(path)] or paths
        languages = {PurePosixPath(change.path).suffix for change in self.source}
        code = [path for path in paths if PurePosixPath(path).suffix in languages]
        return [path for path in code if matches_any(path, MINING_TEST_FILES)] or code or paths


def globs_in_use(globs: list[str], candidates: list[Candidate]) -> list[str]:
    """Return the globs that match a test of at least one candidate."""
    paths = {change.path for candidate in candidates for change in candidate.tests}
    return [glob for glob in globs if any(matches(path, glob) for path in paths)]


def _only_serves_tests(path: str) -> bool:
    return matches_any(path, MINING_TEST_SUPPORT) and not matches_any(path, MINING_TEST_FILES)


def _only_sets_up_the_runner(path: str) -> bool:
    return matches_any(path, MINING_RUNNER_FILES) and _only_serves_tests(path)
