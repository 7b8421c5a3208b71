"""What an install command left in the cache, and how a checkout gets it. Every function here blocks.

The environment is mounted under the checkout's layer, or else read-only. A folder that belongs in the checkout,
such as node_modules, is there a real folder of links into the environment. So it costs one link for each package.
"""

import os
import shutil
from pathlib import Path

import msgspec

CHECKOUT_FOLDERS = "checkout"
"""The folder of the environment that holds what was installed inside the checkout."""

TOOL_CACHES = (".cache", ".vite", ".vite-temp", ".tmp")
"""Build tools keep compiled copies of the project's code here."""
_COPIED_FOLDERS = (".bin", *TOOL_CACHES)
"""Scripts find their package from their own place, and tools write to the caches."""


class Installation(msgspec.Struct, frozen=True):
    """The record of one finished installation. It lies beside the environment, where no agent sees it."""

    folders: list[str]
    """The folders that were installed inside the checkout."""
    contents: dict[str, str]
    """The version of each package in the environment, and a digest of each of `folders`."""
    dropped: list[str]
    """The other paths that the command added to the checkout."""
    sources: list[bytes] = []
    """The starting files and folders, apart from manifests, from which some of it may have been derived."""
    sources_digest: str = ""
    """A task may use the installation only if its own `sources` have this digest."""


def link_into(checkout: Path, folders: list[str], environment: Path, place: str, workdir: str) -> None:
    """Give a checkout the installed folders. `place` is where the sandbox shows the environment."""

    def link_entries(folder: str, copy: bool = False) -> None:
        (checkout / folder).mkdir()
        is_venv = (environment / CHECKOUT_FOLDERS / folder / "pyvenv.cfg").exists()
        for entry in os.scandir(environment / CHECKOUT_FOLDERS / folder):
            path = f"{folder}/{entry.name}"
            if entry.is_symlink():
                target = os.readlink(entry)
                if Path(target).is_relative_to(workdir):
                    target = os.path.relpath(target, f"{workdir}/{folder}")
                (checkout / path).symlink_to(target)
            elif not entry.is_dir():
                shutil.copy2(entry, checkout / path)
            elif copy or entry.name in _COPIED_FOLDERS or (is_venv and entry.name == "bin"):
                link_entries(path, copy=True)
            elif entry.name.startswith("@"):
                link_entries(path)
            else:
                (checkout / path).symlink_to(f"{place}/{CHECKOUT_FOLDERS}/{path}")

    for folder in folders:
        parent = (checkout / folder).parent
        # The installation may have been made for a commit with other files.
        if parent.is_dir() and parent.resolve() == parent and not os.path.lexists(checkout / folder):
            link_entries(folder)
            # This keeps the folder out of every patch, and out of an agent's `git status`.
            (checkout / folder / ".gitignore").unlink(missing_ok=True)
            (checkout / folder / ".gitignore").write_text("*\n")
