"""Reading hand-written files, with errors that say where the mistake is and how to fix it."""

import codecs
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.errors import BadInput
from harness.text import suggest

_MAY_BE_SECRET = {"api_key_env", "base_url", "proxy", "headers"}
_NOT_A_TABLE = {"model_type", "dict_type"}


Model = TypeVar("Model", bound=BaseModel)


def read_text(path: Path) -> str:
    """Read a UTF-8 or UTF-16 file, dropping any byte order mark and normalising line endings."""
    try:
        raw = path.read_bytes()
        utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return raw.decode("utf-16" if utf16 else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, or raise BadInput."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = "Text takes straight quotes and doubled backslashes, and a number takes no commas."
        raise BadInput(f"{path}: not valid TOML: {error}. {hint}") from None


def validate(
    model: type[Model], table: Mapping[str, Any], file: object, at: tuple[str, ...] = (), **context: object
) -> Model:
    """Build `model` from `table`, or raise BadInput with one line for each problem.

    `file` and `at`, the keys that lead to the table, only serve to locate a problem in the message. `context` is
    passed to the model's validators.
    """
    try:
        return model.model_validate(table, context=context)
    except ValidationError as error:
        # A misspelt key is also reported as a missing one. The misspelling is the cause, so it comes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise BadInput("\n".join(f"{file}: {_explain(model, p, at)}" for p in problems)) from None


def refuse_unknown_settings(
    settings: Mapping[str, Any], plugin: type[BaseModel], table: type[BaseModel], where: str
) -> None:
    """Raise BadInput for a key that the plug-in lacks, suggesting a key of the plug-in or of its table."""
    if unknown := settings.keys() - plugin.model_fields.keys():
        key = min(unknown)
        known = [*plugin.model_fields, *table.model_fields]
        raise BadInput(f'{where} has no setting "{key}". {suggest(key, known)}')


def _explain(model: type[BaseModel], problem: ErrorDetails, at: tuple[str, ...]) -> str:
    """Restate one of pydantic's errors in terms of TOML's tables and keys."""
    names = [part for part in (*at, *problem["loc"]) if isinstance(part, str)]
    tables = names[:-1]
    key = names[-1] if names else ""
    dotted_key = ".".join(names)
    table = f"[{'.'.join(tables)}]" if tables else "the file"

    if problem["type"] == "extra_forbidden":
        if tables and not at and _is_top_level_setting(model, key):
            advice = "Move it to the top of the file, above every table."
        else:
            advice = suggest(key, _keys_at(model, problem["loc"][:-1]))
        return f'{table} has no setting "{key}". {advice}'
    if problem["type"] == "missing":
        return f'{table} needs "{key}". Add it.'
    if problem["type"] in _NOT_A_TABLE:
        return f"{dotted_key} should be a table: write [{dotted_key}], with its settings on the lines below."

    reason = _reason(problem)
    if isinstance(problem["input"], dict):
        return f"[{dotted_key}]: {reason}" if key else reason
    setting = f"{table} {key}" if tables else key
    if _MAY_BE_SECRET.intersection(names):
        return f"{setting}: {reason}"
    return f"{setting} = {problem['input']!r:.80}: {reason}"


def _reason(problem: ErrorDetails) -> str:
    """Return pydantic's message as a clause that can follow a setting's name."""
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    if problem["type"] in ("int_type", "float_type"):
        reason += ", written in digits and without quotes"
    return reason if reason.endswith("?") else f"{reason}."


def _is_top_level_setting(model: type[BaseModel], key: str) -> bool:
    """Return whether `key` is a field of `model` that holds a value, not a table."""
    return key in model.model_fields and _model_in(model.model_fields[key].annotation) is None


def _keys_at(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    """Return the keys that the table at `location` accepts."""
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: object) -> type[BaseModel] | None:
    """Return the first pydantic model in a type annotation, such as `Role` in `dict[str, Role]`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    for argument in get_args(annotation):
        if model := _model_in(argument):
            return model
    return None
