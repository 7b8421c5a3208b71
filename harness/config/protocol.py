"""The protocol, which holds everything that is fixed before the first call. It is saved as protocol.json."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, Literal

from pydantic import Field

from harness.config.base import Settings
from harness.config.equipment import McpServer, McpTool
from harness.config.model import Model
from harness.config.reuse import Reuse
from harness.config.tables import Budget, Claim, Faults, Pooling, Race, Role, Simulation, models_by_role
from harness.config.task import Pins
from harness.config.why import Why
from harness.plugin_code import changed_names
from harness.text import contrasted

FORMAT_VERSION = 2
"""Each format only adds events and fields, and a field's default always means what earlier formats did."""

LOOP_VERSION = 2
"""Raise this if the agent loop or its tools change in a way that no frozen setting or prompt records."""


class Calibration(Settings):
    """What the tests did on the untouched files and with the gold patch."""

    status: Literal["calibrated", "uncalibrated", "ungradeable"]
    reason: str | None = None
    targets: list[str] = Field(default_factory=list)
    """Tests that fail at the start and pass with gold."""
    kept: list[str] = Field(default_factory=list)
    """Tests that pass in both, and must go on passing."""
    flaky: list[str] = Field(default_factory=list)
    """Tests set aside for all arms, because their result varied."""
    numbered: list[str] = Field(default_factory=list)
    """Families of tests whose IDs differ in each run. Their members are named by number."""
    id_version: int = 1
    """How a JUnit report's tests are named: 1 is by class and name, and 2 adds the file and the suites."""


class FrozenJudge(Settings):
    """The code that grades a task."""

    name: str
    code: dict[str, str]
    """The SHA-256 of each of the judge's files and modules, by name."""
    source_file: str | None = None
    """For a judge in a file: its copy in the trial folder."""


class FrozenTask(Settings):
    id: str
    digest: str | None = None
    prompt: str | None = None
    visible_test: str | None = None
    parts: dict[str, str] = Field(default_factory=dict)
    """A digest of each part of the task, blind to line ends. It serves only to say what has changed."""
    pins: Pins | None = None
    """None in format 1, and for a task that is ungradeable because it could not be resolved."""
    judge: FrozenJudge | None = None
    calibration: Calibration = Calibration(status="uncalibrated")

    @property
    def gradeable(self) -> bool:
        return self.calibration.status != "ungradeable"


class FrozenArm(Settings):
    """An arm with every default filled in. An imported arm has a policy of "imported" and little else."""

    policy: str
    source_digest: str | None = None
    source_file: str | None = None
    """For a policy in a file: its copy in the trial folder."""
    source_modules: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each module that the arm imports from its own package, and of each one's prompts file."""
    base_url_origin: str | None = None
    """The scheme, host and port of the arm's endpoint at the freeze, unless they were those of [model]."""
    role_base_url_origins: dict[str, str] = Field(default_factory=dict)
    """The same for each role whose endpoint was not its arm's."""
    settings: dict[str, Any] = Field(default_factory=dict)
    model: Model | None = None
    budget: Budget | None = None
    roles: dict[str, Role] = Field(default_factory=dict)
    prompts: dict[str, str] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each file or folder that is laid into the arm's checkouts, by its path there."""
    agents_md: str = ""
    """The text of the AGENTS.md among them, which ends each agent's system prompt."""
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    mcp_tools: dict[str, McpTool] = Field(default_factory=dict)
    """What those servers listed at the freeze, by the name that models are given."""

    @property
    def models(self) -> list[Model]:
        """The arm's model and its roles' models."""
        return list(models_by_role(self.model, self.roles).values())


class Origin(Settings):
    """Where imported results came from."""

    files: dict[str, str]
    """The SHA-256 of each file, by name."""
    credit: str | None = None
    reducers: dict[str, list[str]] = Field(default_factory=dict)
    """By arm, the ways other than the mean in which Inspect reduced each sample's epochs."""


