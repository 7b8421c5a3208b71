"""A task, including its hidden tests and gold patch. Arms never see this type."""

import hashlib
import os
import re
import shlex
import stat
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from harness.config.base import Positive, Settings
from harness.config.reader import (
    MAX_GOLD_PATCH_BYTES,
    MAX_PROMPT_BYTES,
    read_bytes,
    read_text,
    read_toml,
    validate,
)
from harness.errors import BadInput

TEST_CONFIGURATION = [
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "tox.ini",
    "setup.cfg",
    "pyproject.toml",
    "sitecustomize.py",
    "usercustomize.py",
    "package.json",
    "jest.config.*",
    "vitest.config.*",
    ".mocharc.*",
]

# Python creates these folders beside a task's files, so they are neither digested nor copied.
BYTECODE_FOLDER = "__pycache__"
# The same goes for these files, which a Mac leaves in any folder that it shows or packs.
MAC_FILES = (".DS_Store", "._*")

FOLDER_FIELDS = ("files", "hidden", "solution", "judge_files", "image_context")

_PIP_OPTION = re.compile(r"(?:(-[rce])\s*|(--requirement|--constraint|--editable)[=\s]\s*)(\S.*)")
_REQUIREMENTS_FILE = re.compile(r"[^@:]*(requirements.*\.in|\.txt)")


class Pins(Settings):
    """What the names in a task stood for when its trial was frozen."""

    commit: str | None = None
    """The full ID of the commit that the task starts from."""
    submodules: list[str] = Field(default_factory=list)
    """The paths of that commit's submodules that could be fetched."""
    tag: str | None = None
    """The newest tag at or before that commit."""
    image: str | None = None
    """The ID of the image, if the sandbox is a container."""
    packages: dict[str, str] = Field(default_factory=dict)
    """The version of each package that `requirements` installed. One from a URL or a path also has a digest."""
    installed: dict[str, str] | None = None
    """What `install` gave: the version of each Python package, and a digest of each folder such as node_modules."""
    installed_is_writable: bool = False
    """Whether each checkout may write inside what `install` gave. That depends on the machine."""
    toolchains: dict[str, str] = Field(default_factory=dict)
    """A digest of the files of each of `toolchains`, or "system" for one that is part of /usr."""


class TaskFile(Settings):
    """A task.toml."""

    test: str = Field(min_length=1)
    """The command that judges a patch. With {junit} it writes JUnit XML there; without, its exit code decides."""
    timeout_seconds: Positive = 600.0
    """The longest that the tests, or the set-up, may take."""
    requirements: list[str] = Field(default_factory=list)
    """Python packages, installed once into a cached environment. "-r FILE" reads one of the starting files."""
    install: str | None = Field(default=None, min_length=1)
    """A command that installs third-party dependencies. It runs once, with the network, and is cached."""
    toolchains: list[str] = Field(default_factory=list)
    """Programs outside /usr, or the folders that hold their bin/, to show read-only and put on PATH."""
    setup: str | None = None
    """A command run once in the sandbox, on the starting files."""
    image: str | None = None
    """The container image to run in."""
    variables: dict[str, str] = Field(default_factory=dict)
    """Environment variables for every command, the agents' and the judge's."""
    workdir: str = Field(default="/workspace", pattern="^/.")
    """Where the checkout appears in the sandbox."""
    repo: str | None = None
    """A git repository, as a URL or a path relative to this file, instead of the repo/ folder."""
    commit: str | None = None
    """The commit of `repo` to start from."""
    tag: str | None = Field(default=None, min_length=1)
    """The git tag of the checkout's one commit. The default is the newest tag at or before `commit`."""
    visible_test: str | None = None
    """A check that agents may run."""
    protected: list[str] = Field(default_factory=lambda: list(TEST_CONFIGURATION))
    """Globs of paths that are restored before grading. One without a slash matches at any depth."""
    removed: list[str] = Field(default_factory=list)
    """Paths that are deleted before grading, such as the old place of a test that `hidden/` holds."""
    judge: str | None = None
    """An entry point or "file.py:Class", instead of the judge that `test` implies."""

    @field_validator("removed")
    @classmethod
    def _stay_in_the_checkout(cls, paths: list[str]) -> list[str]:
        for path in paths:
            if {"", ".", "..", ".git"} & {*path.split("/")}:
                raise ValueError(f'"{path}" is not a plain path in the checkout, such as "tests/test_old.py"')
        return paths


