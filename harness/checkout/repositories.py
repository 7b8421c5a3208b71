"""Finds a commit in a user's repository, which is mirrored if it is remote. Every function here blocks."""

import os
import re
import subprocess
from pathlib import Path

import filelock

from harness.checkout.git import GitFailed
from harness.host import cached, run_program, stderr_tail

COMMIT_ID = re.compile("[0-9a-f]{7,40}")


def find_commit(repo: str, commit: str) -> tuple[Path, str]:
    """Return a local repository that holds the commit, and the commit's ID. A remote one is cloned and cached."""

    def clone(folder: Path) -> None:
        done = git_as_user("clone", "--quiet", "--bare", "--", repo, folder / "git")
        if done.returncode:
            raise GitFailed(f"its repository cannot be cloned: {stderr_tail(done)}")

    def resolve(name: str) -> str:
        found = git_as_user("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}", cwd=source)
        return found.stdout.decode().strip()

    local = os.path.isdir(repo)
    key = [repo, os.stat(repo).st_mtime_ns] if os.path.isfile(repo) else repo  # a bundle can be replaced
    source = Path(repo) if local else cached("repositories", key, clone) / "git"
    id = resolve(commit) if local or COMMIT_ID.fullmatch(commit) else ""  # a remote branch may have moved
    if not (id or local):
        with filelock.FileLock(f"{source}.lock"):
            if git_as_user("fetch", "--quiet", "--", repo, commit, cwd=source).returncode:
                git_as_user("fetch", "--quiet", "--", repo, "+refs/heads/*:refs/heads/*", cwd=source)
                id = resolve(commit)
            else:
                id = resolve("FETCH_HEAD")
    if not id:
        raise GitFailed(f'its repository has no commit "{commit}"')
    return source, id


def nearest_tag(source: Path, commit: str) -> str | None:
    """Return the newest tag among a commit and its ancestors. Tags of later commits are never seen."""
    found = git_as_user("describe", "--tags", "--abbrev=0", commit, cwd=source)
    return found.stdout.decode(errors="replace").strip() or None


def objects_of(source: Path) -> bytes:
    """Return the line of an alternates file that lends another repository the objects of this one."""
    return git_as_user("rev-parse", "--path-format=absolute", "--git-path", "objects", cwd=source).stdout


def git_as_user(*arguments: str | Path, cwd: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    """Run git with the user's configuration and credentials, which their own repository may need."""
    redirecting = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
    variables = {name: value for name, value in os.environ.items() if name not in redirecting}
    return run_program(
        "git", *arguments, cwd=cwd, env=variables | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    )
