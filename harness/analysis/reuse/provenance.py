"""Which runs came from earlier trials, and what this trial spent itself."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from harness.analysis.cost.ratio import Ratio
from harness.analysis.event_index import EventIndex
from harness.analysis.pairs import ByTask
from harness.analysis.spend import Spend
from harness.config.protocol import FrozenTrial
from harness.ledger.reader import Attempt, Ledger
from harness.ledger.tally import Tally
from harness.ledger.trial_events import Launched, RunKey
from harness.stats.interval import Interval


@dataclass(frozen=True)
class ReusedTrial:
    """An earlier trial in which some of this trial's runs were made."""

    name: str
    digest: str
    runs: dict[str, int]
    """How many, by the name that their arm has here."""
    other_endpoints: list[str]
    """The endpoints that it called and this trial did not."""


@dataclass(frozen=True)
class Provenance:
    """Where reused runs were made. The arms' totals include them, and `spent_tokens` and `spent_usd` do not."""

    runs: int
    trials: list[ReusedTrial]
    spent_tokens: Tally
    """The tokens of every call that this trial made itself, in finished attempts or not."""
    spent_usd: Tally
    banked_baselines: list[str]
    """The baselines of claims that have reused runs. Every claim against those runs shares their luck."""


def made_in(protocol: FrozenTrial, key: RunKey) -> str | None:
    """Return the ID of the trial in which a run was made, or None if it was made in this one."""
    run = protocol.reuse.by_key.get(key) if protocol.reuse else None
    return run.origin.trial if run else None


def started_together(protocol: FrozenTrial, pairs: ByTask) -> bool:
    """Say whether each pair's runs were made in one trial, and so met the same load on machine and endpoint."""
    return all(
        made_in(protocol, pair.baseline.key) == made_in(protocol, pair.candidate.key)
        for task in pairs.values()
        for pair in task
    )


def withheld(ratio: Ratio) -> Ratio:
    """Return a ratio with its two totals, but with no value and nothing that a verdict could rest on."""
    return replace(ratio, value=None, interval=None, bound=None, any_case=Interval(0.0, math.inf))


def own_attempts(ledger: Ledger) -> list[Attempt]:
    """Return the attempts that this trial paid for."""
    protocol = ledger.protocol
    copied: dict[tuple[str, str, int], int] = {}
    if protocol.reuse:
        copied = {key: run.attempts for key, run in protocol.reuse.by_key.items()}
    elif protocol.why:
        copied = {key: 1 for key, branching in protocol.why.branches.items() if branching.inherits}
    return [attempt for attempt in ledger.attempts.values() if attempt.number > copied.get(attempt.key, 0)]


def provenance_of(ledger: Ledger) -> Provenance | None:
    """Return None for a trial that holds no reused run."""
    reuse = ledger.protocol.reuse
    if not (reuse and reuse.runs):
        return None
    own = own_attempts(ledger)
    endpoints = {url for launch in ledger.all(Launched) for url in launch.endpoints}
    trials = []
    for trial_id, trial in reuse.trials.items():
        if runs := Counter(run.arm for run in reuse.runs if run.origin.trial == trial_id):
            others = [url for url in trial.endpoints if url not in endpoints] if own else []
            trials.append(ReusedTrial(trial.name, trial.digest, dict(sorted(runs.items())), others))
    spent = spend_of(ledger, own)
    baselines = {claim.baseline for claim in ledger.protocol.claims}
    return Provenance(
        runs=len(reuse.runs),
        trials=trials,
        spent_tokens=spent.tokens,
        spent_usd=spent.cost_usd,
        banked_baselines=sorted(baselines.intersection(run.arm for run in reuse.runs)),
    )


def spend_of(ledger: Ledger, attempts: list[Attempt]) -> Spend:
    """Return what these attempts' calls used, whether they finished or not."""
    return Spend.sum(Spend.of(EventIndex(list(ledger.events_of(attempt))).calls) for attempt in attempts)
