"""Decides what a new trial takes from earlier ones, and words that for the user. Nothing is written here."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from harness.analysis.reuse.extension import extension_of
from harness.config.protocol import FrozenTrial
from harness.config.reuse import EarlierTrial, Reuse, ReusedRun, RunOrigin
from harness.errors import BadInput
from harness.ledger.trial_events import RunKey
from harness.text import listed, some
from harness.trial.reuse.history import Known, history_of
from harness.trial.reuse.matching import Matcher, Recorded
from harness.trial.reuse.sources import Source


@dataclass(frozen=True)
class ReusePlan:
    protocol: FrozenTrial
    """The protocol to freeze, with the earlier trials' tasks first."""
    taken: dict[RunKey, Recorded]
    summary: list[str]
    warnings: list[str]


def plan_reuse(protocol: FrozenTrial, sources: list[Source]) -> ReusePlan:
    """Match the sources' runs to a protocol whose tasks are pinned and calibrated."""
    if not sources:
        return ReusePlan(protocol, {}, [], list(_claim_warnings(protocol)))
    matcher = Matcher(protocol, sources)
    taken = matcher.fill_slots()
    if taken and protocol.race and protocol.race.cost == "wall_seconds":
        raise BadInput(
            '[race] cost = "wall_seconds" needs runs that start together, which reused ones do not. '
            "Race on another cost, or leave --reuse out."
        )
    origins = {slot: run.origin for slot, run in taken.items()}
    protocol = _in_earlier_order(protocol, sources, set(origins.values()))
    left_out = _left_out(sources, matcher.recorded, set(origins.values()))
    known = Known(protocol, matcher.arm_digests, sources, origins, left_out)
    trials: dict[str, EarlierTrial] = {}
    for source in sources:
        trials = source.lineage | trials
    reuse = Reuse(
        trials=trials,
        runs=[
            ReusedRun(arm=slot.arm, origin=run.origin, attempts=len(run.attempts))
            for slot, run in taken.items()
        ],
        left_out=left_out,
        claims=[history_of(claim, known) for claim in protocol.claims],
    )
    protocol = protocol.model_copy(update={"reuse": reuse})
    warnings = [
        *matcher.near_misses(taken),
        *_source_warnings(sources, taken),
        *_claim_warnings(protocol),
        *_wall_time_warnings(protocol, origins),
    ]
    summary = list(_summary(taken))
    if len(taken) == len(protocol.tasks) * len(protocol.arms) * protocol.repeats:
        summary.append(
            "Every run is taken, so none is new. For more, add tasks, or raise `sample` if it is set."
        )
    return ReusePlan(protocol, taken, summary, warnings)


def as_if_pinned(protocol: FrozenTrial, sources: list[Source]) -> FrozenTrial:
    """Fill in what only a freeze finds out, supposing that it will find what the sources found."""
    tasks = {task.id: task for task in protocol.tasks}
    arms = dict(protocol.arms)
    for source in reversed(sources):
        for earlier in source.protocol.tasks:
            if earlier.id in tasks and tasks[earlier.id].digest == earlier.digest:
                found = {"pins": earlier.pins, "calibration": earlier.calibration}
                tasks[earlier.id] = tasks[earlier.id].model_copy(update=found)
        for served in source.protocol.arms.values():
            for name in (name for name, arm in protocol.arms.items() if arm.mcp == served.mcp):
                arms[name] = arms[name].model_copy(update={"mcp_tools": served.mcp_tools})
    return protocol.model_copy(update={"tasks": list(tasks.values()), "arms": arms})


def _in_earlier_order(protocol: FrozenTrial, sources: list[Source], taken: set[RunOrigin]) -> FrozenTrial:
    """Put first the tasks that the sources reached, in their order. The rest follow in their seeded order."""
    places: dict[str, int] = {}
    for source in sources:
        if not taken.isdisjoint(source.runs.values()):
            for task in source.order_reached(source.arms):
                places.setdefault(task, len(places))
    tasks = sorted(protocol.tasks, key=lambda task: places.get(task.id, len(places)))
    return protocol.model_copy(update={"tasks": tasks})


def _left_out(
    sources: list[Source], recorded: list[Recorded], taken: set[RunOrigin]
) -> dict[str, list[RunOrigin]]:
    """Return the graded work that the sources hold or knew of, and that the new trial will not hold."""
    seen = {run.origin: run.arm_digest for run in recorded if run.source.tasks[run.key.task].gradeable}
    for source in sources:
        if source.protocol.reuse:
            for digest, origins in source.protocol.reuse.left_out.items():
                seen |= dict.fromkeys(origins, digest)
    left_out: dict[str, list[RunOrigin]] = {}
    for origin, digest in seen.items():
        if origin not in taken:
            left_out.setdefault(digest, []).append(origin)
    return left_out


def _summary(taken: Mapping[RunKey, Recorded]) -> Iterator[str]:
    counts = Counter((run.source.ledger.folder, run.key.arm, slot.arm) for slot, run in taken.items())
    for (folder, earlier, arm), count in counts.items():
        renamed = "" if earlier == arm else f", where it is called {earlier}"
        yield f"Taken from {folder}: {some(count, 'run')} of {arm}{renamed}."
    if not taken:
        yield "No earlier run matches, so none is taken."


def _source_warnings(sources: list[Source], taken: Mapping[RunKey, Recorded]) -> Iterator[str]:
    for source in sources:
        if unfinished := len(source.ledger.attempts_by_run) - len(source.runs):
            yield (
                f"Not taken from {source.ledger.folder}: {some(unfinished, 'unfinished run')}. "
                "To keep what was spent on them, finish that trial first."
            )
    if failed := sum(run.attempts[-1].file in run.source.endpoint_failed for run in taken.values()):
        yield f"Of the runs taken, {failed:,} ended as endpoint_failed and have no grade. --retry takes them up."


def _claim_warnings(protocol: FrozenTrial) -> Iterator[str]:
    tasks = {task.id for task in protocol.tasks}
    for claim in protocol.claims:
        subject = f"The claim on {claim.candidate} against {claim.baseline}"
        if unknown := [task for task in claim.seen_tasks if task not in tasks]:
            yield f"{subject} has seen_tasks that are not in this trial: {listed(unknown)}. Check their spelling."
        extension = extension_of(protocol, claim)
        if extension.seen_tasks:
            yield f"{subject} {extension.doubt}"
        if extension.picked_from > 1:
            yield f"{subject} {extension.share_of_alpha}"


def _wall_time_warnings(protocol: FrozenTrial, origins: Mapping[RunKey, RunOrigin]) -> Iterator[str]:
    for claim in protocol.claims:
        if claim.cost != "wall_seconds" or claim.max_cost_ratio is None:
            continue
        seen = set(extension_of(protocol, claim).seen_tasks)
        baseline, candidate = (
            {(run.task, run.repeat, run.trial) for slot, run in origins.items() if slot.arm == arm}
            for arm in (claim.baseline, claim.candidate)
        )
        if any(task not in seen for task, _, _ in baseline ^ candidate):
            yield (
                f"The claim on {claim.candidate} against {claim.baseline} limits wall time, which cannot be judged "
                "over runs that did not start together. Claim another cost, or leave --reuse out."
            )
