"""What a detector reads, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Snapshot:
    """The files of one commit."""

    paths: frozenset[str]
    read_bytes: Callable[[str], bytes]

    def read(self, path: str) -> str:
        """Return a file's text, or "" if there is no such file."""
        if path not in self.paths:
            return ""
        return self.read_bytes(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


@dataclass(frozen=True)
class Commands:
    """The commands that a project's files suggest. Each is None if the project needs none, or none is known."""

    test: str | None = None
    install: str | None = None
    setup: str | None = None
    install_reporter: str | None = None
    """Installs what `test` needs in order to write JUnit XML."""
