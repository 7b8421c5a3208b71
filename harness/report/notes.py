"""The warnings and notes of a report. They are plain text, which a renderer must escape."""

from collections import Counter
from collections.abc import Iterator

from harness.analysis.conditions import Flip
from harness.analysis.report import Report
from harness.report.advice.steps import runs_to_retry
from harness.report.cost_proof import unproven_cost_warnings
from harness.report.doubts import doubt_warnings, forgery_notes, loss_notes
from harness.report.mechanism import team_warnings
from harness.report.numbers import (
    count,
    dollars,
    maybe,
    percent,
    price_in_brackets,
    seconds,
    tally,
    tokens_used,
)
from harness.report.reuse import reuse_notes, reuse_warnings
from harness.report.sentences import setting
from harness.text import clipped, listed, some

SIMULATED = "The model was simulated: these figures say nothing about real agents."

_MOST_LISTED = 5


def warnings(report: Report) -> Iterator[str]:
    """Yields the facts that change how the verdict should be read."""
    conditions = report.conditions
    yield from doubt_warnings(report)
    yield from reuse_warnings(report)
    yield from unproven_cost_warnings(report)
    yield from team_warnings(report.mechanism)
    if report.simulated:
        yield SIMULATED
    for arm, reducers in report.imported.reducers.items() if report.imported else ():
        yield (
            f"Inspect reduced {arm}'s epochs by {listed(reducers)}. This report takes each epoch as a repeat, "
            "so its scores, and which arm leads, may differ from Inspect's."
        )
    if report.interim:
        yield f"Interim: {some(report.pending_runs, 'run')} pending, and {report.pending_grades:,} not yet graded."
    if conditions.halted:
        yield f"The trial halted: {clipped(conditions.halted)}"
    if conditions.unsealed:
        yield "The ledger has no closing seal: its last lines were dropped, or are still to be written."
    if conditions.unsandboxed:
        yield "There was no sandbox: agents could read the hidden tests and the gold patches."
    for role, faults in conditions.faults.items():
        settings = ", ".join(f"{name} = {value:g}" for name, value in faults.model_dump().items() if value)
        yield f"Faults were injected into {role}: {settings}."
    if conditions.often_capped:
        runs = f"{conditions.capped_runs:,} of {some(len(report.runs), 'run')}"
        yield f"{runs} hit a cap of their budget, which can hide a difference in cost."
    for changed in conditions.changed_judges:
        yield (
            f"The judge changed after the freeze: {changed.judge} graded {listed(changed.tasks)} with other code "
            f"(SHA-256 {changed.sha256:.12})."
        )
    for arm, tasks in conditions.one_sided_exclusions.items():
        yield (
            f"{some(len(tasks), 'run')} of {arm} alone were marked as not gradeable. They count as missing grades, "
            f"since leaving them out would favour one arm: {listed(tasks)}."
        )
    for model, names in conditions.served_model_changes.items():
        yield f"The served model changed: {model} was answered by {listed(names)}."
    if conditions.launch_changes:
        changes = (
            f"{name} {' → '.join(map(setting, seen))}" for name, seen in conditions.launch_changes.items()
        )
        yield f"The {conditions.launches} launches differed: {'; '.join(changes)}."
    for comparison in report.comparisons:
        if comparison.left_out:
            pairs = some(comparison.pairs.attempted, "pair")
            yield f"Only the {pairs} that both arms ran are compared: {comparison.left_out}."
        if comparison.verdict_if_restarts_failed not in (None, comparison.verdict):
            yield (
                f"With restarted runs failed and charged, the verdict on {comparison.candidate} would be "
                f"{comparison.verdict_if_restarts_failed}. An arm may have gained by its second draw."
            )


def notes(report: Report) -> Iterator[str]:
    """Yields the lesser facts about tasks, grades and spend that apply to this trial."""
    yield from reuse_notes(report)
    yield from _task_notes(report)
    yield from _grade_notes(report)
    yield from loss_notes(report)
    yield from _reply_notes(report)
    yield from forgery_notes(report)
    yield from _review_notes(report)
    yield from _spend_notes(report)


def _task_notes(report: Report) -> Iterator[str]:
    conditions = report.conditions
    if stop := report.stopped_early:
        tokens = "" if stop.tokens_saved is None else f", about {count(stop.tokens_saved)} tokens"
        usd = f" ({dollars(stop.cost_usd_saved)})" if stop.cost_usd_saved else ""
        places = [f"{arm.arm} after {arm.tasks:,}" for arm in stop.arms if arm.tasks < stop.tasks]
        where = f", after {stop.tasks:,}"
        if places:
            others = [f"the rest after {stop.tasks:,}"] if stop.tasks < stop.planned_tasks else []
            where = f": {', '.join(places + others)}"
        yield (
            f"Stopped early{where} of {some(stop.planned_tasks, 'task')}. "
            f"That saved {some(stop.runs_saved, 'run')}{tokens}{usd}."
        )
        if stop.beyond.runs:
            yield (
                f"{some(stop.beyond.runs, 'run')} on later tasks used {tally(stop.beyond.tokens)} tokens, "
                "which are in the arms' totals but in no comparison."
            )
    reasons = Counter(exclusion.reason for exclusion in report.excluded)
    for reason in list(reasons)[:_MOST_LISTED]:
        tasks = [exclusion.task for exclusion in report.excluded if exclusion.reason == reason]
        yield f"Excluded from quality: {listed(tasks)} ({clipped(reason)})."
    rest = sum(list(reasons.values())[_MOST_LISTED:])
    if rest:
        yield f"Excluded from quality: {some(rest, 'more task')}, listed by --json."
    if tasks := conditions.uncalibrated_tasks:
        yield f"Uncalibrated, so all their tests must pass, though no gold patch shows they can: {listed(tasks)}."
    if conditions.flaky_tests:
        flaky = [f"{task} ({len(tests)})" for task, tests in conditions.flaky_tests.items()]
        yield f"Flaky tests were set aside for all arms: {listed(flaky)}."


