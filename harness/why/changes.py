"""Reads each `--try KEY=VALUE`, and loads the trial file with a changed arm and a control for each."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.config.protocol import FrozenArm, FrozenTrial
from harness.config.trial_file import read_trial_file
from harness.errors import BadInput
from harness.text import clipped
from harness.trial.load import LoadedTrial, load_arm, load_edited_trial

Table = dict[str, Any]

MAX_CHANGES = 8
"""All the branches of a lost run start together, each in a sandbox."""

_EXAMPLE = 'as in --try share_task=true, or --try roles.reviewer.instructions="Run the tests."'
_NOT_TRIED = {
    "policy": "that makes another arm",
    "sweep": "give each value a --try of its own",
    "mcp": "a server's tools are frozen with a trial",
}
_SECRET_KEYS = ("headers", "proxy", "api_key_command")
_CHANGEABLE = ("settings", "model", "budget", "roles", "files", "agents_md")
_ORIGINS = ("base_url_origin", "role_base_url_origins")


@dataclass(frozen=True)
class Change:
    """A change to an arm's table, and the names of the two arms that test it."""

    text: str
    table: Table
    changed_arm: str
    control_arm: str

    def applied_to(self, arm: Table) -> Table:
        return _merged(deepcopy(arm), self.table)


def read_changes(texts: Sequence[str], arm: str) -> list[Change]:
    """Parse the changes to an arm, or raise BadInput."""
    if len(texts) > MAX_CHANGES:
        raise BadInput(f"--try: {len(texts)} changes are too many. Try at most {MAX_CHANGES} at once.")
    changes: list[Change] = []
    for number, text in enumerate(texts, 1):
        table = _table_of(text)
        if any(change.table == table for change in changes):
            raise BadInput(f"--try {clipped(text)}: is given twice. Remove one.")
        changes.append(Change(text, table, f"{arm:.50}-try{number}", f"{arm:.50}-control{number}"))
    return changes


def _table_of(text: str) -> Table:
    """Return a change as nested tables. A value that is not TOML is text, as a shell leaves it without quotes."""
    key, equals, typed = text.partition("=")
    try:
        table = tomllib.loads(f"{key} = 0") if equals and "\n" not in key else {}
    except tomllib.TOMLDecodeError:
        table = {}
    if not table:
        raise BadInput(f"--try {clipped(text)}: write KEY=VALUE, {_EXAMPLE}")
    value: object = typed.strip()
    with suppress(ValueError, RecursionError):
        [value] = tomllib.loads(f"value = {typed}").values()
    path = []
    inner = table
    while isinstance(part := inner[name := next(iter(inner))], dict):
        path.append(name)
        inner = part
    is_model = name == "model" and (not path or (path[0] == "roles" and len(path) == 2))
    inner[name] = {"name": value} if is_model and isinstance(value, str) else value
    _refuse_untriable(table)
    return table


def _refuse_untriable(table: Table) -> None:
    roles = table.get("roles")
    owners = [table, *(roles.values() if isinstance(roles, dict) else ())]
    models = [owner.get("model") for owner in owners if isinstance(owner, dict)]
    for key, reason in _NOT_TRIED.items():
        if key in table:
            raise BadInput(f"--try cannot change {key}: {reason}.")
    for model in models:
        if isinstance(model, dict) and (secret := _secret_in(model)):
            raise BadInput(
                f"--try cannot change {secret}: it may be secret, and each change is written to the ledger."
            )


def _secret_in(model: Table) -> str | None:
    if set(str(model.get("base_url"))) & {"@", "?"}:
        return "base_url to one with a password or a query"
    return next((key for key in _SECRET_KEYS if key in model), None)


def _merged(base: Table, change: Table) -> Table:
    for key, value in change.items():
        earlier = base.get(key)
        if not (isinstance(earlier, dict) and isinstance(value, dict)):
            base[key] = deepcopy(value)
            continue
        if key == "model" and value.get("name", earlier.get("name")) != earlier.get("name"):
            earlier.pop("price", None)  # It was the other model's.
        _merged(earlier, value)
    return base


def load_branches(path: Path, source: FrozenTrial, arm: str, changes: Sequence[Change]) -> LoadedTrial:
    """Load a trial file with only the arms that test these changes. Each is as `source` froze it, but for that."""
    for change in changes:  # Each is first loaded alone, so that an error can name it.
        try:
            file = read_trial_file(path, source.format, partial(_add_arms, arm=arm, changes=[change]))
            load_arm(change.changed_arm, file.arms[change.changed_arm], path)
        except BadInput as error:
            cause = str(error).replace(change.changed_arm, arm).replace(f"{path}: ", "")
            raise BadInput(f"--try {clipped(change.text)}: {cause}") from None
    recorded = source.arms[arm]
    names = [name for change in changes for name in (change.changed_arm, change.control_arm)]
    frozen = source.model_copy(update={"arms": source.arms | dict.fromkeys(names, recorded)})
    loaded = load_edited_trial(path, frozen, partial(_add_arms, arm=arm, changes=changes))
    arms = {name: _as_recorded(loaded.protocol.arms[name], recorded) for name in names}
    return replace(
        loaded,
        file=loaded.file.model_copy(update={"arms": {name: loaded.file.arms[name] for name in names}}),
        protocol=loaded.protocol.model_copy(update={"arms": arms}),
    )


def _add_arms(table: Table, arm: str, changes: Sequence[Change]) -> None:
    """Add the arms. The others stay for now, since the server that gets [model]'s key depends on them all."""
    arms = table["arms"]
    for change in changes:
        arms[change.changed_arm] = change.applied_to(arms[arm])
        arms[change.control_arm] = deepcopy(arms[arm])


def _as_recorded(today: FrozenArm, recorded: FrozenArm) -> FrozenArm:
    """Return the recorded arm with today's settings, so that its prompts and MCP tools are the recorded ones.

    A change may switch on what the recorded release lacked, and that needs its prompts.
    """
    changeable = {name: getattr(today, name) for name in (*_CHANGEABLE, *_ORIGINS)}
    return recorded.model_copy(update=changeable | {"prompts": today.prompts | recorded.prompts})