class Task(TaskFile):
    """A task: what an agent is told, the files it starts from, and how its patch is judged.

    A `TaskSource` builds tasks with keyword arguments, or with `Task.from_folder`. A task is immutable.

    Args:
        id: The task's name, which must be unique within its source.
        prompt: What the agent is asked to do.
        test: The command that judges a patch.
        **fields: Any other key of task.toml, or any of the attributes that are documented below.

    Raises:
        pydantic.ValidationError: A field is missing, unknown or of the wrong type.
    """

    id: str = Field(min_length=1)
    prompt: str = Field(min_length=1)
    folder: Path | None = None
    """The task's folder. It is hidden from every sandbox, and a `judge` file is relative to it."""
    files: Path | None = None
    """The starting files, unless `repo` and `commit` or the image give them."""
    hidden: Path | None = None
    """A folder whose files are copied over the checkout, for judging only."""
    gold_patch: bytes | None = None
    solution: Path | None = None
    """An alternative to a gold patch: a folder, mounted at /solution, whose solve.sh makes the fix."""
    judge_files: Path | None = None
    """A folder that the judge alone sees, at /tests."""
    image_context: Path | None = None
    """A folder with a Dockerfile, from which `image` is built if it is not there yet."""
    unsupported: str | None = None
    """What the task needs that Pairtrial lacks. A trial that selects it is refused."""
    warnings: list[str] = Field(default_factory=list, exclude=True)
    """What a user should know before anything is pulled or run. These are no part of the task's digest."""
    test_network: Literal["none", "bridge", "host"] = "none"
    """The container network that the judge's shell joins, if the task has an image. Agents never get one."""
    details: dict[str, Any] = Field(default_factory=dict)
    """JSON values that the task's source hands to its judge."""
    pins: Pins | None = Field(default=None, exclude=True)
    """The commit, image and packages that a frozen trial uses. Pairtrial sets this, and a source does not."""
    frozen_in_format_1: bool = Field(default=False, exclude=True)
    """Pairtrial sets this to keep such a trial's sandbox and grading as they were."""
    written_requirements: list[str] = Field(default_factory=list, exclude=True)
    """Pairtrial keeps `requirements` here for the digest, if they alone became `install`."""

    @model_validator(mode="before")
    @classmethod
    def _name_the_image_by_its_content(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("image") or not fields.get("image_context"):
            return fields
        digest = digest_tree(Path(fields["image_context"]), with_mac_files=True).hex()
        return fields | {"image": f"localhost/pairtrial-task:{digest[:24]}"}

    @model_validator(mode="before")
    @classmethod
    def _install_requirements_with_the_rest(cls, fields: Any) -> Any:
        """Make `requirements` a part of `install` if they need the starting files or share their environment."""
        wanted = fields.get("requirements") if isinstance(fields, dict) else None
        if not (isinstance(wanted, list) and wanted and all(isinstance(entry, str) for entry in wanted)):
            return fields
        arguments = pip_arguments(wanted)
        if arguments == wanted and not (fields.get("install") or fields.get("toolchains") or "-r" in wanted):
            return fields
        install = shlex.join(["python", "-m", "pip", "install", *arguments])
        if fields.get("install"):
            return fields | {"requirements": [], "install": f"{install} || exit\n{fields['install']}"}
        return fields | {"requirements": [], "install": install, "written_requirements": wanted}

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        """Read a task folder: task.toml, prompt.md, repo/, hidden/ and gold.patch.

        Args:
            folder: The task's folder. Its name becomes the task's ID.

        Returns:
            The task, with absolute paths.

        Raises:
            BadInput: A file is missing or invalid, or the task does not have exactly one set of starting files.
        """
        file = folder / "task.toml"
        table = validate(TaskFile, read_toml(file), file)
        if bool(table.repo) != bool(table.commit):
            raise BadInput(f'{file}: "repo" and "commit" go together. Add the missing one.')
        if table.repo and (folder / "repo").is_dir():
            raise BadInput(f'{folder}: has both repo/ and "repo" in task.toml. Remove one.')
        if not (table.repo or table.image or (folder / "repo").is_dir()):
            raise BadInput(
                f"{folder}: has no starting files. Add repo/, or name repo and commit in task.toml."
            )
        prompt = read_text(folder / "prompt.md", MAX_PROMPT_BYTES).strip()
        if not prompt:
            raise BadInput(f"{folder / 'prompt.md'}: is empty. Write what the agent is to do.")
        folder = folder.resolve()
        fields = table.model_dump()
        if table.repo:
            local = folder / os.path.expanduser(table.repo)
            if local.exists():
                fields["repo"] = str(local.resolve())
            elif ":" not in table.repo:  # Every URL has a colon, so this is a path.
                raise BadInput(
                    f'{file}: repo = "{table.repo}" is not there. A path is relative to this file.'
                )
        gold = folder / "gold.patch"
        return cls(
            **fields,
            id=folder.name,
            prompt=prompt,
            folder=folder,
            files=folder / "repo" if (folder / "repo").is_dir() else None,
            hidden=folder / "hidden" if (folder / "hidden").is_dir() else None,
            gold_patch=read_bytes(gold, MAX_GOLD_PATCH_BYTES) if gold.exists() else None,
        )

    def digest(self) -> str:
        """Return a SHA-256 of the task's settings and files, which does not depend on where they are kept."""
        return _digest_task(self, bytes)


def pip_arguments(requirements: list[str]) -> list[str]:
    """Return the requirements as pip takes them, with an option and its value apart, and -r before a file."""
    arguments: list[str] = []
    for entry in requirements:
        if option := _PIP_OPTION.fullmatch(entry):
            arguments += [option[1] or option[2], option[3]]
        elif _REQUIREMENTS_FILE.fullmatch(entry) and not (arguments and arguments[-1].startswith("-")):
            arguments += ["-r", entry]
        else:
            arguments.append(entry)
    return arguments


def has_digest(task: Task, digest: str | None) -> bool:
    """Return whether this is the task that was frozen. A digest of ledger format 1 also covers a Mac's files."""
    return digest == task.digest() or digest == _digest_task(task, bytes, with_mac_files=True)


def left_out_names(task: Task) -> tuple[str, ...]:
    """Return globs for the names in a task's folders that are no part of it."""
    return (BYTECODE_FOLDER,) if task.frozen_in_format_1 else (BYTECODE_FOLDER, *MAC_FILES)


def is_mac_file(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in MAC_FILES)


def with_lf(content: bytes) -> bytes:
    """Undo what git's autocrlf does to a file. Like git, this takes one with a NUL byte as binary."""
    return content if b"\0" in content else content.replace(b"\r\n", b"\n")


def digest_with_lf(task: Task) -> str:
    """Return the digest that the task would have if all of its lines ended in LF."""
    return _digest_task(task, with_lf)


def _digest_task(task: Task, convert: Callable[[bytes], bytes], with_mac_files: bool = False) -> str:
    if task.written_requirements:
        task = task.model_copy(update={"requirements": task.written_requirements, "install": None})
    excluded = {"folder", "gold_patch", "repo", *FOLDER_FIELDS}
    digest = hashlib.sha256(task.model_dump_json(exclude=excluded, exclude_defaults=True).encode())
    digest.update(hashlib.sha256(convert(task.gold_patch or b"")).digest())
    for name in FOLDER_FIELDS:
        tree = getattr(task, name)
        digest.update(digest_tree(tree, convert, with_mac_files) if tree else b"-")
    return digest.hexdigest()


def digest_tree(
    folder: Path, convert: Callable[[bytes], bytes] = bytes, with_mac_files: bool = False
) -> bytes:
    """Hash a folder's names, contents, link targets and executable bits. Contents go through `convert`."""
    digest = hashlib.sha256()
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name in (".git", BYTECODE_FOLDER) or (is_mac_file(entry.name) and not with_mac_files):
            continue
        if entry.is_symlink():
            content = b"link" + os.fsencode(os.readlink(entry))
        elif entry.is_dir():
            content = b"folder" + digest_tree(Path(entry), convert, with_mac_files)
        else:
            kind = b"program" if entry.stat().st_mode & stat.S_IXUSR else b"file"
            content = kind + convert(Path(entry).read_bytes())
        digest.update(os.fsencode(entry.name) + b"\0" + hashlib.sha256(content).digest())
    return digest.digest()
