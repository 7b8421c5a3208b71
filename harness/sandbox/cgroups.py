"""Caps on a run's memory and processes, held by a cgroup (v1 or v2) where the harness may make one."""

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
    """By the cap that each holds. Under v2 they are one folder."""

    @classmethod
    def create(cls, budget: Budget) -> "Cgroup":
        name, folders = owned_name(), {}
        for cap, parent in _parents().items():
            with contextlib.suppress(OSError):
                (parent / name).mkdir(exist_ok=True)
                _set_cap(parent / name, cap, budget)
                folders[cap] = parent / name
        return cls(name, folders)

    def joined(self, argv: list[str]) -> list[str]:
        """A command that enters the group and becomes `argv`."""
        # v1's `tasks` moves one thread, which spares the lock that `cgroup.procs` waits milliseconds for.
        join_files = {str(f / ("cgroup.procs" if _unified() else "tasks")) for f in self.folders.values()}
        return ["/bin/sh", "-c", _JOIN, "sh", *join_files, "--", *argv] if join_files else argv

    def was_exhausted(self) -> bool:
        """Whether the run has met one of its caps."""
        counts = [
            line.split()
            for folder in self.folders.values()
            for name in ("pids.events", "memory.events", "memory.oom_control")
            if (folder / name).exists()
            for line in (folder / name).read_text().splitlines()
        ]
        return any(event in ("max", "oom_kill") and count != "0" for event, count in counts)

    def remove(self, everywhere: bool = False) -> bool:
        """False while processes remain. An engine makes the group in `everywhere` that v1 has a controller."""
        parents = {*_parents().values(), *(_own_groups().values() if everywhere else ())}
        return not [parent for parent in parents if not _remove(parent / self.name)]


@asynccontextmanager
async def capped(budget: Budget, everywhere: bool = False) -> AsyncIterator[Cgroup]:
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
    """The group as --cgroup-parent names it. Under v1 that is relative to the caller's own."""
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
    return (CGROUP_ROOT / "cgroup.controllers").exists()


@functools.cache
def _own_groups() -> dict[str, Path]:
    """This process's cgroup by controller; v2's has no name."""
    try:
        rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return {}
    mounts = {"": "" if _unified() else "unified", "name=systemd": "systemd"}
    return {name: CGROUP_ROOT / mounts.get(name, name) / path.lstrip("/") for _, name, path in rows}


@functools.cache
def _parents() -> dict[str, Path]:
    """Where a group can be made for each cap."""
    own = _own_groups()
    if not _unified():
        return {cap: own[c] for cap, c in _CONTROLLERS.items() if c in own and os.access(own[c], os.W_OK)}
    # Under v2 a group with processes hands no controller down, so a run's is mostly a sibling of ours.
    for parent in (own[""], own[""].parent) if "" in own else ():
        if os.access(parent / "cgroup.procs", os.W_OK):
            delegated = (parent / "cgroup.subtree_control").read_text().split()
            if found := {cap: parent for cap, c in _CONTROLLERS.items() if c in delegated}:
                return found
    return {}
