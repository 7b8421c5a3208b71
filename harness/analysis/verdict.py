"""The rule that turns intervals into a verdict, and how much more it would take to reach one."""

import math
from typing import Literal

from harness.analysis.cost import Ratio
from harness.analysis.effect import Effect, FilledGrades, Inference
from harness.analysis.pairs import Pair
from harness.config.tables import Claim
from harness.stats.power import more_tasks_to_settle
from harness.stats.ratios import FEWEST_TASKS, FEWEST_TASKS_TO_STOP

Verdict = Literal["supported", "refuted", "inconclusive", "exploratory", "cannot_compare"]
ClaimStatus = Literal["holds", "fails", "open"]
Direction = Literal["better", "worse", "unclear"]

_MAX_EXTRA_TASKS = 100_000


def in_scope(effect: Effect, claim: Claim | None) -> Inference | None:
    return effect.within_tasks if claim and claim.scope == "within_tasks" else effect.across_tasks


def direction_of(interval: Inference | None) -> Direction:
    if interval is None:
        return "unclear"
    return "better" if interval.low > 0 else "worse" if interval.high < 0 else "unclear"


def findings_of(claim: Claim, effect: Effect, ratio: Ratio) -> dict[str, ClaimStatus]:
    """Each part of the claim. The intervals already reach from the worst case to the best."""
    gain, findings = in_scope(effect, claim), dict[str, ClaimStatus](effect="open")
    if gain:
        findings["effect"] = _status(gain.low >= claim.min_effect, gain.high < claim.min_effect)
    if (most := claim.max_cost_ratio) is not None:
        findings["cost"] = _status(ratio.any_case.high <= most, ratio.any_case.low > most)
    return findings


def _status(holds: bool, fails: bool) -> ClaimStatus:
    return "holds" if holds else "fails" if fails else "open"


def verdict_of(findings: dict[str, ClaimStatus]) -> Verdict:
    found = set(findings.values())
    return "refuted" if "fails" in found else "inconclusive" if "open" in found else "supported"


def more_pairs(
    claim: Claim, tasks: list[list[Pair]], effect: Effect, ratio: Ratio, alpha: float
) -> int | None:
    """If further pairs look like these. Refuting needs one part settled; supporting needs them all."""
    findings, gain = findings_of(claim, effect, ratio), in_scope(effect, claim)
    parts: list[tuple[bool, int | None]] = []  # whether it is heading to fail, and the tasks that it needs
    if findings["effect"] == "open":
        if effect.estimate is None or gain is None:
            parts.append((False, None))
        elif claim.scope == "across_tasks" and claim.stop == "fixed":
            differences = FilledGrades.of(tasks, claim.metric, best=False).differences
            needed = more_tasks_to_settle(differences, claim.min_effect, alpha)
            parts.append((effect.estimate < claim.min_effect, needed))
        else:
            needed = _tasks_to_exclude(len(tasks), effect.estimate, gain.low, gain.high, claim.min_effect)
            parts.append((effect.estimate < claim.min_effect, needed))
    if findings.get("cost") == "open" and claim.max_cost_ratio is not None:
        if ratio.value is None:
            parts.append((False, None))
        elif ratio.interval is None:  # too few tasks for one, so this is the least that it takes
            fewest = FEWEST_TASKS_TO_STOP if claim.stop == "early" else FEWEST_TASKS
            parts.append((False, fewest - len(tasks) if len(tasks) < fewest else None))
        else:
            low, high, most = ratio.interval.low, ratio.interval.high, claim.max_cost_ratio
            parts.append((ratio.value > most, _tasks_to_exclude(len(tasks), ratio.value, low, high, most)))
    refuting = [needed for fails, needed in parts if fails and needed is not None]
    known = [needed for _, needed in parts if needed is not None]
    if not refuting and (not known or len(known) < len(parts)):
        return None
    more = min(refuting) if refuting else max(known)
    return max(1, math.ceil(more * sum(map(len, tasks)) / len(tasks)))


def _tasks_to_exclude(tasks: int, value: float, low: float, high: float, limit: float) -> int | None:
    """An interval shrinks towards its value with the square root of the number of tasks."""
    if value == limit:
        return None
    reach = value - low if limit < value else high - value
    more = math.ceil(tasks * (reach / (value - limit)) ** 2) - tasks
    return more if more < _MAX_EXTRA_TASKS else None
