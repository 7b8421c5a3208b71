"""Grading a trial's finished runs."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from hashlib import sha256

from harness.concurrency import together
from harness.config.task import Task
from harness.grading.grade import Grade, grade_patch
from harness.grading.run_tests import testing_slots
from harness.ledger.reader import Attempt
from harness.ledger.run_events import RunEnded
from harness.ledger.trial_events import Graded, JudgingStarted
from harness.ledger.writer import LedgerWriter
from harness.progress import Progress
from harness.sandbox.work_area import WorkArea


class Grader:
    """The current pass of the judge. Within it, identical patches to a task get one grade."""

    def __init__(
        self, writer: LedgerWriter, tasks: Mapping[str, Task], work_area: WorkArea, again: bool
    ) -> None:
        self._writer, self._tasks, self._work_area = writer, tasks, work_area
        passes = writer.ledger.judgings()
        if again and passes[-1]:
            passes.append({})
            writer.append(JudgingStarted(judging=len(passes)))
        self._number, self._grades = len(passes), passes[-1]
        self._frozen = {task.id: task for task in writer.ledger.protocol.tasks}
        # Only a best-of-k made from repeats asks what the visible test said.
        self._visible = writer.ledger.protocol.repeats > 1
        self._slots = testing_slots()

    async def grade_all(self, progress: Progress) -> None:
        by_task: defaultdict[str, list[Attempt]] = defaultdict(list)
        for key, attempt in self._writer.ledger.finished().items():
            by_task[key.task].append(attempt)
        waiting = [runs for runs in by_task.values() if any(run.key not in self._grades for run in runs)]

        async def grade(runs: list[Attempt]) -> None:
            for missing in await self.grade_task(runs):
                progress.warn(f"{missing.key} has no grade: {missing.reason}. `judge --again` tries anew.")
            progress.advance()

        if waiting:
            progress.begin("judging", len(waiting), "tasks")
            await together(map(grade, waiting))

    async def grade_task(self, runs: Iterable[Attempt]) -> list[Graded]:
        """Grade the finished runs of one task, none of whose runs may still be going.

        Returns the grades that a fault of the judge left missing.
        """
        if not (runs := sorted(runs, key=lambda run: run.key not in self._grades)):  # earlier grades first
            return []
        task, frozen = self._tasks[runs[0].key.task], self._frozen[runs[0].key.task]
        by_patch: dict[bytes, Grade] = {}
        faulted = []
        async with self._slots:
            for run in runs:
                ending = self._ending(run)
                digest, earlier = sha256(ending.patch).digest(), self._grades.get(run.key)
                if not frozen.gradeable or ending.outcome == "endpoint_failed":
                    reason = frozen.calibration.reason or "the endpoint kept failing for this run"
                    if not earlier:
                        self._record(run, Grade(reason=reason))
                elif earlier:
                    by_patch[digest] = Grade(**{key: getattr(earlier, key) for key in vars(Grade())})
                else:
                    by_patch[digest] = by_patch.get(digest) or await grade_patch(
                        self._work_area, task, frozen.calibration, ending.patch, self._visible
                    )
                    if (graded := self._record(run, by_patch[digest])).resolved is None:
                        faulted.append(graded)
            await self._work_area.release(task)
        return faulted

    def _record(self, run: Attempt, grade: Grade) -> Graded:
        graded = self._grades[run.key] = Graded(**run.key._asdict(), judging=self._number, **asdict(grade))
        self._writer.append(graded)
        return graded

    def _ending(self, run: Attempt) -> RunEnded:
        (ending,) = deque(self._writer.ledger.events_of(run), maxlen=1)
        assert isinstance(ending, RunEnded)
        return ending
