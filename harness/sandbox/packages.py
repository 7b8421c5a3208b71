"""Lists the Python packages in an environment, and builds one with exactly a task's pinned packages."""

import functools
import json
import re
from collections.abc import Callable
from hashlib import sha256
from importlib.metadata import Distribution, distributions
from pathlib import Path

from harness.config.task import Task
from harness.host import SandboxFault, cache_entry, cached
from harness.text import listed

Install = Callable[[Path, list[str]], None]
"""A function that makes a virtual environment in a folder and installs requirements, or raises SandboxFault."""

_CONTENT_MARK = " sha256:"


def environment_for(task: Task, key: list[object], install: Install) -> Path:
    """Return a cached environment with the task's requirements, at their pinned versions if it has pins."""
    if not (task.pins and task.requirements):
        return cached("environments", key, lambda folder: install(folder, task.requirements))
    pinned = task.pins.packages
    usual = cache_entry("environments", key)
    if (usual / "ready").exists() and installed_packages(usual) == pinned:
        return usual

    def rebuild(folder: Path) -> None:
        # A package from a URL or a path is found through the requirement that names it.
        exact = [f"{name}=={version}" for name, version in pinned.items() if _CONTENT_MARK not in version]
        try:
            install(folder, [*task.requirements, *exact])
        except SandboxFault as fault:
            raise SandboxFault(f"its frozen packages cannot be installed again: {fault}") from None
        require_same(pinned, read_packages(folder))

    return cached("environments", [*key, pinned], rebuild)


def require_same(pinned: dict[str, str], found: dict[str, str]) -> None:
    """Raise SandboxFault unless a new environment has exactly the pinned packages."""
    differences = [
        f"{name} was {pinned.get(name, 'absent')} and is now {found.get(name, 'absent')}"
        for name in sorted(pinned | found)
        if pinned.get(name) != found.get(name)
    ]
    if differences:
        raise SandboxFault(f"its frozen packages cannot be installed again: {listed(differences)}")


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed_packages(environment: Path) -> dict[str, str]:
    """Return the version of each package in a finished environment, by name."""
    return _remembered_packages(environment, (environment / "ready").stat().st_mtime_ns)


def without_passwords(text: str) -> str:
    """Remove the user and the password from each URL in a text, which may end up in a ledger."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@functools.cache
def _remembered_packages(environment: Path, built_ns: int) -> dict[str, str]:
    return read_packages(environment)


def read_packages(environment: Path) -> dict[str, str]:
    """Read the packages' metadata, without running anything in the environment. pip comes with Python."""
    folders = [str(folder) for folder in environment.glob("lib/*/site-packages")]
    packages = {normalized(package.name): _version(package) for package in distributions(path=folders)}
    return {name: packages[name] for name in sorted(packages) if name != "pip"}


def _version(package: Distribution) -> str:
    """Return a package's version. One from a URL or a path also gets a digest, as its version proves nothing."""
    if package.read_text("direct_url.json") is None:
        return package.version
    # Bytecode, scripts and the package's own metadata are left out, because they hold paths of this machine.
    files = sorted(
        (str(file), sha256(file.read_binary()).hexdigest())
        for file in package.files or ()
        if file.suffix != ".pyc" and not file.parts[0].endswith(("..", ".dist-info"))
    )
    return package.version + _CONTENT_MARK + sha256(json.dumps(files).encode()).hexdigest()[:16]
