"""The verdicts of `why`: whether each change mends the lost runs more often than its control does."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from harness.analysis.reuse.provenance import own_attempts, spend_of
from harness.analysis.runs import RunSummary
from harness.analysis.stopping.extent import Extent
from harness.config.protocol import FrozenArm
from harness.config.tables import models_by_role
from harness.config.why import Branching, FrozenExperiment, Why
from harness.ledger.reader import Ledger
from harness.ledger.tally import Tally
from harness.ledger.trial_events import RunKey
from harness.stats.effects import binary_interval, effect_sequence
from harness.stats.interval import Interval

ALPHA = 0.05
"""The chance that any change which does nothing is confirmed, however many are tried."""
LEAST_WORTHWHILE = 0.2
"""A change is ruled out once it is shown to mend less than this share of the losses."""
MENDED_FILE = "mended.toml"
"""The trial file, beside the ledger, that tests the most promising change in full."""

ExperimentVerdict = Literal["confirmed", "ruled_out", "unclear"]


@dataclass(frozen=True)
class Branches:
    """A lost run that went on twice. A result is None while its run is pending or has no grade."""

    task: str
    repeat: int
    parts_at: str
    resolved_with: bool | None
    resolved_without: bool | None
    lopsided: bool = False
    """One branch had to begin again, and so had a second draw of all that the other inherited. It has no result."""

    def gain(self, *, at_best: bool) -> float:
        """Return 1 if only the changed run was resolved, and -1 if only the control. Doubt goes as asked."""
        with_change = at_best if self.resolved_with is None else self.resolved_with
        without = not at_best if self.resolved_without is None else self.resolved_without
        return float(with_change - without)


@dataclass(frozen=True)
class Experiment:
    """One change that `explain_losses` tried.

    Attributes:
        arm: The arm that lost.
        change: KEY=VALUE, as it was typed.
        pairs: The lost pairs. After an early stop, only those that were run or needed no run.
        resolved_with: How many of them the changed arm resolved.
        resolved_without: How many its control did.
        interval: The share of the losses that the change mends, beyond what a second draw does.
        verdict: "confirmed" if it mends these losses, "ruled_out" if under a fifth of them, or else "unclear".
        p: The one-sided p-value of the exact sign test, times the number of changes tried.
        stopped_early: Whether it was given up as hopeless.
        fixed_sampling: Whether a model has a seed or a temperature of 0, so that a control may be no second draw.
        changed_arm: The name of the changed arm in `runs`.
        control_arm: The name of its control. If an earlier change has it too, its spend is counted only there.
        branches: The lost runs that the change altered. The others stay as they were.
        inherited_tokens: What both branches took from the lost runs, and did not pay for.
        inherited_cost_usd: The same in dollars.
        new_tokens: What both branches spent.
        new_cost_usd: The same in dollars.
    """

    arm: str
    change: str
    pairs: int
    resolved_with: int
    resolved_without: int
    interval: Interval
    verdict: ExperimentVerdict
    p: float
    stopped_early: bool
    fixed_sampling: bool
    changed_arm: str
    control_arm: str
    branches: list[Branches]
    inherited_tokens: Tally
    inherited_cost_usd: Tally
    new_tokens: Tally
    new_cost_usd: Tally


def pairs_to_confirm(changes: int) -> int:
    """Return the fewest mended pairs that can confirm one of so many changes."""
    return math.ceil(math.log2(changes / ALPHA))


def has_fixed_sampling(arm: FrozenArm) -> bool:
    """Return whether a model of the arm is asked to give the same request the same reply."""
    models = models_by_role(arm.model, arm.roles).values()
    return any(
        model.body.get("temperature", model.temperature) == 0 or "seed" in model.body for model in models
    )


def most_promising(experiments: Sequence[Experiment]) -> Experiment | None:
    """Return the change with the strongest evidence, among those that beat their control and are not ruled out."""
    ahead = [each for each in experiments if each.resolved_with > each.resolved_without]
    promising = [each for each in ahead if each.verdict != "ruled_out"]
    return min(promising, key=lambda each: (each.p, each.resolved_without - each.resolved_with), default=None)


def branches_of(
    experiment: FrozenExperiment, branchings: Sequence[Branching], runs: Iterable[RunSummary]
) -> Iterator[Branches]:
    """Yield the results of some branchings. A run's last record is the one that counts."""
    latest = {run.key: run for run in runs}
    for each in branchings:
        arms = (experiment.changed_arm, experiment.control_arm)
        pair = [latest.get(RunKey(each.task, arm, each.repeat)) for arm in arms]
        results = [run.resolved if run else None for run in pair]
        began_again = [bool(run and run.restart_reason) for run in pair]
        lopsided = each.inherits and sum(began_again) == 1
        if lopsided:
            results[began_again.index(True)] = None
        resolved_with, resolved_without = results
        yield Branches(each.task, each.repeat, each.parts_at, resolved_with, resolved_without, lopsided)


