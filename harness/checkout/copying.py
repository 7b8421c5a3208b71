"""Copies files with all their attributes, by `cp -a`. Each function blocks, and returns any error messages."""

import os
from pathlib import Path

from harness.host import run_program, stderr_tail

_PATHS_A_COMMAND = 200


def copy_folder(source: Path, target: Path) -> str:
    """Copy a folder's contents. Several processes would save little time, and take half as much CPU again."""
    return _cp(f"{source}/.", target)


def copy_paths(source: Path, paths: list[str], target: Path) -> str:
    """Copy some of a folder's files and folders to the same places under `target`."""
    batches = (paths[start : start + _PATHS_A_COMMAND] for start in range(0, len(paths), _PATHS_A_COMMAND))
    return "".join(_cp("--parents", "--", *batch, target, cwd=source) for batch in batches)


def _cp(*arguments: str | Path, cwd: Path | None = None) -> str:
    done = run_program("cp", "-a", *arguments, cwd=cwd, env={"PATH": os.environ["PATH"], "LC_ALL": "C"})
    if not done.returncode:
        return ""
    return stderr_tail(done) or f"cp exited with {done.returncode}"
