"""Podman or Docker: its images, and what this machine needs in order to run one. All of this blocks."""

import os
import resource
import shlex
import shutil
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

from harness.config.tables import Budget
from harness.host import SandboxFault, is_orphan, owned_name, run_program, stderr_tail
from harness.sandbox.cgroups import CGROUP_ROOT, Cgroup, engine_parent

_ISOLATION = (
    "--rm --pull=never --log-driver=none --no-healthcheck --entrypoint=/bin/sh --cap-drop=ALL"
    " --security-opt=no-new-privileges --security-opt=label=disable"
)
_KEPT_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")
_SHOW_CAPS = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes pids.max pids/pids.max; :"


class Engine:
    def __init__(self, name: str) -> None:
        self.name = name
        self.user = "0:0"
        """Who commands run as: the one whose files are the harness's own on the host."""
        self.shares_group = False
        """Whether containers can be put in a run's cgroup. If not, `own_caps` hold for each."""
        self.own_caps: tuple[str, ...] = ()
        self._flags: list[str] | None = None
        self._images: dict[str, str] = {}
        self._image_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._probe_lock = threading.Lock()

    def problem(self) -> str | None:
        """Why it cannot be used here, with the cure. If it can, what a killed harness left is removed."""
        if not shutil.which(self.name):
            return f"{self.name} is not installed"
        listing = run_program(self.name, "ps", "--all", "--filter=name=pairtrial-", "--format={{.Names}}")
        if listing.returncode:
            return f"{self.name} does not answer ({stderr_tail(listing)}): start it"
        if orphans := list(filter(is_orphan, listing.stdout.decode().split())):
            self.remove(*orphans)
        return None

    def image(self, name: str, context: Path | None = None) -> str:
        """The ID of an image, built from `context` or pulled if need be. The first tries the engine out."""
        with self._image_locks[name]:
            if name not in self._images:
                inspect = (self.name, "image", "inspect", "--format={{.Id}}", "--", name)
                if (found := run_program(*inspect)).returncode:
                    self._build_or_pull(name, context)
                    found = run_program(*inspect)
                self._images[name] = found.stdout.decode().strip()
        with self._probe_lock:
            if self._flags is None:
                self._probe(self._images[name], name)
        return self._images[name]

    def command(self, image: str, script: str, *flags: str, name: str | None = None) -> list[str]:
        """The words that run a script in a new container, with no network unless `flags` give one."""
        network = [] if any(flag.startswith("--network") for flag in flags) else ["--network=none"]
        if self.name == "podman" and network:  # it would pass on the host's proxies, passwords and all
            network.append("--http-proxy=false")
        return [
            *(
                self.name,
                "run",
                *_ISOLATION.split(),
                *(f"--cap-add={capability}" for capability in _KEPT_CAPABILITIES),
            ),
            *(f"--name={name or owned_name()}", f"--user={self.user}", *network, *flags),
            *(*(self._flags or ()), *shlex.split(os.environ.get("PAIRTRIAL_ENGINE_FLAGS", ""))),
            *(image, "-c", script),
        ]

    def run(self, image: str, script: str, *flags: str) -> subprocess.CompletedProcess[bytes]:
        return run_program(*self.command(image, script, *flags))

    def remove(self, *containers: str) -> None:
        run_program(self.name, "rm", "--force", *(["--time=0"] if self.name == "podman" else []), *containers)

    def cap_flags(self, budget: Budget, group: Cgroup) -> list[str]:
        if self.shares_group:
            return _cgroup_flags(group)
        size = f"{budget.memory_mb}m"
        flags = {
            "memory_per_agent": [f"--memory={size}", f"--memory-swap={size}"],
            "processes_per_agent": [f"--pids-limit={budget.processes}"],
        }
        return [flag for cap in self.own_caps for flag in flags[cap]]

    def _build_or_pull(self, name: str, context: Path | None) -> None:
        verb = "build" if context else "pull"
        flags = (
            [f"--tag={name}", "--force-rm", *(self._flags or self._flag_sets_to_try()[0])] if context else []
        )
        if (done := run_program(self.name, verb, "--quiet", *flags, "--", context or name)).returncode:
            raise SandboxFault(f"{self.name} could not {verb} {name}: {stderr_tail(done)}")

    def _probe(self, image: str, name: str) -> None:
        if self.name == "docker" and sys.platform == "linux":
            security = run_program("docker", "info", "--format={{.SecurityOptions}}").stdout
            self.user = "0:0" if b"rootless" in security else f"{os.getuid()}:{os.getgid()}"
        complaints = []
        for way in self._flag_sets_to_try():
            self._flags = way
            if not (done := self.run(image, ":")).returncode:
                self.shares_group = self.name == "podman" and self._joins_groups(image)
                self.own_caps = () if self.shares_group else self._enforced_caps(image)
                return
            complaints.append(stderr_tail(done))
        self._flags = None
        raise SandboxFault(
            f"{self.name} cannot run /bin/sh in {name}: {complaints[0]}. "
            "If it needs flags on this machine, put them in PAIRTRIAL_ENGINE_FLAGS."
        )

    def _flag_sets_to_try(self) -> list[list[str]]:
        """Inside a VM or a container, Podman's usual limits may be past the caller's, and crun may refuse."""
        if self.name != "podman" or sys.platform != "linux":
            return [[]]
        kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
        hard = {name: resource.getrlimit(kind)[1] for name, kind in kinds.items()}
        hard["nproc"] = min(hard["nproc"], int(Path("/proc/sys/kernel/pid_max").read_text()))  # Podman's own
        limits = [f"--ulimit={name}={most}:{most}" for name, most in hard.items() if 0 < most < 2**20]
        return [limits, [*limits, "--runtime=runc"]]

    def _joins_groups(self, image: str) -> bool:
        group = Cgroup.create(Budget())
        try:
            if len(group.folders) < 2:
                return False
            seen = self.run(image, "cat /proc/self/cgroup", "--cgroupns=host", *_cgroup_flags(group)).stdout
            rows = [line.split(":", 2) for line in seen.decode().splitlines()]
            entered = {Path(CGROUP_ROOT, row[1], row[2].lstrip("/")).parent for row in rows}
            return entered.issuperset(group.folders.values())
        finally:
            group.remove(everywhere=True)

    def _enforced_caps(self, image: str) -> tuple[str, ...]:
        """An engine that cannot set a cap may only warn, so read them back from inside."""
        trials = {
            "memory_per_agent": ("--memory=512m", 512 * 2**20),
            "processes_per_agent": ("--pids-limit=77", 77),
        }
        return tuple(
            cap
            for cap, (flag, value) in trials.items()
            if b"%d" % value in self.run(image, _SHOW_CAPS, flag).stdout.split()
        )


def _cgroup_flags(group: Cgroup) -> list[str]:
    parent = f"--cgroup-parent={engine_parent(group)}"
    return [parent, "--cgroups=no-conmon", "--cgroup-manager=cgroupfs", "--pids-limit=0"]
