"""Says up to what spend per run a claim on cost is proven, or what keeps it open."""

from dataclasses import dataclass
from typing import Literal

from harness.analysis.cost.cut_short import any_cut_short
from harness.analysis.cost.ratio import paired_costs, shown_at_most, swapped, worst_case
from harness.analysis.pairs import Pair
from harness.analysis.verdict import ClaimStatus
from harness.config.protocol import FrozenTrial
from harness.config.tables import Claim
from harness.ledger.tally import Tally
from harness.stats.cost_bound import cap_that_would_prove, proven_cap


@dataclass(frozen=True)
class CostOpenBecause:
    """Why a claim on cost is open, where a setting would close it."""

    cause: Literal["no_price", "no_usage", "unknown_usage", "loose_budget"]
    arm: str
    setting: str
    value: float | None = None
    """For a loose budget, the highest cap that would have proven the claim."""
    count: int = 0
    """The runs over that cap, or else the calls whose spend is unknown."""


@dataclass(frozen=True)
class CostEvidence:
    """The pairs that bear on a claim's cost, in independent units, and how they are read."""

    protocol: FrozenTrial
    claim: Claim
    units: list[list[Pair]]
    alpha: float
    sequential: bool

    def proven_up_to(self, finding: ClaimStatus | None) -> float | None:
        """Return the spend per run up to which a finding on cost is proven, or None if the budget is within it.

        The cap is on the candidate's runs if the limit holds, and on the baseline's if it fails. It is zero for a
        finding of the jackknife rule that the bound does not bear out, and None if nothing was found.
        """
        if finding not in ("holds", "fails"):
            return None
        arm, units, limit = self._side(finding)
        cap = shown_at_most(units, self.claim.cost, limit, self.alpha, sequential=self.sequential)
        if cap is None:
            return 0.0
        budget = self.protocol.arms[arm].budget
        allowed: float | None = getattr(budget, self.claim.cost) if budget else None
        overrun = max(pair.candidate.overrun.get(self.claim.cost, 0) for unit in units for pair in unit)
        return None if allowed is not None and allowed + overrun <= cap else cap

    def open_because(self, finding: ClaimStatus | None) -> CostOpenBecause | None:
        """Return what keeps an open finding so, or None if it needs more tasks whatever the settings."""
        if finding != "open" or not self.units:
            return None
        if any_cut_short(self.units):
            return None  # `--retry` comes before any setting.
        return self._unknown_spend("holds") or self._unknown_spend("fails") or self._loose_budget()

    def _side(self, finding: ClaimStatus) -> tuple[str, list[list[Pair]], float]:
        """Return the arm whose runaways could undo a finding, and the units and limit with it as candidate."""
        claim = self.claim
        assert claim.max_cost_ratio is not None, "only a claim with a limit has a finding on cost"
        if finding == "holds":
            return claim.candidate, self.units, claim.max_cost_ratio
        return claim.baseline, swapped(self.units), 1 / claim.max_cost_ratio

    def _unknown_spend(self, finding: ClaimStatus) -> CostOpenBecause | None:
        """Return one arm's unknown spend, if all of it is unknown or the known part alone would give `finding`."""
        arm, units, limit = self._side(finding)
        spend = Tally.sum(pair.candidate.cost(self.claim.cost) for unit in units for pair in unit)
        if not spend.missing:
            return None
        if self.claim.cost == "cost_usd" and spend.high is None:
            return CostOpenBecause("no_price", arm, "price", count=spend.missing)
        if not spend.known:
            return CostOpenBecause("no_usage", arm, "stream", count=spend.missing)
        known = paired_costs(units, self.claim.cost, lambda tally: tally.known)
        if proven_cap(known, limit, self.alpha, sequential=self.sequential) is None:
            return None
        injected = any(faults.missing_usage_rate for faults in self.protocol.faults.values())
        setting = "missing_usage_rate" if injected else "max_output_tokens"
        return CostOpenBecause("unknown_usage", arm, setting, count=spend.missing)

    def _loose_budget(self) -> CostOpenBecause | None:
        arm, units, limit = self._side("holds")
        costs = worst_case(units, self.claim.cost)
        if costs is None or self.claim.cost_rule != "capped":
            return None
        cap = cap_that_would_prove(costs, limit, self.alpha, sequential=self.sequential)
        if cap is None:
            return None
        return CostOpenBecause("loose_budget", arm, self.claim.cost, cap, int((costs.candidate > cap).sum()))
