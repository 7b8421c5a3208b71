"""Lets a trial that an earlier release froze go on, with its agents behaving as they did.

Pairtrial's own prompts are frozen with each arm, and each newer behaviour of a built-in arm is a setting that is
off when a protocol lacks it. So the changes that an upgrade makes are no changes to the trial.
This holds from one ledger format to the next, so a release that changes a built-in arm must raise the format.
"""

from pathlib import Path

from harness.agents.arm import Arm, settings_when_absent
from harness.config.protocol import FORMAT_VERSION, FrozenArm, FrozenTrial
from harness.config.trial_file import TrialFile
from harness.plugins import load_plugin


def with_earlier_settings(file: TrialFile, frozen: FrozenTrial, path: Path) -> TrialFile:
    """Switch off each of the arms' settings that is newer than the frozen trial, unless the file states it."""
    arms = dict(file.arms)
    for name in file.arms.keys() & frozen.arms.keys():
        table = file.arms[name]
        where = f"{path}: [arms.{name}] policy"
        policy = load_plugin(table.policy, "pairtrial.arms", Arm, path.parent, where)  # type: ignore[type-abstract]
        stated = {*frozen.arms[name].settings, *(table.model_extra or {})}
        earlier = {key: value for key, value in settings_when_absent(policy).items() if key not in stated}
        arms[name] = table.model_copy(update=earlier)
    return file.model_copy(update={"arms": arms})


def without_upgrade(today: FrozenTrial, arms: dict[str, Arm], frozen: FrozenTrial) -> FrozenTrial:
    """Return today's protocol as the release that froze the trial would have made it, for comparing the two."""
    comparable = dict(today.arms)
    for name in today.arms.keys() & frozen.arms.keys():
        arm = _with_frozen_loop_prompts(today.arms[name], frozen.arms[name])
        if frozen.format < FORMAT_VERSION:
            arm = _with_frozen_built_in_code(arm, type(arms[name]), frozen.arms[name])
        comparable[name] = arm
    loop_version = frozen.loop_version if frozen.format < FORMAT_VERSION else today.loop_version
    return today.model_copy(update={"arms": comparable, "loop_version": loop_version})


def _with_frozen_loop_prompts(arm: FrozenArm, frozen: FrozenArm) -> FrozenArm:
    own = {key: text for key, text in arm.prompts.items() if not key.startswith("agent.")}
    loop = {key: text for key, text in frozen.prompts.items() if key.startswith("agent.")}
    return arm.model_copy(update={"prompts": loop | own})


def _with_frozen_built_in_code(arm: FrozenArm, policy: type[Arm], frozen: FrozenArm) -> FrozenArm:
    """Ignore changes to the built-in arms' code. A user's file is still compared, by its digest as a plug-in."""
    is_built_in = policy.__module__.startswith("harness.arms.")
    if not (is_built_in or arm.source_file):
        return arm
    switched_off = settings_when_absent(policy).items()
    settings = {
        key: value
        for key, value in arm.settings.items()
        if key in frozen.settings or (key, value) not in switched_off
    }
    return arm.model_copy(
        update={"source_digest": frozen.source_digest, "prompts": frozen.prompts, "settings": settings}
    )
