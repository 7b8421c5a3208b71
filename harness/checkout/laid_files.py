"""Lays an arm's own files into a new checkout. Every function here blocks."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from harness.checkout.git import git, join_paths
from harness.checkout.shed import folders_above
from harness.host import SandboxFault


class LaidFile(NamedTuple):
    content: bytes
    executable: bool = False


def lay(files: Mapping[str, LaidFile], checkout: Path, tracked: Collection[str]) -> None:
    """Write the files into a checkout that no agent has touched. `tracked` holds the starting files' paths."""
    for path, file in files.items():
        if cause := obstacle_in(checkout, path):
            raise SandboxFault(
                f"an arm's file cannot be laid at {path}: among the starting files, {cause}. "
                "`files` is frozen, so choose another path there and a new output folder (--out)"
            )
        target = checkout / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.write_bytes(file.content)
        target.chmod(0o755 if file.executable else 0o644)
    _hide_from_git(files, checkout, tracked)


def obstacle_in(root: Path, path: str) -> str | None:
    """Say what in the folder `root` keeps a file from being laid at `path`, if anything does."""
    for folder in folders_above(path):
        above = root / folder
        if above.is_symlink() or above.is_file():  # A link could lead out of the checkout.
            return f"{folder.rstrip('/')} is a link or a file"
    target = root / path
    return f"{path} is a folder" if target.is_dir() and not target.is_symlink() else None


def is_laid(path: str, laid: Collection[str]) -> bool:
    """Return whether a path is that of a laid file, or lies in a folder that an agent has put in its place."""
    return path in laid or any(folder[:-1] in laid for folder in folders_above(path))


def _hide_from_git(paths: Collection[str], checkout: Path, tracked: Collection[str]) -> None:
    """Keep the files out of an agent's `git status`, so that `git stash` and `git clean` leave them alone."""
    patterns = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in paths)
    rules = "".join(f"/{pattern}\n" for pattern in patterns)
    (checkout / ".git/info/exclude").write_text(rules, encoding="utf-8", errors="surrogateescape")
    if replaced := [path for path in paths if path in tracked]:
        git("update-index", "--skip-worktree", "-z", "--stdin", cwd=checkout, stdin=join_paths(replaced))
