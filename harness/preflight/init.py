"""Writing a first trial file."""

import json
import os
from pathlib import Path

from harness.config.model import Model
from harness.config.providers import usual_api
from harness.config.reader import validate
from harness.endpoint.apis.registry import api_for
from harness.errors import BadInput
from harness.preflight.schemas import json_schema
from harness.templates import render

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

    Args:
        file: The trial file to create.
        base_url: The model's endpoint. By default it is llama.cpp's usual address on this machine.
        model: The model's name at the endpoint. By default a placeholder is written.
        api: The API that the endpoint speaks. By default the URL decides: "openai-responses" at OpenAI
            and Azure, "anthropic" at Anthropic, and else "openai-chat".
        api_key_env: The name of the environment variable that holds the key, if one is needed.
        tasks: A folder of task folders. By default the trial uses the starter suite.

    Returns:
        The path of the trial file.

    Raises:
        BadInput: An argument is invalid, or the file exists already or cannot be written.
    """
    path = Path(file)
    table = {"base_url": base_url or LOCAL_URL, "name": model or "my-model", "api_key_env": api_key_env}
    validate(Model, table, path, ("model",))
    table["api"] = api or usual_api(base_url or LOCAL_URL)
    api_for(Model.model_validate(table), path)  # This raises if the API is unknown.
    if tasks is not None and not Path(tasks).is_dir():
        raise BadInput(f"{tasks}: there is no such folder of tasks. Check the path.")
    tasks_path = None if tasks is None else os.path.relpath(Path(tasks).resolve(), path.parent.resolve())

    values = {key: _toml_string(value) for key, value in table.items()}
    template = (Path(__file__).parent / "templates/trial.toml.jinja").read_text(encoding="utf-8")
    text = render(template, **values, tasks=_toml_string(tasks_path), schema_file=SCHEMA_FILE)
    if not _create(path, text):
        raise BadInput(f"{path}: exists already, and was left as it is. Name another file.")
    _create(path.with_name(SCHEMA_FILE), json.dumps(json_schema("trial"), indent=1))
    return path


def _toml_string(text: str | None) -> str | None:
    """Quote text for TOML, whose strings are like JSON's except that DEL must be escaped."""
    if text is None:
        return None
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _create(path: Path, text: str) -> bool:
    """Write a new file, and return True. If the path exists, leave it alone and return False."""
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
