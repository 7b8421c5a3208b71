"""Loading and checking a trial file, and everything that it names, before anything is spent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from harness.agents.arm import Arm, prompts_of, source_files
from harness.config.equipment import Equipment
from harness.config.origin import origin_of
from harness.config.protocol import (
    FORMAT_VERSION,
    LOOP_VERSION,
    FrozenArm,
    FrozenJudge,
    FrozenTask,
    FrozenTrial,
)
from harness.config.reader import refuse_unknown_settings, validate
from harness.config.tables import models_by_role
from harness.config.task import Task
from harness.config.task_source import select_tasks
from harness.config.trial_file import ArmTable, TrialFile, read_trial_file
from harness.endpoint.apis.base import Api
from harness.endpoint.apis.registry import api_for
from harness.endpoint.pricing.prices import with_frozen_price, with_frozen_window
from harness.errors import BadInput
from harness.grading.judge import Judge, judge_for, judge_name
from harness.held_sources import holding_sources, read_source
from harness.ledger.reader import read_ledger
from harness.ledger.writer import holds_trial
from harness.plugin_code import Code, code_of
from harness.plugins import load_plugin, plugin_file, prompts_file
from harness.runtime.supplies import Supplies
from harness.sandbox.base import Sandbox
from harness.sandbox.select import choose_sandbox, task_folders
from harness.text import suggest
from harness.trial.equipment import frozen_fields, read_supplies
from harness.trial.upgrade import with_earlier_settings

PLUGINS_FOLDER = "plugins"


@dataclass(frozen=True)
class LoadedTrial:
    """A trial file, with its tasks read and its arms built."""

    path: Path
    file: TrialFile
    tasks: dict[str, Task]
    arms: dict[str, Arm]
    protocol: FrozenTrial
    """The protocol as it would be frozen now, except that the tasks are not pinned or calibrated."""
    plugins: dict[str, bytes]
    """The content of each plug-in file, by the path of its copy in the trial folder."""
    plugin_paths: dict[str, Path]
    """The absolute path of each policy and API that the trial file names as "file.py:Class", by that name."""
    sources: dict[Path, bytes]
    """The content of each plug-in's files when the trial was loaded, for `holding_sources`."""
    task_folders: list[Path]
    """The folders that hold the tasks' tests, solutions and histories, which no sandbox may show."""
    supplies: dict[str, Supplies]
    """The files that each arm lays into its checkouts, and the folders of its MCP servers."""

    def sandbox(self, out: Path) -> Sandbox:
        """Choose the trial's sandbox, with the folder `out` hidden from it."""
        return choose_sandbox(self.file.sandbox, list(self.tasks.values()), secrets=[out, *self.task_folders])

    def hiding(self, folders: list[Path]) -> "LoadedTrial":
        """Return the trial with further folders that no sandbox may show, such as those of earlier runs."""
        return replace(self, task_folders=[*self.task_folders, *filter(Path.is_dir, folders)])


def load_trial(path: Path, out: Path | None = None) -> LoadedTrial:
    """Load a trial file, or raise BadInput.

    If `out` holds the trial already, it keeps the defaults and the prices with which it was frozen.
    """
    frozen = read_ledger(out).protocol if out and holds_trial(out) else None
    return load_edited_trial(path, frozen, None)


def load_edited_trial(
    path: Path, frozen: FrozenTrial | None, edit: Callable[[dict[str, Any]], None] | None
) -> LoadedTrial:
    """Load a trial file with the defaults and prices of `frozen`, once `edit` has changed its tables."""
    sources: dict[Path, bytes] = {}
    with holding_sources(sources):
        file = read_trial_file(path, frozen.format if frozen else FORMAT_VERSION, edit)
        return _load(path, _with_prices(file, frozen), frozen, sources)


