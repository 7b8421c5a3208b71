"""The interface of every sandbox: a Sandbox gives each run a RunSandbox, which gives each agent a Shell."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path

from harness.config.tables import Budget
from harness.config.task import Task
from harness.host import SandboxFault as SandboxFault
from harness.sandbox.cgroups import Cgroup
from harness.sandbox.environment import python_environment
from harness.sandbox.install.layer import Layer
from harness.sandbox.shell import Shell
from harness.sandbox.toolchains import Toolchain


@dataclass(frozen=True)
class Mounts:
    """All that one shell sees of the host, beside the system and the task's environment."""

    checkout: Path
    scratch: Path
    """The folder that appears as /tmp and serves as the home folder."""
    read_only: bool = False
    shown: Mapping[str, Path] = field(default_factory=dict)
    """Further host paths, read-only, by where they appear. A Unix socket among them can be connected to."""
    variables: Mapping[str, str] = field(default_factory=dict)
    blank: tuple[str, ...] = ()
    """Further folders, empty and writable, that last as long as the shell."""
    environment: Path | None = None
    """A result of `Sandbox.environment`, which this shell has in place of the task's."""
    downloads: Path | None = None
    """A writable folder for an install command. The shell then has the network, and may write `environment`."""
    container_network: str = "none"
    """The network that the shell joins, if it runs in a container."""


@dataclass(frozen=True)
class Provisions:
    """What a task's starting files decide about all its shells."""

    imports_src: bool = True
    """Whether src/ is on PYTHONPATH. If it is itself a package, its modules would shadow Python's own."""
    toolchains: tuple[Toolchain, ...] = ()
    digests: Mapping[str, str] = field(default_factory=dict)
    """The digest of each toolchain, by the name that the task gives it."""
    environment: Path | None = None
    """The result of the task's install command."""
    layers: tuple[Path, ...] = ()
    """What each checkout's own writes to `environment` lie over, topmost first. With none, it is read-only."""
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def shown(self) -> dict[str, Path]:
        places = [each.shown for each in self.toolchains if not each.is_in_system]
        places += [each.links for each in self.toolchains if each.links]
        return {str(place): place for place in places}

    @property
    def stamp(self) -> str:
        """A text that changes when a toolchain does."""
        places = [str(each.bin) for each in self.toolchains]
        dates = [str(each.bin.stat().st_mtime_ns) for each in self.toolchains if each.is_in_system]
        return " ".join([*places, *dates, *self.digests.values()])

    def search_path(self, task: Task, mounts: Mounts, environment: str | Path | None) -> list[str]:
        """Return the start of a shell's PATH. An empty environment must not hide a toolchain's Python."""
        own = [f"{environment}/bin"] if environment else []
        toolchains = [str(place) for each in self.toolchains for place in (each.links, each.bin) if place]
        has_packages = mounts.environment or self.environment or task.requirements
        return own + toolchains if has_packages else toolchains + own

    def layer_for(self, mounts: Mounts) -> Layer | None:
        """Return the layer through which a shell sees the installation, if there is one."""
        return Layer.of(mounts.checkout) if self.layers and not mounts.environment else None


DEFAULT_PROVISIONS = Provisions()


class RunSandbox(ABC):
    """The sandbox of one run. All its shells share the same caps on memory and processes."""

    caps_enforced: tuple[str, ...] = ()
    group: Cgroup

    @abstractmethod
    def shell(self, mounts: Mounts) -> Shell:
        """Return a shell that starts at its first command. The caller must close it."""


class Sandbox(ABC):
    """A way to isolate commands, such as bubblewrap or a container engine."""

    name: str
    mounts_layers = False
    """Whether it honours `Provisions.layers`, on a machine that allows the mount."""

    @abstractmethod
    def for_run(
        self, task: Task, budget: Budget, provisions: Provisions = DEFAULT_PROVISIONS
    ) -> AbstractAsyncContextManager[RunSandbox]:
        """Open the sandbox of one run, building the task's environment at first use. May raise SandboxFault."""

    @abstractmethod
    def fingerprint(self, task: Task) -> str:
        """Return a text that changes whenever the programs available to the task may have changed. This blocks."""

    def environment(self, task: Task) -> Path | None:
        """Return the cached Python environment that holds the task's requirements. This blocks."""
        return python_environment(task)

    def system_id(self, task: Task) -> str:
        """Return a text that names the system which an installation is made for. This blocks."""
        node = os.path.realpath("/usr/bin/node")  # Compiled packages fit one version of it.
        return f"{self.name} {sys.base_prefix} {sys.version} {os.path.exists(node) and os.stat(node).st_size}"

    def place_of(self, environment: Path) -> str:
        """Return the path at which commands see an environment."""
        return str(environment)

    def venv_command(self, provisions: Provisions, with_pip: bool) -> list[str]:
        """Return the command that makes a virtual environment for an installation, less its folder."""
        options = ["-I", "-m", "venv"] if with_pip else ["-I", "-m", "venv", "--without-pip"]
        for toolchain in provisions.toolchains:
            if not toolchain.is_in_system and (toolchain.bin / "python3").exists():
                return [str(toolchain.bin / "python3"), *options, "--system-site-packages"]
        return [os.path.realpath(sys.executable), *options]

    def copy_from_image(self, task: Task, target: Path) -> None:
        """Fill the empty folder `target` from the working directory of the task's image. This blocks."""
        raise needs_container(task)


def needs_container(task: Task) -> SandboxFault:
    return SandboxFault(f'it needs the image {task.image}: set sandbox = "podman" or "docker"')


class MaskedFolders:
    """Folders that agents must not see even inside a mounted one, such as a suite installed with Python."""

    def __init__(self, folders: Iterable[Path]) -> None:
        paths = {folder.resolve() for folder in folders}
        self._outermost = sorted(str(path) for path in paths if paths.isdisjoint(path.parents))

    def within(self, shown: Mapping[str, Path]) -> list[str]:
        """Return the paths in the sandbox at which these mounts would expose a masked folder."""
        places = set()
        for inside, host in shown.items():
            real_host = os.path.realpath(host)
            for folder in self._outermost:
                if folder.startswith(f"{real_host}/") and os.path.isdir(folder):
                    places.add(inside + folder.removeprefix(real_host))
        return sorted(places)


def base_variables(workdir: str, scratch: str, provisions: Provisions) -> dict[str, str]:
    """Return the environment variables that every shell starts with. None of the host's is passed on."""
    return {
        "HOME": scratch,
        "TMPDIR": scratch,
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "PAGER": "cat",
        "GIT_PAGER": "cat",
        # The checkout comes first, so that tests import it and never an installed copy.
        "PYTHONPATH": f"{workdir}:{workdir}/src" if provisions.imports_src else workdir,
        # Running the tests must not change the patch.
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_ADDOPTS": f"-o cache_dir={scratch}/.pytest_cache",
        **provisions.variables,
    }
