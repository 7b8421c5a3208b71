"""Watches the disk that a machine's runs share, so that no run fills it for the others.

Asking for the free space costs microseconds, so a thread does that often. Folders are walked only when so much has
been written that a run could be at its cap, or when the disk is nearly full. The thread also ends commands and
deletes files by itself, since the event loop may be waiting for room to write the ledger.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from harness.runtime.disk.run_disk import RunDisk
from harness.runtime.disk.unseen_fills import FASTEST_BYTES_PER_SECOND, UnseenFills
from harness.runtime.disk.usage import Space, free_space, unlinked_bytes
from harness.sandbox.shell import process_id

_BYTES, _INODES = range(2)
"""The indexes of the parts of a `Space`."""
FULL = Space(bytes=2**20, inodes=16)
"""A disk with less than this is full."""
_MAX_RESERVE = Space(bytes=2**31, inodes=50_000)
"""Runs are kept from using the last fifth of the room, or this much if that is less."""
_LEAST_TO_BLAME = Space(bytes=4 * 2**20, inodes=200)
_NEAR_CAP_BYTES = 64 * 2**20
"""A run this near to its cap is measured after every command, since deletions elsewhere can hide its writes."""
_SECONDS_TO_FIND_ROOM = 2.0
"""How long a full disk gets to recover, since whatever filled it may be tidying up."""
_SHORTEST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.1


class DiskWatch:
    """Holds each run to its cap, and takes space back from a run that is about to fill the disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.times_full = 0
        """The number of samples that found the disk full, or that it may just have been."""
        self._runs: tuple[RunDisk, ...] = ()
        self._room = Space()
        self._free = Space()
        self._most_free = Space()
        """The most that was free since all runs were last measured."""
        self._written = 0
        """The sum of all falls in the free bytes."""
        self._unseen = UnseenFills()
        self._sampling = threading.Lock()
        self._inspecting = threading.Lock()
        self._no_runs = threading.Event()

    @contextlib.contextmanager
    def watching(self, run: RunDisk) -> Iterator[None]:
        self.sample()
        run.room = functools.reduce(Space.plus, (other.growth for other in self._runs), self._free)
        run.written_when_measured = self._written
        self._set_runs((*self._runs, run))
        if len(self._runs) == 1:
            self._no_runs = threading.Event()
            threading.Thread(
                target=self._watch, args=[self._no_runs], name="pairtrial-disk", daemon=True
            ).start()
        try:
            yield
        finally:
            self._set_runs(tuple(other for other in self._runs if other is not run))
            if not self._runs:
                self._no_runs.set()

    def sample(self) -> bool:
        """Note the free space, and return whether the disk is full."""
        with self._sampling:
            free = free_space(self.folder)
            self._written += max(self._free.bytes - free.bytes, 0)
            self._free = free
            self._most_free = Space(*map(max, self._most_free, free))
            is_full = free.bytes < FULL.bytes or free.inodes < FULL.inodes
            shells = (process_id(shell) for run in self._runs for shell in run.shells.copy())
            self.times_full += self._unseen.may_have_filled(free.bytes, filter(None, shells)) or is_full
            return is_full

    @property
    def can_fill_unseen(self) -> bool:
        """Whether there is so little room that a command could fill it and free it between two samples."""
        return min(self._room.bytes, self._free.bytes) < FASTEST_BYTES_PER_SECOND

    async def settle(self, run: RunDisk | None = None) -> bool:
        """Finish whatever the disk's state calls for, even if cancelled. Return whether it is still full."""
        is_full = self.sample()
        runs = [run] if run and self._may_be_at_cap(run) else []
        if is_full or runs or self._inspecting.locked() or self._scarce():
            with anyio.CancelScope(shield=True):
                is_full = await self._settle(runs, is_full)
        return is_full

    async def _settle(self, runs: list[RunDisk], is_full: bool) -> bool:
        if runs or self._inspecting.locked():
            await run_sync(self._inspect, runs)
            is_full = self.sample()
        give_up_at = anyio.current_time() + _SECONDS_TO_FIND_ROOM
        while self._scarce() or (is_full and anyio.current_time() < give_up_at):
            await run_sync(self._inspect, [])
            if is_full := self.sample():
                await anyio.sleep(0.02)
        return is_full

    def _set_runs(self, runs: tuple[RunDisk, ...]) -> None:
        self._room = Space(*map(max, zip(Space(), *(run.room for run in runs), strict=True)))
        self._runs = runs

    def _watch(self, no_runs: threading.Event) -> None:
        pause = 0.0
        next_walk = 0.0
        while not no_runs.wait(pause):
            with contextlib.suppress(OSError):
                self.sample()
                began = time.monotonic()
                runs = [
                    run
                    for run in (self._runs if began >= next_walk else ())
                    if self._written > run.written_when_measured and self._may_be_at_cap(run)
                ]
                if runs or self._scarce():
                    self._inspect(runs)
                    # Walks for the caps take at most a fifth of the time, and a suspension delays them little.
                    next_walk = time.monotonic() + min(4 * (time.monotonic() - began), 2)
            pause = (self._free.bytes - self._reserve(_BYTES)) / FASTEST_BYTES_PER_SECOND
            pause = min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            if self._free.inodes < _MAX_RESERVE.inodes:
                pause = min(pause, 0.01)

    def _may_be_at_cap(self, run: RunDisk) -> bool:
        most = run.growth.bytes + self._written - run.written_when_measured
        return most + _NEAR_CAP_BYTES > run.cap_bytes

    def _reserve(self, part: int) -> int:
        return min(self._room[part] // 5, _MAX_RESERVE[part])

    def _scarce(self) -> list[int]:
        """Return the parts of `Space` that are within the reserve, and have shrunk since all runs were measured."""
        return [
            part
            for part, free in enumerate(self._free)
            if free < self._reserve(part) and free < 0.75 * self._most_free[part]
        ]

    def _inspect(self, runs: list[RunDisk]) -> None:
        """Hold these runs to their caps. If the disk is nearly full, do so for all, and then make room."""
        with self._inspecting:
            if scarce := self._scarce():
                runs = list(self._runs)
                self._most_free = self._free
            if not runs:
                return
            unlinked = unlinked_bytes(
                [mounts.scratch for run in runs for mounts in run.shells.copy().values()]
            )
            for run in runs:
                run.written_when_measured = self._written
                run.enforce_cap(unlinked)
                self.sample()
            for part in scarce:
                self._make_room(runs, part)

    def _make_room(self, runs: list[RunDisk], part: int) -> None:
        """Take space from the run that has grown most, unless the runs are not what fills the disk.

        A run is to blame only if it took half of the room by itself. Otherwise it is crowded out, and is resumed.
        """
        half = self._room[part] // 2
        largest = max(runs, key=lambda run: run.growth[part])
        if largest.growth[part] < max(_LEAST_TO_BLAME[part], self._reserve(part) // 2):
            return
        is_to_blame = largest.growth[part] > half
        if not is_to_blame and (len(runs) == 1 or sum(run.held[part] for run in runs) <= half):
            return
        largest.crowded_out |= not is_to_blame
        largest.give_up_space(self._reserve(part) // 4, by_inodes=part == _INODES)
        for _ in range(100):  # A deleted file is freed only once the last process that holds it has ended.
            if not self.sample():
                break
            time.sleep(0.02)
        if is_to_blame:
            largest.met_cap = True
            largest.times_blamed += 1
