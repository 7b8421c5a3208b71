"""Designs the experiments: which arm, which losses and which changes, and where each change first matters."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from harness.agents.run_plan import RunPlan
from harness.analysis.mechanism.changes import suggested_changes
from harness.analysis.runs import RunSummary
from harness.config.protocol import FrozenTrial
from harness.config.why import Branching, FrozenExperiment, Why
from harness.errors import BadInput
from harness.ledger.reader import Ledger
from harness.ledger.records import latest_record
from harness.ledger.run_events import RunEvent
from harness.ledger.trial_events import RunKey
from harness.replay.replay import ran_a_program
from harness.text import listed, printable, some
from harness.trial.load import LoadedTrial
from harness.why.changes import MAX_CHANGES, Change
from harness.why.hidden_effects import hidden_partings
from harness.why.lockstep import Parting, Trace, first_difference, trace_of
from harness.why.prefix import as_run_of, prefix_of

_MOST_SUGGESTED = MAX_CHANGES // 2
_AT_THE_START = Parting(0, "the run's start")

_Cut = tuple[RunKey, int]
"""A lost run, and the number of its events that come before its branches part."""

_log = logging.getLogger("pairtrial")


@dataclass(frozen=True)
class Design:
    """The protocol of some experiments, and the part of a lost run that each branch inherits."""

    protocol: FrozenTrial
    prefixes: dict[RunKey, list[RunEvent]]
    """By the branch. One that starts from the beginning has none."""


def changes_to_try(source: Ledger, arm: str, lost: Sequence[RunSummary]) -> list[str]:
    """Return the changes that the lost runs suggest, or raise BadInput if they suggest none."""
    suggested = suggested_changes(source.protocol.arms[arm], lost)[:_MOST_SUGGESTED]
    if not suggested:
        raise BadInput(
            f"{source.folder}: the runs that {arm} lost suggest no change. Name one with --try KEY=VALUE, "
            'such as a role\'s model or instructions: --try roles.ROLE.instructions="…".'
        )
    return suggested


async def design(
    source: Ledger, arm: str, lost: Sequence[RunKey], changes: Sequence[Change], loaded: LoadedTrial
) -> Design:
    """Replay each lost run with each change. This calls no model and runs no command."""
    frozen = source.protocol.model_copy(update={"arms": loaded.protocol.arms})
    tasks = {task.id: task for task in frozen.tasks}
    branchings: dict[str, list[Branching]] = {change.text: [] for change in changes}
    cuts: dict[str, list[_Cut]] = {change.text: [] for change in changes}
    prefixes = {}
    unrepeatable = []
    for key in lost:
        record = latest_record(source, key)
        plans = {name: RunPlan.of(frozen, tasks[key.task], name, key.repeat) for name in frozen.arms}
        original = None
        if not ran_a_program(record):
            control = changes[0].control_arm
            original = await trace_of(loaded.arms[control], plans[control], record)
            if original.divergence:
                unrepeatable.append(f"{key} ({original.divergence})")
                original = None
        for change in changes:
            parting, changed = await _parting(change, loaded, plans[change.changed_arm], record, original)
            if parting is None:
                continue
            prefix = prefix_of(record, parting.events)
            cuts[change.text].append((key, parting.events if prefix else 0))
            branchings[change.text].append(
                Branching(task=key.task, repeat=key.repeat, parts_at=parting.what, inherits=bool(prefix))
            )
            for name, trace in ((change.changed_arm, changed), (change.control_arm, original)):
                if prefix and trace:
                    prefixes[key._replace(arm=name)] = as_run_of(name, trace, prefix)
    if unrepeatable:
        runs = some(len(unrepeatable), "lost run")
        _log.warning(
            printable(f"{runs} cannot be replayed, and so run again whole: {listed(unrepeatable, 2)}")
        )
    experiments = [
        FrozenExperiment(
            change=change.text,
            changed_arm=change.changed_arm,
            control_arm=_control_of(change, changes, cuts),
            branchings=branchings[change.text],
        )
        for change in changes
    ]
    why = Why(trial=frozen.name, digest=source.digest, arm=arm, pairs=len(lost), experiments=experiments)
    needed = {key: prefix for key, prefix in prefixes.items() if key in why.branches}
    return Design(_protocol_of(why, frozen, loaded, {key.task for key in lost}), needed)


def _control_of(change: Change, changes: Sequence[Change], cuts: dict[str, list[_Cut]]) -> str:
    """Return the control of the first change with the same cuts, since a second would repeat the same experiment.

    Each change's test is as valid with it, and the bound on any false confirmation needs no independence.
    """
    own = cuts[change.text]
    return (
        next(other.control_arm for other in changes if cuts[other.text] == own) if own else change.control_arm
    )


async def _parting(
    change: Change, loaded: LoadedTrial, plan: RunPlan, record: list[RunEvent], original: Trace | None
) -> tuple[Parting | None, Trace | None]:
    """Return where a change first matters in a run, or None if nowhere, and what the changed arm did till then."""
    before = loaded.file.arms[change.control_arm]
    after = loaded.file.arms[change.changed_arm]
    control = loaded.protocol.arms[change.control_arm]
    if plan.arm == control and before.models == after.models:
        return None, None
    if original is None or plan.arm.files != control.files:
        return _AT_THE_START, None
    seen, changed = await first_difference(loaded.arms[change.changed_arm], plan, record, original)
    # A worker that the changed arm has not come to has no time-out in its trace.
    timeouts = original.timeouts | changed.timeouts if seen else changed.timeouts
    hidden = hidden_partings(record, before, after, original.timeouts, timeouts)
    return min(filter(None, (seen, *hidden)), default=None), changed


def _protocol_of(why: Why, frozen: FrozenTrial, loaded: LoadedTrial, lost_tasks: set[str]) -> FrozenTrial:
    judges = {task.id: task.judge for task in loaded.protocol.tasks}
    tasks = [
        task.model_copy(update={"judge": judges[task.id]}) for task in frozen.tasks if task.id in lost_tasks
    ]
    used = {arm for each in why.experiments for arm in (each.changed_arm, each.control_arm)}
    return frozen.model_copy(
        update={
            "arms": {name: arm for name, arm in frozen.arms.items() if name in used},
            "name": f"why-{why.arm}-lost-{frozen.name}",
            "why": why,
            "tasks": tasks,
            "plugins": loaded.protocol.plugins,
            "claims": [],
            "race": None,
            "reuse": None,
        }
    )
