"""The rule that reads claims at planned looks. It ends a claim that is settled, or that is unlikely ever to be."""

from collections.abc import Iterator

from harness.analysis.comparison import Evidence
from harness.analysis.pairs import ByTask, gradeable_pairs
from harness.analysis.reuse.extension import needs_sequence
from harness.analysis.stopping.forecasts import chance_of_verdict
from harness.analysis.stopping.look import Look, Stop
from harness.analysis.stopping.schedule import planned_looks
from harness.config.protocol import FrozenTrial
from harness.ledger.trial_events import ArmStopped, ClaimEnded, StoppedEarly
from harness.stats.outlook import FEWEST_TASKS_TO_GIVE_UP


class PlannedLooksRule:
    """Stops an arm once all of its claims have ended, and the trial once all claims have."""

    def __init__(self, protocol: FrozenTrial) -> None:
        self._claims = protocol.claims
        *earlier, self._last = planned_looks(protocol, self._claims[0].alpha / len(self._claims))
        self.looks = {look.tasks for look in earlier}
        self._gradeable = sum(task.gradeable for task in protocol.tasks)

    def stops(self, look: Look) -> Iterator[Stop]:
        evidence = look.evidence
        endings = dict(evidence.endings)
        for index, claim in enumerate(self._claims):
            if index not in endings and claim.baseline in look.running and claim.candidate in look.running:
                pairs = evidence.pairs(claim.baseline, claim.candidate, claim)
                if ending := self.ending(evidence, index, pairs):
                    endings[index] = ending
                    yield ending
        if len(endings) == len(self._claims):
            yield StoppedEarly(tasks=look.tasks)
            return
        for arm in look.running:
            own = [
                index for index, claim in enumerate(self._claims) if arm in (claim.baseline, claim.candidate)
            ]
            if own and all(index in endings for index in own):
                gave_up = any(endings[index].cause == "gave_up" for index in own)
                yield ArmStopped(arm=arm, tasks=look.tasks, cause="gave_up" if gave_up else "settled")

    def ending(self, evidence: Evidence, index: int, pairs: ByTask) -> ClaimEnded | None:
        """Return the event that ends a claim on its `pairs` at this look, or None if it goes on."""
        claim = self._claims[index]
        if evidence.verdict(pairs, claim) != "inconclusive":
            return ClaimEnded(claim=index, tasks=evidence.looked, cause="settled")
        if needs_sequence(evidence.protocol, claim):
            return None  # The forecast is for planned looks, and would give up again on the very same runs.
        seen = len(gradeable_pairs(pairs))
        if seen < FEWEST_TASKS_TO_GIVE_UP:
            return None
        chance = chance_of_verdict(claim, pairs, self._gradeable / seen, self._last.alpha)
        if chance >= claim.give_up_below:
            return None
        return ClaimEnded(claim=index, tasks=evidence.looked, cause="gave_up", chance=round(chance, 4))
