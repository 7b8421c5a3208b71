"""Starting a ledger that holds the runs of a reuse plan. Their files are copied byte for byte."""

from collections import defaultdict
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from harness.config.protocol import FrozenTask, FrozenTrial
from harness.ledger.trial_events import (
    AboutRun,
    AttemptSealed,
    AttemptStarted,
    Graded,
    Launched,
    RunKey,
    TrialEvent,
)
from harness.ledger.writer import create_ledger, run_file_name
from harness.trial.reuse.plan import ReusePlan
from harness.trial.reuse.sources import Source


def create_ledger_with_runs(out: Path, plan: ReusePlan, plugins: Mapping[str, bytes]) -> None:
    """Start the ledger in a locked folder. It appears with all of its runs, or not at all."""
    sources = {run.source for run in plan.taken.values()}
    histories = {source: _events_by_run(source) for source in sources}
    grades = {source: _grades_that_stand(source, plan.protocol) for source in sources}
    events: list[TrialEvent] = []
    copies: dict[str, Path] = {}
    for slot, run in plan.taken.items():
        names = {}
        for attempt in run.attempts:
            names[attempt.file] = run_file_name(len(copies) + 1, slot)
            copies[names[attempt.file]] = run.source.ledger.folder / attempt.file
        for event in histories[run.source][run.key]:
            if isinstance(event, AttemptStarted | AttemptSealed):
                event = replace(event, file=names[event.file])
            events.append(replace(event, arm=slot.arm) if isinstance(event, AboutRun) else event)
        if grade := grades[run.source].get(run.key):
            events.append(replace(grade, arm=slot.arm, judging=1))
    create_ledger(out, plan.protocol, plugins, events, copies)


def _events_by_run(source: Source) -> dict[RunKey, list[TrialEvent]]:
    """Return the lines of trial.jsonl that are about each run, apart from its grades."""
    events: defaultdict[RunKey, list[TrialEvent]] = defaultdict(list)
    for event in source.ledger.events:
        if isinstance(event, AttemptSealed):
            events[source.ledger.attempts[event.file].key].append(event)
        elif isinstance(event, AboutRun) and not isinstance(event, Graded):
            events[event.key].append(event)
    return events


def _grades_that_stand(source: Source, protocol: FrozenTrial) -> dict[RunKey, Graded]:
    """Return the grades that this trial would give in the same way. Its judge grades the other runs anew.

    Grading every run anew would let each extension draw a flaky test's result again.
    """
    if {launch.version for launch in source.ledger.all(Launched)} != {version("pairtrial")}:
        return {}
    earlier = {task.id: task for task in source.protocol.tasks}

    def is_graded_alike(task: FrozenTask) -> bool:
        before = earlier[task.id]
        lacks_visible_test = task.visible_test and source.protocol.repeats == 1 < protocol.repeats
        same_judge = before.judge == source.tasks[task.id].judge
        return same_judge and before.calibration == task.calibration and not lacks_visible_test

    alike = {task.id for task in protocol.tasks if task.id in earlier and is_graded_alike(task)}
    grades = source.ledger.grades()
    return {key: grade for key, grade in grades.items() if key.task in alike and grade.resolved is not None}
