"""Reads Harbor task folders (schema 1.4). A feature that is not supported is named, never ignored."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from harness import BadInput, Task, TaskSource

# These keys are descriptions, or limits that the trial's [budget] sets alike for all arms.
_IGNORED_KEYS = {
    "schema_version",
    "version",
    "task",
    "metadata",
    "source",
    "artifacts",
    "agent.timeout_sec",
    "environment.cpus",
    "environment.memory",
    "environment.memory_mb",
    "environment.storage",
    "environment.storage_mb",
    "environment.build_timeout_sec",
}
# Keys that are supported at these values only. Any other key must be unset, empty or zero.
_SUPPORTED_VALUES: dict[str, tuple[object, ...]] = {
    "environment.os": ("linux", "Linux"),
    "verifier.environment_mode": ("shared",),
    "agent.user": ("root", "0"),
    "verifier.user": ("root", "0"),
    "environment.network_mode": ("no-network", "public"),
    "agent.network_mode": ("no-network", "public"),
    "verifier.network_mode": ("no-network", "public"),
}
_CANARY = re.compile(r"\A([ \t]*(#|<!--).*canary.*\n)+", re.I)
# Commands that fetch from the internet. One whose address has no dot, or is loopback, stays in the container.
_DOWNLOAD = re.compile(
    r"""\b(
        (apt|apt-get|apk|dnf|yum|conda|mamba|pip3?|pipx|uv|npm|pnpm|yarn|gem|cargo|go)
            ([ \t]+(-\S+|pip|tool|python))*[ \t]+(install|update|add|sync|ci|get)\b(?!.*--(no-index|offline))
        | uvx\b | uv[ \t]+run\b.*--with
        | (curl|wget|git[ \t]+clone)\b.*https?://(?!127\.|0\.0\.0\.0)[\w-]+\.
    )""",
    re.VERBOSE,
)
_COMMENT = re.compile(r"(^|\s)#.*")
_STEP = re.compile(r"^[ \t]*(FROM|WORKDIR)[ \t]+(.*\S)", re.I | re.M)


class _Table(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class _Environment(_Table):
    docker_image: str | None = None
    workdir: str | None = None
    allow_internet: bool | None = None
    env: dict[str, str] = {}


class _Verifier(_Table):
    timeout_sec: float = Field(default=600.0, gt=0)
    env: dict[str, str] = {}


class _Config(_Table):
    environment: _Environment = _Environment()
    verifier: _Verifier = _Verifier()
    agent: _Table = _Table()
    solution: _Table = _Table()

    @property
    def verifier_is_online(self) -> bool:
        """Whether Harbor gives the verifier a network. The older `allow_internet` yields to `network_mode`."""
        mode = getattr(self.verifier, "network_mode", None) or getattr(self.environment, "network_mode", None)
        return mode == "public" if mode else self.environment.allow_internet is not False


class Harbor(TaskSource):
    """A folder of Harbor tasks, or one of them."""

    workdir: str = Field(default="/app", pattern="^/.")
    """Where agents work, for a task whose task.toml and Dockerfile do not say."""
    verifier_network: Literal["none", "bridge", "host"] = "none"
    """The container network for the tests of tasks that allow one. The patch's code runs there too."""

    def load(self, path: Path | None) -> list[Task]:
        if path is None or not path.is_dir():
            detail = f": {path} is none" if path else ""
            raise BadInput(f'[tasks] needs "path", a folder of Harbor tasks{detail}.')
        candidates = [path] if (path / "task.toml").exists() else sorted(path.glob("[!.]*"))
        folders = [f for f in candidates if (f / "task.toml").exists() or (f / "instruction.md").exists()]
        if not folders:
            raise BadInput(
                f"{path}: holds no Harbor task, which is a folder with task.toml and instruction.md."
            )
        return [self._task(folder) for folder in folders]

    def _task(self, folder: Path) -> Task:
        config = self.read_table(_Config, self.read_toml(folder / "task.toml"), folder / "task.toml")
        dockerfile = folder / "environment/Dockerfile"
        workdir = config.environment.workdir or self._workdir_in(dockerfile) or self.workdir
        if lacking := [*_unsupported_keys(config), *_unsupported_files(folder, config, workdir)]:
            return Task(id=folder.name, prompt="(not read)", test="false", unsupported=", ".join(lacking))
        if not (config.environment.docker_image or dockerfile.is_file()):
            raise BadInput(f"{folder}: has no image. Add environment/Dockerfile, or set docker_image.")
        script = folder / "tests/test.sh"
        if not script.is_file():
            raise BadInput(f"{script}: is missing. It must write /logs/verifier/reward.txt.")
        prompt = _CANARY.sub("", self.read_text(folder / "instruction.md")).strip()
        if not prompt:
            raise BadInput(f"{folder / 'instruction.md'}: is empty. Write what the agent is to do.")
        variables = [f"{name}={value}" for name, value in config.verifier.env.items()]
        return Task(
            id=folder.name,
            prompt=prompt,
            folder=folder,
            test=f"chmod +x /tests/test.sh; {shlex.join(['env', *variables, '/tests/test.sh'])}",
            timeout_seconds=config.verifier.timeout_sec,
            image=config.environment.docker_image,
            image_context=None if config.environment.docker_image else dockerfile.parent,
            workdir=workdir,
            variables=config.environment.env,
            protected=[],  # the tests lie outside the checkout, and a task may well be to edit test settings
            judge="harbor",
            test_network=self.verifier_network if config.verifier_is_online else "none",
            warnings=self._network_warnings(config, script),
            judge_files=folder / "tests",
            solution=folder / "solution" if (folder / "solution/solve.sh").is_file() else None,
        )

    def _network_warnings(self, config: _Config, script: Path) -> list[str]:
        """Say whether the tests get a network, or seem to need one that they do not get."""
        if not config.verifier_is_online:
            return []
        if self.verifier_network != "none":
            return ["its tests get the network"]
        cure = 'set [tasks] verifier_network = "bridge"'
        text = script.read_text(errors="replace").replace("\\\n", " ")
        if _DOWNLOAD.search(_COMMENT.sub("", text)):
            return [f"its test.sh needs the network: {cure}"]
        if config.environment.allow_internet or getattr(config.verifier, "network_mode", None):
            return [f"its tests may need the network: {cure}"]
        return []

    def _workdir_in(self, dockerfile: Path) -> str | None:
        """Return the working directory that the Dockerfile's last stage sets, if any."""
        if not dockerfile.is_file():
            return None
        workdir = None
        for step, argument in _STEP.findall(self.read_text(dockerfile)):
            moved = PurePosixPath(workdir or "/", argument.strip("\"'"))
            workdir = str(moved) if step.upper() == "WORKDIR" else None  # FROM starts a new stage
        return workdir


