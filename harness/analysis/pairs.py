"""Same work or no comparison: which runs form pairs, and what sets two arms apart."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.analysis.runs import RunSummary
from harness.config.protocol import FrozenArm
from harness.text import listed


class Pair(NamedTuple):
    baseline: RunSummary
    candidate: RunSummary

    @property
    def gradeable(self) -> bool:
        return self.baseline.gradeable and self.candidate.gradeable


ByTask = dict[str, list[Pair]]
RunsByTask = dict[str, list[RunSummary]]


@dataclass(frozen=True)
class PairCounts:
    """The four counts are of `resolved`, and add up to `gradeable` with `ungraded`."""

    attempted: int
    gradeable: int
    tasks: int
    """Those with a gradeable pair."""
    both: int
    neither: int
    baseline_only: int
    candidate_only: int
    ungraded: int


@dataclass(frozen=True)
class Difference:
    """A setting that the arms do not share. None stands for one that an arm does not have."""

    setting: str
    baseline: Any
    candidate: Any


def runs_by_task(runs: Iterable[RunSummary], arm: str) -> RunsByTask:
    tasks: RunsByTask = {}
    for run in runs:
        if run.key.arm == arm and run.finished:
            tasks.setdefault(run.key.task, []).append(run)
    return tasks


def pair_up(baseline: RunsByTask, candidate: RunsByTask, imported: bool) -> ByTask:
    """Runs pair by their repeat's number. A table may number each arm's apart: the rest then pair in order."""
    pairs: ByTask = {}
    for task in baseline:
        ours, theirs = ({run.key.repeat: run for run in arm.get(task, [])} for arm in (baseline, candidate))
        found = [Pair(ours.pop(n), theirs.pop(n)) for n in sorted(ours.keys() & theirs.keys())]
        if imported:
            found += map(Pair, ours.values(), theirs.values())
        if found:
            pairs[task] = found
    return pairs


def gradeable_pairs(pairs: ByTask) -> list[list[Pair]]:
    """By task, without the tasks that have none."""
    return [kept for task in pairs.values() if (kept := [pair for pair in task if pair.gradeable])]


def count_pairs(pairs: ByTask) -> PairCounts:
    tasks = gradeable_pairs(pairs)
    cells = Counter((pair.baseline.resolved, pair.candidate.resolved) for task in tasks for pair in task)
    four = [cells[True, True], cells[False, False], cells[True, False], cells[False, True]]
    both, neither, baseline_only, candidate_only = four
    attempted, gradeable = sum(map(len, pairs.values())), cells.total()
    return PairCounts(
        attempted, gradeable, len(tasks), both, neither, baseline_only, candidate_only, gradeable - sum(four)
    )


def unequal_work(arms: dict[str, RunsByTask]) -> str | None:
    """How two arms' tasks or numbers of repeats differ, if they do."""
    (first, ours), (second, theirs) = sorted(arms.items(), key=lambda arm: arm[0])
    causes = [
        f"{arm} ran {len(extra)} task{'s' * (len(extra) > 1)} that {other} did not ({listed(extra)})"
        for arm, other, extra in (
            (first, second, sorted(ours.keys() - theirs.keys())),
            (second, first, sorted(theirs.keys() - ours.keys())),
        )
        if extra
    ]
    if uneven := [
        f"{task}: {first} {len(ours[task])} against {second} {len(theirs[task])}"
        for task in sorted(ours.keys() & theirs.keys())
        if len(ours[task]) != len(theirs[task])
    ]:
        causes.append(f"the arms ran different numbers of repeats ({listed(uneven, 3)})")
    return "; ".join(causes) or None


def differences_between(baseline: FrozenArm, candidate: FrozenArm) -> list[Difference]:
    ours, theirs = (dict(_flatten(arm.model_dump(mode="json"))) for arm in (baseline, candidate))

    def follows_from_policy(key: str) -> bool:
        own_prompt = key.startswith("prompts.") and not (key in ours and key in theirs)
        return baseline.policy != candidate.policy and (own_prompt or key.startswith("source_"))

    return [
        Difference(key.removeprefix("settings."), ours.get(key), theirs.get(key))
        for key in sorted(ours.keys() | theirs.keys(), key=lambda key: (key != "policy", key))
        if ours.get(key) != theirs.get(key) and not follows_from_policy(key)
    ]


def _flatten(table: dict[str, Any], at: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{at}{key}.")
        else:
            yield at + key, value