def _load(path: Path, file: TrialFile, frozen: FrozenTrial | None, sources: dict[Path, bytes]) -> LoadedTrial:
    if frozen:
        file = with_earlier_settings(file, frozen, path)
    arms = {name: load_arm(name, table, path) for name, table in file.arms.items()}
    _check_models(file, path)
    _check_faults(file, list(arms.values()), path)
    tasks = select_tasks(file.tasks, file.seed, path)
    judges = _freeze_judges(tasks)
    plugin_paths = _resolve_plugins(file, path.parent)
    files = _files_to_freeze(file, tasks, plugin_paths, path.parent)
    plugins = {plugin_copy(source): read_source(source) for source in files}
    secrets = task_folders(tasks)
    supplies = {}
    frozen_arms = {}
    for name, table in file.arms.items():
        equipment = validate(Equipment, _equipment_keys(table, type(arms[name])), path, ("arms", name))
        supplies[name] = read_supplies(equipment, path.parent, secrets, f"{path}: [arms.{name}]")
        bare = _freeze_arm(arms[name], table, file, plugin_paths)
        frozen_arms[name] = bare.model_copy(update=frozen_fields(equipment, supplies[name]))
    protocol = FrozenTrial(
        loop_version=LOOP_VERSION,
        name=file.name,
        seed=file.seed,
        repeats=file.repeats,
        sandbox=file.sandbox,
        claims=file.claim,
        race=file.race,
        pooling=file.pooling,
        faults=file.faults,
        simulation=file.simulation,
        run_ungradeable=file.tasks.run_ungradeable,
        arms=frozen_arms,
        plugins={name: sha256(content).hexdigest() for name, content in plugins.items()},
        api_code=_api_code(file, path),
        tasks=[_freeze_task(task, judges[task.id]) for task in tasks],
    )
    # The round trip through JSON makes the protocol compare equal to one that is read from protocol.json.
    protocol = FrozenTrial.model_validate_json(protocol.model_dump_json())
    by_id = {task.id: task for task in tasks}
    return LoadedTrial(path, file, by_id, arms, protocol, plugins, plugin_paths, sources, secrets, supplies)


def load_arm(name: str, table: ArmTable, path: Path) -> Arm:
    """Build the arm that a table of the trial file at `path` describes, or raise BadInput."""
    where = f"{path}: [arms.{name}]"
    policy = load_plugin(table.policy, "pairtrial.arms", Arm, path.parent, f"{where} policy")  # type: ignore[type-abstract]
    if reserved := policy.model_fields.keys() & ArmTable.model_fields.keys():
        raise BadInput(
            f'{where}: "{min(reserved)}" is a key of every arm, so {policy.__name__} must rename that setting.'
        )
    equipment = _equipment_keys(table, policy)
    settings = {key: value for key, value in (table.model_extra or {}).items() if key not in equipment}
    refuse_unknown_settings(settings, policy, ArmTable, where, "sweep", *Equipment.model_fields)
    if policy.role_names:
        for role in table.roles:
            if role not in policy.role_names:
                raise BadInput(f'{where} has no role "{role}". {suggest(role, policy.role_names)}')
    return validate(policy, settings, path, ("arms", name), folder=path.parent)


def _equipment_keys(table: ArmTable, policy: type[Arm]) -> dict[str, object]:
    """Return an arm's `files` and `mcp` keys, except one that its policy has as a setting of its own."""
    keys = Equipment.model_fields.keys() - policy.model_fields.keys()
    return {key: value for key, value in (table.model_extra or {}).items() if key in keys}


def source_digest(arm: type[Arm]) -> str:
    """Return the SHA-256 of an arm's source files."""
    return sha256(b"\0".join(map(read_source, source_files(arm)))).hexdigest()


def plugin_copy(source: Path) -> str:
    """Return the path of a plug-in's copy in the trial folder. A hash keeps files of the same name apart."""
    return f"{PLUGINS_FOLDER}/{sha256(read_source(source)).hexdigest()[:12]}/{source.name}"


def _portable_name(plugin: str) -> str:
    """Return a plug-in's name without its folder, which differs from machine to machine."""
    origin, colon, class_name = plugin.rpartition(":")
    return Path(origin).name + colon + class_name


def _freeze_arm(arm: Arm, table: ArmTable, file: TrialFile, plugin_paths: dict[str, Path]) -> FrozenArm:
    source = plugin_paths.get(table.policy)
    modules = code_of(type(arm), Arm)
    if source:  # The file and its prompts have fields of their own.
        modules = {name: digest for name, digest in modules.items() if not name.startswith(source.name)}
    origin, role_origins = _own_origins(table, file)
    return FrozenArm(
        policy=_portable_name(table.policy),
        source_digest=source_digest(type(arm)),
        source_file=plugin_copy(source) if source else None,
        source_modules=modules,
        base_url_origin=origin,
        role_base_url_origins=role_origins,
        settings=arm.model_dump(mode="json"),
        model=table.model,
        budget=table.budget,
        roles=table.roles,
        prompts=prompts_of(type(arm)),
    )


def _own_origins(table: ArmTable, file: TrialFile) -> tuple[str | None, dict[str, str]]:
    """Return the origin of an arm's endpoint unless it is [model]'s, and of each role's unless it is the arm's."""
    if file.simulation:
        return None, {}
    own = origin_of(table.model.base_url)
    roles = {}
    for name, role in table.roles.items():
        origin = origin_of(role.model.base_url) if role.model else None
        if origin and origin != own:
            roles[name] = origin
    return (None if own == origin_of(file.model.base_url) else own), roles


