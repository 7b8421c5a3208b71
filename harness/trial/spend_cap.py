"""The whole trial's spending cap, over all its launches. Reused runs were paid for elsewhere."""

from collections import defaultdict

from harness.analysis.reuse.provenance import own_attempts
from harness.ledger.reader import Ledger
from harness.ledger.run_events import CallEnded, CallStarted, RunEvent
from harness.runtime.halt import HaltSignal

_DRAIN_SECONDS = 600.0
"""Nothing is broken at this halt, so the calls in flight are waited for. Dropped, they would be bought again."""


class SpendingCap:
    """Halts the trial once its calls have cost `most_usd`. A call of unknown cost counts at its upper bound."""

    def __init__(self, most_usd: float, ledger: Ledger, halt: HaltSignal) -> None:
        self._most_usd = most_usd
        self._halt = halt
        self._spent_usd = 0.0
        # This holds the most that each unfinished call can cost, by attempt file and call number.
        self._bounds: defaultdict[str, dict[int, float | None]] = defaultdict(dict)
        for attempt in own_attempts(ledger):
            for event in ledger.events_of(attempt):
                self.watch(attempt.file, event)
            self.close(attempt.file)

    @property
    def waits_for_calls(self) -> bool:
        """Whether the cap has been reached while calls are still in flight."""
        return self._spent_usd >= self._most_usd and any(self._bounds.values())

    def watch(self, file: str, event: RunEvent) -> None:
        """Account for one event of the attempt that is recorded in `file`."""
        if isinstance(event, CallStarted):
            self._bounds[file][event.call] = event.max_cost_usd
        elif isinstance(event, CallEnded):
            bound = self._bounds[file].pop(event.call)
            self._add(bound if event.cost_usd is None else event.cost_usd)

    def close(self, file: str) -> None:
        """Charge an attempt's calls that will never end, as after a crash or the loss of a node."""
        for bound in self._bounds.pop(file, {}).values():
            self._add(bound)

    def _add(self, usd: float | None) -> None:
        assert usd is not None, "a cap is refused for a model without a price"
        self._spent_usd += usd
        if self._spent_usd >= self._most_usd:
            reason = f"the trial has spent [limits] total_cost_usd = {self._most_usd:g}. Raise it to go on"
            self._halt.set(reason, _DRAIN_SECONDS)
