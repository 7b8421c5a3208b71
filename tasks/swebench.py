"""SWE-bench rows as tasks, in the official images or in an environment that the trial file gives."""

import glob
import os
import re
import shlex
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from harness import BadInput, Task, TaskSource

from .swebench_rows import InstallConfig, Row, download_rows, read_rows

# Rows from before swebench 5 do not say how their tests are run, and the package no longer knows.
_PYTEST = "python -m pytest -rA {files}"
_OWN_RUNNERS = {
    "django/django": "python tests/runtests.py --verbosity 2 --settings test_sqlite --parallel 1 {modules}",
    # A warning would come between a test's name and its "ok". The runner starts a second Python, so no -W.
    "sympy/sympy": "PYTHONWARNINGS=ignore::UserWarning,ignore::SyntaxWarning python bin/test -C --verbose {files}",
}
_USUALLY_PROTECTED = Task.model_fields["protected"].get_default(call_default_factory=True)
_CONDA_PATH = "/opt/miniconda3/envs/testbed/bin:/opt/miniconda3/bin:/usr/local/bin:/usr/bin:/bin"
# Some of SWE-rebench's images have conda in another place.
_REBENCH_PATH = _CONDA_PATH.replace(
    ":/usr/local/bin", ":/opt/conda/envs/testbed/bin:/opt/conda/bin:/usr/local/bin"
)
_TEST_COMMAND = re.compile(r"Start Test Output'?\n(.*?)\n[^\n]*End Test Output", re.S)
# Task sources may import only the public API, so this one cannot use the harness's reader of diffs.
_PATCHED_PATHS = re.compile(r"^diff --git a/(.*) b/(.*?)\r?$|^\+\+\+ b/([^\t\r\n]*)", re.M)
_REMOVED_PATHS = re.compile(r"^(?:rename from |--- a/(?=.*\n\+\+\+ /dev/null))(.*)", re.M)
# Git quotes a path that holds a quote, a backslash, a control character or anything beyond ASCII.
_ESCAPED = r'((?:[^"\\\n]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})*)'
_QUOTED_PATCHED_PATHS = re.compile(
    rf'^diff --git (?=.*")(?:"a/{_ESCAPED}"|a/([^"\n]*)) (?:"b/{_ESCAPED}"|b/([^"\r\n]*))\r?$'
    rf'|^\+\+\+ "b/{_ESCAPED}"',
    re.M,
)
_QUOTED_REMOVED_PATHS = re.compile(rf'^(?:rename from "|--- "a/(?=.*\n\+\+\+ /dev/null)){_ESCAPED}"', re.M)


class Environment(BaseModel):
    """Where a row's tests run. With neither `requirements` nor `image`, that is its official image."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    requirements: list[str] | None = None
    """Python packages to test with, and no container."""
    image: str | None = None
    """A container image of your own."""
    repo: str = "https://github.com/{owner}/{name}"
    """Where the repository is, unless the official image brings it: a URL, or a path from the trial file."""
    setup: str | None = None
    """A command run once on the starting files."""
    test: str | None = None
    """The test command. {files} is the test files of the row; {modules} is them as Django's labels."""
    log_parser: str | None = None
    """The name of one of the swebench package's log parsers."""
    timeout_seconds: float = Field(default=1800.0, gt=0)


