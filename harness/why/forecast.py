"""Says what some experiments will cost, from what the lost runs spent after each point of parting."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.analysis.experiments import has_fixed_sampling, pairs_to_confirm
from harness.config.protocol import FrozenArm
from harness.config.tables import model_of_role
from harness.config.why import FrozenExperiment
from harness.endpoint.pricing.prices import cost_usd
from harness.ledger.reader import Ledger
from harness.ledger.records import latest_record
from harness.ledger.run_events import CallEnded, CallStarted, RunEvent
from harness.ledger.trial_events import RunKey
from harness.report.numbers import count, dollars
from harness.report.why import FIXED_SAMPLING
from harness.text import clipped, printable, some
from harness.why.design import Design


@dataclass(frozen=True)
class ExperimentForecast:
    """What one change is likely to cost, with its control. Dollars are None if a model has no price."""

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
                cost = f"alters {each.altered:,}; likely {count(each.tokens)} to {count(each.high_tokens)} tokens"
                if each.cost_usd is not None and each.high_cost_usd is not None:
                    cost += f" ({dollars(each.cost_usd)} to {dollars(each.high_cost_usd)})"
                cost += f", and inherits {count(each.inherited_tokens)}"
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
    experiments = [
        _forecast(source, design, experiment, why.arm, why.pairs) for experiment in why.experiments
    ]
    notes = []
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
    source: Ledger, design: Design, experiment: FrozenExperiment, arm: str, pairs: int
) -> ExperimentForecast:
    changed = design.protocol.arms[experiment.changed_arm]
    control = design.protocol.arms[experiment.control_arm]
    inherited = likely = whole = _Spend()
    for branching in experiment.branchings:
        key = RunKey(branching.task, arm, branching.repeat)
        record = latest_record(source, key)
        prefix = design.prefixes.get(key._replace(arm=experiment.control_arm), ())
        kept = {event.call for event in prefix if isinstance(event, CallEnded)}
        calls = {event.call for event in record if isinstance(event, CallEnded)}
        inherited += _spend(record, kept, [control, control])
        likely += _spend(record, calls - kept, [changed, control])
        whole += _spend(record, calls, [changed])
    high = likely + whole
    return ExperimentForecast(
        arm=arm,
        change=experiment.change,
        pairs=pairs,
        altered=len(experiment.branchings),
        inherited_tokens=inherited.tokens,
        tokens=likely.tokens,
        cost_usd=likely.known_usd,
        high_tokens=high.tokens,
        high_cost_usd=high.known_usd,
    )


def _spend(record: Sequence[RunEvent], calls: set[int], arms: Iterable[FrozenArm]) -> _Spend:
    """Return what these calls of known usage would cost if each of the arms made them."""
    roles = {event.call: event.role for event in record if isinstance(event, CallStarted)}
    total = _Spend()
    for arm in arms:
        for end in record:
            if isinstance(end, CallEnded) and end.call in calls and end.usage:
                model = model_of_role(arm.model, arm.roles, roles[end.call])
                usd = cost_usd(model, end.usage) if model else None
                total += _Spend(end.usage.tokens, math.nan if usd is None else usd)
    return total
