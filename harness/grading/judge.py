"""The seam for judges."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.task import Task
from harness.plugins import load_plugin
from harness.sandbox.shell import Shell


@dataclass(frozen=True)
class Findings:
    """What one run of a task's tests showed."""

    passed: Mapping[str, bool | None]
    """By test ID: True, False, or None if skipped. Only True is a pass, and an absent test is not."""
    note: str = ""
    """What a person should know if tests failed, such as the end of their output."""


class Judge(ABC):
    """Runs a task's tests. The harness prepares the tree before, and turns findings into a grade after."""

    @abstractmethod
    async def test(self, task: Task, shell: Shell) -> Findings:
        """Tests that hang or break are findings. An exception is taken as a fault of the judge.

        In a sandbox, the shell can write to /logs, and to /tests, which holds the task's `judge_files`.
        """

    def required(self, task: Task) -> tuple[Sequence[str], Sequence[str]] | None:
        """The tests that must go from failing to passing and that must keep passing, if the task lists them."""
        return None


def judge_for(task: Task) -> Judge:
    name = task.judge or ("junit" if "{junit}" in task.test else "exit_code")
    where = f"task {task.id}: judge"
    return load_plugin(name, "pairtrial.judges", Judge, task.folder or Path(), where)()  # type: ignore[type-abstract]
