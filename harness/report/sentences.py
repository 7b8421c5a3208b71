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
    one, label = comparison, " (Simulated.)" * report.simulated
    if one.effect is None:
        shared = f" Use --common-tasks for the {some(one.pairs.attempted, 'pair')} that both ran."
        return f"cannot compare: {one.refusal}.{shared if one.pairs.attempted else ''}{label}"
    if one.claim is None:
        return f"exploratory: {_observed(one, one.effect)}{label}"
    if not one.findings:
        return f"inconclusive: the trial is unfinished, and the pairs that finish first are the short ones.{label}"
    return f"{one.verdict}: {_decided(one, one.claim, one.effect)}{label}"


def _observed(one: Comparison, effect: Effect) -> str:
    if not one.pairs.tasks:
        return f"{one.candidate} and {one.baseline} have no gradeable pair."
    relation = f"{one.candidate} did {one.direction} than {one.baseline}"
    if one.direction == "unclear":
        relation = f"it is unclear whether {one.candidate} is better or worse than {one.baseline}"
    scope = some(one.pairs.tasks, "task") + " that both ran" * bool(one.left_out)
    costs = (
        f", for {times(value)} the {COST_NAMES[cost]}"
        for cost in ("cost_usd", "tokens")
        if (value := one.ratios[cost].value) is not None
    )
    return f"{relation} ({gain(effect)} on {scope}{next(costs, '')})."


def _decided(one: Comparison, claim: Claim, effect: Effect) -> str:
    ratio = one.ratios[claim.cost]
    unknown = effect.missing_grades or ("cost" in one.findings and ratio.value is None)
    if one.verdict == "supported":
        return f"{claim_sentence(claim)}{', even in the worst case' if unknown else ''}."
    if one.verdict == "refuted":
        causes = []
        if one.findings["effect"] == "fails":
            causes.append(
                f"stands at {gain(effect)} against {one.baseline}, short of the {_margin(claim)} claimed"
            )
        if one.findings.get("cost") == "fails":
            spent = f"at least {times(ratio.any_case.low)}" if ratio.value is None else times(ratio.value)
            limit = f"over the {claim.max_cost_ratio:g}× claimed"
            causes.append(f"takes {spent} the {COST_NAMES[claim.cost]} of {one.baseline}, {limit}")
        return f"{one.candidate} {', and '.join(causes)}{', even in the best case' if unknown else ''}."
    doubt = f"{some(one.pairs.gradeable, 'pair')} cannot tell whether {claim_sentence(claim)}"
    if one.findings["effect"] == "holds":
        pairs = some(ratio.pairs, "pair")
        doubt = (
            f"{one.candidate} is as good as claimed, but {pairs} cannot tell if that is {_within_cost(claim)}"
        )
    if one.more_pairs:
        return f"{doubt}. About {some(one.more_pairs, 'more pair')} like these would settle it."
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
    found = report.conditions
    if report.simulated:
        yield "The model was simulated: these figures say nothing about real agents."
    if report.interim:
        yield f"Interim: {some(report.pending_runs, 'run')} pending, and {report.pending_grades:,} not yet graded."
    if found.halted:
        yield f"The trial halted: {clipped(found.halted)}"
    if found.unsealed:
        yield "The ledger has no closing seal: its last lines were dropped, or are still to be written."
    if found.unsandboxed:
        yield "There was no sandbox: agents could read the hidden tests and the gold patches."
    for role, faults in found.faults.items():
        settings = ", ".join(f"{name} = {value:g}" for name, value in faults.model_dump().items() if value)
        yield f"Faults were injected into {role}: {settings}."
    if found.often_capped:
        runs = f"{found.capped_runs:,} of {some(len(report.runs), 'run')}"
        yield f"{runs} hit a cap of their budget, which pushes cost ratios towards 1."
    for model, names in found.served_model_changes.items():
        yield f"The served model changed: {model} was answered by {listed(names)}."
    if found.launch_changes:
        changes = (f"{name} {' → '.join(map(setting, seen))}" for name, seen in found.launch_changes.items())
        yield f"The {found.launches} launches differed: {'; '.join(changes)}."
    for one in report.comparisons:
        if one.left_out:
            yield f"Only the {some(one.pairs.attempted, 'pair')} that both arms ran are compared: {one.left_out}."
        if one.verdict_if_restarts_failed not in (None, one.verdict):
            yield (
                f"With restarted runs failed and charged, the verdict on {one.candidate} would be "
                f"{one.verdict_if_restarts_failed}."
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
    yield from _on_tasks(report)
    yield from _on_grades(report)
    yield from _on_spend(report)


def _on_tasks(report: Report) -> Iterator[str]:
    found = report.conditions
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
    if tasks := found.uncalibrated_tasks:
        yield f"Uncalibrated, so all their tests must pass, though no gold patch shows they can: {listed(tasks)}."
    if found.flaky_tests:
        flaky = [f"{task} ({len(tests)})" for task, tests in found.flaky_tests.items()]
        yield f"Flaky tests were set aside for all arms: {listed(flaky)}."


def _on_grades(report: Report) -> Iterator[str]:
    found = report.conditions
    for name, arm in report.arms.items():
        if arm.ungraded:
            reasons = sorted(
                {r.reason for r in report.runs if r.arm == name and r.resolved is None and r.reason}
            )
            why = f" ({clipped('; '.join(reasons))})" if reasons else ""
            yield f"{name} has no grade for {arm.ungraded:,} of {some(arm.gradeable, 'gradeable run')}{why}."
    if found.tampering:
        runs = [f"{one.task}/{one.arm}/{one.repeat} ({listed(one.paths, 2)})" for one in found.tampering]
        yield f"Tests or their configuration were touched, and restored before grading: {listed(runs)}."
    if found.judgings > 1:
        flips = [
            f"{one.task}/{one.arm}/{one.repeat} {_grade(one.resolved_before, one.score_before)} → "
            f"{_grade(one.resolved_after, one.score_after)}"
            for one in found.flips
        ]
        which = f": {listed(flips)}" if flips else ""
        yield f"These grades are from judging {found.judgings}, in which {len(flips):,} flipped{which}."
    if reviews := {name: arm.reviews for name, arm in report.arms.items() if arm.reviews}:
        parts = [
            f"{name} {one.approved:,} of {sum(one.verdicts.values()):,}"
            + (f" ({one.approved_unresolved:,} of them unresolved)" if one.approved_unresolved else "")
            for name, one in reviews.items()
        ]
        yield f"Reviews gave {some(sum(one.approved for one in reviews.values()), 'approval')}: {', '.join(parts)}."


def _grade(resolved: bool | None, score: float | None) -> str:
    return (
        "resolved"
        if resolved
        else "no grade"
        if resolved is None
        else f"unresolved ({maybe(score, percent)})"
    )


def _on_spend(report: Report) -> Iterator[str]:
    for name, arm in report.arms.items():
        if bound := arm.tokens_bound:
            yield (
                f"{name} has {some(arm.tokens.missing, 'call')} of unknown usage. "
                f"The bound on its tokens is {span(bound.low, bound.high, count)}."
            )
        if (cut := arm.interrupted).attempts:
            usd = f" ({tally(cut.cost_usd, dollars)})" if recorded(cut.cost_usd) else ""
            state = "interrupted or still going" if report.interim else "interrupted"
            yield (
                f"{name} had {some(cut.attempts, 'attempt')} {state}, and {some(cut.restarts, 'restart')}. "
                f"Their {tally(cut.tokens)} tokens{usd} are apart from its total."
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
