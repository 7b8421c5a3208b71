"""The stopping rule of `[race]`, which drops an arm once another that is still running is shown to beat it."""

from collections.abc import Iterator, Mapping

from harness.analysis.comparison import Evidence
from harness.analysis.ranking.measure import frozen_cost
from harness.analysis.ranking.results import Results, results_of
from harness.analysis.ranking.standard import Standard
from harness.analysis.stopping.every_task import frequent_looks
from harness.analysis.stopping.look import Look, Stop, StoppingRule
from harness.config.protocol import FrozenTrial
from harness.config.tables import Race
from harness.ledger.reader import Ledger
from harness.ledger.trial_events import ArmStopped, ClaimEnded

_CAUSE = "beaten"
_LOOK_EVERY = 0.04
"""A look compares every two arms, so past 25 tasks the next waits until there are this share more."""


def dropped_arms(ledger: Ledger) -> set[str]:
    return {stop.arm for stop in ledger.all(ArmStopped) if stop.cause == _CAUSE}


class RaceRule:
    """Drops arms by the standard of the final ranking, so a report shows why each one was dropped."""

    def __init__(self, protocol: FrozenTrial, race: Race) -> None:
        self.looks = frequent_looks(len(protocol.tasks_to_run), _LOOK_EVERY)
        self._race = race
        self._tasks = [task.id for task in protocol.tasks_to_run]
        self._standard = Standard.of(race, len(protocol.arms), frozen_cost(protocol), sequential=True)

    def stops(self, look: Look) -> Iterator[Stop]:
        tasks = self._tasks[: look.tasks]
        standard = self._standard
        running = {
            arm: results_of(look.evidence.runs, arm, tasks, standard.metric, standard.cost)
            for arm in sorted(look.running)
        }
        for arm, winners in self.beaten(running).items():
            if not _has_open_claim(arm, look.evidence):
                yield ArmStopped(arm=arm, tasks=look.tasks, cause=_CAUSE, by=winners)

    def beaten(self, running: Mapping[str, Results]) -> dict[str, list[str]]:
        """Return each arm that has lost, with the arms that it lost to. All must have run the same tasks."""
        losers = {}
        for arm, results in running.items():
            winners = [name for name in running if name != arm and self._wins(running[name], results)]
            if winners:
                losers[arm] = winners
        return losers

    def _wins(self, arm: Results, other: Results) -> bool:
        if self._race.by == "quality":
            return self._standard.is_better(arm, other)
        return self._standard.beats_up_to(arm, other) is not None


def _has_open_claim(arm: str, evidence: Evidence) -> bool:
    """Say whether a claim still needs this arm's runs. Only a planned look ends a claim before the last task."""
    claims = enumerate(evidence.protocol.claims)
    return any(
        arm in (claim.baseline, claim.candidate) for index, claim in claims if index not in evidence.endings
    )


class ClaimsInRace:
    """Lets a rule end its claims, but stop no arm, since the race may still need that arm."""

    def __init__(self, rule: StoppingRule) -> None:
        self.looks = rule.looks
        self._rule = rule

    def stops(self, look: Look) -> Iterator[Stop]:
        return (stop for stop in self._rule.stops(look) if isinstance(stop, ClaimEnded))
