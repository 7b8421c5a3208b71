"""JSON Schemas of Pairtrial's files, generated from the types that read them."""

import ast
import inspect
from collections.abc import Callable
from importlib.metadata import distribution
from itertools import pairwise
from typing import Any, cast

import msgspec
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from harness.config.defaults import newer_defaults
from harness.config.equipment import Equipment
from harness.config.protocol import FORMAT_VERSION, FrozenTrial
from harness.config.task import TaskFile
from harness.config.trial_file import TrialFile
from harness.errors import BadInput
from harness.ledger.run_events import RunEvent
from harness.ledger.trial_events import TrialEvent
from harness.text import suggest

Schema = dict[str, Any]

_KINDS_OF_TABLE = (("Model", "model"), ("Budget", "budget"), ("Claim", "claim"), ("Claim", "early claim"))
"""The tables for which a new trial has other defaults than their classes do, with their names in `defaults.py`."""
_SWEEP = {
    "description": "A list of values for any of the arm's settings. Each value or combination makes an arm.",
    "type": "object",
    "additionalProperties": {"type": ["array", "object"]},
}


def json_schema(kind: str) -> Schema:
    """Return the JSON Schema of one of Pairtrial's file formats.

    Args:
        kind: "trial" for a trial file, "task" for a task.toml, "ledger" for one line of a ledger, or "protocol"
            for protocol.json.

    Returns:
        The schema, as JSON values.

    Raises:
        BadInput: `kind` is none of these.
    """
    if kind not in _KINDS:
        raise BadInput(f'There is no schema "{kind}". {suggest(kind, _KINDS)}')
    return {"$schema": GenerateJsonSchema.schema_dialect, **_KINDS[kind](), "title": f"Pairtrial {kind}"}


class _Untitled(GenerateJsonSchema):
    """Generates schemas in which a field has its docstring, and no title, which would only repeat its name."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found = super().model_schema(schema)
        docstrings = _field_docstrings(schema["cls"])
        for name, field in schema["cls"].model_fields.items():
            if name in docstrings and (key := field.alias or name) in found["properties"]:
                found["properties"][key]["description"] = docstrings[name]
        return found

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class _ForToml(_Untitled):
    """Generates schemas without null, which TOML lacks: a setting is either given or left out."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        found = super().default_schema(schema)
        return {key: value for key, value in found.items() if key != "default" or _is_plain(value)}


def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring under each field. Pydantic can read them too, but then does so at every start."""
    docstrings = {}
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        [definition] = ast.parse(inspect.getsource(base)).body
        for statement, following in pairwise([*cast(ast.ClassDef, definition).body, None]):
            match statement, following:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = inspect.cleandoc(text)
                case ast.AnnAssign(target=ast.Name(name)), _:
                    docstrings.pop(name, None)
    return docstrings


def _is_plain(default: object) -> bool:
    """Return whether a default is worth showing. A table's is not, because each of its keys shows its own."""
    return default is not None and not isinstance(default, dict)


def _trial() -> Schema:
    """Return the schema of a trial file as it is written, before each arm inherits the shared tables."""
    policies = _built_in("pairtrial.arms")
    sources = _built_in("pairtrial.tasks")
    models: list[type[BaseModel]] = [TrialFile, Equipment, *policies.values(), *sources.values()]
    _, whole = models_json_schema([(model, "validation") for model in models], schema_generator=_ForToml)
    tables = whole["$defs"]
    trial = tables.pop("TrialFile")

    # Under an arm or a role, `model` and `budget` hold only what differs. A simulation needs no model.
    needed = tables["Model"].pop("required")
    del tables["ArmTable"]["required"]
    tables["ArmTable"]["anyOf"] = [{"required": ["policy"]}, {"required": ["sweep"]}]
    trial["required"].remove("model")
    trial["if"] = {"not": {"required": ["simulation"]}}
    trial["then"] = {"required": ["model"], "properties": {"model": {"required": needed}}}

    claims = trial["properties"]["claim"]
    trial["properties"]["claim"] = {"anyOf": [claims["items"], claims]}
    tables["Claim"]["properties"]["scope"]["enum"] += ["across", "within"]
    for name, kind in _KINDS_OF_TABLE:
        for key, default in newer_defaults(kind, FORMAT_VERSION).items():
            tables[name]["properties"][key]["default"] = default
    trial["properties"]["arms"] |= {"minProperties": 1, "additionalProperties": False}

    # Another policy may have a setting of its own named `files`, `mcp` or `sweep`, so only built-in ones get these.
    equipment = tables.pop("Equipment")["properties"] | {"sweep": _SWEEP}
    for policy in policies.values():
        tables[policy.__name__]["properties"] |= equipment
    _add_plugin_settings(tables, "ArmTable", "policy", policies)
    _add_plugin_settings(tables, "TaskSelection", "source", sources)
    # With no source named, the tasks are folders, which have no settings of their own.
    selection = tables["TaskSelection"]
    selection["if"] = {"required": ["source"]}
    selection["else"] = {"propertyNames": {"enum": list(selection["properties"])}}
    return {**trial, "$defs": tables}


def _built_in(group: str) -> dict[str, type[BaseModel]]:
    """Return Pairtrial's own plug-ins in an entry point group, by name."""
    points = distribution("pairtrial").entry_points.select(group=group)
    return {point.name: point.load() for point in sorted(points, key=lambda point: point.name)}


def _add_plugin_settings(tables: Schema, name: str, key: str, plugins: dict[str, type[BaseModel]]) -> None:
    """Make a table accept exactly a built-in plug-in's settings when `key` names it. Others stay open."""
    table = tables[name]
    table["properties"][key]["examples"] = list(plugins)
    table["allOf"] = []
    for plugin, model in plugins.items():
        settings = tables.pop(model.__name__)
        settings["properties"] |= {shared: {} for shared in table["properties"]}
        chosen = {"properties": {key: {"const": plugin}}, "required": [key]}
        table["allOf"].append({"if": chosen, "then": settings})


def _ledger() -> Schema:
    """Return the schema of a ledger line, which is an event with the chain's hash added."""
    schema = msgspec.json.schema(RunEvent | TrialEvent)
    for record in schema["$defs"].values():
        if "event" in record["properties"]:
            record["properties"] = {"hash": {"$ref": "#/$defs/Hash"}, **record["properties"]}
            record["required"] = ["hash", *record["required"]]
    schema["$defs"]["Hash"] = {
        "description": 'SHA-256 of the hash of the line before, followed by this line after `{"hash":"…",`.',
        "type": "string",
        "pattern": "^[0-9a-f]{64}$",
    }
    return {"description": "One line of trial.jsonl, or of a file under runs/.", **schema}


_KINDS: dict[str, Callable[[], Schema]] = {
    "trial": _trial,
    "task": lambda: TaskFile.model_json_schema(schema_generator=_ForToml),
    "ledger": _ledger,
    "protocol": lambda: FrozenTrial.model_json_schema(mode="serialization", schema_generator=_Untitled),
}
