"""Prints reports, plans and lists of tasks for the commands."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import harness
from harness.errors import BadInput
from harness.text import printable_lines, some

if TYPE_CHECKING:
    from harness.preflight.plan import Plan, Scenario
    from harness.report.gate import Requirement
    from harness.suite.check import TaskSummary


def show(
    report: "harness.Report", as_json: bool = False, *, as_markdown: bool = False, full: bool = False
) -> None:
    """Prints a report to standard output."""
    if as_json:
        text = harness.render_report(report, "json")
    elif as_markdown:
        text = harness.render_report(report, "markdown", full=full)
    else:
        text = harness.render_report(report, "text", colour=_wants_colour(), full=full)
    try:
        print(_encodable(text), flush=True)
    except OSError as error:
        # Python flushes standard output again at exit, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` may leave early.
            raise BadInput(f"The report cannot be printed: {error.strerror}. Send it elsewhere.") from None


def _wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _encodable(text: str) -> str:
    """Replaces the report's symbols with ASCII if standard output cannot encode the text."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        plain = text.translate(str.maketrans("×−→·…", "x->-~"))
        return plain.encode(encoding, "replace").decode(encoding)
    return text


def require(report: "harness.Report", required: "Requirement | None") -> None:
    """Raises CheckFailed unless the report meets the requirement, and says what a pass leaves open."""
    if required is None:
        return
    # This module loads numpy and has no public name, so importing it at the top would slow down --help.
    from harness.report.gate import check

    for line in check(report, required):
        print(line, file=sys.stderr)


def plan_lines(plan: "Plan") -> Iterator[str]:
    """Yields the lines that `pairtrial plan` prints."""
    claim = f"a claim of at least {_points(plan.min_effect)}"
    early = plan.stop == "early"
    if plan.expected_effect is None:
        yield f"The pairs that decide {claim} depend on the true effect:"
    elif plan.pairs_to_decide is None:
        yield f"No practical number of pairs decides {claim} if the true effect is at it, or very near."
    else:
        truth = _points(plan.expected_effect)
        if early:
            yield f"At most {plan.max_pairs:,} pairs decide {claim}, if the true effect is {truth}."
            yield f"It stops after {plan.expected_pairs:,} on average; a fixed size takes {plan.pairs_to_decide:,}."
        else:
            yield f"{plan.pairs_to_decide:,} pairs decide {claim}, if the true effect is {truth}."
    yield ""
    header = ["true effect", "verdict", *(["most pairs", "on average", "fixed size"] if early else ["pairs"])]
    if plan.pilot:
        header += ["tokens", "dollars", "hours"]
    rows = [header, *(_cells(scenario, early)[: len(header)] for scenario in plan.scenarios)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  " + "   ".join(map(str.rjust, row, widths)) for row in rows)
    yield ""
    yield (
        f"Each size gives its verdict {plan.power * 100:g}% of the time, at discordance {plan.discordance:.3g} "
        f"and alpha {plan.alpha:.3g}."
    )
    if early:
        yield "Give the trial the most pairs. Any costs are for the average."
    yield "A pair is one task, run once by each arm and graded yes or no. A limit on cost may need more."
    if plan.pairs_to_detect is not None:
        yield (
            f"{plan.pairs_to_detect:,} pairs detect a true {_points(plan.min_effect)} against zero, "
            "which does not decide the claim."
        )
    yield from _pilot_lines(plan)


def _cells(scenario: "Scenario", early: bool) -> list[str]:
    cells = [_points(scenario.expected_effect), scenario.verdict]
    if scenario.pairs_to_decide is None:
        return [*cells, "too many", *["-"] * 5]
    if early:
        cells += [f"{scenario.max_pairs:,}", f"{scenario.expected_pairs:,}"]
    cells.append(f"{scenario.pairs_to_decide:,}")
    for value, form in (
        (scenario.tokens, "{:,}"),
        (scenario.cost_usd, "${:,.2f}"),
        (scenario.hours, "{:,.2f}"),
    ):
        cells.append("unknown" if value is None else form.format(value))
    return cells


def _pilot_lines(plan: "Plan") -> Iterator[str]:
    pilot = plan.pilot
    if pilot is None:
        return
    yield ""
    label = "SIMULATED pilot" if pilot.simulated else "Pilot"
    yield (
        f"{label}: {pilot.candidate} and {pilot.baseline} differ on {pilot.discordant_pairs:,} of "
        f"{pilot.graded_pairs:,} graded pairs."
    )
    if interval := pilot.discordance_interval:
        bounds = f"{interval.low:.2f} to {interval.high:.2f}"
        yield f"The true discordance may be {bounds}; a higher one needs more pairs."
    yield (
        f"Costs are for both arms, at the mean of {pilot.attempted_pairs:,} attempted pairs. Hours are for "
        f"{plan.concurrency} at once, without judging."
    )
    if pilot.interim:
        yield "The pilot is unfinished, and the first pairs to finish are the cheap ones."


def _points(effect: float) -> str:
    return f"{effect * 100:+.3g} points".replace("-", "−") if effect else "0 points"


def show_tasks(summaries: "list[TaskSummary]", as_json: bool) -> None:
    """Prints a line for each task and then a count, or else the summaries as JSON."""
    if as_json:
        records = [dataclasses.asdict(summary) for summary in summaries]
        print(json.dumps(records, indent=2, default=lambda calibration: calibration.model_dump()))
        return
    width = max(len(summary.id) for summary in summaries)
    for summary in summaries:
        flags = "".join(f"  [{flag}]" for flag in summary.flags)
        print(printable_lines(f"{summary.id:{width}}  {_state(summary)}{flags}"))
    total = some(len(summaries), "task")
    flagged = sum(1 for summary in summaries if summary.flags)
    print(f"{total}, {flagged} flagged" if flagged else total)


def _state(summary: "TaskSummary") -> str:
    calibration = summary.calibration
    if calibration is None:
        return summary.title[:70] + ("" if summary.has_gold else "  (no gold patch)")
    if calibration.status == "calibrated":
        flaky = f", {len(calibration.flaky)} flaky and set aside" if calibration.flaky else ""
        return (
            f"calibrated: {len(calibration.targets)} to fix, {len(calibration.kept)} to keep passing{flaky}"
        )
    return f"{calibration.status}: {' '.join((calibration.reason or 'it has no gold patch').split())}"
