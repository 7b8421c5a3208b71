"""When a trial that is no longer running last did anything."""

from datetime import datetime

from harness.ledger.reader import Ledger
from harness.ledger.trial_events import AttemptStarted


def last_activity(ledger: Ledger) -> datetime:
    """Returns the local time of the ledger's latest line. The lines of a run are timed from its start."""
    times = [ledger.events[-1].t]
    for start in ledger.all(AttemptStarted):
        attempt = ledger.attempts[start.file]
        if attempt.seal is None:
            times += [start.t + event.t for event in ledger.events_of(attempt)]
    return datetime.fromtimestamp(max(times)).astimezone()
