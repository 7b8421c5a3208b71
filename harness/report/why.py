"""The report of `why`: a sentence for each change, where its branches part, and what it cost."""

from collections import Counter
from collections.abc import Iterator

from harness.analysis.experiments import (
    LEAST_WORTHWHILE,
    MENDED_FILE,
    Experiment,
    most_promising,
    pairs_to_confirm,
)
from harness.analysis.report import Report
from harness.analysis.verdict import Verdict
from harness.ledger.tally import Tally
from harness.report.advice import commands
from harness.report.advice.steps import NEXT
from harness.report.document import Advice, Decision, Facts, Headline, Section, Table
from harness.report.numbers import dollars, p_value, percent, points, price_in_brackets, span, tally
from harness.text import clipped, listed, some

_LOOKS_LIKE: dict[str, Verdict] = {
    "confirmed": "supported",
    "ruled_out": "refuted",
    "unclear": "inconclusive",
}
_LONGEST_CHANGE = 70
_LONGEST_IN_A_TABLE = 40

SHARED_CONTROL = (
    "Changes that part at the same places share a control, whose spend is counted with the first."
)
FIXED_SAMPLING = (
    "A model has a seed or a temperature of 0, so a control may only repeat its loss, while any change of wording "
    "is a second draw. Try a change that should not help too, and see that it fails."
)


def why_headlines(report: Report) -> list[Headline]:
    label = " (Simulated.)" if report.simulated else ""
    return [
        Headline(_LOOKS_LIKE[each.verdict], _sentence(report, each) + label) for each in report.experiments
    ]


def _sentence(report: Report, experiment: Experiment) -> str:
    change = clipped(experiment.change, _LONGEST_CHANGE)
    losses = f"the {some(experiment.pairs, 'pair')} that {experiment.arm} lost"
    if not experiment.branches:
        return f"Ruled out: {change} alters nothing in {losses}."
    counts = (
        f"Of {losses}, it resolved {experiment.resolved_with:,} with the change and "
        f"{experiment.resolved_without:,} on a second try without it."
    )
    if experiment.verdict == "confirmed":
        return f"Confirmed: {change} mends these losses. {counts}"
    if experiment.verdict == "ruled_out":
        return f"Ruled out: {change} mends under {LEAST_WORTHWHILE:.0%} of these losses. {counts}"
    finding = "may or may not mend these losses"
    is_graded = all(None not in (each.resolved_with, each.resolved_without) for each in experiment.branches)
    if is_graded and experiment.resolved_with <= experiment.resolved_without:
        finding = "did not help, but these pairs are too few to rule it out"
    return f"Unclear{' so far' if report.interim else ''}: {change} {finding}. {counts}"


def why_decision(report: Report) -> Decision:
    experiments = report.experiments
    rows = [
        [
            clipped(each.change, _LONGEST_IN_A_TABLE),
            f"{each.resolved_with:,} of {each.pairs:,}",
            f"{each.resolved_without:,}",
            tally(each.new_tokens),
            tally(each.inherited_tokens),
        ]
        for each in experiments
    ]
    table = Table(["change", "resolved with", "without", "new tokens", "inherited"], rows)
    remarks = []
    dollars_spent = Tally.sum(each.new_cost_usd for each in experiments)
    if dollars_spent.known:
        remarks.append(f"The new calls cost {tally(dollars_spent, dollars)}.")
    if len({each.control_arm for each in experiments}) < len(experiments):
        remarks.append(SHARED_CONTROL)
    advice = [Advice("What to do", _action(report)), Advice("How sure", " ".join(_cautions(report)))]
    return Decision(table, remarks, None, [*advice, _next_step(report)])


def _action(report: Report) -> str:
    best = most_promising(report.experiments)
    if report.interim:
        return "Decide nothing yet: the experiments are unfinished."
    if best and best.verdict == "confirmed":
        return f"Test {best.arm} in full with {clipped(best.change, _LONGEST_CHANGE)} before you adopt it."
    if all(each.verdict == "ruled_out" for each in report.experiments):
        return "Look for another cause: nothing that was tried mends many of these losses."
    return "Adopt nothing on this evidence: no change is shown to mend these losses."


