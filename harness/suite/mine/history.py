"""Reads a repository's history through a scratch clone. The repository itself is never written to."""

import functools
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.checkout.git import GitFailed, git, split_paths
from harness.checkout.repositories import nearest_tag, objects_of
from harness.checkout.submodules import Submodule, submodules
from harness.errors import BadInput
from harness.suite.mine.detect.base import Snapshot
from harness.suite.mine.pull_requests import Logged, message_of, pull_requests

# These are git's file modes.
_ABSENT = "000000"
_PROGRAM = "100755"
_LINK = "120000"
_SUBMODULE = "160000"

_VARIABLES = {
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_AUTHOR_NAME": "Pairtrial",
    "GIT_AUTHOR_EMAIL": "pairtrial@localhost",
    "GIT_COMMITTER_NAME": "Pairtrial",
    "GIT_COMMITTER_EMAIL": "pairtrial@localhost",
}
_RAW = ("--raw", "--no-abbrev", "--no-renames", "-z")
_STARTS = "refs/heads/start/"


@dataclass(frozen=True)
class Change:
    """One path that a commit changed, as the commit left it."""

    path: str
    mode: str
    blob: str

    @property
    def deleted(self) -> bool:
        return self.mode == _ABSENT


@dataclass(frozen=True)
class Commit:
    """A commit with one parent or the merge of a pull request, and the paths that it changed."""

    id: str
    parent: str
    message: str
    changes: list[Change]
    parts: list[str] = field(default_factory=list)
    """The commits of the pull request."""

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


