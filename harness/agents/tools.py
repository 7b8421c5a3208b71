"""Tools that an arm gives its agents, and the reading of a tool call's arguments."""

import functools
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from pydantic import BaseModel, ValidationError

from harness.agents.json_schema import check_schema, problems_in
from harness.endpoint.apis.base import Json, ToolSpec
from harness.ledger.run_events import ToolCall

Arguments = TypeVar("Arguments", bound=BaseModel)
Parsed = TypeVar("Parsed")


class ToolError(Exception):
    """A tool could not do what it was asked. The model is given the message, and goes on.

    If a tool's `use` raises it, that answers all the calls that it was given. To fail only one of them, put it
    in the returned list in place of that call's output.
    """


@dataclass(frozen=True)
class Tool(Generic[Parsed]):
    """A tool that the arm's own code carries out. Give it to an agent in `extra_tools`.

    Attributes:
        name: The name by which the model calls it.
        description: What the model is told about it.
        arguments: A pydantic model of its arguments, or their JSON Schema, in which case `use` gets dicts.
            A call that does not fit gets an error message.
        use: An async function that takes the arguments of all this tool's valid calls in one reply, and
            returns a list with one output for each. Otherwise `Agent.ask` raises TypeError.
        recorded: If true, a replay takes the outputs from the ledger and does not call `use`, which must
            therefore leave the arm's state, its agents and its workspaces alone.

    Raises:
        ValueError: `arguments` is not a valid JSON Schema of an object.
    """

    name: str
    description: str
    arguments: type[Parsed] | Mapping[str, Any]
    use: Callable[[list[Parsed]], Awaitable[Sequence[str | ToolError]]]
    recorded: bool = False

    if TYPE_CHECKING:  # These tie the type that `use` takes to the kind of `arguments`.

        @overload
        def __init__(
            self: "Tool[Arguments]",
            name: str,
            description: str,
            arguments: type[Arguments],
            use: Callable[[list[Arguments]], Awaitable[Sequence[str | ToolError]]],
            recorded: bool = False,
        ) -> None: ...

        @overload
        def __init__(
            self: "Tool[dict[str, Any]]",
            name: str,
            description: str,
            arguments: Mapping[str, Any],
            use: Callable[[list[dict[str, Any]]], Awaitable[Sequence[str | ToolError]]],
            recorded: bool = False,
        ) -> None: ...

        def __init__(self, *values: Any, **named: Any) -> None: ...

    def __post_init__(self) -> None:
        if isinstance(self.arguments, Mapping):
            check_schema(self.name, self.arguments)


class BadArguments(Exception):
    """The model called a tool wrongly. The message is for the model."""


def parse_arguments(kind: type[Arguments], call: ToolCall) -> Arguments:
    """Return a call's validated arguments, or raise BadArguments."""
    try:
        return kind.model_validate_json(call.arguments or "{}")
    except ValidationError as error:
        problems = "; ".join(f"{_field_name(problem['loc'])}: {problem['msg']}" for problem in error.errors())
        raise BadArguments(
            f"{call.name} was not run: {problems}. Call it again with a JSON object."
        ) from None


def parse_json_arguments(schema: Mapping[str, Any], call: ToolCall) -> Json:
    """Return a call's arguments if they are a JSON object that fits the schema, or raise BadArguments."""
    try:
        arguments = json.loads(call.arguments or "{}", parse_constant=_refuse_constant)
        problems = problems_in(arguments, schema)
    except (ValueError, RecursionError) as error:
        problems = [f"arguments: Invalid JSON: {error}"]
    if problems:
        raise BadArguments(
            f"{call.name} was not run: {'; '.join(problems)}. Call it again with a JSON object."
        )
    return dict(arguments)


def _refuse_constant(word: str) -> None:
    raise ValueError(f"{word} is not a number")


def _field_name(location: tuple[int | str, ...]) -> str:
    return ".".join(map(str, location)) or "arguments"


def tool_spec(name: str, description: str, arguments: type[BaseModel] | Mapping[str, Any]) -> ToolSpec:
    if isinstance(arguments, Mapping):  # Some providers refuse a schema without these two keys.
        return ToolSpec(name, description, {"type": "object", "properties": {}, **arguments})
    return ToolSpec(name, description, _schema_of(arguments))


@functools.lru_cache(maxsize=256)
def _schema_of(arguments: type[BaseModel]) -> Json:
    schema = arguments.model_json_schema()
    for titled in (schema, *schema["properties"].values()):
        titled.pop("title", None)  # titles cost tokens and tell the model nothing
    return schema
