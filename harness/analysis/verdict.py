"""Turns intervals into a verdict."""

from typing import Literal

from harness.analysis.cost.ratio import Ratio
from harness.analysis.effect import Effect, Inference
from harness.config.tables import Claim

Verdict = Literal["supported", "refuted", "inconclusive", "exploratory", "cannot_compare"]
ClaimStatus = Literal["holds", "fails", "open"]
Direction = Literal["better", "worse", "unclear"]


def in_scope(effect: Effect, claim: Claim | None) -> Inference | None:
    """Return the interval that the claim is about. The default is the one across tasks."""
    return effect.within_tasks if claim and claim.scope == "within_tasks" else effect.across_tasks


def direction_of(interval: Inference | None) -> Direction:
    if interval is None:
        return "unclear"
    if interval.low > 0:
        return "better"
    if interval.high < 0:
        return "worse"
    return "unclear"


def findings_of(claim: Claim, effect: Effect, ratio: Ratio) -> dict[str, ClaimStatus]:
    """Decide each part of the claim. The intervals already allow for missing grades and unknown spend."""
    findings: dict[str, ClaimStatus] = {"effect": "open"}
    gain = in_scope(effect, claim)
    if gain:
        findings["effect"] = _status(holds=gain.low >= claim.min_effect, fails=gain.high < claim.min_effect)
    limit = claim.max_cost_ratio
    if limit is not None:
        findings["cost"] = _status(holds=ratio.any_case.high <= limit, fails=ratio.any_case.low > limit)
    return findings


def _status(*, holds: bool, fails: bool) -> ClaimStatus:
    if holds:
        return "holds"
    return "fails" if fails else "open"


def verdict_of(findings: dict[str, ClaimStatus]) -> Verdict:
    """A claim is refuted if any part fails, and supported only if every part holds."""
    if "fails" in findings.values():
        return "refuted"
    if "open" in findings.values():
        return "inconclusive"
    return "supported"
