import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import harness
from harness.cli.options import AsJson

if TYPE_CHECKING:
    from harness.preflight.plan import Plan, Scenario

Share = float | None


def plan(
    discordance: Annotated[
        Share, typer.Option(help="The share of tasks that exactly one arm solves.")
    ] = None,
    min_effect: Annotated[Share, typer.Option(help="The least gain that counts: 0.10 is ten points.")] = None,
    expected_effect: Annotated[Share, typer.Option(help="The gain that you expect in truth.")] = None,
    power: Annotated[float, typer.Option(help="The wanted chance of a verdict.")] = 0.8,
    alpha: Annotated[Share, typer.Option(help="The accepted chance of a false one.  [default: 0.05]")] = None,
    pilot: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="An earlier trial, for its discordance, claim and costs."),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Pairs at once, for the hours.  [default: 4]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say how many tasks it takes to decide a claim. Calls no model."""
    result = harness.plan_trial(
        discordance,
        min_effect,
        expected_effect,
        power=power,
        alpha=alpha,
        pilot=pilot,
        concurrency=concurrency,
    )
    print(json.dumps(result.to_dict(), indent=2) if as_json else "\n".join(_lines(result)))


def _lines(plan: "Plan") -> Iterator[str]:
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
    if doubt := pilot.discordance_interval:
        yield f"The true discordance may be {doubt.low:.2f} to {doubt.high:.2f}; a higher one needs more pairs."
    yield (
        f"Costs are for both arms, at the mean of {pilot.attempted_pairs:,} attempted pairs. Hours are for "
        f"{plan.concurrency} at once, without judging."
    )
    if pilot.interim:
        yield "The pilot is unfinished, and the first pairs to finish are the cheap ones."


def _points(effect: float) -> str:
    return f"{effect * 100:+.3g} points".replace("-", "−") if effect else "0 points"