def _cautions(report: Report) -> Iterator[str]:
    experiments = report.experiments
    if any(each.verdict == "confirmed" for each in experiments):
        yield "That a change mends losses need not make it their cause: a stronger model may mend any."
    elif any(each.verdict == "unclear" for each in experiments):
        yield (
            f"With {some(len(experiments), 'change')} tried, confirming one takes at least "
            f"{pairs_to_confirm(len(experiments))} pairs that only it resolves."
        )
    if any(each.fixed_sampling and each.verdict != "ruled_out" for each in experiments):
        yield FIXED_SAMPLING
    if lopsided := sum(pair.lopsided for each in experiments for pair in each.branches):
        yield (
            f"In {some(lopsided, 'pair')}, one branch could not go on from its record and began again. "
            "That is no fair test, so its result counts as missing."
        )
    if flagged := [f"{run.task}/{run.arm}/{run.repeat}" for run in report.runs if run.flags]:
        yield f"{some(len(flagged), 'resolved run')} may be forged, so read the patches: {listed(flagged)}."
    yield "These runs were chosen for having lost, so they say nothing of the arm's overall quality."


def _next_step(report: Report) -> Advice:
    if report.interim:
        return Advice(NEXT, "Run the same `pairtrial why` command again to go on.")
    if ungraded := sum(run.resolved is None for run in report.runs):
        return Advice(
            NEXT, f"Run the same `pairtrial why` command again: {some(ungraded, 'run')} had no grade."
        )
    if most_promising(report.experiments):
        mended = commands.in_folder(report.location, MENDED_FILE)
        return Advice(NEXT, f"Add new tasks to {mended}, and run it with --reuse of the first trial.")
    return Advice(NEXT, "Name another change with --try, or extend the trial for more lost pairs.")


def why_sections(report: Report) -> Iterator[Section]:
    for experiment in report.experiments:
        if experiment.branches:
            yield Section(experiment.change, [Facts(list(_facts(report, experiment)))])


def _facts(report: Report, experiment: Experiment) -> Iterator[tuple[str, str]]:
    interval = span(experiment.interval.low, experiment.interval.high, points)
    ending = "it was given up as hopeless" if experiment.stopped_early else p_value(experiment.p)
    yield "mends", f"{interval} points of the losses, beyond what a second try does ({ending})"
    places = Counter(each.parts_at for each in experiment.branches).most_common()
    yield "parts at", listed([f"{place} ({some(runs, 'run')})" for place, runs in places], 3)
    if unaltered := experiment.pairs - len(experiment.branches):
        yield "", f"nowhere in {some(unaltered, 'run')}, which cost nothing"
    mended = [each.task for each in experiment.branches if each.gain(at_best=False) > 0]
    if mended:
        yield "mended", listed(mended)
    yield "arms", f"{experiment.changed_arm} with the change, and {experiment.control_arm} without"
    first = next(each for each in report.experiments if each.control_arm == experiment.control_arm)
    if first is not experiment:
        yield "", f"that control's spend is counted with {clipped(first.change, _LONGEST_CHANGE)}"
    yield "new spend", _spend(experiment.new_tokens, experiment.new_cost_usd)
    inherited = _spend(experiment.inherited_tokens, experiment.inherited_cost_usd)
    new, whole = experiment.new_tokens.total, (experiment.new_tokens + experiment.inherited_tokens).total
    if new is not None and whole and new < whole:
        inherited += f", so it took {percent(new / whole)} of the tokens of running these pairs again whole"
    yield "inherited", inherited


def _spend(tokens: Tally, usd: Tally) -> str:
    return f"{tally(tokens)} tokens" + (price_in_brackets(usd) if usd.known else "")
