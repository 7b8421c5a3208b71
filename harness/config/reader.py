"""Reading the files that people type, with errors that name the place and the cure."""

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
    """A text file as an editor saved it: UTF-8 or UTF-16, any byte order mark, any line ends."""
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
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = "Text takes straight quotes and doubled backslashes, and a number takes no commas."
        raise BadInput(f"{path}: not valid TOML: {error}. {hint}") from None


def validate(
    model: type[Model], table: Mapping[str, Any], file: object, at: tuple[str, ...] = (), **context: object
) -> Model:
    """Build `model` from the table that stands at `at` in `file`, or say all that is wrong with it."""
    try:
        return model.model_validate(table, context=context)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the cause, so it leads.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise BadInput("\n".join(f"{file}: {_explain(model, p, at)}" for p in problems)) from None


def _explain(model: type[BaseModel], problem: ErrorDetails, at: tuple[str, ...]) -> str:
    *tables, key = [part for part in (*at, *problem["loc"]) if isinstance(part, str)] or [""]
    table = f"[{'.'.join(tables)}]" if tables else "the file"
    if problem["type"] == "extra_forbidden":
        advice = suggest(key, _keys_at(model, problem["loc"][:-1]))
        if (
            tables
            and not at
            and key in model.model_fields
            and not _model_in(model.model_fields[key].annotation)
        ):
            advice = "Move it to the top of the file, above every table."
        return f'{table} has no setting "{key}". {advice}'
    if problem["type"] == "missing":
        return f'{table} needs "{key}". Add it.'
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    whole = ".".join([*tables, key])
    if problem["type"] in _NOT_A_TABLE:
        return f"{whole} should be a table: write [{whole}], with its settings on the lines below."
    if problem["type"] in ("int_type", "float_type"):
        reason += ", written in digits and without quotes"
    reason += "" if reason.endswith("?") else "."
    if isinstance(problem["input"], dict):
        return f"[{whole}]: {reason}" if key else reason
    shown = "" if _MAY_BE_SECRET & {key, *tables} else f" = {problem['input']!r:.80}"
    return f"{table + ' ' if tables else ''}{key}{shown}: {reason}"


def _keys_at(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
