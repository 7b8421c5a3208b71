"""Counts the CPUs that this process may use, which in a container can be far fewer than the machine has."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from harness.sandbox.cgroups import CGROUP_ROOT


def usable_cpus(root: Path = CGROUP_ROOT, membership: Path = Path("/proc/self/cgroup")) -> int:
    """Return the least of the process's CPU affinity and the quotas of its cgroups, rounded down."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([allowed, *map(_quota, _cpu_groups(root, membership))])))


def _cpu_groups(root: Path, membership: Path) -> Iterator[Path]:
    """Yield the process's CPU cgroup and each one above it. A container may see only the topmost."""
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (root / controllers / each for each in (group, *group.parents))


def _quota(group: Path) -> float:
    """Return a cgroup's quota in CPUs. For no quota, v2 writes "max" and v1 writes -1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (group / name).read_text().split())
            if quota > 0:
                return quota / period
    return math.inf
