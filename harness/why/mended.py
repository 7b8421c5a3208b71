"""Writes the trial file that tests a mended arm in full. Runs that were chosen for having lost cannot."""

import logging
import os
import shlex
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import tomli_w

from harness.analysis.experiments import MENDED_FILE, most_promising
from harness.analysis.report import Report
from harness.config.reader import read_toml
from harness.config.sweep import expand_sweeps
from harness.errors import BadInput
from harness.ledger.reader import Ledger
from harness.text import printable
from harness.trial.load import load_trial
from harness.why.changes import Change, Table, read_changes
from harness.why.losses import rivals_of

_HEADER = """\
# Tests {mended} in full: the arm {arm} with a change that `pairtrial why` tried on its losses.
# The tasks in seen_tasks chose that change, so the verdict comes from the others alone. Add new ones under [tasks].
# This file is no part of the ledger beside it. It holds your endpoint's URL and headers.

"""

_log = logging.getLogger("pairtrial")


def write_mended_trial(source: Ledger, trial_file: Path, report: Report, out: Path) -> None:
    """Write the trial of the most promising change into `out`, unless none is promising or the file is there."""
    best = most_promising(report.experiments)
    if best is None:
        return
    path = out / MENDED_FILE
    if not path.exists():
        [change] = read_changes([best.change], best.arm)
        table = _mended_table(source, trial_file, best.arm, change)
        _move_paths(table, trial_file.parent, out)
        header = _HEADER.format(arm=best.arm, mended=_mended_name(best.arm))
        path.write_text(header + tomli_w.dumps(table), encoding="utf-8")
        try:
            load_trial(path)
        except BadInput as error:
            _log.warning(printable(f"Mend this before you run it: {error}"))
    full = f"{source.folder}-mended"
    command = shlex.join(["pairtrial", "run", str(path), "--out", full, "--reuse", str(source.folder)])
    _log.info(printable(f"To test the mended arm in full, add new tasks to {path}, and then: {command}"))


def _mended_name(arm: str) -> str:
    return f"{arm:.57}-mended"


def _mended_table(source: Ledger, trial_file: Path, arm: str, change: Change) -> Table:
    table = read_toml(trial_file)
    arms = {
        name: made
        for swept in expand_sweeps(table["arms"], trial_file).values()
        for name, made in swept.items()
    }
    written = table.get("claim", [])
    claims = [
        claim for claim in (written if isinstance(written, list) else [written]) if claim["candidate"] == arm
    ]
    claim = claims[0] if claims else {"baseline": next(iter(rivals_of(source, arm)), arm)}
    mended = _mended_name(arm)
    seen = {key.task for key in source.attempts_by_run} | set(claim.get("seen_tasks", ()))
    table["claim"] = claim | {"candidate": mended, "seen_tasks": sorted(seen)}
    table["arms"] = {
        claim["baseline"]: deepcopy(arms[claim["baseline"]]),
        mended: change.applied_to(arms[arm]),
    }
    if len({model["name"] for model in _models(table) if "name" in model}) > 1:
        table["claim"]["cost"] = "cost_usd"
    table["name"] = f"{source.protocol.name}-mended"
    table.pop("race", None)
    if "faults" in table:
        policies = load_trial(trial_file, source.folder).arms
        roles = [policies[name].role_names or () for name in (claim["baseline"], arm)]
        if all(roles):  # A trial refuses faults for a role that only the arms which are left out have.
            table["faults"] = {
                role: faults
                for role, faults in table["faults"].items()
                if any(role in each for each in roles)
            }
    if "sample" in table["tasks"]:
        table["tasks"]["sample"] += len(seen)
    return table


def _models(table: Table) -> Iterator[Table]:
    arms = table["arms"].values()
    roles = [role for arm in arms for role in arm.get("roles", {}).values()]
    return (owner["model"] for owner in (table, *arms, *roles) if "model" in owner)


def _move_paths(table: Table, old_folder: Path, new_folder: Path) -> None:
    """Rewrite the paths that are relative to the trial file, so that they hold in another folder."""
    places = [(table["tasks"], key) for key in ("path", "source")]
    places += [(model, key) for model in _models(table) for key in ("api", "ca_file")]
    way_back = shlex.quote(os.path.relpath(old_folder.resolve(), new_folder.resolve()))
    for model in _models(table):
        if command := model.get("api_key_command"):
            model["api_key_command"] = f"cd {way_back} && {command}"
    for arm in table["arms"].values():
        places.append((arm, "policy"))
        servers = arm.get("mcp", {})
        owners = [arm, *(servers.values() if isinstance(servers, dict) else ())]
        for paths in (
            arm.get("files"),
            *(owner.get("folders") for owner in owners if isinstance(owner, dict)),
        ):
            places += [(paths, key) for key in paths] if isinstance(paths, dict) else []
    for owner, key in places:
        value = owner.get(key)
        is_plugin = key in ("source", "api", "policy")
        if not isinstance(value, str) or (is_plugin and ".py:" not in value):
            continue
        path, colon, name = value.rpartition(":") if is_plugin else (value, "", "")
        if not os.path.isabs(path) and (old_folder / path).exists():
            owner[key] = os.path.relpath((old_folder / path).resolve(), new_folder.resolve()) + colon + name
