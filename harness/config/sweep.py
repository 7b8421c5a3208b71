"""An arm's `sweep` key, which makes one arm for each value of a setting, or for each combination of values.

An arm's name depends on its own values alone, so it stays the same when values are added or put in another order.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from harness.config.model import Model
from harness.errors import BadInput
from harness.plugins import load_plugin

MAX_SWEPT_ARMS = 64
"""The most arms that a trial's sweeps may make. The runs of a task all start together, each in a sandbox."""

Table = dict[str, Any]
Key = tuple[str, ...]

_LONGEST_NAME = 64
_LONGEST_LABEL = 40
_EXAMPLE = "as in sweep.max_workers = [1, 2, 4]"
# What a protocol does not freeze may be secret, so it must not reach the ledger by way of an arm's name.
_NOT_FROZEN = {name for name, field in Model.model_fields.items() if field.exclude}


def expand_sweeps(arms: Table, path: Path) -> dict[str, Table]:
    """Return the tables that each arm of the trial file at `path` stands for, by their names.

    An arm that has no sweep stands for itself.
    """
    sweeps = {
        name: _swept_values(arm["sweep"], _where(path, name))
        for name, arm in arms.items()
        if _has_sweep(arm, path, name)
    }
    count = sum(math.prod(map(len, sweep.values())) for sweep in sweeps.values())
    if count > MAX_SWEPT_ARMS:
        raise BadInput(
            f"{path}: the sweeps make {count:,} arms, and the limit is {MAX_SWEPT_ARMS}. "
            "Take out some values, or sweep one setting at a time."
        )
    expanded = {}
    taken = arms.keys() - sweeps.keys()
    for name, arm in arms.items():
        if name not in sweeps:
            expanded[name] = {name: arm}
            continue
        expanded[name] = {}
        for made, table in _combinations(name, arm, sweeps[name], _where(path, name)):
            if made in taken:
                raise BadInput(
                    f'{_where(path, name)} sweep makes an arm "{made}", and another arm has that name. '
                    "Rename one of the tables, or sweep one setting at a time."
                )
            taken.add(made)
            expanded[name][made] = table
    return expanded


def _where(path: Path, name: str) -> str:
    return f"{path}: [arms.{name}]"


def _has_sweep(arm: object, path: Path, name: str) -> bool:
    """Say whether an arm has a `sweep` key that is not a setting of its policy."""
    if not (isinstance(arm, dict) and "sweep" in arm):
        return False
    if not isinstance(arm.get("policy"), str):
        return True
    where = f"{_where(path, name)} policy"
    policy = load_plugin(arm["policy"], "pairtrial.arms", BaseModel, path.parent, where)
    return "sweep" not in policy.model_fields


def _swept_values(sweep: object, where: str) -> dict[Key, list[Any]]:
    """Return the values of each swept setting, sorted by the setting's key."""
    if not (isinstance(sweep, dict) and sweep):
        raise BadInput(f"{where} sweep should name a setting and list its values, {_EXAMPLE}.")
    found = dict(_leaves(sweep))
    for key, values in found.items():
        setting = f"{where} sweep.{'.'.join(key)}"
        if "." in key[0]:
            raise BadInput(f'{where} sweep."{key[0]}" names no setting. Write it without the quotes.')
        if key[0] == "sweep":
            raise BadInput(f"{setting}: a sweep cannot be swept. List each setting under the one sweep.")
        if not (isinstance(values, list) and values):
            raise BadInput(f"{setting} should be a list of one value or more, {_EXAMPLE}.")
        if len(set(map(_digest, values))) < len(values):
            raise BadInput(f"{setting} lists a value twice. To run an arm more often, set repeats.")
    return dict(sorted(found.items()))


def _leaves(value: object, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield each value within nested tables, with the keys that lead to it."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _leaves(item, (*key, name))
    else:
        yield key, value


def _combinations(
    name: str, arm: Table, sweep: dict[Key, list[Any]], where: str
) -> Iterator[tuple[str, Table]]:
    """Yield the name and the table of each arm that a sweep makes."""
    choices = []
    for key, values in sweep.items():
        labels = _labels(key, values, _short_key(key, list(sweep)))
        choices.append(list(zip(labels, values, strict=True)))
    for combination in product(*choices):
        table = deepcopy({key: value for key, value in arm.items() if key != "sweep"})
        for key, (_, value) in zip(sweep, combination, strict=True):
            for leaf, item in _leaves(deepcopy(value), key):
                _set(table, leaf, item, where)
        whole_name = "-".join([name, *(label for label, _ in combination)])
        yield _shortened(whole_name, _LONGEST_NAME), table


def _set(table: Table, key: Key, value: object, where: str) -> None:
    """Put a value into nested tables, unless the arm has one there already."""
    for depth, part in enumerate(key, 1):
        wanted = value if depth == len(key) else {}
        if part in table and not (isinstance(table[part], dict) and wanted == {}):
            raise BadInput(f"{where} both sets {'.'.join(key[:depth])} and sweeps it. Remove one of the two.")
        table = table.setdefault(part, wanted)


def _short_key(key: Key, keys: list[Key]) -> str:
    """Return as much of a key's end as tells it from the other keys."""
    length = 1
    while sum(other[-length:] == key[-length:] for other in keys) > 1:
        length += 1
    return _plain(".".join(key[-length:]))


def _labels(key: Key, values: list[Any], short_key: str) -> list[str]:
    """Return each value's part of an arm's name. Text speaks for itself, but a number needs its key."""
    labels = []
    for position, value in enumerate(values, 1):
        words = _plain(_words(value))
        if _NOT_FROZEN.intersection(key) or (isinstance(value, dict) and not words and value):
            label = f"{short_key}-{position}"
        elif isinstance(value, str | list | dict) and words:
            label = words
        else:
            label = f"{short_key}-{words or 'none'}"
        labels.append(_shortened(label, _LONGEST_LABEL))
    # Values that would have the same label are numbered, as only their order can tell them apart safely.
    uses = Counter(labels)
    return [label if uses[label] == 1 else f"{label}-{number}" for number, label in enumerate(labels, 1)]


def _words(value: object) -> str:
    """Write a value for a name. A table that has a `name`, as a model's has, goes by that."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return "+".join(map(_words, value))
    if not isinstance(value, dict):
        return str(value)
    if "name" in value:
        return _words(value["name"])
    return "-".join(f"{key}-{_words(value[key])}" for key in sorted(value.keys() - _NOT_FROZEN))


def _plain(text: str) -> str:
    """Keep only the characters that an arm's name may have, which also need no quotes in a shell."""
    return re.sub(r"[^\w.+-]+", "-", text).rstrip("-.")


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 7].rstrip('-')}-{_digest(text)[:6]}"


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
