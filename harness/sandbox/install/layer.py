"""Keeps what a checkout's commands write inside installed packages, in an overlay file system.

All shells on a checkout share one mount, because two mounts of one layer would each miss the other's writes. The
mount lasts only while a shell runs, so that files which the harness deletes from the layer free their space.
"""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from harness.checkout.copying import copy_folder
from harness.host import owned_name, remove_tree
from harness.sandbox.cgroups import Cgroup
from harness.sandbox.container_engine import Engine
from harness.sandbox.shell import Shell, process_id

_MOUNT = 'cd "$0" && "$1" -n -t overlay -o "$2" overlay merged && cd / && shift 2 && exec "$@"'


@dataclass(frozen=True)
class Layer:
    """One checkout's changes to an installation. It lies beside the checkout, and is deleted with it."""

    folder: Path

    @classmethod
    def of(cls, checkout: Path) -> "Layer":
        return cls(checkout.with_name(f"{checkout.name}.layer"))

    @property
    def writes(self) -> Path:
        return self.folder / "writes"

    @property
    def merged(self) -> Path:
        """The mount point. It is empty unless the mount is there, so no failure can expose the cache to writes."""
        return self.folder / "merged"

    @property
    def has_writes(self) -> bool:
        return self.writes.is_dir() and any(self.writes.iterdir())

    def inherit(self, parent: "Layer") -> None:
        """Start a fork's layer. Like the copy of its files, this tolerates errors. This blocks."""
        if parent.writes.is_dir():
            self.writes.mkdir(parents=True)
            copy_folder(parent.writes, self.writes)

    def prepare(self, below: Sequence[Path], prefix: str = "") -> str:
        """Make the layer ready to be mounted over the folders `below`, topmost first, and return the options.

        The options name links in the layer's folder, after `prefix`, since a real path may hold a comma or a colon.
        """
        links = [f"below{number}" for number in range(len(below))]
        if not self.merged.exists():
            for folder in (self.writes, self.folder / "work", self.merged):
                folder.mkdir(parents=True, exist_ok=True)
            for link, target in zip(links, below, strict=True):
                (self.folder / link).symlink_to(target)
        # Without `volatile`, each unmount would flush the whole disk. With it, a mark forbids a second mount.
        with contextlib.suppress(FileNotFoundError):
            (self.folder / "work/work").chmod(0o700)
            remove_tree(self.folder / "work/work/incompat")
        lower = ":".join(prefix + link for link in links)
        return f"lowerdir={lower},upperdir={prefix}writes,workdir={prefix}work,userxattr,index=off,volatile"


@dataclass
class NamespaceMount:
    """A layer's mount in a user namespace, which needs no privileges and ends with the last process in it."""

    layer: Layer
    below: Sequence[Path]
    shells: list[Shell] = field(default_factory=list)
    _starting: anyio.Lock = field(default_factory=anyio.Lock)

    @contextlib.asynccontextmanager
    async def entered(self, group: Cgroup) -> AsyncIterator[list[str]]:
        """Yield the start of a command line that runs the rest with the mount. Start the shell within the block."""
        async with self._starting:
            with contextlib.ExitStack() as held:
                yield group.joined(_joining(self.shells, held) or self._mounting())

    def _mounting(self) -> list[str]:
        options = self.layer.prepare(self.below)
        unshare = [_program("unshare"), "--user", "--map-root-user", "--mount"]
        return [*unshare, "/bin/sh", "-c", _MOUNT, str(self.layer.folder), _program("mount"), options]


@dataclass
class VolumeMount:
    """A layer's mount as an engine's volume. Podman's own `:O` would mount it once for each container."""

    layer: Layer
    below: Sequence[Path]
    engine: Engine
    name: str = field(default_factory=owned_name)
    is_made: bool = False
    _starting: anyio.Lock = field(default_factory=anyio.Lock)

    @contextlib.asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        """Make the volume ready for a container. Start the shell within the block."""
        async with self._starting:
            options = self.layer.prepare(self.below, f"{self.layer.folder}/")
            if not self.is_made:
                await run_sync(self.engine.make_overlay_volume, self.name, options)
                self.is_made = True
            yield


def _joining(shells: Iterable[Shell], held: contextlib.ExitStack) -> list[str] | None:
    """Return the command that enters a running shell's namespaces. They are held open, as it may end meanwhile."""
    for process in filter(None, map(process_id, shells)):
        with contextlib.suppress(OSError):
            flags = []
            for flag, kind in (("--user", "user"), ("--mount", "mnt")):
                descriptor = os.open(f"/proc/{process}/ns/{kind}", os.O_RDONLY)
                held.callback(os.close, descriptor)
                flags.append(f"{flag}=/proc/{os.getpid()}/fd/{descriptor}")
            return [_program("nsenter"), "--preserve-credentials", *flags]
    return None


def _program(name: str) -> str:
    return shutil.which(name) or name
