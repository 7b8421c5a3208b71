"""Fetches a task's starting files from a folder or a commit, without history. Every function here blocks."""

import os
import shutil
import tempfile
from pathlib import Path

from harness.checkout.git import NO_CONVERSION_ATTRIBUTES, GitFailed, git, make_repository, split_paths
from harness.checkout.repositories import find_commit, nearest_tag, objects_of
from harness.checkout.submodules import Submodule, submodules
from harness.config.task import BYTECODE_FOLDER, MAC_FILES, Task
from harness.host import SandboxFault, remove_tree, require_room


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
        source, commit = find_commit(task.repo, task.commit)
        _write_commit(source, commit, target)
        if (target / ".gitmodules").is_file():
            for submodule in fetched_submodules(task):
                assert submodule.source
                _write_commit(submodule.source, submodule.commit, target / submodule.path)


def fetched_submodules(task: Task) -> list[Submodule]:
    """Return the submodules that can be fetched, or the pinned ones. Raise GitFailed if one of those is gone."""
    if task.files or not (task.repo and task.commit):
        return []
    if task.frozen_in_format_1 or (task.pins and not task.pins.submodules):
        return []
    found = [each for each in submodules(task.repo, *find_commit(task.repo, task.commit)) if each.source]
    if task.pins is None:
        return found
    if gone := set(task.pins.submodules) - {each.path for each in found}:
        raise GitFailed(f"its submodule {min(gone)} cannot be fetched")
    return [each for each in found if each.path in task.pins.submodules]


def tag_of(task: Task) -> str | None:
    """Return the tag that the commit in the task's checkouts has."""
    if task.tag or task.files or task.frozen_in_format_1 or not (task.repo and task.commit):
        return task.tag
    return task.pins.tag if task.pins else nearest_tag(*find_commit(task.repo, task.commit))


def commit_id(task: Task) -> str | None:
    """Return the full ID of the commit that the task starts from, if it has one. Raise GitFailed if it is gone."""
    if task.files or not (task.repo and task.commit):
        return None
    return find_commit(task.repo, task.commit)[1]


def repository_of(task: Task) -> Path | None:
    """Return a local repository that holds the task's commit, if it starts from one."""
    if task.files or not (task.repo and task.commit):
        return None
    return find_commit(task.repo, task.commit)[0]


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


def _write_commit(source: Path, commit: str, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as store:
        make_repository(Path(store), "")
        Path(store, "info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)
        Path(store, "objects/info").mkdir()
        Path(store, "objects/info/alternates").write_bytes(objects_of(source))
        git(f"--git-dir={store}", "--work-tree=.", "read-tree", "--reset", "-u", commit, cwd=target)
