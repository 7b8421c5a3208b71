"""The rule that reads confidence sequences after each task, and ends the trial once all claims are settled."""

import math
from collections.abc import Iterator

from harness.analysis.stopping.look import Look, Stop
from harness.config.protocol import FrozenTrial
from harness.ledger.trial_events import StoppedEarly

_LOOK_EVERY = 0.01
"""Past a hundred tasks, look again once the prefix has grown by this share, so that watching stays cheap."""


def frequent_looks(tasks: int, growth: float = _LOOK_EVERY) -> set[int]:
    """Return the looks of a rule whose intervals may be read at any time."""
    looks = set()
    look = 1
    while look < tasks:
        looks.add(look)
        look += math.ceil(look * growth)
    return looks


class EveryTaskRule:
    def __init__(self, protocol: FrozenTrial) -> None:
        self.looks = frequent_looks(len(protocol.tasks_to_run))

    def stops(self, look: Look) -> Iterator[Stop]:
        evidence = look.evidence
        verdicts = (
            evidence.verdict(evidence.pairs(claim.baseline, claim.candidate, claim), claim)
            for claim in evidence.protocol.claims
        )
        if "inconclusive" not in verdicts:
            yield StoppedEarly(tasks=look.tasks)
