"""Pairs two arms' runs on the same work, and finds how the arms' work and settings differ."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.analysis.runs import RunSummary
from harness.config.protocol import FrozenArm
from harness.text import listed


class Pair(NamedTuple):
    """One run of each arm on the same task."""

    baseline: RunSummary
    candidate: RunSummary

    @property
    def gradeable(self) -> bool:
        return self.baseline.gradeable and self.candidate.gradeable


ByTask = dict[str, list[Pair]]
RunsByTask = dict[str, list[RunSummary]]


@dataclass(frozen=True)
class PairCounts:
    """Counts of pairs, by which arm resolved the task.

    `both`, `neither`, `baseline_only`, `candidate_only` and `ungraded` add up to `gradeable`.
    """

    attempted: int
    gradeable: int
    tasks: int
    """The number of tasks that have a gradeable pair."""
    both: int
    neither: int
    baseline_only: int
    candidate_only: int
    ungraded: int
    baseline: "GradeCounts"
    candidate: "GradeCounts"
    """These two count each arm's own grades in the gradeable pairs, even where the other arm has none."""


@dataclass(frozen=True)
class GradeCounts:
    """How many of one arm's runs were resolved, and how many have no grade."""

    resolved: int
    ungraded: int

    @classmethod
    def of(cls, runs: Iterable[RunSummary]) -> "GradeCounts":
        grades = Counter(run.resolved for run in runs)
        return cls(resolved=grades[True], ungraded=grades[None])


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
    """Pair runs by task and repeat number.

    An imported table may number each arm's repeats differently, so its leftover runs are paired in order.
    """
    pairs: ByTask = {}
    for task in baseline:
        baseline_runs = {run.key.repeat: run for run in baseline[task]}
        candidate_runs = {run.key.repeat: run for run in candidate.get(task, [])}
        shared = sorted(baseline_runs.keys() & candidate_runs.keys())
        found = [Pair(baseline_runs.pop(repeat), candidate_runs.pop(repeat)) for repeat in shared]
        if imported:
            found += map(Pair, baseline_runs.values(), candidate_runs.values())
        if found:
            pairs[task] = found
    return pairs


def gradeable_pairs(pairs: ByTask) -> list[list[Pair]]:
    """Return each task's gradeable pairs, leaving out the tasks that have none."""
    tasks = []
    for task in pairs.values():
        gradeable = [pair for pair in task if pair.gradeable]
        if gradeable:
            tasks.append(gradeable)
    return tasks


def count_pairs(pairs: ByTask) -> PairCounts:
    tasks = gradeable_pairs(pairs)
    cells = Counter((pair.baseline.resolved, pair.candidate.resolved) for task in tasks for pair in task)
    return PairCounts(
        attempted=sum(map(len, pairs.values())),
        gradeable=cells.total(),
        tasks=len(tasks),
        both=cells[True, True],
        neither=cells[False, False],
        baseline_only=cells[True, False],
        candidate_only=cells[False, True],
        ungraded=sum(count for grades, count in cells.items() if None in grades),
        baseline=GradeCounts.of(pair.baseline for task in tasks for pair in task),
        candidate=GradeCounts.of(pair.candidate for task in tasks for pair in task),
    )


def unequal_work(arms: dict[str, RunsByTask]) -> str | None:
    """Describe how two arms' tasks or numbers of repeats differ, or return None if they do not."""
    first, second = sorted(arms)
    causes = []
    for arm, other in ((first, second), (second, first)):
        extra = sorted(arms[arm].keys() - arms[other].keys())
        if extra:
            # Unlike `some`, this sentence of the report has no thousands separator.
            noun = "task" if len(extra) == 1 else "tasks"
            causes.append(f"{arm} ran {len(extra)} {noun} that {other} did not ({listed(extra)})")

    uneven = []
    for task in sorted(arms[first].keys() & arms[second].keys()):
        first_repeats = len(arms[first][task])
        second_repeats = len(arms[second][task])
        if first_repeats != second_repeats:
            uneven.append(f"{task}: {first} {first_repeats} against {second} {second_repeats}")
    if uneven:
        causes.append(f"the arms ran different numbers of repeats ({listed(uneven, 3)})")
    return "; ".join(causes) or None


def differences_between(baseline: FrozenArm, candidate: FrozenArm) -> list[Difference]:
    """List the settings that differ, policy first, without those that a different policy implies."""
    implied = {"agents_md", "mcp_tools"}  # These follow from `files` and `mcp`.
    baseline_settings = dict(_flatten(baseline.model_dump(mode="json", exclude=implied)))
    candidate_settings = dict(_flatten(candidate.model_dump(mode="json", exclude=implied)))
    shared = baseline_settings.keys() & candidate_settings.keys()
    keys = baseline_settings.keys() | candidate_settings.keys()

    for key in shared:  # Setting a cap is one difference, although it also makes the cap bind programs.
        if key.endswith(".max_output_tokens") and baseline_settings[key] != candidate_settings[key]:
            keys.discard(key.removesuffix("max_output_tokens") + "cap_programs")

    def follows_from_policy(key: str) -> bool:
        own_prompt = key.startswith("prompts.") and key not in shared
        return baseline.policy != candidate.policy and (own_prompt or key.startswith("source_"))

    return [
        Difference(
            setting=key.removeprefix("settings."),
            baseline=baseline_settings.get(key),
            candidate=candidate_settings.get(key),
        )
        for key in sorted(keys, key=lambda key: (key != "policy", key))
        if baseline_settings.get(key) != candidate_settings.get(key) and not follows_from_policy(key)
    ]


def _flatten(table: dict[str, Any], at: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{at}{key}.")
        elif not (at.startswith("mcp.") and value == []):
            yield at + key, value