def _freeze_judges(tasks: list[Task]) -> dict[str, FrozenJudge]:
    """Return each task's judge, by the task's ID. Raise BadInput if one cannot be loaded."""
    code: dict[type, Code] = {}
    judges = {}
    for task in tasks:
        kind = type(judge_for(task))
        if kind not in code:
            code[kind] = code_of(kind, Judge)
        name = judge_name(task)
        source = plugin_file(name, task.folder or Path())
        judges[task.id] = FrozenJudge(
            name=_portable_name(name), code=code[kind], source_file=plugin_copy(source) if source else None
        )
    return judges


def _api_code(file: TrialFile, path: Path) -> dict[str, Code]:
    """Digest each API that is a plug-in. The built-in ones are part of Pairtrial."""
    code = {}
    for name in sorted({model.api for model in file.models if ":" in model.api}):
        kind = load_plugin(name, "", Api, path.parent, f"{path}: [model] api")  # type: ignore[type-abstract]
        code[name] = code_of(kind, Api)
    return code


def _freeze_task(task: Task, judge: FrozenJudge) -> FrozenTask:
    return FrozenTask(
        id=task.id, digest=task.digest(), prompt=task.prompt, visible_test=task.visible_test, judge=judge
    )


def _with_prices(file: TrialFile, frozen: FrozenTrial | None) -> TrialFile:
    """Fill in each model's price and window, from the frozen protocol if there is one, or else from the price list.

    A model takes the frozen price of its own arm and role only, as the same name may cost more at another URL.
    """
    if file.simulation:
        return file
    arms = {}
    for name, table in file.arms.items():
        arm = frozen.arms.get(name) if frozen else None
        earlier = models_by_role(arm.model, arm.roles) if arm else {}
        priced = {
            role: with_frozen_price(
                with_frozen_window(model, earlier.get(role)), [earlier[role]] if role in earlier else []
            )
            for role, model in models_by_role(table.model, table.roles).items()
        }
        roles = {key: role.model_copy(update={"model": priced.get(key)}) for key, role in table.roles.items()}
        arms[name] = table.model_copy(update={"model": priced[None], "roles": roles})
    return file.model_copy(update={"arms": arms})


def _check_faults(file: TrialFile, arms: list[Arm], path: Path) -> None:
    """Refuse faults for a role that no arm has. This can be checked only if every arm declares its roles."""
    roles: set[str] = set()
    for arm in arms:
        if not arm.role_names:
            return
        roles.update(arm.role_names)
    if unknown := file.faults.keys() - roles:
        role = min(unknown)
        raise BadInput(f"{path}: [faults.{role}] names a role that no arm has. {suggest(role, roles)}")


def _check_models(file: TrialFile, path: Path) -> None:
    """Refuse an API that cannot be loaded, and a cap in dollars on a model that has no price."""
    for name, arm in file.arms.items():
        for model in arm.models:
            api_for(model, path)
            if model.price is None and (arm.budget.cost_usd or file.limits.total_cost_usd):
                cap = f"the cost_usd of arm {name}" if arm.budget.cost_usd else "[limits] total_cost_usd"
                raise BadInput(
                    f'{path}: {cap} is a cap in dollars, but "{model.name}" has no price. '
                    "Add price = { input = …, output = … } to [model], in dollars per million tokens."
                )


def _resolve_plugins(file: TrialFile, folder: Path) -> dict[str, Path]:
    """Return the absolute path of each policy and API that is named as "file.py:Class"."""
    policies = [arm.policy for arm in file.arms.values()]
    apis = [model.api for model in file.models]
    paths = {}
    for name in policies + apis:
        if path := plugin_file(name, folder):
            paths[name] = path
    return paths


def _files_to_freeze(
    file: TrialFile, tasks: list[Task], plugin_paths: dict[str, Path], folder: Path
) -> list[Path]:
    """Return the files of all policies, APIs, task sources and judges, followed by their prompt files."""
    sources = set(plugin_paths.values())
    if task_source := plugin_file(file.tasks.source or "", folder):
        sources.add(task_source)
    for task in tasks:
        if judge := plugin_file(task.judge or "", task.folder or Path()):
            sources.add(judge)
    ordered = sorted(sources)
    prompts = [prompts_file(source) for source in ordered]
    return ordered + [path for path in prompts if path.exists()]