def _grade_notes(report: Report) -> Iterator[str]:
    conditions = report.conditions
    for name, arm in report.arms.items():
        if arm.ungraded:
            ungraded = [run for run in report.runs if run.arm == name and run.resolved is None]
            reasons = sorted({run.reason for run in ungraded if run.reason})
            why = f" ({clipped('; '.join(reasons))})" if reasons else ""
            yield f"{name} has no grade for {arm.ungraded:,} of {some(arm.gradeable, 'gradeable run')}{why}."
    if waiting := runs_to_retry(report):
        yield (
            f"`pairtrial run --retry` takes up the {some(waiting, 'run')} that the endpoint failed or "
            "the judge could not grade. It never touches a run that has a grade."
        )
    if conditions.tampering:
        runs = [f"{run.task}/{run.arm}/{run.repeat} ({listed(run.paths, 2)})" for run in conditions.tampering]
        yield f"Tests or their configuration were touched, and restored before grading: {listed(runs)}."
    if conditions.judgings > 1:
        flips = [_flip(flip) for flip in conditions.flips]
        which = f": {listed(flips)}" if flips else ""
        yield f"These grades are from judging {conditions.judgings}, in which {len(flips):,} flipped{which}."


def _reply_notes(report: Report) -> Iterator[str]:
    for name, arm in report.arms.items():
        if replies := arm.replies:
            flaws = {
                "cut at the output cap": replies.cut,
                "empty": replies.empty,
                "unreadable": replies.unreadable,
            }
            if parts := [f"{number:,} {flaw}" for flaw, number in flaws.items() if number]:
                yield f"Flawed replies in {name}, of {replies.total:,} in all: {', '.join(parts)}."


def _review_notes(report: Report) -> Iterator[str]:
    approvals = 0
    parts = []
    for name, arm in report.arms.items():
        if reviews := arm.reviews:
            approvals += reviews.approved
            part = f"{name} {reviews.approved:,} of {sum(reviews.verdicts.values()):,}"
            if reviews.approved_unresolved:
                part += f" ({reviews.approved_unresolved:,} of them unresolved)"
            parts.append(part)
    if parts:
        yield f"Reviews gave {some(approvals, 'approval')}: {', '.join(parts)}."


def _flip(flip: Flip) -> str:
    before = _grade(flip.resolved_before, flip.score_before)
    after = _grade(flip.resolved_after, flip.score_after)
    return f"{flip.task}/{flip.arm}/{flip.repeat} {before} → {after}"


def _grade(resolved: bool | None, score: float | None) -> str:
    if resolved is None:
        return "no grade"
    return "resolved" if resolved else f"unresolved ({maybe(score, percent)})"


def _spend_notes(report: Report) -> Iterator[str]:
    for name, arm in report.arms.items():
        if arm.tokens_bound:
            roles = {role: spend.tokens for role, spend in arm.roles.items() if spend.tokens.missing}
            for role, tokens in list(roles.items())[:_MOST_LISTED] if len(arm.roles) > 1 else ():
                yield f"In {name}, the role {role} used {tokens_used(tokens)}."
        interrupted = arm.interrupted
        if interrupted.attempts:
            usd = price_in_brackets(interrupted.cost_usd)
            attempts = some(interrupted.attempts, "attempt")
            state = "interrupted or still going" if report.interim else "interrupted"
            resumed = f", {interrupted.resumes:,} resumed from the last step" if interrupted.resumes else ""
            what = "The lost calls'" if interrupted.resumes == interrupted.attempts else "Their"
            yield (
                f"{name} had {attempts} {state}{resumed}, and {some(interrupted.restarts, 'restart')}. "
                f"{what} {tally(interrupted.tokens)} tokens{usd} are apart from its total."
            )
        for reason, runs in list(interrupted.restart_reasons.items())[:_MOST_LISTED]:
            yield f"{name} began {some(runs, 'run')} again, because {reason}."
        if arm.held_seconds.known > 0.05 * arm.wall_seconds.known:
            yield (
                f"{name} was held by the harness or the endpoint for {seconds(arm.held_seconds.known)} of its "
                f"{seconds(arm.wall_seconds.known)} of wall time."
            )
    for name in report.arms:
        tasks = [gap.task for gap in report.telemetry_gaps if gap.arm == name]
        if tasks:
            yield f"Telemetry gaps in {name}, on {some(len(tasks), 'task')}: {listed(tasks)}."
    if report.conditions.shared_cache:
        yield (
            "The endpoint cannot keep the arms' prompt caches apart, so one arm may read what another wrote. "
            "That can move cost and time, but not tokens."
        )
