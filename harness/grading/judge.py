"""The interface that judges implement."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.config.task import Task
from harness.plugins import load_plugin
from harness.sandbox.shell import Shell


@dataclass(frozen=True)
class Findings:
    """What one run of a task's tests showed.

    Args:
        passed: The outcome by test ID: True, False, or None if the test was skipped. Only True is a pass,
            so a test that is absent has not passed.
        note: What a person should know if tests failed, such as the end of their output.
        messages: What each failed test said, by its ID. The grade keeps the start of each.
    """

    passed: Mapping[str, bool | None]
    note: str = ""
    messages: Mapping[str, str] = field(default_factory=dict)


class Judge(ABC):
    """Runs a task's tests and reports which of them passed.

    Subclass it and implement `test`. The harness creates a judge with no arguments, prepares the checkout,
    and turns the findings into a grade.

    Attributes:
        UNNAMED_TEST: An ID to report, only as failed, if a test failed and the runner does not say which.
            It fails a patch unless it also shows with the gold patch.
        id_version: The harness sets this to 1 for a trial that froze the JUnit judge's first kind of test IDs.
    """

    UNNAMED_TEST = "(a hook or a parent test)"
    id_version = 2

    @abstractmethod
    async def test(self, task: Task, shell: Shell) -> Findings:
        """Run the task's tests once.

        Args:
            task: The task that is being graded or calibrated.
            shell: A shell in a checkout with the patch applied and the hidden tests in place. In a sandbox it
                can also write to /logs, and to /tests, which holds the task's `judge_files`.

        Returns:
            The outcome of each test. Report tests that hang or crash here too, and do not raise for them.

        Raises:
            Exception: Any exception is taken as a fault of the judge, not as a failed test.
        """

    def required(self, task: Task) -> tuple[Sequence[str], Sequence[str]] | None:
        """Return the tests that count, for a task that lists them itself.

        Args:
            task: The task that is being calibrated.

        Returns:
            The IDs of the tests that must go from failing to passing, and of those that must keep passing.
            The default, None, lets calibration find both.
        """
        return None


def judge_name(task: Task) -> str:
    """Return the judge that the task names, or else the one that suits its test command."""
    return task.judge or ("junit" if "{junit}" in task.test else "exit_code")


def judge_for(task: Task) -> Judge:
    """Create the task's judge."""
    name = judge_name(task)
    where = f"task {task.id}: judge"
    return load_plugin(name, "pairtrial.judges", Judge, task.folder or Path(), where)()  # type: ignore[type-abstract]
