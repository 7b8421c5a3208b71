"""The bubblewrap sandbox. It uses no flag newer than bubblewrap 0.8."""

import functools
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from anyio.to_thread import run_sync

from harness.config.tables import Budget
from harness.config.task import Task
from harness.host import run_program, stderr_tail
from harness.sandbox.base import (
    DEFAULT_PROVISIONS,
    MaskedFolders,
    Mounts,
    Provisions,
    RunSandbox,
    Sandbox,
    base_variables,
    needs_container,
)
from harness.sandbox.cgroups import Cgroup, capped
from harness.sandbox.environment import host_fingerprint, python_environment, small_etc, system_configuration
from harness.sandbox.install.layer import Layer, NamespaceMount
from harness.sandbox.shell import SHELL, Launch, Shell

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_NETWORK_SETTINGS = (
    "/etc/resolv.conf /etc/hosts /etc/nsswitch.conf /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf"
    " /etc/pki/tls/certs /etc/pki/tls/cert.pem /etc/pki/ca-trust /etc/ca-certificates"
)
_ISOLATION = "--unshare-all --die-with-parent --new-session --cap-drop ALL --hostname sandbox"


class Bubblewrap(Sandbox):
    """Runs commands with no network, and shows them only an allow-list of the host's folders."""

    name = "bubblewrap"
    mounts_layers = True

    def __init__(self, secrets: Iterable[Path] = ()) -> None:
        self._masked = MaskedFolders(secrets)
        self._environments: dict[tuple[str, ...], Path] = {}

    def problem(self) -> str | None:
        """Return why bubblewrap cannot be used here and how to fix that, or None if it works."""
        if not shutil.which("bwrap"):
            return "bubblewrap is not installed: sudo apt-get install bubblewrap"
        done = run_program(*self._system, "/bin/sh", "-c", ":")
        if done.returncode:
            return f"bubblewrap cannot start ({stderr_tail(done)}): allow unprivileged user namespaces"
        return None

    def fingerprint(self, task: Task) -> str:
        return host_fingerprint(task)

    @asynccontextmanager
    async def for_run(
        self, task: Task, budget: Budget, provisions: Provisions = DEFAULT_PROVISIONS
    ) -> AsyncIterator[RunSandbox]:
        if task.image:
            raise needs_container(task)
        key = (*task.requirements, str(task.pins and task.pins.packages))
        if key not in self._environments:
            self._environments[key] = await run_sync(python_environment, task)
        environment = provisions.environment or self._environments[key]
        async with capped(budget) as group:
            yield _BubblewrapRun(self, task, environment, group, provisions)

    def command(self, mounts: Mounts, workdir: str, environment: Path, layer: Layer | None) -> list[str]:
        """Return the command line that starts a shell. The order matters: a later mount covers an earlier one."""
        argv = [*self._system, "--bind", str(mounts.scratch), "/tmp"]
        for folder in mounts.blank:
            argv += ["--tmpfs", folder]
        argv += self._python
        if layer:
            # The layer's namespace knows this user as root.
            argv += ["--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]
            argv += ["--ro-bind" if mounts.read_only else "--bind", str(layer.merged), str(environment)]
        else:
            argv += ["--bind" if mounts.downloads else "--ro-bind", str(environment), str(environment)]
        if mounts.downloads:
            argv += ["--share-net", "--tmpfs", "/etc", "--bind", str(mounts.downloads), str(mounts.downloads)]
        argv += self._bind_flags(_with_network_settings(mounts.shown) if mounts.downloads else mounts.shown)
        argv += ["--ro-bind" if mounts.read_only else "--bind", str(mounts.checkout), workdir]
        argv += ["--remount-ro", "/", "--chdir", workdir]
        return [*argv, "/bin/sh", "-c", SHELL]

    @functools.cached_property
    def _system(self) -> list[str]:
        """The start of every command line: the program, its isolation flags and the system's folders."""
        links = [path for path in SYSTEM if os.path.islink(path)]
        folders = {path: Path(path) for path in SYSTEM if path not in links and os.path.exists(path)}
        etc = {"/etc": small_etc()} | {str(path): path for path in system_configuration()}
        argv = [shutil.which("bwrap") or "bwrap", *_ISOLATION.split()]
        for link in links:
            argv += ["--symlink", os.readlink(link), link]
        argv += self._bind_flags(folders | etc)
        return [*argv, "--proc", "/proc", "--dev", "/dev"]

    @functools.cached_property
    def _python(self) -> list[str]:
        """The flags that mount this Python installation, if it lies outside /usr."""
        prefixes = {sys.base_prefix, os.path.realpath(sys.base_prefix)}
        outside = [prefix for prefix in prefixes if prefix != "/" and not Path(prefix).is_relative_to("/usr")]
        return self._bind_flags({prefix: Path(prefix) for prefix in sorted(outside)})

    def _bind_flags(self, shown: Mapping[str, Path]) -> list[str]:
        """Return the flags that mount these paths read-only and cover the masked folders inside them."""
        flags = []
        for inside, host in shown.items():
            flags += ["--ro-bind", str(host), inside]
        for place in self._masked.within(shown):
            flags += ["--tmpfs", place, "--remount-ro", place]
        return flags


def _with_network_settings(shown: Mapping[str, Path]) -> dict[str, Path]:
    """Add an /etc with the host's resolver and certificates. A path inside another needs no mount of its own."""
    places = {f"/etc/{file.name}": file for file in small_etc().iterdir()}
    places |= {str(path): path for path in system_configuration()}
    places |= {path: Path(path) for path in _NETWORK_SETTINGS.split() if os.path.exists(path)}
    places |= shown
    covered = {*places, *SYSTEM}
    return {
        place: host for place, host in places.items() if covered.isdisjoint(map(str, Path(place).parents))
    }


class _BubblewrapRun(RunSandbox):
    def __init__(
        self, sandbox: Bubblewrap, task: Task, environment: Path, group: Cgroup, provisions: Provisions
    ) -> None:
        self._sandbox = sandbox
        self._task = task
        self._environment = environment
        self._provisions = provisions
        self._mounted: dict[Layer, NamespaceMount] = {}
        self.group = group
        self.caps_enforced = tuple(group.folders)

    def shell(self, mounts: Mounts) -> Shell:
        environment = mounts.environment or self._environment
        start = self._provisions.search_path(self._task, mounts, environment)
        path = {"PATH": ":".join([*start, "/usr/local/bin:/usr/bin:/bin"])}
        mounts = replace(mounts, shown={**self._provisions.shown, **mounts.shown})
        variables = (
            base_variables(self._task.workdir, "/tmp", self._provisions)
            | path
            | self._task.variables
            | dict(mounts.variables)
        )
        layer = self._provisions.layer_for(mounts)
        argv = self._sandbox.command(mounts, self._task.workdir, environment, layer)
        launch = Launch(
            self.group.joined(argv),
            mounts.checkout,
            mounts.scratch,
            variables=variables,
            at_caps=self.group.was_exhausted,
        )
        if not layer:
            return Shell(launch)
        mount = self._mounted.setdefault(layer, NamespaceMount(layer, self._provisions.layers))
        # The group is joined first, while the process is still in the host's namespaces.
        shell = Shell(replace(launch, argv=argv, starting=lambda: mount.entered(self.group)))
        mount.shells.append(shell)
        return shell
