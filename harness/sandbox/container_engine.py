"""Drives the Podman or Docker command line. Every function here blocks."""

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
    """A container engine, with the images that it has and the flags that it needs on this machine."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.user = "0:0"
        """The user, as a container sees it, whose files the harness owns on the host. It is the default one."""
        self.shares_group = False
        """Whether containers can be put in a run's cgroup. If not, `own_caps` apply to each container."""
        self.own_caps: tuple[str, ...] = ()
        self._flags: list[str] | None = None
        self._images: dict[str, str] = {}
        self._image_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._probe_lock = threading.Lock()
        self._swept_volumes = False

    @property
    def is_rootless(self) -> bool:
        """Whether a container's root is the harness's user, who has no rights over its other users' files."""
        return sys.platform == "linux" and self.user == "0:0" and os.geteuid() != 0

    def problem(self) -> str | None:
        """Return why the engine cannot be used here, or None. Also remove containers that a killed harness left."""
        if not shutil.which(self.name):
            return f"{self.name} is not installed"
        if self.name == "docker" and shutil.which("podman") and _docker_is_podman():
            self.name = "podman"
        listing = run_program(self.name, "ps", "--all", "--filter=name=pairtrial-", "--format={{.Names}}")
        if listing.returncode:
            return f"{self.name} does not answer ({stderr_tail(listing)}): start it"
        if orphans := list(filter(is_orphan, listing.stdout.decode().split())):
            self.remove(*orphans)
        return None

    def image(self, name: str, context: Path | None = None, pinned: str | None = None) -> str:
        """Return an image's ID, building it from `context` or pulling it if need be.

        With a `pinned` ID, only that image will do, whatever the name stands for by now.
        The first call also finds out which flags and caps work on this machine.
        """
        key = pinned or name
        with self._image_locks[name]:
            if key not in self._images:
                self._images[key] = (
                    self._pinned(pinned, name, context) if pinned else self._named(name, context)
                )
        with self._probe_lock:
            if self._flags is None:
                self._probe(self._images[key], name)
        return self._images[key]

    def command(
        self, image: str, script: str, *flags: str, name: str | None = None, network: str = "none"
    ) -> list[str]:
        """Return the command line that runs a script in a new container. A later flag overrides an earlier one."""
        argv = [self.name, "run", *_ISOLATION.split()]
        argv += [f"--cap-add={capability}" for capability in _KEPT_CAPABILITIES]
        argv += [f"--name={name or owned_name()}", f"--user={self.user}"]
        if not any(flag.startswith("--network") for flag in flags):
            argv.append(f"--network={network}")
            if self.name == "podman":  # It would pass on the host's proxy settings, passwords included.
                argv.append("--http-proxy=false")
        argv += flags
        argv += self._flags or []
        argv += shlex.split(os.environ.get("PAIRTRIAL_ENGINE_FLAGS", ""))
        return [*argv, image, "-c", script]

    def run(self, image: str, script: str, *flags: str) -> subprocess.CompletedProcess[bytes]:
        return run_program(*self.command(image, script, *flags))

    def remove(self, *containers: str) -> None:
        no_wait = ["--time=0"] if self.name == "podman" else []
        run_program(self.name, "rm", "--force", *no_wait, *containers)

    def make_overlay_volume(self, name: str, options: str) -> None:
        """Make a volume that the engine mounts once, for as long as any container uses it."""
        with self._probe_lock:
            if not self._swept_volumes:  # A killed harness leaves its volumes behind.
                listing = run_program(self.name, "volume", "ls", "--quiet")
                if orphans := list(filter(is_orphan, listing.stdout.decode().split())):
                    self.remove_volumes(*orphans)
                self._swept_volumes = True
        flags = ["--opt=type=overlay", "--opt=device=overlay", f"--opt=o={options}"]
        done = run_program(self.name, "volume", "create", *flags, name)
        if done.returncode:
            raise SandboxFault(f"{self.name} could not make a volume: {stderr_tail(done)}")

    def remove_volumes(self, *names: str) -> None:
        run_program(self.name, "volume", "rm", "--force", *names)

    def cap_flags(self, budget: Budget, group: Cgroup) -> list[str]:
        if self.shares_group:
            return _cgroup_flags(group)
        size = f"{budget.memory_mb}m"
        flags = {
            "memory_per_agent": [f"--memory={size}", f"--memory-swap={size}"],
            "processes_per_agent": [f"--pids-limit={budget.processes}"],
        }
        return [flag for cap in self.own_caps for flag in flags[cap]]

    def _id_of(self, image: str) -> str:
        """Return the ID of an image that is on this machine, or else "". Docker's prefix is dropped."""
        found = run_program(self.name, "image", "inspect", "--format={{.Id}}", "--", image)
        return "" if found.returncode else found.stdout.decode().strip().removeprefix("sha256:")

    def _named(self, name: str, context: Path | None) -> str:
        if found := self._id_of(name):
            return found
        self._build_or_pull(name, context)
        return self._id_of(name)

    def _pinned(self, pinned: str, name: str, context: Path | None) -> str:
        """Return the pinned ID once that image is here. A pull or a build by name may give it again."""
        if self._id_of(pinned):
            return pinned
        try:
            found = self._named(name, context)
        except SandboxFault as fault:
            cause = str(fault)
        else:
            if found == pinned:
                return pinned
            cause = f"{name} is now {found[:12]}"
        raise SandboxFault(
            f"its frozen image {pinned[:12]} is not on this machine, and {cause}. "
            f"`{self.name} save` and `{self.name} load` copy an image from a machine that has it."
        )

    def _build_or_pull(self, name: str, context: Path | None) -> None:
        verb = "build" if context else "pull"
        flags = []
        if context:
            machine_flags = self._flags or self._flag_sets_to_try()[0]
            flags = [f"--tag={name}", "--force-rm", *machine_flags]
        done = run_program(self.name, verb, "--quiet", *flags, "--", context or name)
        if done.returncode:
            raise SandboxFault(f"{self.name} could not {verb} {name}: {stderr_tail(done)}")

    def _probe(self, image: str, name: str) -> None:
        """Find the user, the flags and the caps with which containers run on this machine."""
        if self.name == "docker" and sys.platform == "linux":
            security = run_program("docker", "info", "--format={{.SecurityOptions}}").stdout
            self.user = "0:0" if b"rootless" in security else f"{os.getuid()}:{os.getgid()}"
        complaints = []
        for flags in self._flag_sets_to_try():
            self._flags = flags
            done = self.run(image, ":")
            if not done.returncode:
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
        """Return the sets of flags with which a container may start, best first.

        Inside a VM or a container, Podman's default limits may exceed the caller's, and crun may not work.
        """
        if self.name != "podman" or sys.platform != "linux":
            return [[]]
        kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
        hard = {name: resource.getrlimit(kind)[1] for name, kind in kinds.items()}
        hard["nproc"] = min(hard["nproc"], int(Path("/proc/sys/kernel/pid_max").read_text()))  # Podman's own
        limits = [f"--ulimit={name}={most}:{most}" for name, most in hard.items() if 0 < most < 2**20]
        return [limits, [*limits, "--runtime=runc"]]

    def _joins_groups(self, image: str) -> bool:
        """Return whether a container really enters a cgroup that the harness made."""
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
        """Return the caps that can be read back inside a container. An engine may only warn if one fails."""
        probes = {
            "memory_per_agent": ("--memory=512m", 512 * 2**20),
            "processes_per_agent": ("--pids-limit=77", 77),
        }
        enforced = []
        for cap, (flag, value) in probes.items():
            if b"%d" % value in self.run(image, _SHOW_CAPS, flag).stdout.split():
                enforced.append(cap)
        return tuple(enforced)


def _docker_is_podman() -> bool:
    """Return whether `docker` is the script of podman-docker. Docker's flags and users would be wrong for it."""
    return run_program("docker", "--version").stdout.startswith(b"podman ")


def _cgroup_flags(group: Cgroup) -> list[str]:
    parent = f"--cgroup-parent={engine_parent(group)}"
    return [parent, "--cgroups=no-conmon", "--cgroup-manager=cgroupfs", "--pids-limit=0"]
