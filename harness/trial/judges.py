"""Noticing when a judge's code is no longer the code that grades a trial, and refusing or recording that."""

import json
import shlex
from collections import defaultdict
from dataclasses import dataclass
from hashlib import sha256

from harness.concurrency import together
from harness.config.protocol import FrozenJudge, FrozenTask
from harness.errors import BadInput
from harness.grading.grade import grade_patch
from harness.grading.run_tests import gold_patch
from harness.ledger.reader import Ledger
from harness.ledger.trial_events import JudgeChanged
from harness.ledger.writer import LedgerWriter
from harness.plugin_code import Code, changed_names
from harness.progress import Progress
from harness.sandbox.work_area import WorkArea
from harness.text import clipped, listed, some
from harness.trial.load import LoadedTrial
from harness.trial.scheduler import pending_groups


@dataclass(frozen=True)
class _Change:
    """A judge's new code, with the tasks that it grades and the names of what was edited."""

    judge: FrozenJudge
    tasks: list[str]
    edited: list[str]

    @property
    def is_upgrade(self) -> bool:
        """Whether only Pairtrial's own code has changed."""
        return all(name.startswith("harness.judges.") for name in self.edited)

    def __str__(self) -> str:
        tasks = f"{some(len(self.tasks), 'task')} ({listed(self.tasks)})"
        return f"the judge {self.judge.name} of {tasks} was changed, in {listed(self.edited)}"


def refuse_changed_judges(ledger: Ledger, loaded: LoadedTrial) -> None:
    """Raise BadInput if going on with the current pass would grade with other code than it began with."""
    changes = _changes(ledger, loaded)
    if ledger.closed and not pending_groups(ledger):
        # An upgrade of Pairtrial leaves a finished trial as it is.
        changes = [change for change in changes if not change.is_upgrade]
    if not changes:
        return
    cure = "choose a new output folder (--out)"
    if ledger.finished():
        cure = f"grade every run with the new judge (`pairtrial judge {shlex.quote(str(ledger.folder))} --again`)"
    lines = "\n  ".join(map(str, changes))
    raise BadInput(
        f"{ledger.folder}: one pass of grades cannot have two judges:\n  {lines}\n"
        f"Undo the change or the upgrade that made it, or {cure}."
    )


async def refuse_unfit_judges(ledger: Ledger, loaded: LoadedTrial, work_area: WorkArea) -> None:
    """Raise BadInput if a changed judge fails a gold patch, as it would then fail every run alike.

    That happens, for example, if it gives the tests other IDs than those that were frozen.
    """
    changed = {task for change in _changes(ledger, loaded) for task in change.tasks}
    with_runs = {key.task for key in ledger.finished()}

    async def problem_with(frozen: FrozenTask) -> str | None:
        task = loaded.tasks[frozen.id]
        async with work_area.test_slots:
            gold = await gold_patch(work_area, task)
            grade = await grade_patch(work_area, task, frozen.calibration, gold or b"")
            await work_area.release(task)
        return None if grade.resolved else f"{frozen.id}: {clipped(grade.reason or 'it is unresolved')}"

    calibrated = [task for task in ledger.protocol.tasks if task.calibration.status == "calibrated"]
    found = await together(problem_with(task) for task in calibrated if task.id in changed & with_runs)
    if problems := [problem for problem in found if problem]:
        lines = listed(problems, between="\n  ")
        raise BadInput(
            f"{ledger.folder}: the changed judge fails the gold patch on the frozen list of tests:\n  {lines}\n"
            "Nothing was graded. Keep the tests' IDs and let gold pass, or make it a new trial."
        )


def record_changed_judges(writer: LedgerWriter, loaded: LoadedTrial, progress: Progress) -> None:
    """Record each changed judge and warn of it. The caller has begun a pass that has no grades yet."""
    for change in _changes(writer.ledger, loaded):
        judge = change.judge
        content = json.dumps(judge.code).encode()
        if judge.source_file:
            content = loaded.plugins[judge.source_file]
            writer.keep(judge.source_file, content)
        writer.append(
            JudgeChanged(
                judge=judge.name,
                tasks=change.tasks,
                sha256=sha256(content).hexdigest(),
                kept_in=judge.source_file,
                code=judge.code,
            )
        )
        progress.warn(f"{change}. The new grades are not those of the frozen judge, and the report says so.")


def _changes(ledger: Ledger, loaded: LoadedTrial) -> list[_Change]:
    """Compare each task's judge with the last one that the ledger records for it."""
    recorded: dict[str, Code] = {task.id: task.judge.code for task in ledger.protocol.tasks if task.judge}
    for event in ledger.all(JudgeChanged):
        recorded |= dict.fromkeys(event.tasks, event.code)
    by_judge: defaultdict[str, list[_Change]] = defaultdict(list)
    for task in sorted(loaded.protocol.tasks, key=lambda task: task.id):
        judge = task.judge
        assert judge, "a loaded trial has every task's judge"
        edited = []
        if task.id in recorded:
            edited = changed_names(recorded[task.id], judge.code)
        elif judge.source_file and judge.source_file not in ledger.protocol.plugins:
            edited = [judge.name.rpartition(":")[0]]  # Format 1 records only the judges that are files.
        if edited:
            by_judge[judge.model_dump_json()].append(_Change(judge, [task.id], edited))
    return [
        _Change(
            same[0].judge,
            tasks=[task for change in same for task in change.tasks],
            edited=sorted({name for change in same for name in change.edited}),
        )
        for same in by_judge.values()
    ]
