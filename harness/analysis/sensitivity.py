"""Works a result out again as if runs in doubt had gone the other way, to see what the result hangs on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from harness.analysis.cost.cut_short import as_if_finished
from harness.analysis.loss import OBSTACLES
from harness.analysis.pairs import ByTask, Pair
from harness.analysis.runs import RunSummary
from harness.ledger.tally import Tally
from harness.ledger.trial_events import RunKey

FLAGGED = "flagged"
"""The cause that stands for passes that may be forged."""


@dataclass(frozen=True)
class HangsOn:
    """Runs of one arm that decide a result, although they may not show what the arm can do."""

    arm: str
    cause: str
    runs: int
    setting: str | None
    """The setting that stopped them, if there is one."""
    otherwise: str
    """The result if all of the arm's runs lost to a limit, crash or stall were resolved. For "flagged", it is the
    result if its flagged passes had failed."""


def hangs_on(
    pairs: ByTask, arms: tuple[str, str], result: str, result_of: Callable[[ByTask], str]
) -> list[HangsOn]:
    """Return what `result` hangs on. `result_of` gives the result for any pairs. Costs stay as they were."""
    found = []
    for arm in arms:
        runs = [run for run in _runs_in(pairs) if run.key.arm == arm]
        stopped = {run.key: run.obstacle.cause for run in runs if run.obstacle and run.resolved is False}
        flagged = {run.key: FLAGGED for run in runs if run.flags}
        for causes, resolved in ((stopped, True), (flagged, False)):
            if not causes:
                continue
            changed = {
                run.key: replace(run, resolved=resolved, score=float(resolved))
                for run in runs
                if run.key in causes
            }
            otherwise = result_of(_with_runs(pairs, changed))
            if otherwise == result:
                continue
            for cause, count in Counter(sorted(causes.values())).most_common():
                setting = OBSTACLES[cause].setting if cause in OBSTACLES else None
                found.append(HangsOn(arm=arm, cause=cause, runs=count, setting=setting, otherwise=otherwise))
    return found


def with_trimmed_passes_failed(pairs: ByTask) -> Iterator[ByTask]:
    """Yield the pairs with one arm's passes failed if they needed some of the patch's files to be set aside.

    Those files seemed to be litter, but a project may load files in a way that the judge does not know.
    """
    trimmed = [run for run in _runs_in(pairs) if run.resolved and run.grade and run.grade.set_aside]
    for arm in sorted({run.key.arm for run in trimmed}):
        failed = {run.key: replace(run, resolved=False, score=0.0) for run in trimmed if run.key.arm == arm}
        yield _with_runs(pairs, failed)


def with_restarts_failed(pairs: ByTask, attempts: list[RunSummary]) -> Iterator[ByTask]:
    """Yield the pairs with restarted runs failed and charged for all their attempts: both arms', then each arm's.

    Both runs of a pair are usually cut off together, but only one of them may have gained by its second draw.
    """
    cut_off: defaultdict[RunKey, list[RunSummary]] = defaultdict(list)
    for attempt in attempts:
        if not attempt.finished:
            cut_off[attempt.key].append(attempt)
    restarted = [run for task in pairs.values() for pair in task for run in pair if run.key in cut_off]
    failed = {run.key: _failed_and_charged(run, cut_off[run.key]) for run in restarted}
    if not failed:
        return
    yield _with_runs(pairs, failed)
    arms = sorted({key.arm for key in failed})
    if len(arms) > 1:
        for arm in arms:
            yield _with_runs(pairs, {key: run for key, run in failed.items() if key.arm == arm})


def with_unknowns_at_worst(pairs: ByTask) -> ByTask | None:
    """Return the pairs with missing grades and unknown spend taken against the candidate, or None if none is."""

    def at_worst(run: RunSummary, is_candidate: bool) -> RunSummary:
        def spend(tally: Tally) -> Tally:
            amount = tally.high if is_candidate else tally.known
            return tally if amount is None else Tally(amount)

        return replace(
            run,
            resolved=not is_candidate if run.resolved is None else run.resolved,
            score=float(not is_candidate) if run.score is None else run.score,
            tokens=spend(run.tokens),
            wall_seconds=spend(run.wall_seconds),
            cost_usd=spend(run.cost_usd),
        )

    changed = {
        run.key: at_worst(run, run is pair.candidate)
        for task in as_if_finished(list(pairs.values()))
        for pair in task
        for run in pair
        if _has_unknowns(run)
    }
    return _with_runs(pairs, changed) if changed else None


def _has_unknowns(run: RunSummary) -> bool:
    """Say whether a run lacks a grade or some spend. The dollars of a model with no price do not count."""
    lacks_dollars = run.cost_usd.missing and run.cost_usd.high
    lacks_grade = run.gradeable and None in (run.resolved, run.score)
    return bool(run.tokens.missing or lacks_dollars or lacks_grade)


def _failed_and_charged(run: RunSummary, earlier: list[RunSummary]) -> RunSummary:
    attempts = [run, *earlier]
    return replace(
        run,
        resolved=False,
        score=0.0,
        tokens=Tally.sum(attempt.tokens for attempt in attempts),
        wall_seconds=Tally.sum(attempt.wall_seconds for attempt in attempts),
        cost_usd=Tally.sum(attempt.cost_usd for attempt in attempts),
    )


def _runs_in(pairs: ByTask) -> list[RunSummary]:
    """Return the runs that bear on the effect."""
    return [run for task in pairs.values() for pair in task if pair.gradeable for run in pair]


def _with_runs(pairs: ByTask, changed: dict[RunKey, RunSummary]) -> ByTask:
    def swapped(pair: Pair) -> Pair:
        return Pair(*(changed.get(run.key, run) for run in pair))

    return {task: [swapped(pair) for pair in found] for task, found in pairs.items()}
