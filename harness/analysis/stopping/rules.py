"""Chooses the stopping rules that a trial froze."""

from harness.analysis.ranking.race import ClaimsInRace, RaceRule
from harness.analysis.stopping.every_task import EveryTaskRule
from harness.analysis.stopping.hopeless import HopelessRule
from harness.analysis.stopping.look import StoppingRule
from harness.analysis.stopping.planned import PlannedLooksRule
from harness.config.protocol import FrozenTrial


def rules_of(protocol: FrozenTrial) -> list[StoppingRule]:
    """Return a trial's stopping rules, in the order in which they are asked at one look."""
    if protocol.why:
        return [HopelessRule(protocol, protocol.why)]
    rules: list[StoppingRule] = []
    if protocol.claims and all(claim.stop == "early" for claim in protocol.claims):
        planned = protocol.claims[0].has_planned_looks
        rules.append(PlannedLooksRule(protocol) if planned else EveryTaskRule(protocol))
    if protocol.race:
        return [*map(ClaimsInRace, rules), RaceRule(protocol, protocol.race)]
    return rules
