"""Measures the candidate's gain in quality. Missing grades are taken at their worst and at their best."""

from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from harness.analysis.pairs import Pair
from harness.analysis.runs import Metric, RunSummary
from harness.stats import effects, p_values
from harness.stats.interval import Interval

Method = Literal["sign", "sign_flip", "sequence"]


@dataclass(frozen=True)
class Inference:
    """An interval for the effect, and a p-value against no effect.

    If grades are missing, the interval covers both the worst and the best case, and there is no p-value.
    """

    low: float
    high: float
    p: float | None


@dataclass(frozen=True)
class Effect:
    """The candidate's mean grade minus the baseline's, with its uncertainty."""

    metric: Metric
    method: Method
    baseline: float | None
    """The arm's mean over tasks."""
    candidate: float | None
    estimate: float | None
    across_tasks: Inference
    within_tasks: Inference | None
    bound: Interval | None
    missing_grades: int


class FilledGrades(NamedTuple):
    """Each arm's grades by task, with every missing one filled in."""

    baseline: list[list[float]]
    candidate: list[list[float]]

    @classmethod
    def of(cls, tasks: list[list[Pair]], metric: Metric, *, best: bool) -> "FilledGrades":
        """Fill in missing grades in the candidate's favour if `best`, and otherwise against it."""

        def grade(run: RunSummary, if_missing: float) -> float:
            return if_missing if (value := run.quality(metric)) is None else value

        baseline = []
        candidate = []
        for task in tasks:
            baseline.append(sorted(grade(pair.baseline, 0.0 if best else 1.0) for pair in task))
            candidate.append(sorted(grade(pair.candidate, 1.0 if best else 0.0) for pair in task))
        return cls(baseline, candidate)

    @property
    def differences(self) -> list[float]:
        """The difference in mean grade for each task, so that repeats never count as extra tasks."""
        return [fmean(candidate) - fmean(baseline) for baseline, candidate in zip(*self, strict=True)]


def measure_effect(
    tasks: list[list[Pair]], metric: Metric, alpha: float, *, sequential: bool, seed: int | None
) -> Effect:
    """Measure the effect from each task's gradeable pairs.

    If `sequential`, the tasks must be in their frozen order. If `seed` is None, p-values are skipped.
    """
    binary = metric == "resolved" and all(len(task) == 1 for task in tasks)
    method: Method = "sign" if binary else "sign_flip"
    if sequential:
        method = "sequence"
    if not tasks:
        return Effect(
            metric=metric,
            method=method,
            baseline=None,
            candidate=None,
            estimate=None,
            across_tasks=Inference(low=-1.0, high=1.0, p=None),
            within_tasks=None,
            bound=None,
            missing_grades=0,
        )

    pairs = [pair for task in tasks for pair in task]
    baseline_missing = sum(pair.baseline.quality(metric) is None for pair in pairs)
    candidate_missing = sum(pair.candidate.quality(metric) is None for pair in pairs)
    missing = baseline_missing + candidate_missing
    worst = FilledGrades.of(tasks, metric, best=False)
    cases = [worst, FilledGrades.of(tasks, metric, best=True)] if missing else [worst]
    differences = [case.differences for case in cases]

    p_across = None
    p_within = None
    repeated = not sequential and min(map(len, tasks)) >= effects.FEWEST_REPEATS
    if seed is not None and not missing:
        if binary:
            p_across = p_values.sign_test(*_discordant(differences[0]))
        else:
            p_across = p_values.sign_flip_test(differences[0], seed)
        if repeated:
            p_within = p_values.within_tasks_test(worst.baseline, worst.candidate, seed)

    across = [_across_tasks(case, method, alpha) for case in differences]
    within_tasks = None
    if repeated:
        within = [effects.within_tasks_interval(case.baseline, case.candidate, alpha) for case in cases]
        if None not in within:
            within_tasks = _envelope([interval for interval in within if interval], p_within)
    return Effect(
        metric=metric,
        method=method,
        baseline=None if baseline_missing else fmean(map(fmean, worst.baseline)),
        candidate=None if candidate_missing else fmean(map(fmean, worst.candidate)),
        estimate=None if missing else fmean(differences[0]),
        across_tasks=_envelope(across, p_across),
        within_tasks=within_tasks,
        bound=Interval(fmean(differences[0]), fmean(differences[-1])) if missing else None,
        missing_grades=missing,
    )


def _discordant(differences: list[float]) -> tuple[int, int]:
    """Count the tasks that only the baseline solved, and those that only the candidate solved."""
    return differences.count(-1), differences.count(1)


def _across_tasks(differences: list[float], method: Method, alpha: float) -> Interval:
    if method == "sequence":
        return effects.effect_sequence(differences, alpha)
    if method == "sign":
        return effects.binary_interval(*_discordant(differences), len(differences), alpha)
    return effects.bounded_mean_interval(differences, alpha)


def _envelope(intervals: list[Interval], p: float | None) -> Inference:
    low = min(interval.low for interval in intervals)
    high = max(interval.high for interval in intervals)
    return Inference(low=low, high=high, p=p)
