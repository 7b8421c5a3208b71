"""Tools that an arm gives its agents, and the reading of a tool call's arguments."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from harness.endpoint.apis.base import Json, ToolSpec
from harness.ledger.run_events import ToolCall

Arguments = TypeVar("Arguments", bound=BaseModel)


@dataclass(frozen=True)
class Tool(Generic[Arguments]):
    """A tool that the arm's own code carries out. Give it to an agent in `extra_tools`.

    Attributes:
        name: The name by which the model calls it.
        description: What the model is told about it.
        arguments: A pydantic model of its arguments. A call that does not fit gets an error message.
        use: An async function that takes the arguments of all this tool's valid calls in one reply, and
            returns a list with one output for each. Otherwise `Agent.ask` raises TypeError.
    """

    name: str
    description: str
    arguments: type[Arguments]
    use: Callable[[list[Arguments]], Awaitable[Sequence[str]]]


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


def _field_name(location: tuple[int | str, ...]) -> str:
    return ".".join(map(str, location)) or "arguments"


def tool_spec(name: str, description: str, arguments: type[BaseModel]) -> ToolSpec:
    return ToolSpec(name, description, _schema_of(arguments))


@functools.lru_cache(maxsize=256)
def _schema_of(arguments: type[BaseModel]) -> Json:
    schema = arguments.model_json_schema()
    for titled in (schema, *schema["properties"].values()):
        titled.pop("title", None)  # titles cost tokens and tell the model nothing
    return schema
