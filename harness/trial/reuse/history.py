"""Works out, at the freeze, how each claim must be read given the runs that were already seen.

A claim goes on from an earlier trial only if it was frozen there, and keeps every run that counted there, in the
same order. Otherwise it may have been fitted to what was seen, and is exploratory on those tasks.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from harness.analysis.reuse.extension import extension_of
from harness.config.protocol import FrozenTrial
from harness.config.reuse import ClaimHistory, RunOrigin
from harness.config.tables import Claim
from harness.ledger.trial_events import JudgeChanged, RunKey
from harness.text import listed
from harness.trial.reuse.sources import Source

_WHAT_IS_CLAIMED = {"min_effect", "max_cost_ratio", "cost", "cost_rule", "metric", "scope", "alpha"}

RunsBySide = set[tuple[str, RunOrigin]]
"""Runs of a claim's arms, each with "baseline" or "candidate"."""


@dataclass(frozen=True)
class Known:
    """What was known when a trial was frozen."""

    protocol: FrozenTrial
    """The new trial, with its tasks in their final order."""
    arm_digests: Mapping[str, str]
    sources: list[Source]
    taken: Mapping[RunKey, RunOrigin]
    left_out: Mapping[str, list[RunOrigin]]


@dataclass(frozen=True)
class _EarlierClaim:
    """The same claim, as an earlier trial froze it."""

    source: Source
    claim: Claim

    @cached_property
    def seen(self) -> set[str]:
        return set(extension_of(self.source.protocol, self.claim).seen_tasks)

    @cached_property
    def counted(self) -> list[str]:
        """The tasks that it was read on, in order, with any between them whose runs had not finished."""
        order = self.source.order_reached((self.claim.baseline, self.claim.candidate))
        return [task for task in order if task not in self.seen and self.source.tasks[task].gradeable]


def history_of(claim: Claim, known: Known) -> ClaimHistory:
    runs = _runs_by_side(claim, known.taken)
    if not runs:
        return ClaimHistory()
    of_baseline = {run.task for side, run in runs if side == "baseline"}
    of_candidate = {run.task for side, run in runs if side == "candidate"}
    with_runs = of_baseline | of_candidate
    dropped = with_runs & set(claim.seen_tasks)
    for arm in (claim.baseline, claim.candidate):
        dropped |= {run.task for run in known.left_out.get(known.arm_digests[arm], [])}

    # Dropping the tasks on which one arm did well biases the rest, even if the other arm has yet to run.
    seen = with_runs | dropped if dropped else of_baseline & of_candidate
    reason = "it was added or changed after their runs were seen"
    if dropped:
        reason = _dropped(dropped)
    max_alpha = None
    picked_from = 1
    if earlier := _earlier_claim(claim, known):
        seen |= earlier.seen
        broken = _why_it_cannot_go_on(earlier, claim, known, seen - set(earlier.counted))
        extension = extension_of(earlier.source.protocol, earlier.claim)
        if broken:
            seen |= with_runs | set(earlier.counted)
        else:
            seen -= set(earlier.counted)
        reason = broken or extension.reason or reason
        starts_anew = earlier.counted and (broken or _needs_alpha_of_its_own(earlier, known.protocol))
        max_alpha = extension.alpha / 2 if starts_anew else extension.alpha
    elif of_candidate - seen - set(claim.seen_tasks):
        # The winner of a race owes part of its lead to luck. Each arm that might have won gets a share of alpha.
        picked_from = _possible_candidates(claim, known)
        max_alpha = claim.alpha / picked_from
    seen_tasks = [task.id for task in known.protocol.tasks if task.id in seen]
    return ClaimHistory(
        extended=bool(of_baseline and of_candidate),
        max_alpha=max_alpha,
        seen_tasks=seen_tasks,
        reason=reason if seen_tasks else None,
        picked_from=picked_from,
    )


def _possible_candidates(claim: Claim, known: Known) -> int:
    """Count the arms whose runs were seen, in this trial or left out of it, apart from the baseline."""
    kept = {key.arm for key in known.taken}
    gone = known.left_out.keys() - {known.arm_digests[arm] for arm in kept | {claim.baseline}}
    return len(kept - {claim.baseline}) + len(gone)


def _runs_by_side(claim: Claim, runs: Mapping[RunKey, RunOrigin]) -> RunsBySide:
    sides = {claim.baseline: "baseline", claim.candidate: "candidate"}
    return {(sides[key.arm], origin) for key, origin in runs.items() if key.arm in sides}


def _earlier_claim(claim: Claim, known: Known) -> _EarlierClaim | None:
    """Find the claim in the newest source that has it. Its arms may have had other names."""

    def terms(claim: Claim, arm_digests: Mapping[str, str]) -> tuple[object, str, str]:
        claimed = claim.model_dump(include=_WHAT_IS_CLAIMED)
        return claimed, arm_digests[claim.baseline], arm_digests[claim.candidate]

    for source in known.sources:
        same = [
            earlier
            for earlier in source.protocol.claims
            if terms(earlier, source.arm_digests) == terms(claim, known.arm_digests)
        ]
        if same:
            # Identical arms have one fingerprint, so their names tell their claims apart.
            names = (claim.baseline, claim.candidate)
            return _EarlierClaim(source, min(same, key=lambda each: (each.baseline, each.candidate) != names))
    return None


def _why_it_cannot_go_on(earlier: _EarlierClaim, claim: Claim, known: Known, seen: set[str]) -> str | None:
    """Return None if the tasks that counted before come first now, with the very same runs."""
    counted = set(earlier.counted)
    before = {each for each in _runs_by_side(earlier.claim, earlier.source.runs) if each[1].task in counted}
    now = {each for each in _runs_by_side(claim, known.taken) if each[1].task in counted}
    unread = seen | set(claim.seen_tasks)
    order = [task.id for task in known.protocol.tasks if task.gradeable and task.id not in unread]
    if dropped := (counted - set(order)) | {run.task for _, run in before - now}:
        return _dropped(dropped)
    if now != before or order[: len(counted)] != earlier.counted:
        return "their runs were put together from several trials after they were seen"
    if any(counted.intersection(change.tasks) for change in earlier.source.ledger.all(JudgeChanged)):
        return "the judge was changed after their runs were seen"
    return None


def _needs_alpha_of_its_own(earlier: _EarlierClaim, protocol: FrozenTrial) -> bool:
    """Say whether the claim grows in a way that its confidence sequence does not cover.

    The sequence covers any number of further tasks. Further repeats change the values that it has read already, and
    a claim within tasks has no sequence.
    """
    before = earlier.source.protocol
    if protocol.repeats != before.repeats:
        return True
    same_tasks = {task.id for task in protocol.tasks_to_run} == {task.id for task in before.tasks_to_run}
    return earlier.claim.scope == "within_tasks" and not same_tasks


def _dropped(tasks: set[str]) -> str:
    return f"runs that had been seen were left out, on {listed(sorted(tasks), 3)}"
