"""What it takes for one arm to be shown better than another, or to beat it.

Each two arms get an equal share of alpha, half for each way round. A false finding needs one particular bound to
miss, so the chance of any false one is at most alpha. Unknown grades and spend count against the would-be winner.
"""

import math
from dataclasses import dataclass

import numpy as np

from harness.analysis.ranking.results import Results, on_shared_tasks, present, task_means
from harness.analysis.runs import Cost, Metric
from harness.config.tables import Race
from harness.stats.cost_bound import PairedCosts, proven_cap
from harness.stats.effects import effect_is_above


@dataclass(frozen=True)
class Standard:
    """The rules by which a trial's arms are ranked."""

    metric: Metric
    cost: Cost
    margin: float
    """How much worse a cheaper arm may be, and still beat the other."""
    alpha: float
    """The accepted chance that any arm is falsely said to beat another."""
    comparisons: int
    """The number of ways to choose two arms, among which `alpha` is shared."""
    sequential: bool
    """Whether the bounds hold though they are read after every task."""

    @classmethod
    def of(cls, race: Race, arms: int, cost: Cost, *, sequential: bool) -> "Standard":
        return cls(race.metric, cost, race.margin, race.alpha, math.comb(arms, 2), sequential)

    def is_better(self, arm: Results, other: Results) -> bool:
        """Say whether an arm is shown to be better than another, whatever the price."""
        return self._leads_by_more_than(0.0, arm, other)

    def beats_up_to(self, arm: Results, other: Results) -> float | None:
        """Return the spend per run up to which an arm is shown to beat another, or None if it is not.

        A bound that shows an arm to be no dearer also shows it to be cheaper, unless it spent nothing. So it beats
        the other if, besides, it is at most `margin` worse. Two arms that spent nothing are told apart by quality.
        """
        arm, other = on_shared_tasks(arm, other)
        # A repeat that was never run adds nothing to its task.
        own = np.fmax(arm.costs_if_finished, 0)
        others = np.fmax(other.costs.low, 0)
        if not own.any() and not others.any():
            return math.inf if self.is_better(arm, other) else None
        if own.sum() >= others.sum() or not self._leads_by_more_than(-self.margin, arm, other):
            return None
        costs = PairedCosts(baseline=others, candidate=own)
        return proven_cap(costs, 1.0, self.alpha / self.comparisons, sequential=self.sequential)

    def _leads_by_more_than(self, effect: float, arm: Results, other: Results) -> bool:
        arm, other = on_shared_tasks(arm, other)
        leads = present(task_means(arm.grades.low) - task_means(other.grades.high))
        return effect_is_above(leads, effect, self.alpha / self.comparisons, sequential=self.sequential)