class History:
    """A scratch clone of the repository that is being mined."""

    def __init__(self, repo: str, folder: Path) -> None:
        """Clone `repo`, a path or a URL, into `folder`, which the caller removes."""
        self.repo = repo
        self.folder = folder
        local = Path(repo).expanduser()
        self._origin = str(local.resolve()) if local.exists() else repo
        self._known_submodules: dict[str, list[Submodule]] = {}
        self._lenders: set[Path] = set()
        self._lending = threading.Lock()
        how = ["--mirror", "--shared", "--", str(local)] if local.exists() else ["--bare", "--", repo]
        # The clone uses the user's own configuration, which holds their credentials and proxies.
        done = subprocess.run(
            ["git", "clone", "--quiet", *how, folder], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise BadInput(
                f"{repo}: cannot be cloned: {done.stderr.strip()[-300:]}\n"
                "Name the top folder of a git repository, or its URL."
            )

    def commits(self, revisions: str) -> list[Commit]:
        """Return the merged pull requests, and the other commits that have exactly one parent, newest first."""
        options = ["--date-order", "--diff-merges=first-parent", "--format=%H %P%n%B", *_RAW]
        try:
            output = self._git("log", *options, "--end-of-options", revisions, "--")
        except GitFailed as error:
            raise BadInput(
                f'{self.repo}: "{revisions}" names no commits: {error}\n'
                'Name a branch or a range, such as "v1.0..main" (--revisions).'
            ) from None
        log: dict[str, Logged] = {}
        changes: dict[str, list[Change]] = {}
        for entry in _entries(output):
            if isinstance(entry, Change):
                changes[next(reversed(log))].append(entry)
            else:
                ids, _, message = entry.partition("\n")
                id, *parents = ids.split()
                log[id] = Logged(parents, message.replace("\r\n", "\n").strip())
                changes[id] = []
        requests = pull_requests(log)
        in_requests = {id for parts in requests.values() for id in parts}
        commits = []
        for id, logged in log.items():
            if id in requests:
                message = message_of(logged, [log[part] for part in requests[id]])
                commits.append(Commit(id, logged.parents[0], message, changes[id], requests[id]))
            elif len(logged.parents) == 1 and id not in in_requests:
                commits.append(Commit(id, logged.parents[0], logged.message, changes[id]))
        return commits

    def head_of(self, revisions: str) -> str:
        return self._git("rev-list", "--max-count=1", "--end-of-options", revisions, "--").decode().strip()

    def snapshot(self, commit: str) -> Snapshot:
        rows = [row.split("\t", 1) for row in split_paths(self._git("ls-tree", "-r", "-z", commit))]
        blobs = {path: entry.split()[2] for entry, path in rows if not entry.startswith(_SUBMODULE)}
        return Snapshot(
            frozenset(blobs), functools.cache(lambda path: self._git("cat-file", "blob", blobs[path]))
        )

    def files_with(self, commit: str, pattern: str) -> list[str]:
        """Return the commit's text files that have a line that this extended regex matches, in any case."""
        found = self._git("grep", "-lIizE", "-e", pattern, commit, "--", accept=(0, 1))
        return [name.removeprefix(f"{commit}:") for name in split_paths(found)]

    def read(self, change: Change) -> str:
        """Return the text of a changed file, or "" if it was deleted or is a submodule."""
        if change.mode in (_ABSENT, _SUBMODULE):
            return ""
        return self._git("cat-file", "blob", change.blob).decode(errors="replace")

    def with_submodule_files(self, commit: Commit) -> Commit:
        """Return the commit with the files that it changed inside submodules, instead of the submodules."""
        trees = self._tree(commit.parent), self._tree(commit.id)
        entries = _entries(self._git("diff-tree", "-r", *_RAW, *trees))
        changes = [entry for entry in entries if isinstance(entry, Change) and entry.mode != _SUBMODULE]
        return replace(commit, changes=changes)

    def missing_submodules(self, commit: str) -> list[str]:
        return [submodule.path for submodule in self._submodules(commit) if not submodule.source]

    def tag_at(self, commit: str) -> str | None:
        return nearest_tag(self.folder, commit)

    def patch(self, commit: Commit, changes: Sequence[Change]) -> bytes:
        """Return the commit's diff, limited to these changes."""
        options = ["-r", "-p", "--binary", "--full-index", "--no-renames"]
        paths = [change.path for change in changes]
        return self._git(
            "diff-tree", *options, self._tree(commit.parent), self._tree(commit.id), "--", *paths
        )

    def write(self, change: Change, folder: Path) -> None:
        """Write a changed file under `folder`, refusing a path that would lead outside it."""
        content = self._git("cat-file", "blob", change.blob)
        path = folder / change.path
        if {"..", ".git"} & {*change.path.lower().split("/")} or path.resolve() != path:
            raise GitFailed(f"{change.path} is no path that a checkout can hold")
        path.parent.mkdir(parents=True, exist_ok=True)
        if change.mode == _LINK:
            path.symlink_to(os.fsdecode(content))
        else:
            path.write_bytes(content)
            path.chmod(0o755 if change.mode == _PROGRAM else 0o644)

    def start_of(self, commit: str) -> str:
        """Commit a commit's files without their history, and return the ID, which is the same on any machine."""
        start = self._git("commit-tree", "-m", "Starting files", self._tree(commit)).decode().strip()
        self._git("update-ref", _STARTS + start, start)
        return start

    def add_to_bundle(self, start: str, bundle: Path) -> None:
        """Rewrite `bundle` with one more starting commit. In one bundle, git stores only their differences."""
        starts = {_STARTS + start}
        if bundle.exists():
            heads = [line.split() for line in self._git("bundle", "unbundle", bundle).decode().splitlines()]
            updates = "".join(f"update {name} {id}\n" for id, name in heads)
            self._git("update-ref", "--stdin", stdin=updates.encode())
            starts |= {name for _, name in heads}
        self._git("bundle", "create", "--quiet", bundle, *sorted(starts))  # git replaces it atomically

    def _submodules(self, commit: str) -> list[Submodule]:
        if commit not in self._known_submodules:
            self._known_submodules[commit] = list(submodules(self._origin, self.folder, commit))
        return self._known_submodules[commit]

    def _tree(self, commit: str) -> str:
        """Return the commit's tree, with its submodules as plain folders, so that a suite stands alone."""
        fetched = [
            (submodule, submodule.source) for submodule in self._submodules(commit) if submodule.source
        ]
        if not fetched:
            return f"{commit}^{{tree}}"
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            variables = _VARIABLES | {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": scratch}

            def on_index(*arguments: str) -> bytes:
                return git("--git-dir=.", *arguments, cwd=self.folder, variables=variables)

            on_index("read-tree", commit)
            for submodule, source in fetched:
                self._borrow_objects(source)
                on_index("update-index", "--force-remove", "--", submodule.path)
                on_index("read-tree", f"--prefix={submodule.path}/", submodule.commit)
            return on_index("write-tree").decode().strip()

    def _borrow_objects(self, source: Path) -> None:
        with self._lending:
            if source not in self._lenders:
                with (self.folder / "objects/info/alternates").open("ab") as alternates:
                    alternates.write(objects_of(source))
                self._lenders.add(source)

    def _git(self, *arguments: str | Path, stdin: bytes = b"", accept: tuple[int, ...] = (0,)) -> bytes:
        return git(*arguments, cwd=self.folder, variables=_VARIABLES, stdin=stdin, accept=accept)


def _entries(output: bytes) -> Iterator[Change | str]:
    """Yield the changes in git's raw output, and each other field as text."""
    fields = (part for part in output.split(b"\0") if part)
    for part in fields:
        if part.lstrip(b"\n").startswith(b":"):
            _, mode, _, blob, _ = part.decode().split()
            yield Change(os.fsdecode(next(fields)), mode, blob)
        else:
            yield part.decode(errors="replace")
