"""The sentences that every rendering shares: the verdict, the claim, the warnings and the notes.

All are plain text, and may hold names from tasks, models and tables. A renderer escapes them.
"""

from collections import Counter
from collections.abc import Iterator

from harness.analysis.comparison import Comparison
from harness.analysis.effect import Effect
from harness.analysis.report import Report
from harness.analysis.verdict import in_scope
from harness.config.tables import Claim
from harness.report.numbers import (
    COST_NAMES,
    count,
    dollars,
    maybe,
    percent,
    points,
    recorded,
    seconds,
    span,
    tally,
    times,
)
from harness.text import clipped, listed, some

_MOST_LISTED = 5


def headline(report: Report, comparison: Comparison) -> str:
    """The verdict in a sentence. It starts with the verdict's own word."""
    label = " (Simulated.)" * report.simulated
    if comparison.effect is None:
        shared = f" Use --common-tasks for the {some(comparison.pairs.attempted, 'pair')} that both ran."
        return f"cannot compare: {comparison.refusal}.{shared if comparison.pairs.attempted else ''}{label}"
    if comparison.claim is None:
        return f"exploratory: {_exploratory_result(comparison, comparison.effect)}{label}"
    if not comparison.findings:
        return f"inconclusive: the trial is unfinished, and the pairs that finish first are the short ones.{label}"
    return f"{comparison.verdict}: {_claim_result(comparison, comparison.claim, comparison.effect)}{label}"


def _exploratory_result(comparison: Comparison, effect: Effect) -> str:
    if not comparison.pairs.tasks:
        return f"{comparison.candidate} and {comparison.baseline} have no gradeable pair."
    relation = f"{comparison.candidate} did {comparison.direction} than {comparison.baseline}"
    if comparison.direction == "unclear":
        relation = (
            f"it is unclear whether {comparison.candidate} is better or worse than {comparison.baseline}"
        )
    scope = some(comparison.pairs.tasks, "task") + " that both ran" * bool(comparison.left_out)
    costs = (
        f", for {times(value)} the {COST_NAMES[cost]}"
        for cost in ("cost_usd", "tokens")
        if (value := comparison.ratios[cost].value) is not None
    )
    return f"{relation} ({gain(effect)} on {scope}{next(costs, '')})."


def _claim_result(comparison: Comparison, claim: Claim, effect: Effect) -> str:
    ratio = comparison.ratios[claim.cost]
    unknown = effect.missing_grades or ("cost" in comparison.findings and ratio.value is None)
    if comparison.verdict == "supported":
        return f"{claim_sentence(claim)}{', even in the worst case' if unknown else ''}."
    if comparison.verdict == "refuted":
        causes = []
        if comparison.findings["effect"] == "fails":
            causes.append(
                f"stands at {gain(effect)} against {comparison.baseline}, short of the {_margin(claim)} claimed"
            )
        if comparison.findings.get("cost") == "fails":
            spent = f"at least {times(ratio.any_case.low)}" if ratio.value is None else times(ratio.value)
            limit = f"over the {claim.max_cost_ratio:g}× claimed"
            causes.append(f"takes {spent} the {COST_NAMES[claim.cost]} of {comparison.baseline}, {limit}")
        return (
            f"{comparison.candidate} {', and '.join(causes)}{', even in the best case' if unknown else ''}."
        )
    doubt = f"{some(comparison.pairs.gradeable, 'pair')} cannot tell whether {claim_sentence(claim)}"
    if comparison.findings["effect"] == "holds":
        pairs = some(ratio.pairs, "pair")
        doubt = f"{comparison.candidate} is as good as claimed, but {pairs} cannot tell if that is {_within_cost(claim)}"
    if comparison.more_pairs:
        return f"{doubt}. About {some(comparison.more_pairs, 'more pair')} like these would settle it."
    if unknown:
        return f"{doubt}. Some grades or costs are unknown, and the verdict must hold whatever they were."
    if in_scope(effect, claim) is None:
        return f"{doubt}. A claim within tasks needs three repeats of each."
    return f"{doubt}. They do not show how many more would settle it."


def _margin(claim: Claim) -> str:
    return points(claim.min_effect).removesuffix(".0")


def gain(effect: Effect) -> str:
    if effect.bound:
        return f"between {points(effect.bound.low)} and {points(effect.bound.high)} points"
    return "unknown" if effect.estimate is None else f"{points(effect.estimate)} points"


def claim_sentence(claim: Claim) -> str:
    """The claim as frozen."""
    margin = f"{abs(claim.min_effect) * 100:.4g} points"
    if claim.min_effect > 0:
        quality = f"beats {claim.baseline} by at least {margin}"
    elif claim.min_effect < 0:
        quality = f"is at most {margin} worse than {claim.baseline}"
    else:
        quality = f"is no worse than {claim.baseline}"
    score = " in score" if claim.metric == "score" else ""
    scope = " on these tasks" if claim.scope == "within_tasks" else ""
    cost = f", {_within_cost(claim)}" if claim.max_cost_ratio is not None else ""
    return f"{claim.candidate} {quality}{score}{scope}{cost}"


def _within_cost(claim: Claim) -> str:
    return f"for at most {claim.max_cost_ratio:g}× the {COST_NAMES[claim.cost]}"


