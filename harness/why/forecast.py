"""Says what some experiments will cost, from what the lost runs spent after each point of parting."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.analysis.event_index import Call, EventIndex
from harness.analysis.experiments import has_fixed_sampling, pairs_to_confirm
from harness.config.protocol import FrozenArm
from harness.config.tables import model_of_role
from harness.config.why import FrozenExperiment, Why
from harness.endpoint.pricing.prices import cost_usd
from harness.ledger.reader import Ledger
from harness.ledger.records import latest_record
from harness.ledger.run_events import CallEnded
from harness.ledger.trial_events import RunKey
from harness.report.numbers import count, dollars
from harness.report.why import FIXED_SAMPLING, SHARED_CONTROL
from harness.text import clipped, printable, some
from harness.why.design import Design


@dataclass(frozen=True)
class ExperimentForecast:
    """What a change is likely to cost, with its control unless that is shared. Unpriced dollars are None."""

    arm: str
    change: str
    pairs: int
    altered: int
    """The lost pairs in which the change alters something. The others cost nothing."""
    inherited_tokens: int
    tokens: int
    """The new tokens, if each branch spends what the lost run did from there on."""
    cost_usd: float | None
    high_tokens: int
    """The same, if each changed run takes a whole run's worth more, as it may with a higher limit."""
    high_cost_usd: float | None
    unknown_calls: int
    """The calls of unknown usage in the altered runs. If there are any, each figure above is only a floor."""


@dataclass(frozen=True)
class WhyForecast:
    """What `explain_losses` would run. Its attributes are the keys of `pairtrial why --dry-run --json`."""

    experiments: list[ExperimentForecast]
    runs: int
    notes: list[str]

    def __str__(self) -> str:
        first = self.experiments[0]
        lines = [f"{first.arm} lost {some(first.pairs, 'pair')}. Testing why takes {some(self.runs, 'run')}:"]
        for each in self.experiments:
            cost = "it alters nothing, and so costs nothing"
            if each.altered:
                tokens = f"{count(each.tokens)} to {count(each.high_tokens)} tokens"
                cost = f"alters {each.altered:,}; {'at least' if each.unknown_calls else 'likely'} {tokens}"
                if each.cost_usd is not None and each.high_cost_usd is not None:
                    cost += f" ({dollars(each.cost_usd)} to {dollars(each.high_cost_usd)})"
                cost += f", and inherits {count(each.inherited_tokens)}"
                if each.unknown_calls:
                    cost += f". That leaves out {some(each.unknown_calls, 'call')} of unknown usage"
            lines.append(f"  {clipped(each.change, 60)}: {cost}")
        return "\n".join(map(printable, [*lines, *self.notes]))


@dataclass(frozen=True)
class _Spend:
    tokens: int = 0
    usd: float = 0.0
    """NaN if a model has no price."""

    def __add__(self, other: "_Spend") -> "_Spend":
        return _Spend(self.tokens + other.tokens, self.usd + other.usd)

    @property
    def known_usd(self) -> float | None:
        return None if math.isnan(self.usd) else self.usd


def forecast_of(source: Ledger, design: Design) -> WhyForecast:
    why = design.protocol.why
    assert why
    lost_calls = {
        (task, repeat): EventIndex(latest_record(source, RunKey(task, why.arm, repeat))).calls
        for task, repeat in {(task, repeat) for task, _, repeat in why.branches}
    }
    experiments = [_forecast(design, why, experiment, lost_calls) for experiment in why.experiments]
    notes = []
    if len({each.control_arm for each in why.experiments}) < len(experiments):
        notes.append(SHARED_CONTROL)
    needed = pairs_to_confirm(len(experiments))
    if 0 < max(each.altered for each in experiments) < needed:
        notes.append(
            f"With {some(len(experiments), 'change')} tried, confirming one takes {needed} mended pairs, so these "
            "are too few to give more than a hint."
        )
    if why.branches and has_fixed_sampling(source.protocol.arms[why.arm]):
        notes.append(FIXED_SAMPLING)
    if design.protocol.simulation:
        notes.append("This trial is simulated: it calls no real model.")
    return WhyForecast(experiments, len(why.branches), notes)


def _forecast(
    design: Design, why: Why, experiment: FrozenExperiment, lost_calls: dict[tuple[str, int], list[Call]]
) -> ExperimentForecast:
    arms = [design.protocol.arms[name] for name in why.paid_arms(experiment)]
    changed = design.protocol.arms[experiment.changed_arm]
    inherited = likely = whole = _Spend()
    unknown_calls = 0
    for branching in experiment.branchings:
        calls = lost_calls[branching.task, branching.repeat]
        prefix = design.prefixes.get(RunKey(branching.task, experiment.control_arm, branching.repeat), ())
        kept = {event.call for event in prefix if isinstance(event, CallEnded)}
        inherited += _spend([call for call in calls if call[0].call in kept], arms)
        likely += _spend([call for call in calls if call[0].call not in kept], arms)
        whole += _spend(calls, [changed])
        unknown_calls += sum(not (end and end.usage) for _, end in calls)
    high = likely + whole
    return ExperimentForecast(
        arm=why.arm,
        change=experiment.change,
        pairs=why.pairs,
        altered=len(experiment.branchings),
        inherited_tokens=inherited.tokens,
        tokens=likely.tokens,
        cost_usd=likely.known_usd,
        high_tokens=high.tokens,
        high_cost_usd=high.known_usd,
        unknown_calls=unknown_calls,
    )


def _spend(calls: Sequence[Call], arms: Iterable[FrozenArm]) -> _Spend:
    """Return what the calls of known usage would cost if each of the arms made them."""
    total = _Spend()
    for arm in arms:
        for start, end in calls:
            if end and end.usage:
                model = model_of_role(arm.model, arm.roles, start.role)
                usd = cost_usd(model, end.usage) if model else None
                total += _Spend(end.usage.tokens, math.nan if usd is None else usd)
    return total
