"""Runs git on the host, ignoring all configuration except the repository's own."""

import os
import subprocess
from pathlib import Path

from harness.host import SandboxFault, run_program, stderr_tail

_ISOLATED_VARIABLES = {
    "PATH": os.environ.get("PATH", os.defpath),
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_AUTHOR_DATE": "2000-01-01T00:00:00Z",
    "GIT_COMMITTER_DATE": "2000-01-01T00:00:00Z",
}
_CONFIG = """\
[user]
name = Pairtrial
email = pairtrial@localhost
[core]
repositoryformatversion = 0
protectNTFS = false
protectHFS = false
"""
_AS_COMMITTED = "* -text -ident -filter !eol !working-tree-encoding"
NO_CONVERSION_ATTRIBUTES = f"{_AS_COMMITTED} !diff !merge\n"
AGENTS_ATTRIBUTES = f"{_AS_COMMITTED}\n"
"""The agents' git converts no file either, but it follows the project's rules for diffs and merges."""


class GitFailed(SandboxFault):
    """Git exited with a status that the caller did not expect."""


def git(
    *arguments: str | Path,
    cwd: Path,
    variables: dict[str, str] | None = None,
    stdin: bytes = b"",
    accept: tuple[int, ...] = (0,),
) -> bytes:
    """Run git and return its output. Raise GitFailed if its exit status is not in `accept`."""
    done = run_program("git", *arguments, cwd=cwd, env=_ISOLATED_VARIABLES | (variables or {}), stdin=stdin)
    if done.returncode not in accept:
        raise GitFailed(stderr_tail(done))
    return done.stdout


def git_with_output_cap(max_bytes: int, *arguments: str, store: Path) -> bytes | None:
    """Run git and return its output, or stop it and return None as soon as that passes `max_bytes`."""
    with subprocess.Popen(
        ["git", f"--git-dir={store}", *arguments],
        cwd=store,
        env=_ISOLATED_VARIABLES,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        assert process.stdout
        output = bytearray()
        while chunk := process.stdout.read(2**16):
            output += chunk
            if len(output) > max_bytes:
                process.kill()
                return None
    if process.returncode:
        raise GitFailed(f"git {arguments[0]} exited with {process.returncode}")
    return bytes(output)


def make_repository(folder: Path, core_settings: str) -> None:
    """Create an empty repository, as `git init` would but without starting a process."""
    for inner in ("objects/pack", "refs/heads", "info"):
        (folder / inner).mkdir(parents=True)
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    (folder / "config").write_text(_CONFIG + core_settings)


def commit_everything(folder: Path) -> None:
    """Make a folder a repository with one commit, for a command that asks git about its files."""
    make_repository(folder / ".git", "looseCompression = 0\n")
    (folder / ".git/info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)
    git("add", "--all", "--force", "--ignore-errors", cwd=folder, accept=(0, 1))
    git("-c", "gc.auto=0", "commit", "--quiet", "--allow-empty", "--message=Starting files", cwd=folder)


def tag_head(folder: Path, tag: str | None) -> None:
    """Tag the commit of a repository that the harness has just made, so that `git describe` answers."""
    if tag:
        git("tag", "--annotate", f"--message={tag}", "--", tag, cwd=folder)


def split_paths(output: bytes) -> list[str]:
    return [path for path in os.fsdecode(output).split("\0") if path]


def index_entries(listing: bytes) -> dict[str, str]:
    """Return the mode and blob ID of each path in the output of `git ls-files -sz`."""
    rows = (row.split("\t", 1) for row in split_paths(listing))
    return {path: entry.removesuffix(" 0") for entry, path in rows}


def join_paths(paths: list[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
