"""What an arm's `files` and `mcp` keys take from the host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.checkout.laid_files import LaidFile


@dataclass(frozen=True)
class Supplies:
    """The part of an arm's equipment that the protocol does not hold. It is read once for each launch."""

    files: Mapping[str, LaidFile] = field(default_factory=dict)
    """Each file to lay, by its path in the checkout."""
    folders: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)
    """For each MCP server, the real path of each of its folders, by the variable that holds it."""


NO_SUPPLIES = Supplies()
