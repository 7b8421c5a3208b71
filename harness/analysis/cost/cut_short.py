"""Allows for what a run would have gone on to spend, had the endpoint not cut it short.

Such a run is billed for what it used. In a verdict that is only its least cost, or a failing endpoint would make an
arm look cheap. Its most is taken to be that plus the cost of the dearest whole run that it is compared with.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from harness.analysis.pairs import Pair
from harness.analysis.runs import COSTS, RunSummary
from harness.ledger.outcomes import Outcome
from harness.ledger.tally import Tally


def any_cut_short(units: Iterable[list[Pair]]) -> bool:
    return any(_is_cut_short(run) for unit in units for pair in unit for run in pair)


def _is_cut_short(run: RunSummary) -> bool:
    return run.outcome == Outcome.ENDPOINT_FAILED and run.resolved is None


def finisher(runs: Iterable[RunSummary]) -> Callable[[RunSummary], RunSummary]:
    """Return a function that adds the unknown rest to a run that was cut short. Its limit comes from `runs`."""
    whole = [run for run in runs if not _is_cut_short(run)]
    rest = {
        cost: Tally.of(None, at_most=max((run.cost(cost).known for run in whole), default=0) or None)
        for cost in COSTS
    }

    def finish(run: RunSummary) -> RunSummary:
        if not _is_cut_short(run):
            return run
        return replace(
            run,
            outcome=None,
            tokens=run.tokens + rest["tokens"],
            wall_seconds=run.wall_seconds + rest["wall_seconds"],
            cost_usd=run.cost_usd + rest["cost_usd"],
        )

    return finish


def as_if_finished(units: list[list[Pair]]) -> list[list[Pair]]:
    """Return the pairs with the unknown rest added to each run that was cut short."""
    if not any_cut_short(units):
        return units
    finish = finisher(run for unit in units for pair in unit for run in pair)
    return [[Pair(*map(finish, pair)) for pair in unit] for unit in units]
