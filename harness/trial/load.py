"""A trial file with all that it names loaded and checked, before anything is spent."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from harness.agents.arm import Arm, prompts_file, prompts_of, source_files
from harness.config.protocol import FrozenArm, FrozenTask, FrozenTrial
from harness.config.reader import validate
from harness.config.tables import Role
from harness.config.task import Task
from harness.config.task_source import select_tasks
from harness.config.trial_file import ArmTable, TrialFile, models_of, read_trial_file
from harness.endpoint.apis.registry import api_for
from harness.endpoint.prices import with_frozen_price
from harness.errors import BadInput
from harness.grading.judge import judge_for
from harness.ledger.reader import read_ledger
from harness.ledger.writer import holds_trial
from harness.plugins import load_plugin, plugin_file
from harness.sandbox.base import Sandbox
from harness.sandbox.select import choose_sandbox
from harness.text import suggest

PLUGINS_FOLDER = "plugins"

Table = TypeVar("Table", ArmTable, Role)


@dataclass(frozen=True)
class LoadedTrial:
    path: Path
    file: TrialFile
    tasks: dict[str, Task]
    arms: dict[str, Arm]
    protocol: FrozenTrial
    """As it would be frozen now, but for calibration."""
    plugins: dict[str, bytes]
    """Each plug-in file, by the path of its copy in the trial folder."""

    def sandbox(self, out: Path) -> Sandbox:
        return choose_sandbox(self.file.sandbox, list(self.tasks.values()), secrets=[out])


def load_trial(path: Path, out: Path | None = None) -> LoadedTrial:
    """If `out` holds the trial already, the prices that were looked up when it was frozen still stand."""
    file = _priced(read_trial_file(path), out)
    arms = {name: load_arm(name, table, path) for name, table in file.arms.items()}
    _check_models(file, path)
    _check_faults(file, list(arms.values()), path)
    tasks = select_tasks(file.tasks, file.seed, path)
    for task in tasks:
        judge_for(task)
    plugins = {plugin_copy(source): source.read_bytes() for source in _plugin_files(file, tasks, path.parent)}
    protocol = FrozenTrial(
        name=file.name,
        seed=file.seed,
        repeats=file.repeats,
        sandbox=file.sandbox,
        claims=file.claim,
        pooling=file.pooling,
        faults=file.faults,
        simulation=file.simulation,
        run_ungradeable=file.tasks.run_ungradeable,
        arms={name: _freeze_arm(arms[name], table, path.parent) for name, table in file.arms.items()},
        plugins={name: sha256(content).hexdigest() for name, content in plugins.items()},
        tasks=[
            FrozenTask(id=t.id, digest=t.digest(), prompt=t.prompt, visible_test=t.visible_test)
            for t in tasks
        ],
    )
    # Through JSON and back, so that it compares equal to the protocol.json that it becomes.
    protocol = FrozenTrial.model_validate_json(protocol.model_dump_json())
    return LoadedTrial(path, file, {task.id: task for task in tasks}, arms, protocol, plugins)


def load_arm(name: str, table: ArmTable, path: Path) -> Arm:
    where = f"{path}: [arms.{name}]"
    kind = load_plugin(table.policy, "pairtrial.arms", Arm, path.parent, f"{where} policy")  # type: ignore[type-abstract]
    for key in kind.model_fields.keys() & ArmTable.model_fields.keys():
        raise BadInput(
            f'{where}: "{key}" is a key of every arm, so {kind.__name__} must rename that setting.'
        )
    for key in (settings := table.model_extra or {}).keys() - kind.model_fields.keys():
        known = [*kind.model_fields, *ArmTable.model_fields]
        raise BadInput(f'{where} has no setting "{key}". {suggest(key, known)}')
    for role in table.roles if kind.role_names else ():
        if kind.role_names and role not in kind.role_names:
            raise BadInput(f'{where} has no role "{role}". {suggest(role, kind.role_names)}')
    return validate(kind, settings, path, ("arms", name), folder=path.parent)


def source_digest(arm: type[Arm]) -> str:
    return sha256(b"\0".join(file.read_bytes() for file in source_files(arm))).hexdigest()


def plugin_copy(source: Path) -> str:
    """Where a plug-in file is kept in the trial folder. Two files of one name do not collide."""
    return f"{PLUGINS_FOLDER}/{sha256(source.read_bytes()).hexdigest()[:12]}/{source.name}"


def _freeze_arm(arm: Arm, table: ArmTable, folder: Path) -> FrozenArm:
    origin, colon, class_name = table.policy.rpartition(":")
    return FrozenArm(
        policy=Path(origin).name + colon + class_name,  # a file's folder is this machine's business
        source_digest=source_digest(type(arm)),
        source_file=plugin_copy(source) if (source := plugin_file(table.policy, folder)) else None,
        settings=arm.model_dump(mode="json"),
        model=table.model,
        budget=table.budget,
        roles=table.roles,
        prompts=prompts_of(type(arm)),
    )


def _priced(file: TrialFile, out: Path | None) -> TrialFile:
    if file.simulation:
        return file
    earlier = read_ledger(out).protocol.arms.values() if out and holds_trial(out) else ()
    frozen = [model for arm in earlier for model in arm.models]

    def priced(table: Table) -> Table:
        return table.model_copy(update={"model": table.model and with_frozen_price(table.model, frozen)})

    arms = {
        name: priced(arm).model_copy(update={"roles": {role: priced(own) for role, own in arm.roles.items()}})
        for name, arm in file.arms.items()
    }
    return file.model_copy(update={"arms": arms})


def _check_faults(file: TrialFile, arms: list[Arm], path: Path) -> None:
    if all(arm.role_names for arm in arms):
        roles = {role for arm in arms for role in arm.role_names or ()}
        for role in file.faults.keys() - roles:
            raise BadInput(f"{path}: [faults.{role}] names a role that no arm has. {suggest(role, roles)}")


def _check_models(file: TrialFile, path: Path) -> None:
    for name, arm in file.arms.items():
        for model in models_of(arm):
            api_for(model, path)
            if model.price is None and (arm.budget.cost_usd or file.limits.total_cost_usd):
                raise BadInput(
                    f'{path}: [arms.{name}] is capped in dollars, but "{model.name}" has no price. '
                    "Add price = { input = …, output = … } to [model], in dollars per million tokens."
                )


def _plugin_files(file: TrialFile, tasks: list[Task], folder: Path) -> list[Path]:
    names = [arm.policy for arm in file.arms.values()] + [file.tasks.source or ""]
    names += [model.api for arm in file.arms.values() for model in models_of(arm)]
    files = {plugin_file(name, folder) for name in names}
    files |= {plugin_file(task.judge, task.folder or Path()) for task in tasks if task.judge}
    sources = sorted(filter(None, files))
    return sources + list(filter(Path.exists, map(prompts_file, sources)))
