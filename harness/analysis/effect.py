"""Quality: the candidate's gain over the baseline, with missing grades taken at their worst and best."""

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
    """With grades missing, it runs from the worst case's low end to the best case's high end, and has no p."""

    low: float
    high: float
    p: float | None


@dataclass(frozen=True)
class Effect:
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
        def grade(run: RunSummary, if_missing: float) -> float:
            return if_missing if (value := run.quality(metric)) is None else value

        return cls(
            [sorted(grade(pair.baseline, float(not best)) for pair in task) for task in tasks],
            [sorted(grade(pair.candidate, float(best)) for pair in task) for task in tasks],
        )

    @property
    def differences(self) -> list[float]:
        """One for each task, so that repeats never count as extra tasks."""
        return [fmean(candidate) - fmean(baseline) for baseline, candidate in zip(*self, strict=True)]


def measure_effect(
    tasks: list[list[Pair]], metric: Metric, alpha: float, *, sequential: bool, seed: int | None
) -> Effect:
    """`tasks` holds gradeable pairs, in the frozen order if `sequential`. Without a seed there is no p."""
    single = metric == "resolved" and all(len(task) == 1 for task in tasks)
    method: Method = "sequence" if sequential else "sign" if single else "sign_flip"
    if not tasks:
        return Effect(metric, method, None, None, None, Inference(-1.0, 1.0, None), None, None, 0)
    lost = [sum(pair[side].quality(metric) is None for task in tasks for pair in task) for side in (0, 1)]
    missing, worst = sum(lost), FilledGrades.of(tasks, metric, best=False)
    cases = [worst, FilledGrades.of(tasks, metric, best=True)] if missing else [worst]
    differences = [case.differences for case in cases]

    p = p_within = None
    repeated = not sequential and min(map(len, tasks)) >= effects.FEWEST_REPEATS
    if seed is not None and not missing:
        exact = differences[0]
        p = p_values.sign_test(*_discordant(exact)) if single else p_values.sign_flip_test(exact, seed)
        p_within = p_values.within_tasks_test(*worst, seed) if repeated else None
    across = [_across_tasks(case, method, alpha) for case in differences]
    within = [effects.within_tasks_interval(*case, alpha) for case in cases] if repeated else [None]
    return Effect(
        metric=metric,
        method=method,
        baseline=None if lost[0] else fmean(map(fmean, worst.baseline)),
        candidate=None if lost[1] else fmean(map(fmean, worst.candidate)),
        estimate=None if missing else fmean(differences[0]),
        across_tasks=_envelope(across, p),
        within_tasks=None
        if None in within
        else _envelope([interval for interval in within if interval], p_within),
        bound=Interval(fmean(differences[0]), fmean(differences[-1])) if missing else None,
        missing_grades=missing,
    )


def _discordant(differences: list[float]) -> tuple[int, int]:
    return differences.count(-1), differences.count(1)


def _across_tasks(differences: list[float], method: Method, alpha: float) -> Interval:
    if method == "sequence":
        return effects.effect_sequence(differences, alpha)
    if method == "sign":
        return effects.binary_interval(*_discordant(differences), len(differences), alpha)
    return effects.bounded_mean_interval(differences, alpha)


def _envelope(intervals: list[Interval], p: float | None) -> Inference:
    return Inference(
        min(interval.low for interval in intervals), max(interval.high for interval in intervals), p
    )