class FrozenTrial(Settings):
    """A changed protocol is a new trial."""

    format: int = FORMAT_VERSION
    loop_version: int = 1
    name: str
    seed: int = 1
    repeats: int = 1
    sandbox: str | None = None
    claims: list[Claim] = Field(default_factory=list)
    race: Race | None = None
    pooling: Pooling = Pooling()
    faults: dict[str, Faults] = Field(default_factory=dict)
    simulation: Simulation | None = None
    imported: Origin | None = None
    run_ungradeable: bool = False
    arms: dict[str, FrozenArm]
    plugins: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each plug-in file's copy, by its path in the trial folder."""
    api_code: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For each plug-in API, the SHA-256 of each of its files and modules."""
    tasks: list[FrozenTask]
    """In the seeded random order in which they are run, and in which early stopping reads them."""
    reuse: Reuse | None = None
    """What was taken from earlier trials. Their tasks come first in `tasks`, in the order that they had."""
    why: Why | None = None
    """The experiments, if this ledger tests changes on another trial's losses."""

    @property
    def tasks_to_run(self) -> list[FrozenTask]:
        """The gradeable tasks, or all tasks if the trial also runs the ungradeable ones."""
        return [task for task in self.tasks if task.gradeable or self.run_ungradeable]

    @property
    def has_another_loop(self) -> bool:
        """Whether another agent loop ran it. In format 1, settings switch off all that is newer."""
        return self.format >= 2 and not self.imported and self.loop_version != LOOP_VERSION

    def changes_to(self, other: "FrozenTrial") -> list[str]:
        """Describe each difference in `other`, apart from its tasks and their judges."""
        pinned = self.format >= 2
        changes = list(differences(self._settings(pinned), other._settings(pinned)))
        if pinned:
            changes += self._code_changes_to(other)
            if self.arms.keys() == other.arms.keys():
                changes += self._endpoint_changes_to(other)
        return changes

    def _settings(self, pinned: bool) -> dict[str, Any]:
        """Return the fields that must stay equal. If judges are `pinned`, their files are compared elsewhere."""
        per_arm = {"source_modules", "base_url_origin", "role_base_url_origins", "agents_md", "mcp_tools"}
        settings = self.model_dump(exclude={"format", "tasks", "api_code", "arms", "reuse", "why"})
        settings["arms"] = {name: arm.model_dump(exclude=per_arm) for name, arm in self.arms.items()}
        if pinned:
            judges = {task.judge.source_file for task in self.tasks if task.judge and task.judge.source_file}
            settings["plugins"] = {
                file: digest for file, digest in self.plugins.items() if file not in judges
            }
        return settings

    def _code_changes_to(self, other: "FrozenTrial") -> Iterator[str]:
        for name in sorted(self.arms.keys() & other.arms.keys()):
            for module in changed_names(self.arms[name].source_modules, other.arms[name].source_modules):
                yield f"arms.{name}: its code was changed, in {module}"
        for api in sorted(self.api_code.keys() & other.api_code.keys()):
            for module in changed_names(self.api_code[api], other.api_code[api]):
                yield f"the API {api}: its code was changed, in {module}"

    def _endpoint_changes_to(self, other: "FrozenTrial") -> Iterator[str]:
        """An endpoint may move, but the report's list of differences rests on which models share one."""
        before = self._origins()
        after = other._origins()
        for first, second in combinations(sorted(before.keys() & after.keys()), 2):
            shared = before[first] == before[second]
            if shared != (after[first] == after[second]):
                how = "shared one server, and now do not" if shared else "had two servers, and now share one"
                yield f"base_url: {first} and {second} {how}"

    def _origins(self) -> dict[str, str | None]:
        """Return the origin of each arm's and role's endpoint. None stands for that of [model]."""
        origins = {}
        for name, arm in self.arms.items():
            origins[f"arms.{name}"] = arm.base_url_origin
            for role, table in arm.roles.items():
                if table.model:
                    origin = arm.role_base_url_origins.get(role, arm.base_url_origin)
                    origins[f"arms.{name}.roles.{role}"] = origin
        return origins


def differences(before: Any, after: Any, at: str = "") -> Iterator[str]:
    """Yield a line of the form `path: before → after` for each difference between two JSON values."""
    if isinstance(before, list) and isinstance(after, list):
        are_tables = all(isinstance(item, dict) for item in (*before, *after))
        if are_tables or len(before) == len(after):
            before = dict(enumerate(before))
            after = dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(before.get(key), after.get(key), f"{at}.{key}" if at else str(key))
    elif before is None and isinstance(after, dict):
        yield f"{at}: added"
    elif after is None and isinstance(before, dict):
        yield f"{at}: removed"
    elif before != after and f"{before!r:.60}" == f"{after!r:.60}":
        yield f"{at}: {contrasted(str(before), str(after))}"
    elif before != after:
        yield f"{at}: {before!r:.60} → {after!r:.60}"
