"""Caps a run's memory and processes with a cgroup (v1 or v2), where the harness is allowed to make one."""

import contextlib
import errno
import functools
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio

from harness.config.tables import Budget
from harness.host import is_orphan, owned_name

CGROUP_ROOT = Path("/sys/fs/cgroup")

_CONTROLLERS = {"memory": "memory", "processes": "pids"}
_JOIN = 'until [ "$1" = -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@"'


@dataclass(frozen=True)
class Cgroup:
    """One run's cgroup."""

    name: str
    folders: dict[str, Path]
    """The folder that enforces each cap. Under v2 it is the same for all."""

    @classmethod
    def create(cls, budget: Budget) -> "Cgroup":
        """Make a group with as many of the budget's caps as this machine allows, which may be none."""
        name = owned_name()
        folders = {}
        for cap, parent in _parents().items():
            with contextlib.suppress(OSError):
                (parent / name).mkdir(exist_ok=True)
                _set_cap(parent / name, cap, budget)
                folders[cap] = parent / name
        return cls(name, folders)

    def joined(self, argv: list[str]) -> list[str]:
        """Return a command line that enters the group and then executes `argv`."""
        if not self.folders:
            return argv
        # v1's `tasks` moves one thread, which avoids a lock that `cgroup.procs` waits milliseconds for.
        file_name = "cgroup.procs" if _unified() else "tasks"
        join_files = {str(folder / file_name) for folder in self.folders.values()}
        return ["/bin/sh", "-c", _JOIN, "sh", *join_files, "--", *argv]

    def was_exhausted(self) -> bool:
        """Return whether the run has hit one of its caps."""
        return bool(self.caps_met())

    def caps_met(self) -> list[str]:
        """Return the budget's keys for the caps at which a process was killed, or refused a child."""
        caps = ["memory_mb"] if self._memory_kills() and self._reached_memory_cap() else []
        if self._counters("processes", "pids.events").get("max"):
            caps.append("processes")
        return caps

    def was_killed_by_the_host(self) -> bool:
        """Return whether a process was killed for want of memory, though the run never reached its own cap."""
        return self._memory_kills() > 0 and not self._reached_memory_cap()

    def _memory_kills(self) -> int:
        return self._counters("memory", "memory.events" if _unified() else "memory.oom_control").get(
            "oom_kill", 0
        )

    def _reached_memory_cap(self) -> bool:
        if _unified():
            return self._counters("memory", "memory.events").get("oom", 0) > 0
        folder = self.folders["memory"]
        # The kernel charges memory in batches, so the peak can stay a little under the cap.
        peak = max(int(file.read_text()) for file in folder.glob("memory*.max_usage_in_bytes"))
        return peak > 0.9 * int((folder / "memory.limit_in_bytes").read_text())

    def _counters(self, cap: str, file: str) -> dict[str, int]:
        if cap not in self.folders:
            return {}
        try:
            # This follows every command, and a text file object would cost several times as much.
            descriptor = os.open(f"{self.folders[cap]}/{file}", os.O_RDONLY)
        except FileNotFoundError:
            return {}
        try:
            lines = os.read(descriptor, 4096).decode().splitlines()
        finally:
            os.close(descriptor)
        return {name: int(count) for name, count in map(str.split, lines)}

    def remove(self, everywhere: bool = False) -> bool:
        """Remove the group, or return False if processes are still in it.

        Under v1 a container engine copies the group to every controller. `everywhere` removes those too.
        """
        parents = set(_parents().values())
        if everywhere:
            parents.update(_own_groups().values())
        removed = [_remove(parent / self.name) for parent in parents]
        return all(removed)


@asynccontextmanager
async def capped(budget: Budget, everywhere: bool = False) -> AsyncIterator[Cgroup]:
    """Make a cgroup with the budget's caps, and remove it on exit."""
    group = Cgroup.create(budget)
    try:
        yield group
    finally:
        with anyio.move_on_after(5, shield=True):
            while not group.remove(everywhere):  # killed processes take a moment to leave
                await anyio.sleep(0.005)


def remove_orphan_groups() -> None:
    for parent in {*_parents().values(), *_own_groups().values()}:
        for folder in parent.glob("pairtrial-*"):
            if is_orphan(folder.name):
                _remove(folder)


def engine_parent(group: Cgroup) -> str:
    """Return the group's name for --cgroup-parent. Under v1 it is relative to the caller's own group."""
    return f"/{group.folders['memory'].relative_to(CGROUP_ROOT)}" if _unified() else group.name


def _set_cap(folder: Path, cap: str, budget: Budget) -> None:
    if cap == "processes":
        (folder / "pids.max").write_text(str(budget.processes))
        return
    size = str(budget.memory_mb * 2**20)
    (folder / ("memory.max" if _unified() else "memory.limit_in_bytes")).write_text(size)
    swap = folder / ("memory.swap.max" if _unified() else "memory.memsw.limit_in_bytes")
    if swap.exists():
        swap.write_text("0" if _unified() else size)


def _remove(folder: Path) -> bool:
    """Remove a group and its subgroups. Return False only if it is still busy."""
    try:
        if folder.stat().st_nlink > 2:
            for inner in filter(Path.is_dir, folder.iterdir()):
                _remove(inner)
        folder.rmdir()
    except OSError as error:
        return error.errno != errno.EBUSY
    return True


@functools.cache
def _unified() -> bool:
    """Return whether this machine uses cgroup v2."""
    return (CGROUP_ROOT / "cgroup.controllers").exists()


@functools.cache
def _own_groups() -> dict[str, Path]:
    """Return this process's cgroup for each controller. The v2 hierarchy has the empty name."""
    try:
        rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return {}
    mounts = {"": "" if _unified() else "unified", "name=systemd": "systemd"}
    return {name: CGROUP_ROOT / mounts.get(name, name) / path.lstrip("/") for _, name, path in rows}


@functools.cache
def _parents() -> dict[str, Path]:
    """Return, for each cap that can be enforced, the folder in which to make a group."""
    own = _own_groups()
    if not _unified():
        writable = {controller for controller, folder in own.items() if os.access(folder, os.W_OK)}
        return {cap: own[controller] for cap, controller in _CONTROLLERS.items() if controller in writable}
    if "" not in own:
        return {}
    # Under v2 a group with processes cannot delegate controllers, so a run's group is usually our sibling.
    for parent in (own[""], own[""].parent):
        if os.access(parent / "cgroup.procs", os.W_OK):
            delegated = (parent / "cgroup.subtree_control").read_text().split()
            found = {cap: parent for cap, controller in _CONTROLLERS.items() if controller in delegated}
            if found:
                return found
    return {}
