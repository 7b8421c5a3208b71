"""Checks a tool's JSON Schema, and arguments against it. The library is slow to import, so that is put off."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

MAX_PROBLEMS = 5
MAX_PROBLEM_CHARACTERS = 300


def check_schema(tool: str, schema: Mapping[str, Any]) -> None:
    """Raise ValueError unless this is a valid JSON Schema of an object, whose references all lead to schemas."""
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    where = f'the arguments of the tool "{tool}"'
    try:
        validator_for(dict(schema)).check_schema(dict(schema))
    except SchemaError as error:
        raise ValueError(f"{where} are not a JSON Schema: mend {error.json_path}: {error.message}") from None
    if schema.get("type", "object") != "object":
        raise ValueError(f'{where} must have "type": "object". Put the value in its "properties"')
    for reference in _broken_references(dict(schema)):
        raise ValueError(
            f'{where} refer to "{reference}", which is no schema within them. Nothing is fetched, so put '
            'the schema in "$defs", and refer to it as "#/$defs/NAME"'
        )


def _broken_references(schema: dict[str, Any]) -> Iterator[object]:
    """Yield each reference that leads to no valid schema in this one or in the standard's own."""
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for
    from jsonschema_specifications import REGISTRY
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    validator = validator_for(schema)
    keywords = [keyword for keyword in ("$ref", "$dynamicRef") if keyword in validator.VALIDATORS]
    dialect = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    pending = [(schema, REGISTRY.resolver_with_root(dialect.create_resource(schema)))]
    followed = {id(schema)}
    while pending:
        part, resolver = pending.pop()
        for reference in (part[keyword] for keyword in keywords if keyword in part):
            try:
                target = resolver.lookup(reference)
                if id(target.contents) in followed:
                    continue
                validator_for(target.contents, validator).check_schema(target.contents)
            except (Unresolvable, SchemaError, ValueError, TypeError, AttributeError):
                # The library raises the last three for a pointer that leads into a list, a string or a number.
                yield reference
            else:
                followed.add(id(target.contents))
                # It may lie under a key that the standard does not know.
                if isinstance(target.contents, dict):
                    pending.append((target.contents, target.resolver))
        for inner in dialect.subresources_of(part):
            if isinstance(inner, dict):
                pending.append((inner, resolver.in_subresource(dialect.create_resource(inner))))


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
