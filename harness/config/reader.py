"""Reading hand-written files, with errors that say where the mistake is and how to fix it."""

import codecs
import re
import stat
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.errors import BadInput
from harness.text import suggest

MAX_TOML_BYTES = 4 * 2**20
MAX_PROMPT_BYTES = 8 * 2**20
MAX_GOLD_PATCH_BYTES = 64 * 2**20
MAX_FILE_BYTES = 2**30
"""The limit for a file of any other kind, such as a task source's rows."""
MAX_NESTING = 100

_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_DOTTED_KEY = re.compile(
    rf"(?:^[ \t\[]*+|[{{,][ \t]*+)(?:{_KEY_PART}[ \t]*\.[ \t]*){{{MAX_NESTING}}}", re.M
)
_MAY_BE_SECRET = {"api_key_env", "api_key_command", "base_url", "proxy", "headers"}
_NOT_A_TABLE = {"model_type", "dict_type"}


Model = TypeVar("Model", bound=BaseModel)


class WrongEncoding(BadInput):
    """A file's bytes are not text in the encoding that was expected."""


def check_file(path: Path, max_bytes: int) -> None:
    """Raise BadInput unless `path` is a regular file of at most `max_bytes`. The file is not opened."""
    try:
        status = path.stat()
    except OSError as error:
        raise _unreadable(path, error) from None
    if stat.S_ISDIR(status.st_mode):
        raise BadInput(f"{path}: is a folder. Name a file.")
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{path}: is a pipe or a device. Save its content in a file, and name that.")
    if status.st_size > max_bytes:
        raise BadInput(
            f"{path}: holds {status.st_size:,} bytes, and the limit for such a file is {max_bytes // 2**20:,} MiB. "
            "Check that it is the right file, or make it smaller."
        )


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Read a regular file of at most `max_bytes`, or raise BadInput."""
    check_file(path, max_bytes)
    try:
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> BadInput:
    return BadInput(f"{path}: cannot be read: {error.strerror}. Check the path.")


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES, encoding: str = "UTF-8") -> str:
    """Read a text file and normalise its line endings. A byte order mark overrides `encoding`, and is dropped."""
    raw = read_bytes(path, max_bytes)
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "UTF-16"
    elif raw.startswith(codecs.BOM_UTF8):
        encoding = "UTF-8"
    try:
        return raw.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise WrongEncoding(f"{path}: line {line} is not {encoding}. Save the file as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, or raise BadInput."""
    text = read_text(path, MAX_TOML_BYTES)
    # The parser's memory grows with the square of a dotted key's length, so such a key must not reach it.
    if _LONG_DOTTED_KEY.search(text):
        raise nested_too_deeply(path)
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise nested_too_deeply(path) from None
    except ValueError as error:
        raise BadInput(f"{path}: not valid TOML: {error}. {_syntax_hint(text, str(error))}") from None
    check_nesting(table, path)
    return table


def _syntax_hint(text: str, error: str) -> str:
    """Return the likely cure for a syntax error. Text pasted from a page or a chat has causes of its own."""
    place = re.search(r"at line (\d+), column (\d+)", error)
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :] if place else ""
    if rest.startswith("```"):
        return "Remove the lines of Markdown that start with ```."
    if rest and unicodedata.category(rest[0]) in ("Zs", "Cf") and rest[0] != " ":
        return f"It has an invisible {unicodedata.name(rest[0]).lower()} there. Type that part again."
    return "Text takes straight quotes and doubled backslashes, and a number takes no commas."


def check_nesting(value: object, place: object) -> None:
    """Raise BadInput if parsed TOML or JSON is nested more deeply than the code that uses it can follow."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [part for item in containers for part in (item.values() if isinstance(item, dict) else item)]
    raise nested_too_deeply(place)


def nested_too_deeply(place: object) -> BadInput:
    return BadInput(
        f"{place}: is nested more than {MAX_NESTING} levels deep. Check that it is the right file, or flatten it."
    )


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
    settings: Mapping[str, Any], plugin: type[BaseModel], table: type[BaseModel], where: str, *further: str
) -> None:
    """Raise BadInput for a key that the plug-in lacks, suggesting one of its own, its table's or `further`."""
    if unknown := settings.keys() - plugin.model_fields.keys():
        key = min(unknown)
        known = [*plugin.model_fields, *table.model_fields, *further]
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