class SweBench(Environment, TaskSource):
    """Rows from a JSON, JSON Lines or Parquet file, or from the Hugging Face hub."""

    dataset: str | None = None
    """A data set's name on the hub, instead of `path`."""
    split: str = "test"
    repos: dict[str, Environment] = Field(default_factory=dict)
    """Settings for one repository's rows, by its "owner/name"."""

    def load(self, path: Path | None) -> list[Task]:
        if bool(path) == bool(self.dataset):
            raise BadInput('[tasks] needs either "path", a file of SWE-bench rows, or "dataset", a hub name.')
        rows = read_rows(path) if path else download_rows(str(self.dataset), self.split)
        known = {row.repo for row in rows}
        if strays := sorted(self.repos.keys() - known):
            raise BadInput(
                f'[tasks.repos."{strays[0]}"] matches no row. Choose from: {", ".join(sorted(known))}.'
            )
        return [self._task(row) for row in rows]

    def _task(self, row: Row) -> Task:
        own = self.repos.get(row.repo, Environment())
        given = self.model_copy(update=own.model_dump(exclude_unset=True))
        official = given.requirements is None and given.image is None
        paths = _patched_paths(row.test_patch)
        details = row.model_dump(exclude={"patch", "problem_statement", "image", "image_assets"})
        rebench = row.install_config if official else None
        details["log_parser"] = given.log_parser or row.log_parser or (rebench and rebench.log_parser)
        if given.test or not official:
            details["eval_script"] = None  # it is written for the official image
        in_conda = official and "conda activate" in (row.eval_script or "conda activate")
        return Task(
            id=row.instance_id,
            prompt=row.problem_statement,
            test=_test_command(row, given.test or _rebench_command(rebench, row.repo), paths),
            timeout_seconds=given.timeout_seconds,
            requirements=given.requirements or [],
            setup=given.setup,
            image=_image_of(row) if official else given.image,
            variables={"PATH": _REBENCH_PATH if rebench else _CONDA_PATH} if in_conda else {},
            workdir="/testbed",
            repo=None if official else self._location(given.repo, row),
            commit=None if official else row.base_commit,
            protected=[*_USUALLY_PROTECTED, *(f"/{glob.escape(path)}" for path in paths)],
            gold_patch=row.patch.encode() if row.patch else None,
            judge="swebench",
            details=details,
            unsupported=_unsupported(row, official),
        )

    def _location(self, pattern: str, row: Row) -> str:
        """Return the row's repository as a URL or an absolute path."""
        owner, _, name = row.repo.partition("/")
        location = pattern.replace("{owner}", owner).replace("{name}", name)
        return location if ":" in location else str((self.folder / os.path.expanduser(location)).resolve())


def official_image(instance_id: str) -> str:
    return f"docker.io/swebench/sweb.eval.x86_64.{instance_id.replace('__', '_1776_').lower()}:latest"


def _image_of(row: Row) -> str:
    """Return the image that the row names, or else the one that SWE-bench publishes for its ID."""
    if row.image:
        return row.image
    name = row.docker_image or row.image_name
    if not name:
        return official_image(row.instance_id)
    # Docker looks for a short name on its hub, but Podman does so only if it has been told to.
    has_registry = re.match(r"(localhost|[^/]*[.:][^/]*)/", name)
    return name if has_registry else f"docker.io/{name}"


def _unsupported(row: Row, official: bool) -> str | None:
    if row.tests_need_assets:
        return "image_assets, which the tests download"
    if not (official and row.install_config) or row.image:
        return None
    if row.language:
        return "SWE-rebench V2, whose logs only its own parsers read"
    if not (row.docker_image or row.image_name):
        return 'a SWE-rebench row with no docker_image (give it "requirements" or an "image")'
    return None


def _rebench_command(config: InstallConfig | None, repo: str) -> str | None:
    """Return a SWE-rebench row's test command. Its harness adds the test files at the end."""
    if not (config and config.test_cmd):
        return None
    commands = [config.test_cmd] if isinstance(config.test_cmd, str) else config.test_cmd
    files = "{modules}" if repo == "django/django" else "{files}"
    return "\n".join([*(config.eval_commands or []), *commands]) + f" {files}"


def _test_command(row: Row, given: str | None, paths: list[str]) -> str:
    """Return the user's test command, or else the row's own, or else the usual one for its repository."""
    if not given and (official := _TEST_COMMAND.search(row.eval_script or "")):
        return official[1]
    gone = _removed_paths(row.test_patch)
    files = [path for path in paths if path.endswith(".py") and path not in gone]
    modules = [file.removeprefix("tests/").removesuffix(".py").replace("/", ".") for file in files]
    command = given or _OWN_RUNNERS.get(row.repo, _PYTEST)
    return command.replace("{files}", shlex.join(files)).replace("{modules}", shlex.join(modules))


def _patched_paths(patch: str) -> list[str]:
    """Return every path that a patch names, before or after its change."""
    plain = {path for found in _PATCHED_PATHS.findall(patch) for path in found}
    quoted = {_unescape(path) for found in _QUOTED_PATCHED_PATHS.findall(patch) for path in found}
    return sorted((plain | quoted) - {""})


def _removed_paths(patch: str) -> list[str]:
    """Return the paths that a patch deletes or renames."""
    return [*_REMOVED_PATHS.findall(patch), *map(_unescape, _QUOTED_REMOVED_PATHS.findall(patch))]


def _unescape(path: str) -> str:
    """Undo git's escapes, which stand for the bytes of UTF-8."""
    return path.encode().decode("unicode_escape").encode("latin-1", "replace").decode(errors="replace")
