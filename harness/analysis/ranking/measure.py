"""Chooses the measure of cost by which arms are ranked."""

from harness.analysis.runs import Cost, RunSummary
from harness.config.protocol import FrozenTrial


def frozen_cost(protocol: FrozenTrial) -> Cost:
    """Return the measure that a protocol implies, so that a race reads the same one at every look.

    It is dollars, unless all arms use one model and some have no price for it. Two models' tokens are not alike.
    """
    if protocol.race and protocol.race.cost:
        return protocol.race.cost
    models = [model for arm in protocol.arms.values() for model in arm.models]
    if len({model.name for model in models}) > 1:
        return "cost_usd"
    priced = [model.price is not None and bool(model.price.input or model.price.output) for model in models]
    return "cost_usd" if priced and all(priced) else "tokens"


def ranking_cost(protocol: FrozenTrial, runs: list[RunSummary]) -> Cost:
    """Return the measure for a report. Outside a race, dollars come first wherever some were recorded."""
    if not protocol.race and any(run.cost_usd.known for run in runs):
        return "cost_usd"
    return frozen_cost(protocol)
