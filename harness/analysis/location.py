"""Where a trial is on this machine, so that a report can give commands that are ready to run."""

import os
from dataclasses import dataclass
from pathlib import Path

from harness.analysis.stopping.extent import Extent
from harness.ledger.reader import Ledger
from harness.ledger.trial_events import Launched, RunKey


@dataclass(frozen=True)
class Location:
    """A trial's absolute paths. Each is None if it is unknown, or if the file has gone."""

    folder: Path | None = None
    trial_file: Path | None = None
    reusable: bool = True
    """Whether its ledger records enough for `--reuse`."""
    past_the_stop: frozenset[RunKey] = frozenset()
    """The runs that finished past an early stop. They are in no comparison, and `--retry` leaves them."""


def location_of(ledger: Ledger) -> Location:
    folder = ledger.folder.resolve()
    launches = ledger.all(Launched)
    trial_file = os.path.normpath(folder / (launches[-1].tasks_from or "")) if launches else ""
    extent = Extent.of(ledger)
    return Location(
        folder=folder,
        trial_file=Path(trial_file) if os.path.isfile(trial_file) else None,
        reusable=ledger.protocol.format >= 2 and not ledger.protocol.imported,
        past_the_stop=frozenset(
            key for key in ledger.finished() if extent.stops and not extent.includes(key)
        ),
    )
