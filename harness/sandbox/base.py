"""The seam that every sandbox fits: a Sandbox gives each run a Cell, and a Cell gives each agent a Shell."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path

from harness.config.tables import Budget
from harness.config.task import Task
from harness.host import SandboxFault as SandboxFault
from harness.sandbox.shell import Shell


@dataclass(frozen=True)
class Mounts:
    """All that one shell sees of the host, beside the system and the task's environment."""

    checkout: Path
    scratch: Path
    """Becomes /tmp, and holds the home folder."""
    read_only: bool = False
    shown: Mapping[str, Path] = field(default_factory=dict)
    """Further host paths, read-only, by where they appear. A Unix socket among them can be connected to."""
    variables: Mapping[str, str] = field(default_factory=dict)
    blank: tuple[str, ...] = ()
    """Further folders, empty and writable, that last as long as the shell."""


class RunSandbox(ABC):
    """One run's share of the machine. All its shells draw on the same caps."""

    caps_enforced: tuple[str, ...] = ()

    @abstractmethod
    def shell(self, mounts: Mounts) -> Shell:
        """A shell that starts at its first command. Close it when done."""


class Sandbox(ABC):
    name: str

    @abstractmethod
    def for_run(self, task: Task, budget: Budget) -> AbstractAsyncContextManager[RunSandbox]:
        """A cell with the task's environment, which is built at first use. Raises SandboxFault."""

    @abstractmethod
    def fingerprint(self, task: Task) -> str:
        """Changes when the programs that the task's commands find may have changed. Blocks."""

    def copy_from_image(self, task: Task, target: Path) -> None:
        """Fill the empty folder `target` with what the task's image has in its workdir. Blocks."""
        raise needs_container(task)


def needs_container(task: Task) -> SandboxFault:
    return SandboxFault(f'it needs the image {task.image}: set sandbox = "podman" or "docker"')


class MaskedFolders:
    """Folders to cover up where they lie inside one that is shown, as an installed suite can."""

    def __init__(self, folders: Iterable[Path]) -> None:
        paths = {folder.resolve() for folder in folders}
        self._outermost = sorted(str(path) for path in paths if paths.isdisjoint(path.parents))

    def within(self, shown: Mapping[str, Path]) -> list[str]:
        """Where they would appear."""
        hosts = {inside: os.path.realpath(host) for inside, host in shown.items()}
        places = {
            inside + secret.removeprefix(host)
            for inside, host in hosts.items()
            for secret in self._outermost
            if secret.startswith(f"{host}/") and os.path.isdir(secret)
        }
        return sorted(places)


def base_variables(workdir: str, scratch: str) -> dict[str, str]:
    """The environment of every shell. Nothing of the host's is passed on."""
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
