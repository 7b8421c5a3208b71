"""Finds the repositories that hold a commit's submodules. Every function here blocks."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.checkout.git import GitFailed, split_paths
from harness.checkout.repositories import find_commit, git_as_user

_GITLINK = "160000"


@dataclass(frozen=True)
class Submodule:
    """A submodule, at the commit that its parent names."""

    path: str
    """Where it lies, from the top of the outermost repository."""
    commit: str
    source: Path | None
    """A local repository that has the commit, or None if it cannot be fetched."""


def submodules(repo: str, source: Path, commit: str) -> Iterator[Submodule]:
    """Yield the submodules of a commit at every depth, parents first. `source` is a local copy of `repo`."""
    settings = git_as_user("config", "--null", "--list", "--blob", f"{commit}:.gitmodules", cwd=source)
    values = dict(entry.partition("\n")[::2] for entry in split_paths(settings.stdout))
    for key, path in values.items():
        if not (key.startswith("submodule.") and key.endswith(".path")):
            continue
        name = key.removeprefix("submodule.").removesuffix(".path")
        path = posixpath.normpath(path)
        entry = git_as_user("ls-tree", "--full-tree", commit, "--", path, cwd=source).stdout.split()
        if not entry or entry[0].decode() != _GITLINK:
            continue
        pinned = entry[2].decode()
        for place in _places(repo, name, path, values.get(f"submodule.{name}.url", "")):
            try:
                found, _ = find_commit(place, pinned)
            except GitFailed:
                continue
            yield Submodule(path, pinned, found)
            for inner in submodules(place, found, pinned):
                yield Submodule(f"{path}/{inner.path}", inner.commit, inner.source)
            break
        else:
            yield Submodule(path, pinned, None)


def _places(repo: str, name: str, path: str, url: str) -> Iterator[str]:
    """Yield where a submodule may be found: first the user's own copy, and then its URL."""
    local = os.path.isdir(repo)
    origin = repo
    if local:
        if os.path.lexists(f"{repo}/{path}/.git"):
            yield f"{repo}/{path}"
        kept = _answer(repo, "rev-parse", "--path-format=absolute", "--git-path", f"modules/{name}")
        if os.path.isdir(kept):
            yield kept
        origin = _answer(repo, "config", "remote.origin.url") or repo
    if url.startswith(("./", "../")):
        url = _relative_to(origin, url)
    # As in git, a remote repository may not name a folder of this machine.
    if url and (local or _is_on_this_machine(repo) or not _is_on_this_machine(url)):
        yield url


def _answer(repo: str, *arguments: str) -> str:
    return os.fsdecode(git_as_user(*arguments, cwd=Path(repo)).stdout).strip()


def _is_on_this_machine(url: str) -> bool:
    return url.startswith("file:") or ":" not in url.partition("/")[0]


def _relative_to(origin: str, url: str) -> str:
    """Resolve a URL such as ../library.git. In the form host:path, the colon separates like a slash."""
    base = origin.rstrip("/") + "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            base = base[: max(base.rfind("/", 0, -1), base.rfind(":", 0, -1)) + 1]
    return base + url
