"""Grading a trial's finished runs."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from hashlib import sha256

import anyio

from harness.concurrency import together
from harness.config.task import Task
from harness.grading.forgery.check import ForgeryCheck
from harness.grading.grade import Grade, grade_fix
from harness.ledger.outcomes import Outcome
from harness.ledger.reader import Attempt
from harness.ledger.trial_events import Graded, JudgingStarted
from harness.ledger.writer import LedgerWriter
from harness.progress import Progress
from harness.sandbox.work_area import WorkArea
from harness.trial.retry import ending_of, is_missing


class Grader:
    """Grades runs in the ledger's latest judging pass, or with `again` in a new one.

    With `retry`, a run whose grade is missing is graded again. Within a pass, identical patches to a task get
    the same grade.
    """

    def __init__(
        self,
        writer: LedgerWriter,
        tasks: Mapping[str, Task],
        work_area: WorkArea,
        again: bool,
        retry: bool = False,
    ) -> None:
        self._writer = writer
        self._tasks = tasks
        self._work_area = work_area
        passes = writer.ledger.judgings()
        if again and passes[-1]:
            passes.append({})
            writer.append(JudgingStarted(judging=len(passes)))
        self._pass_number = len(passes)
        self._grades = passes[-1]
        self._frozen = {task.id: task for task in writer.ledger.protocol.tasks}
        if retry:
            for key, grade in list(self._grades.items()):
                if is_missing(grade) and self._frozen[key.task].gradeable:
                    del self._grades[key]
        # The visible test's result is used only to work out a best-of-k from repeats.
        self._run_visible_test = writer.ledger.protocol.repeats > 1
        self._slots = work_area.test_slots

    async def grade_all(self, progress: Progress) -> None:
        """Grade every finished run that has no grade in this pass."""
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

        Return the grades that are missing because the judge itself failed.
        """
        # Runs that have a grade come first, so that an identical patch reuses it.
        runs = sorted(runs, key=lambda run: run.key not in self._grades)
        if not runs:
            return []
        task = self._tasks[runs[0].key.task]
        calibration = self._frozen[task.id].calibration
        forgery = ForgeryCheck(self._work_area, task, calibration)
        recorded: list[Graded] = []

        async def grade_waiting() -> None:
            while waiting:
                patch, same = waiting.popleft()
                grade, fix = await grade_fix(
                    self._work_area, task, calibration, patch, self._run_visible_test
                )
                grade = await forgery.flag(grade, fix)
                recorded.extend(self._record(run, grade) for run in same)

        async def help_if_a_slot_is_free() -> None:
            # Waiting for a slot while this task holds one could block every task for good.
            try:
                self._slots.acquire_nowait()
            except anyio.WouldBlock:
                return
            try:
                await grade_waiting()
            finally:
                self._slots.release()

        async with self._slots:
            waiting = deque(self._patches_to_test(runs, recorded).items())
            await together([grade_waiting(), *(help_if_a_slot_is_free() for _ in range(len(waiting) - 1))])
            await self._work_area.release(task)
        return [graded for graded in recorded if graded.resolved is None]

    def _patches_to_test(self, runs: list[Attempt], reused: list[Graded]) -> dict[bytes, list[Attempt]]:
        """Record the grades that need no tests, and return the other runs by their patch.

        A grade that is taken from an identical patch is also added to `reused`.
        """
        frozen = self._frozen[runs[0].key.task]
        known: dict[bytes, Grade] = {}
        to_test: defaultdict[bytes, list[Attempt]] = defaultdict(list)
        for run in runs:
            ending = ending_of(self._writer.ledger, run)
            digest = sha256(ending.patch).digest()
            earlier = self._grades.get(run.key)
            if not frozen.gradeable or ending.outcome == Outcome.ENDPOINT_FAILED:
                if not earlier:
                    reason = frozen.calibration.reason or "the endpoint kept failing for this run"
                    self._record(run, Grade(reason=reason))
            elif earlier:
                known[digest] = _grade_in(earlier)
            elif digest in known:
                reused.append(self._record(run, known[digest]))
            else:
                to_test[ending.patch].append(run)
        return to_test

    def _record(self, run: Attempt, grade: Grade) -> Graded:
        graded = Graded(**run.key._asdict(), judging=self._pass_number, **asdict(grade))
        self._grades[run.key] = graded
        self._writer.append(graded)
        return graded


def _grade_in(event: Graded) -> Grade:
    return Grade(**{field.name: getattr(event, field.name) for field in fields(Grade)})
