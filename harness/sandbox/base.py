"""The interface of every sandbox: a Sandbox gives each run a RunSandbox, which gives each agent a Shell."""

import os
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
from harness.sandbox.shell import Shell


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
    container_network: str = "none"
    """The network that the shell joins, if it runs in a container."""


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

    @abstractmethod
    def for_run(self, task: Task, budget: Budget) -> AbstractAsyncContextManager[RunSandbox]:
        """Open the sandbox of one run, building the task's environment at first use. May raise SandboxFault."""

    @abstractmethod
    def fingerprint(self, task: Task) -> str:
        """Return a text that changes whenever the programs available to the task may have changed. This blocks."""

    def environment(self, task: Task) -> Path | None:
        """Return the cached Python environment that holds the task's requirements. This blocks."""
        return python_environment(task)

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


def base_variables(workdir: str, scratch: str) -> dict[str, str]:
    """Return the environment variables that every shell starts with. None of the host's is passed on."""
    return {
        "HOME": scratch,
        "TMPDIR": scratch,
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "PAGER": "cat",
        "GIT_PAGER": "cat",
        # The checkout comes first, so that tests import it and never an installed copy.
        "PYTHONPATH": f"{workdir}:{workdir}/src",
        # Running the tests must not change the patch.
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_ADDOPTS": f"-o cache_dir={scratch}/.pytest_cache",
    }
