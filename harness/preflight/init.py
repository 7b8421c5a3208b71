"""Writing a first trial file."""

import json
import os
from pathlib import Path

import jinja2

from harness.config.model import Model
from harness.config.reader import validate
from harness.endpoint.apis.registry import api_for
from harness.errors import BadInput
from harness.preflight.schemas import json_schema

SCHEMA_FILE = "trial.schema.json"


LOCAL_URL = "http://127.0.0.1:8080/v1"


def init_trial(
    file: str | Path = "trial.toml",
    *,
    base_url: str | None = None,
    model: str | None = None,
    api: str | None = None,
    api_key_env: str | None = None,
    tasks: str | Path | None = None,
) -> Path:
    """Write a commented trial file, and beside it a schema for editors. Nothing is ever overwritten.

    By default it runs the starter suite against a model server at llama.cpp's usual address.
    """
    path = Path(file)
    table = {"base_url": base_url or LOCAL_URL, "name": model or "my-model", "api_key_env": api_key_env}
    hosted_by = validate(Model, table, path, ("model",)).provider
    table["api"] = api or ("anthropic" if hosted_by == "anthropic" else "openai-chat")
    api_for(Model.model_validate(table), path)
    if tasks is not None and not Path(tasks).is_dir():
        raise BadInput(f"{tasks}: there is no such folder of tasks. Check the path.")
    tasks_path = None if tasks is None else os.path.relpath(Path(tasks).resolve(), path.parent.resolve())

    templates = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.filters["toml"] = lambda text: json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
    template = (Path(__file__).parent / "templates/trial.toml.jinja").read_text(encoding="utf-8")
    text = templates.from_string(template).render(table, tasks=tasks_path, schema_file=SCHEMA_FILE)
    if not _create(path, text):
        raise BadInput(f"{path}: exists already, and was left as it is. Name another file.")
    _create(path.with_name(SCHEMA_FILE), json.dumps(json_schema("trial"), indent=1))
    return path


def _create(path: Path, text: str) -> bool:
    """Whether the file was written. One that is there stays as it is."""
    if os.path.lexists(path):
        return False
    try:
        content = f"{text}\n".encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except (OSError, UnicodeEncodeError) as error:
        raise BadInput(f"{path}: cannot be written: {error}. Check the path and the options.") from None
    return True
