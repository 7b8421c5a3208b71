"""A run's fingerprint: all that could change its result.

It has a part for the arm and a part for the task. Two runs with equal parts and the same task ID and repeat are
draws of the same thing. Whatever a protocol freezes for an arm or a task counts unless it is left out here, so a
new setting is covered without a change to this file.
"""

import json
from hashlib import sha256
from typing import Any

from harness.config.protocol import Calibration, FrozenTask, FrozenTrial, differences
from harness.config.tables import Faults
from harness.text import some

Fingerprint = dict[str, Any]

_PRICE_SOURCE = {"price": {"source"}}
# The path of a plug-in's copy follows from its digest, and the text of AGENTS.md from that of the file.
_NOT_OF_AN_ARM: dict[str, Any] = {
    "source_file": True,
    "agents_md": True,
    "model": _PRICE_SOURCE,
    "roles": {"__all__": {"model": _PRICE_SOURCE}},
}


def arm_fingerprint(protocol: FrozenTrial, name: str) -> Fingerprint:
    """Return an arm's own settings, and those of its trial that reach its runs."""
    arm = protocol.arms[name]
    apis = {model.api for model in arm.models}
    return {
        "policy": arm.policy,
        "seed": protocol.seed,
        "loop_version": protocol.loop_version,
        "simulation": protocol.simulation.model_dump() if protocol.simulation else None,
        "faults": {role: each.model_dump() for role, each in protocol.faults.items() if each != Faults()},
        **arm.model_dump(mode="json", exclude=_NOT_OF_AN_ARM),
        "api_code": {api: code for api, code in protocol.api_code.items() if api in apis},
    }


def digest_of(fingerprint: Fingerprint) -> str:
    return sha256(json.dumps(fingerprint, sort_keys=True).encode()).hexdigest()[:32]


def arm_differences(before: Fingerprint, after: Fingerprint) -> list[str]:
    """Name each setting in which two arms differ."""
    lines = []
    for line in differences(before, after):
        setting = line.partition(": ")[0]
        if setting.startswith(("source_", "api_code")):
            lines.append("its code was changed")
        elif setting.startswith(("prompts.", "files.", "mcp_tools.")):
            lines.append(f"{setting} was changed")
        else:
            lines.append(line.removeprefix("settings."))
    return list(dict.fromkeys(lines))


def task_differences(
    earlier: FrozenTrial, before: FrozenTask, protocol: FrozenTrial, after: FrozenTask
) -> list[str]:
    """Name each way in which a task, its environment or its judge differs from that of an earlier trial."""
    if before.digest != after.digest:
        parts = [
            part for part in before.parts | after.parts if before.parts.get(part) != after.parts.get(part)
        ]
        where = f", in its {' and '.join(parts)}" if parts and after.parts else ""
        return [f"the task was changed{where}"]
    lines = list(differences(_environment(earlier, before), _environment(protocol, after)))
    if before.judge and after.judge and before.judge.code != after.judge.code:
        lines.append("the judge's code was changed")
    return lines or _calibration_differences(before.calibration, after.calibration)


def _environment(protocol: FrozenTrial, task: FrozenTask) -> Fingerprint:
    """Return the kind of sandbox, and the pins. Podman and Docker are alike, since the image is pinned."""
    kind = protocol.sandbox
    if kind == "auto":
        kind = "podman" if task.pins and task.pins.image else "bubblewrap"
    return {
        "sandbox": "a container" if kind in ("podman", "docker") else kind,
        "pins": task.pins.model_dump() if task.pins else None,
    }


def _calibration_differences(before: Calibration, after: Calibration) -> list[str]:
    """A steady test that now behaves otherwise shows a change in the machine, which no pin covers."""
    if before.status != after.status:
        return [f"the task was {before.status}, and is now {after.status}"]
    changed = (set(before.targets) ^ set(after.targets)) | (set(before.kept) ^ set(after.kept))
    changed -= {*before.flaky, *after.flaky}
    if not changed:
        return []
    return [f"calibration finds other results for {some(len(changed), 'test')}, such as {min(changed)}"]
