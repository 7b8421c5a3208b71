"""Fetches a task's starting files from a folder or a commit, without history. Every function here blocks."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

from harness.checkout.git import (
    NO_CONVERSION_ATTRIBUTES,
    GitFailed,
    git,
    index_entries,
    join_paths,
    make_repository,
    split_paths,
)
from harness.checkout.recycling.spares import Spares
from harness.checkout.recycling.written_commit import WrittenCommit
from harness.checkout.repositories import find_commit, nearest_tag, objects_of
from harness.checkout.submodules import Submodule, submodules
from harness.config.task import Task, left_out_names
from harness.host import SandboxFault, remove_tree, require_room

AGE_SECONDS = 60
"""The age of starting files. Python's bytecode knows its source by the second, so a patch must be newer."""
_SUBMODULE = "160000"


def copy_starting_files(task: Task, target: Path, spares: Spares | None = None) -> WrittenCommit | None:
    """Create `target` from the task's `files`, or its `repo` and `commit`. With neither, it is left empty.

    A commit that is large enough for `spares` is made from them as far as it can be, and is returned.
    """
    if task.files:
        try:
            left_out = shutil.ignore_patterns(".git", *left_out_names(task))
            shutil.copytree(task.files, target, symlinks=True, ignore=left_out)
        except shutil.Error as error:
            require_room(target)
            raise SandboxFault(f"its starting files cannot be copied: {error.args[0][0][2]}") from None
        return None
    target.mkdir()
    if not (task.repo and task.commit):
        return None
    written = _write_commit(*find_commit(task.repo, task.commit), target, spares)
    if (target / ".gitmodules").is_file():
        for submodule in fetched_submodules(task):
            assert submodule.source
            _write_commit(submodule.source, submodule.commit, target / submodule.path, None)
    return written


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
        prefix = f"{place}/".removeprefix(f"{folder}/")
        links = [name for name in folders if os.path.islink(f"{place}/{name}")]
        paths += [prefix + name for name in files + links]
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


def _write_commit(source: Path, commit: str, target: Path, spares: Spares | None) -> WrittenCommit | None:
    with tempfile.TemporaryDirectory(dir=target.parent) as store:
        make_repository(Path(store), "")
        Path(store, "info/attributes").write_text(NO_CONVERSION_ATTRIBUTES)
        Path(store, "objects/info").mkdir()
        Path(store, "objects/info/alternates").write_bytes(objects_of(source))
        run = partial(git, f"--git-dir={store}", "--work-tree=.", cwd=target)
        run("read-tree", commit)
        entries = index_entries(run("ls-files", "-sz"))
        files = {path: entry for path, entry in entries.items() if not entry.startswith(_SUBMODULE)}
        spares = spares if spares and spares.serve(len(files)) else None
        taken_over = spares.fill_from_commit(files, target) if spares else set()
        missing = [path for path in entries if path not in taken_over]
        run("checkout-index", "--force", "-z", "--stdin", stdin=join_paths(missing))
    return WrittenCommit.date(target, files, AGE_SECONDS) if spares else None
