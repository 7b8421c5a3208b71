"""Fetches a task's starting files from a folder or a commit, without history. Every function here blocks."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import filelock

from harness.checkout.git import NO_CONVERSION_ATTRIBUTES, GitFailed, git, make_repository, split_paths
from harness.config.task import BYTECODE_FOLDER, MAC_FILES, Task
from harness.host import SandboxFault, cached, remove_tree, require_room, run_program, stderr_tail

COMMIT_ID = re.compile("[0-9a-f]{7,40}")


def copy_starting_files(task: Task, target: Path) -> None:
    """Create `target` from the task's `files`, or its `repo` and `commit`. With neither, it is left empty."""
    if task.files:
        try:
            left_out = shutil.ignore_patterns(".git", BYTECODE_FOLDER, *MAC_FILES)
            shutil.copytree(task.files, target, symlinks=True, ignore=left_out)
        except shutil.Error as error:
            require_room(target)
            raise SandboxFault(f"its starting files cannot be copied: {error.args[0][0][2]}") from None
        return
    target.mkdir()
    if task.repo and task.commit:
        source, commit = _find_commit(task.repo, task.commit)
        objects = _git_as_user(
            "rev-parse", "--path-format=absolute", "--git-path", "objects", cwd=source
        ).stdout
        with tempfile.TemporaryDirectory(dir=target.parent) as store:
            make_repository(Path(store), "")
            Path(store, "info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)
            Path(store, "objects/info").mkdir()
            Path(store, "objects/info/alternates").write_bytes(objects)
            git(f"--git-dir={store}", "--work-tree=.", "read-tree", "--reset", "-u", commit, cwd=target)


def commit_id(task: Task) -> str | None:
    """Return the full ID of the commit that the task starts from, if it has one. Raise GitFailed if it is gone."""
    if task.files or not (task.repo and task.commit):
        return None
    return _find_commit(task.repo, task.commit)[1]


def all_paths(folder: Path) -> list[str]:
    """Return the relative paths of the files and links under a folder."""
    paths = []
    for place, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(f"{place}/{name}")]
        for name in files + links:
            paths.append(f"{place}/{name}".removeprefix(f"{folder}/"))
    return paths


def strip_history(folder: Path) -> list[str]:
    """Remove every repository from files taken from an image, and return what the outermost one tracked."""
    tracked = []
    index = folder / ".git/index"
    if index.is_file():
        with tempfile.TemporaryDirectory(dir=folder.parent) as store:
            # The index is read through a new repository, since the image's configuration could run programs.
            make_repository(Path(store), "")
            places = {"GIT_DIR": store, "GIT_INDEX_FILE": str(index)}
            tracked = split_paths(git("ls-files", "-z", cwd=folder, variables=places, accept=(0, 128)))
    for place, folders, files in os.walk(folder):
        if ".git" in folders or ".git" in files:
            remove_tree(Path(place, ".git"))
    return tracked


def _find_commit(repo: str, commit: str) -> tuple[Path, str]:
    """Return a local repository that holds the commit, and the commit's ID. A remote one is cloned and cached."""

    def clone(folder: Path) -> None:
        done = _git_as_user("clone", "--quiet", "--bare", "--", repo, folder / "git")
        if done.returncode:
            raise GitFailed(f"its repository cannot be cloned: {stderr_tail(done)}")

    def resolve(name: str) -> str:
        found = _git_as_user("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}", cwd=source)
        return found.stdout.decode().strip()

    local = os.path.isdir(repo)
    key = [repo, os.stat(repo).st_mtime_ns] if os.path.isfile(repo) else repo  # a bundle can be replaced
    source = Path(repo) if local else cached("repositories", key, clone) / "git"
    id = resolve(commit) if local or COMMIT_ID.fullmatch(commit) else ""  # a remote branch may have moved
    if not (id or local):
        with filelock.FileLock(f"{source}.lock"):
            if _git_as_user("fetch", "--quiet", "--", repo, commit, cwd=source).returncode:
                _git_as_user("fetch", "--quiet", "--", repo, "+refs/heads/*:refs/heads/*", cwd=source)
                id = resolve(commit)
            else:
                id = resolve("FETCH_HEAD")
    if not id:
        raise GitFailed(f'its repository has no commit "{commit}"')
    return source, id


def _git_as_user(*arguments: str | Path, cwd: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    """Run git with the user's configuration and credentials, which their own repository may need."""
    redirecting = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
    variables = {name: value for name, value in os.environ.items() if name not in redirecting}
    return run_program(
        "git", *arguments, cwd=cwd, env=variables | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    )