def highest_at_any_time(branches: Sequence[Branches]) -> float:
    """Return the most that a change may mend of the runs that it alters, by a bound that holds at every look."""
    return effect_sequence([each.gain(at_best=True) for each in branches], ALPHA).high


def experiments_of(ledger: Ledger, runs: Sequence[RunSummary], interim: bool) -> list[Experiment]:
    """Return the result of each experiment. An ordinary trial has none."""
    why = ledger.protocol.why
    if why is None:
        return []
    return [_result(ledger, why, experiment, runs, interim) for experiment in why.experiments]


def _result(
    ledger: Ledger,
    why: Why,
    experiment: FrozenExperiment,
    runs: Sequence[RunSummary],
    interim: bool,
) -> Experiment:
    extent = Extent.of(ledger)
    altered = experiment.branchings
    run = [
        each for each in altered if extent.includes(RunKey(each.task, experiment.changed_arm, each.repeat))
    ]
    branches = list(branches_of(experiment, run, runs))
    stopped_early = len(run) < len(altered)
    changes = len(why.experiments)
    among_altered = _interval(branches, changes, stopped_early)
    share = len(altered) / why.pairs  # In the other pairs the gain is known to be zero.
    interval = Interval(share * among_altered.low + 0.0, share * among_altered.high)
    p = 1.0 if stopped_early else min(1.0, changes * _sign_test(branches))
    verdict: ExperimentVerdict = "unclear"
    if p <= ALPHA and not interim:
        verdict = "confirmed"
    elif interval.high < LEAST_WORTHWHILE and (stopped_early or not (interim and altered)):
        verdict = "ruled_out"

    own = {attempt.file for attempt in own_attempts(ledger)}
    arms = why.paid_arms(experiment)
    attempts = [attempt for attempt in ledger.attempts.values() if attempt.key.arm in arms]
    new = spend_of(ledger, [attempt for attempt in attempts if attempt.file in own])
    begun = {attempt.key for attempt in attempts if attempt.file in own}
    inherited = spend_of(ledger, [each for each in attempts if each.file not in own and each.key in begun])
    return Experiment(
        arm=why.arm,
        change=experiment.change,
        pairs=why.pairs - len(altered) + len(run),
        resolved_with=sum(each.resolved_with is True for each in branches),
        resolved_without=sum(each.resolved_without is True for each in branches),
        interval=interval,
        verdict=verdict,
        p=p,
        stopped_early=stopped_early,
        fixed_sampling=has_fixed_sampling(ledger.protocol.arms[experiment.control_arm]),
        changed_arm=experiment.changed_arm,
        control_arm=experiment.control_arm,
        branches=branches,
        inherited_tokens=inherited.tokens,
        inherited_cost_usd=inherited.cost_usd,
        new_tokens=new.tokens,
        new_cost_usd=new.cost_usd,
    )


def _interval(branches: Sequence[Branches], changes: int, stopped_early: bool) -> Interval:
    """Return the gain among altered runs. Each end is one-sided at the test's level, so the two agree."""
    if not branches:
        return Interval(0.0, 0.0)
    worst, best = ([each.gain(at_best=at_best) for each in branches] for at_best in (False, True))
    if stopped_early:
        return Interval(effect_sequence(worst, ALPHA).low, highest_at_any_time(branches))
    low, high = (
        binary_interval(gains.count(-1), gains.count(1), len(gains), 2 * ALPHA / changes)
        for gains in (worst, best)
    )
    return Interval(low.low, high.high)


def _sign_test(branches: Sequence[Branches]) -> float:
    """Return the chance of so many wins for the change, if each pair that differs were a toss of a fair coin."""
    gains = [each.gain(at_best=False) for each in branches]
    wins = gains.count(1)
    tosses = wins + gains.count(-1)
    return sum(math.comb(tosses, heads) for heads in range(wins, tosses + 1)) / (1 << tosses)