def _unsupported_keys(config: _Config) -> Iterator[str]:
    """Name each setting in task.toml that cannot be honoured."""
    unread: dict[str, Any] = dict(config.model_extra or {})
    for name in _Config.model_fields:
        unread |= {f"{name}.{key}": value for key, value in getattr(config, name).model_extra.items()}
    for key, value in unread.items():
        if value and key not in _IGNORED_KEYS and value not in _SUPPORTED_VALUES.get(key, ()):
            yield key if isinstance(value, dict | list) else f"{key} = {value!r}"
    for name, table in (("environment", config.environment), ("verifier", config.verifier)):
        yield from (f"{name}.env.{key} from the host" for key, value in table.env.items() if "${" in value)


def _unsupported_files(folder: Path, config: _Config, workdir: str) -> Iterator[str]:
    """Name each part of the task's environment that cannot be reproduced."""
    environment = folder / "environment"
    files = [file for file in environment.glob("*") if not file.name.startswith(("._", ".DS_Store"))]
    compose = [f"environment/{file.name}" for file in files if file.match("*compose.y*ml")]
    yield from compose
    has_files = bool(files) and not compose and not (environment / "Dockerfile").exists()
    if config.environment.docker_image and has_files:
        yield "files in environment/ without a Dockerfile"
    if "$" in workdir or not re.match("/.", workdir):
        yield f"the working directory {workdir}"
