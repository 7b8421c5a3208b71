"""One run's share of the disk, and its cap. The methods that block are called from the disk watch's thread."""

import math
import time
from collections import Counter
from pathlib import Path

from harness.runtime.disk.usage import Space, delete_heaviest, space_in, space_in_starting_files
from harness.sandbox.base import Mounts
from harness.sandbox.install.layer import Layer
from harness.sandbox.shell import Shell, kill
from harness.text import listed

COMMANDS_TO_TIDY_UP = 3
"""How many more commands an agent gets, once it has been told that its run is over the cap."""
_GROWTH_BYTES = 2**20
"""A run that is over its cap may grow by this much before its commands are ended again."""


class RunDisk:
    """Knows a run's folders and shells, what they hold, and what its agents must be told."""

    def __init__(self, disk_mb: int | None, alone: bool) -> None:
        self.cap_bytes = math.inf if disk_mb is None else disk_mb * 2**20
        self.alone = alone
        """Whether no other run may start on this machine while this one lasts."""
        self.folders: dict[Path, Path | None] = {}
        """Each checkout with its starting files, and each scratch folder and layer with None."""
        self.shells: dict[Shell, Mounts] = {}
        self.room = Space()
        """What the disk had for all runs when this one began."""
        self.growth = Space()
        """What the folders held at the last measurement, beyond the starting files."""
        self.held = Space()
        """The same, with the copies of the starting files."""
        self.written_when_measured = 0
        self.met_cap = False
        self.times_blamed = 0
        """How often this run has nearly filled the disk."""
        self.crowded_out = False
        """Whether its files were deleted to make room, though it had no more than a fair share."""
        self._cap = f"disk_mb = {disk_mb}"
        self._bytes_in: dict[Path, int] = {}
        self._stopped_at_bytes = 0
        self._notices: dict[Shell, str] = {}
        self._times_told: Counter[Shell] = Counter()

    @property
    def is_over_cap(self) -> bool:
        return self.growth.bytes > self.cap_bytes

    @property
    def excess(self) -> str:
        return (
            f"the run's files take {math.ceil(self.growth.bytes / 2**20):,} MB, over its cap of {self._cap}"
        )

    def measure(self, unlinked: dict[Path, int]) -> None:
        """Walk the folders. `unlinked` holds the bytes of deleted files that are still open. This blocks."""
        growth = held = Space()
        bytes_in = {}
        for folder, starting_files in self.folders.copy().items():
            space = space_in(folder).plus(Space(unlinked.get(folder, 0)))
            held = held.plus(space)
            if starting_files:
                space = space.beyond(space_in_starting_files(starting_files))
            growth = growth.plus(space)
            bytes_in[folder] = space.bytes
        self.growth, self.held, self._bytes_in = growth, held, bytes_in

    def enforce_cap(self, unlinked: dict[Path, int]) -> None:
        """Measure the run, and end the commands that took it past its cap or further past it. This blocks."""
        before = self._bytes_in
        self.measure(unlinked)
        if not self.is_over_cap:
            self._stopped_at_bytes = 0
        elif self.growth.bytes > self._stopped_at_bytes + _GROWTH_BYTES or not self._stopped_at_bytes:
            self.met_cap = True
            grown = {folder: size - before.get(folder, 0) for folder, size in self._bytes_in.items()}
            writers = {folder for folder, size in grown.items() if size > max(grown.values()) / 10}
            for shell, mounts in self.shells.copy().items():
                shared = () if mounts.read_only else (mounts.checkout, Layer.of(mounts.checkout).writes)
                if writers.intersection([mounts.scratch, *shared]):
                    self._notices[shell] = f"ended all processes, as the run passed its cap of {self._cap}"
                    kill(shell)
            self._wait_until_still()
            self._stopped_at_bytes = self.growth.bytes if self.is_over_cap else 0

    def give_up_space(self, allowance: int, by_inodes: bool) -> None:
        """End all the run's commands, and delete its heaviest files down to `allowance`. This blocks."""
        shells = self.shells.copy()
        for shell in shells:
            kill(shell)
        deleted = delete_heaviest(self.folders.copy(), allowance, by_inodes)
        self._wait_until_still()
        deleted += delete_heaviest(self.folders.copy(), allowance, by_inodes)
        self.measure({})
        notice = "ended all processes, as the run had nearly filled the disk"
        self._notices |= dict.fromkeys(
            shells, f"{notice}. Deleted: {listed(deleted, 10)}" if deleted else notice
        )

    def notice_for(self, shell: Shell) -> str:
        """Return the lines to add to the output of the command that has just ended in a shell."""
        notices = [self._notices.pop(shell)] if shell in self._notices else []
        if self.is_over_cap:
            self._times_told[shell] += 1
            notices.append(f"{self.excess}. Delete large files now, or the run ends")
        else:
            self._times_told.clear()
        return "".join(f"\n[{notice}]" for notice in notices)

    @property
    def stays_over_cap(self) -> bool:
        return any(times > COMMANDS_TO_TIDY_UP for times in self._times_told.values())

    def _wait_until_still(self) -> None:
        """Measure until the folders stop growing, because killed processes take a moment to end."""
        for _ in range(20):
            before = self.growth
            time.sleep(0.02)
            self.measure({})
            if self.growth == before:
                return
