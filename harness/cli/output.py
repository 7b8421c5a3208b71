"""What the commands print."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import harness
from harness.errors import BadInput, CheckFailed

if TYPE_CHECKING:
    from harness.suite.check import TaskSummary
if TYPE_CHECKING:
    from harness.preflight.plan import Plan, Scenario


def show(report: "harness.Report", as_json: bool = False, *, as_markdown: bool = False) -> None:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = harness.render_report(
        report, "json" if as_json else "markdown" if as_markdown else "text", colour=colour
    )
    encoding = sys.stdout.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        text = text.translate(str.maketrans("×−→·…", "x->-~")).encode(encoding, "replace").decode(encoding)
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or it would fail again at exit
        if not isinstance(error, BrokenPipeError):  # `| head` must not read as a failed check
            raise BadInput(f"The report cannot be printed: {error.strerror}. Send it elsewhere.") from None


def require(report: "harness.Report", verdict: str | None) -> None:
    """Fail unless the report has a claim, and each of its claims has this verdict. None asks nothing."""
    if verdict is None:
        return
    from harness.report.sentences import headline
    from harness.text import printable

    claims = [comparison for comparison in report.comparisons if comparison.claim]
    if not report.comparisons:
        raise CheckFailed(f"--require {verdict}: the trial has only one arm, so it has no verdict.")
    for comparison in claims or report.comparisons:
        if comparison.verdict != verdict:
            raise CheckFailed(f"--require {verdict} is not met. {printable(headline(report, comparison))}")


def plan_lines(plan: "Plan") -> Iterator[str]:
    claim = f"a claim of at least {_points(plan.min_effect)}"
    if plan.expected_effect is None:
        yield f"The pairs that decide {claim} depend on the true effect:"
    elif plan.pairs_to_decide is None:
        yield f"No practical number of pairs decides {claim} if the true effect is at it, or very near."
    else:
        truth = _points(plan.expected_effect)
        yield f"{plan.pairs_to_decide:,} pairs decide {claim}, if the true effect is {truth}."
    yield ""
    header = ["true effect", "verdict", "pairs", "tokens", "dollars", "hours"][: 6 if plan.pilot else 3]
    rows = [header, *(_cells(scenario)[: len(header)] for scenario in plan.scenarios)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  " + "   ".join(map(str.rjust, row, widths)) for row in rows)
    yield ""
    yield (
        f"Each size gives its verdict {plan.power * 100:g}% of the time, at discordance {plan.discordance:.3g} "
        f"and alpha {plan.alpha:.3g}."
    )
    yield "A pair is one task, run once by each arm and graded yes or no. A limit on cost may need more."
    if plan.pairs_to_detect is not None:
        yield (
            f"{plan.pairs_to_detect:,} pairs detect a true {_points(plan.min_effect)} against zero, "
            "which does not decide the claim."
        )
    yield from _pilot_lines(plan)


def _cells(scenario: "Scenario") -> list[str]:
    start = [_points(scenario.expected_effect), scenario.verdict]
    if scenario.pairs_to_decide is None:
        return [*start, "too many", "-", "-", "-"]
    costs = ((scenario.tokens, "{:,}"), (scenario.cost_usd, "${:,.2f}"), (scenario.hours, "{:,.2f}"))
    return [
        *start,
        f"{scenario.pairs_to_decide:,}",
        *("unknown" if x is None else form.format(x) for x, form in costs),
    ]


def _pilot_lines(plan: "Plan") -> Iterator[str]:
    if (pilot := plan.pilot) is None:
        return
    yield ""
    label = "SIMULATED pilot" if pilot.simulated else "Pilot"
    yield (
        f"{label}: {pilot.candidate} and {pilot.baseline} differ on {pilot.discordant_pairs:,} of "
        f"{pilot.graded_pairs:,} graded pairs."
    )
    if interval := pilot.discordance_interval:
        yield f"The true discordance may be {interval.low:.2f} to {interval.high:.2f}; a higher one needs more pairs."
    yield (
        f"Costs are for both arms, at the mean of {pilot.attempted_pairs:,} attempted pairs. Hours are for "
        f"{plan.concurrency} at once, without judging."
    )
    if pilot.interim:
        yield "The pilot is unfinished, and the first pairs to finish are the cheap ones."


def _points(effect: float) -> str:
    return f"{effect * 100:+.3g} points".replace("-", "−") if effect else "0 points"


def show_tasks(summaries: "list[TaskSummary]", as_json: bool) -> None:
    from harness.text import printable_lines

    if as_json:
        print(
            json.dumps([dataclasses.asdict(s) for s in summaries], indent=2, default=lambda c: c.model_dump())
        )
        return
    width = max(len(summary.id) for summary in summaries)
    for summary in summaries:
        flags = "".join(f"  [{flag}]" for flag in summary.flags)
        print(printable_lines(f"{summary.id:{width}}  {_state(summary)}{flags}"))
    flagged = sum(bool(summary.flags) for summary in summaries)
    print(f"{len(summaries)} task{'s' * (len(summaries) != 1)}" + (f", {flagged} flagged" if flagged else ""))


def _state(summary: "TaskSummary") -> str:
    if (calibration := summary.calibration) is None:
        return summary.title[:70] + ("" if summary.has_gold else "  (no gold patch)")
    if calibration.status == "calibrated":
        flaky = f", {len(calibration.flaky)} flaky and set aside" if calibration.flaky else ""
        return (
            f"calibrated: {len(calibration.targets)} to fix, {len(calibration.kept)} to keep passing{flaky}"
        )
    return f"{calibration.status}: {' '.join((calibration.reason or 'it has no gold patch').split())}"
