"""Checks a tool's JSON Schema, and arguments against it. The library is slow to import, so that is put off."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

MAX_PROBLEMS = 5
MAX_PROBLEM_CHARACTERS = 300


def check_schema(tool: str, schema: Mapping[str, Any]) -> None:
    """Raise ValueError unless this is a valid JSON Schema of an object."""
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    where = f'the arguments of the tool "{tool}"'
    try:
        validator_for(dict(schema)).check_schema(dict(schema))
    except SchemaError as error:
        raise ValueError(f"{where} are not a JSON Schema: mend {error.json_path}: {error.message}") from None
    if schema.get("type", "object") != "object":
        raise ValueError(f'{where} must have "type": "object". Put the value in its "properties"')


def problems_in(arguments: object, schema: Mapping[str, Any]) -> list[str]:
    """Return the first few ways in which the arguments do not fit the schema."""
    if not isinstance(arguments, dict):
        return ["arguments: Input should be an object"]
    if not schema:
        return []
    from jsonschema.validators import validator_for
    from referencing import Registry

    # With an empty registry, a "$ref" to a URL is never fetched.
    validator = validator_for(dict(schema))(dict(schema), registry=Registry())
    return [
        f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {error.message[-MAX_PROBLEM_CHARACTERS:]}"
        for error in islice(validator.iter_errors(arguments), MAX_PROBLEMS)
    ]
