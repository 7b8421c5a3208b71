"""Reads a repository's history through a scratch clone. The repository itself is never written to."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.checkout.git import GitFailed, git
from harness.errors import BadInput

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
    """A commit with one parent, and the paths that it changed."""

    id: str
    parent: str
    message: str
    changes: list[Change]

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
        """Return the commits that have exactly one parent, newest first."""
        options = ["--no-merges", "--min-parents=1", "--raw", "--no-abbrev", "--no-renames", "-z"]
        try:
            log = self._git("log", *options, "--format=%H %P%n%B", "--end-of-options", revisions, "--")
        except GitFailed as error:
            raise BadInput(
                f'{self.repo}: "{revisions}" names no commits: {error}\n'
                'Name a branch or a range, such as "v1.0..main" (--revisions).'
            ) from None
        commits: list[Commit] = []
        fields = (field for field in log.split(b"\0") if field)
        for field in fields:
            if field.lstrip(b"\n").startswith(b":"):
                _, mode, _, blob, _ = field.decode().split()
                path = os.fsdecode(next(fields))
                if mode != _SUBMODULE:
                    commits[-1].changes.append(Change(path, mode, blob))
            else:
                ids, _, message = field.decode(errors="replace").partition("\n")
                id, parent = ids.split()
                commits.append(Commit(id, parent, message.replace("\r\n", "\n").strip(), []))
        return commits

    def patch(self, commit: Commit, changes: Sequence[Change]) -> bytes:
        """Return the commit's diff, limited to these changes."""
        options = ["-r", "-p", "--binary", "--full-index", "--no-renames"]
        paths = [change.path for change in changes]
        return self._git("diff-tree", *options, commit.parent, commit.id, "--", *paths)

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

    def start_of(self, commit: Commit) -> str:
        """Commit the parent's files without their history, and return the ID, which is the same on any machine."""
        start = self._git("commit-tree", "-m", "Starting files", f"{commit.parent}^{{tree}}").decode().strip()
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

    def _git(self, *arguments: str | Path, stdin: bytes = b"", accept: tuple[int, ...] = (0,)) -> bytes:
        return git(*arguments, cwd=self.folder, variables=_VARIABLES, stdin=stdin, accept=accept)
