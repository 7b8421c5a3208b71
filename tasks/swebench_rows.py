"""Reading SWE-bench rows from a file or from the hub."""

import importlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from harness import BadInput, TaskSource

MAX_ROWS_BYTES = 2**30

_NOT_SPACE = re.compile(r"\S")


def _decode_json_string(value: object) -> object:
    """Decode a string as JSON, since the hub's data sets store lists and tables that way."""
    try:
        return json.loads(value or "null") if isinstance(value, str) else value
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


TestIds = Annotated[list[str], BeforeValidator(_decode_json_string)]


class InstallConfig(BaseModel):
    """What a SWE-rebench row says about running its tests."""

    test_cmd: str | list[str] | None = None
    log_parser: str | None = None
    eval_commands: list[str] | None = None


class Row(BaseModel):
    """The columns of a SWE-bench row that are used. Those from `image` on were added in swebench 5."""

    instance_id: str = Field(min_length=1)
    repo: str
    base_commit: str = Field(min_length=1)
    problem_statement: str = Field(min_length=1)
    test_patch: str
    patch: str | None = None
    FAIL_TO_PASS: TestIds
    PASS_TO_PASS: TestIds
    image: str | None = None
    eval_script: str | None = None
    log_parser: str | None = None
    eval_type: Literal["pass_and_fail", "fail_only"] | None = None
    image_assets: Annotated[dict[str, Any] | None, BeforeValidator(_decode_json_string)] = None
    # These are SWE-rebench's. They stay out of a task's details, and so out of the digests of released trials.
    docker_image: str | None = Field(default=None, exclude=True)
    image_name: str | None = Field(default=None, exclude=True)
    language: str | None = Field(default=None, exclude=True)
    install_config: Annotated[InstallConfig | None, BeforeValidator(_decode_json_string)] = Field(
        default=None, exclude=True
    )

    @property
    def tests_need_assets(self) -> bool:
        return bool(self.image_assets and self.image_assets.get("test_patch"))


def read_rows(path: Path) -> list[Row]:
    """Read a file of rows. A folder whose name ends in .parquet is read as one table."""
    if os.path.isfile(path) and path.stat().st_size > MAX_ROWS_BYTES:
        raise BadInput(
            f"{path}: holds {path.stat().st_size:,} bytes, and the limit for a file of rows is "
            f"{MAX_ROWS_BYTES // 2**20:,} MiB. Save only the rows that the trial needs."
        )
    is_stream = os.path.exists(path) and not (path.is_file() or path.is_dir())
    if path.suffix.lower() == ".parquet" and not is_stream:  # read_text refuses a pipe or a device by name.
        parquet = _import("pyarrow.parquet")
        try:
            return _validate_rows(parquet.read_table(path).to_pylist(), path)
        except (OSError, ValueError) as error:
            raise BadInput(f"{path}: cannot be read as Parquet: {error}. Check the path.") from None
    return _validate_rows(_parse(TaskSource.read_text(path), path), path)


def download_rows(dataset: str, split: str) -> list[Row]:
    loader = _import("swebench.harness.utils")
    try:
        rows = loader.load_swebench_dataset(dataset, split)
    except Exception as error:  # the hub's client raises many kinds, of several libraries
        raise BadInput(
            f'[tasks] dataset = "{dataset}" cannot be loaded: {error}\n'
            'Check the name, the split and the network, or download its rows and set "path".'
        ) from None
    return _validate_rows(rows, dataset)


def _parse(text: str, path: Path) -> list[Any]:
    """Parse JSON Lines, a JSON list of rows or a JSON object of rows by ID, whatever the file is named."""
    decoder = json.JSONDecoder()
    values = []
    at = 0
    while start := _NOT_SPACE.search(text, at):
        try:
            value, at = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise BadInput(
                f"{path}: line {error.lineno} is not JSON: {error.msg}. "
                "SWE-bench rows come as JSON, JSON Lines or a .parquet file."
            ) from None
        except (RecursionError, ValueError) as error:
            line = text.count("\n", 0, start.start()) + 1
            cause = "is nested too deeply" if isinstance(error, RecursionError) else "has too long a number"
            raise BadInput(
                f"{path}: the JSON from line {line} {cause}. Is it a file of SWE-bench rows?"
            ) from None
        if isinstance(value, dict) and value and all(isinstance(row, dict) for row in value.values()):
            value = list(value.values())
        values += value if isinstance(value, list) else [value]
    return values


def _validate_rows(values: Iterable[Any], origin: object) -> list[Row]:
    required = [name for name, field in Row.model_fields.items() if field.is_required()]
    rows = []
    for number, value in enumerate(values, 1):
        if not isinstance(value, dict):
            raise BadInput(f"{origin}: row {number} should be an object with instance_id, repo and so on.")
        missing = [name for name in required if name not in value]
        if missing:
            raise BadInput(f"{origin}: row {number} has no {', '.join(missing)}. Is it a SWE-bench row?")
        rows.append(TaskSource.read_table(Row, value, f"{origin}: row {number}"))
    if not rows:
        raise BadInput(f"{origin}: holds no rows. Name a file of SWE-bench rows.")
    return rows


def _import(module: str) -> Any:
    """Import a module of the optional swebench extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BadInput(
            f"These rows need the swebench extra ({error}): pip install '.[swebench]' in Pairtrial's clone"
        ) from None
