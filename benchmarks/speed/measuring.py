"""Measures the time and memory of a process, alone and with its descendants. Linux only."""

import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
WATCH_SECONDS = 0.1

_JOIN_GROUP = 'if [ -n "$0" ]; then echo $$ >"$0/cgroup.procs"; fi; exec "$@"'


@dataclass(frozen=True)
class Used:
    wall_seconds: float
    cpu_seconds: float
    """User and system time of the process and its threads."""
    all_cpu_seconds: float | None
    """With its child processes. Unknown where no cgroup can be made."""
    peak_mb: float
    before_mark: "Used | None" = None
    """What had been used when the mark came, if one did."""


def measure(
    command: Sequence[object],
    folder: Path,
    variables: dict[str, str],
    watch: Callable[[int], None] = bool,
    marks: Sequence[int] = (),
) -> Used:
    """Run a command with `folder` as its home. `watch` is called repeatedly with its process ID.

    A byte that arrives on one of the pipes in `marks` is a mark.
    """
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"} | variables
    with _cpu_group() as group, (folder / "output.txt").open("w+") as output:
        began = time.monotonic()
        process = subprocess.Popen(
            ["/bin/sh", "-c", _JOIN_GROUP, str(group or ""), *map(str, command)],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )

        def used_so_far() -> Used:
            ticks = sum(map(int, _status(process.pid)[11:13]))  # These can be read until it is reaped.
            cpu_seconds = ticks / os.sysconf("SC_CLK_TCK")
            all_cpu_seconds = group and _cpu_seconds_of(group)
            return Used(time.monotonic() - began, cpu_seconds, all_cpu_seconds, peak_kb / 1024, before_mark)

        ending = os.pidfd_open(process.pid)
        peak_kb = 0
        before_mark = None
        while (ready := select.select([ending, *marks], [], [], WATCH_SECONDS)[0]) != [ending]:
            for mark in set(ready) - {ending}:
                if not os.read(mark, 1):
                    sys.exit("The process that gives the marks has ended.")
                before_mark = used_so_far()
            # Not ru_maxrss, which a child inherits from this program.
            peak_kb = max(peak_kb, _kilobytes(process.pid, "status", "VmHWM"))
            watch(process.pid)
        os.close(ending)
        used = used_so_far()
        if process.wait():
            output.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read()[-3000:]}")
        return used


def tree_mb(pid: int) -> float:
    """The memory of a process and its descendants now, with each shared page counted once (PSS)."""
    children: dict[int, list[int]] = {}
    for each in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            children.setdefault(int(_status(each)[1]), []).append(each)
    tree = [pid]
    for each in tree:
        tree += children.get(each, ())
    return sum(_kilobytes(each, "smaps_rollup", "Pss") for each in tree) / 1024


def _kilobytes(pid: int, file: str, name: str) -> int:
    try:
        found = re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    except OSError:  # it has just ended
        return 0
    return int(found[1]) if found else 0


def _status(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


@contextmanager
def _cpu_group() -> Iterator[Path | None]:
    """Make a cgroup to count CPU time, since getrusage misses processes that die with their sandbox."""
    rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = [CGROUPS / name / path[1:] for _, name, path in rows if not name or "cpuacct" in name.split(",")]
    parent = next((folder for folder in own if os.access(folder / "cgroup.procs", os.W_OK)), None)
    if parent is None:
        yield None
        return
    (group := parent / f"speed-{os.getpid()}-{time.monotonic_ns()}").mkdir()
    try:
        yield group
    finally:
        with suppress(OSError):
            group.rmdir()


def _cpu_seconds_of(group: Path) -> float:
    if (group / "cpuacct.usage").exists():
        return int((group / "cpuacct.usage").read_text()) / 1e9
    return int((group / "cpu.stat").read_text().split()[1]) / 1e6