def warnings(report: Report) -> Iterator[str]:
    """What changes how the verdict should be read."""
    conditions = report.conditions
    if report.simulated:
        yield "The model was simulated: these figures say nothing about real agents."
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
        yield f"{runs} hit a cap of their budget, which pushes cost ratios towards 1."
    for model, names in conditions.served_model_changes.items():
        yield f"The served model changed: {model} was answered by {listed(names)}."
    if conditions.launch_changes:
        changes = (
            f"{name} {' → '.join(map(setting, seen))}" for name, seen in conditions.launch_changes.items()
        )
        yield f"The {conditions.launches} launches differed: {'; '.join(changes)}."
    for comparison in report.comparisons:
        if comparison.left_out:
            yield f"Only the {some(comparison.pairs.attempted, 'pair')} that both arms ran are compared: {comparison.left_out}."
        if comparison.verdict_if_restarts_failed not in (None, comparison.verdict):
            yield (
                f"With restarted runs failed and charged, the verdict on {comparison.candidate} would be "
                f"{comparison.verdict_if_restarts_failed}."
            )


def setting(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(setting, value))}]"
    return (
        "unset"
        if value is None
        else str(value).lower()
        if isinstance(value, bool)
        else clipped(str(value), 60)
    )


def notes(report: Report) -> Iterator[str]:
    """What a careful reader will want to know, where it applies."""
    yield from _task_notes(report)
    yield from _grade_notes(report)
    yield from _spend_notes(report)


def _task_notes(report: Report) -> Iterator[str]:
    conditions = report.conditions
    if stop := report.stopped_early:
        tokens = "" if stop.tokens_saved is None else f", about {count(stop.tokens_saved)} tokens"
        usd = f" ({dollars(stop.cost_usd_saved)})" if stop.cost_usd_saved else ""
        yield (
            f"Stopped early, after {stop.tasks:,} of {some(stop.planned_tasks, 'task')}. "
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
    if rest := sum(list(reasons.values())[_MOST_LISTED:]):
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
            reasons = sorted(
                {r.reason for r in report.runs if r.arm == name and r.resolved is None and r.reason}
            )
            why = f" ({clipped('; '.join(reasons))})" if reasons else ""
            yield f"{name} has no grade for {arm.ungraded:,} of {some(arm.gradeable, 'gradeable run')}{why}."
    if conditions.tampering:
        runs = [f"{run.task}/{run.arm}/{run.repeat} ({listed(run.paths, 2)})" for run in conditions.tampering]
        yield f"Tests or their configuration were touched, and restored before grading: {listed(runs)}."
    if conditions.judgings > 1:
        flips = [
            f"{flip.task}/{flip.arm}/{flip.repeat} {_grade(flip.resolved_before, flip.score_before)} → "
            f"{_grade(flip.resolved_after, flip.score_after)}"
            for flip in conditions.flips
        ]
        which = f": {listed(flips)}" if flips else ""
        yield f"These grades are from judging {conditions.judgings}, in which {len(flips):,} flipped{which}."
    if reviews := {name: arm.reviews for name, arm in report.arms.items() if arm.reviews}:
        parts = [
            f"{name} {counts.approved:,} of {sum(counts.verdicts.values()):,}"
            + (f" ({counts.approved_unresolved:,} of them unresolved)" if counts.approved_unresolved else "")
            for name, counts in reviews.items()
        ]
        yield f"Reviews gave {some(sum(counts.approved for counts in reviews.values()), 'approval')}: {', '.join(parts)}."


def _grade(resolved: bool | None, score: float | None) -> str:
    return (
        "resolved"
        if resolved
        else "no grade"
        if resolved is None
        else f"unresolved ({maybe(score, percent)})"
    )


def _spend_notes(report: Report) -> Iterator[str]:
    for name, arm in report.arms.items():
        if bound := arm.tokens_bound:
            yield (
                f"{name} has {some(arm.tokens.missing, 'call')} of unknown usage. "
                f"The bound on its tokens is {span(bound.low, bound.high, count)}."
            )
        if (interrupted := arm.interrupted).attempts:
            usd = f" ({tally(interrupted.cost_usd, dollars)})" if recorded(interrupted.cost_usd) else ""
            state = "interrupted or still going" if report.interim else "interrupted"
            yield (
                f"{name} had {some(interrupted.attempts, 'attempt')} {state}, and {some(interrupted.restarts, 'restart')}. "
                f"Their {tally(interrupted.tokens)} tokens{usd} are apart from its total."
            )
        if arm.held_seconds.known > 0.05 * arm.wall_seconds.known:
            yield (
                f"{name} was held by the harness or the endpoint for {seconds(arm.held_seconds.known)} of its "
                f"{seconds(arm.wall_seconds.known)} of wall time."
            )
    for name in report.arms:
        if tasks := [gap.task for gap in report.telemetry_gaps if gap.arm == name]:
            yield f"Telemetry gaps in {name}, on {some(len(tasks), 'task')}: {listed(tasks)}."
    if report.conditions.shared_cache:
        yield (
            "The endpoint cannot keep the arms' prompt caches apart, so one arm may read what another wrote. "
            "That can move cost and time, but not tokens."
        )
