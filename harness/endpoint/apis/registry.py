"""Finding the API that a [model] table names."""

from pathlib import Path

from harness.config.model import Model
from harness.endpoint.apis.anthropic import Anthropic
from harness.endpoint.apis.base import Api
from harness.endpoint.apis.openai_chat import OpenAIChat
from harness.endpoint.apis.openai_responses import OpenAIResponses
from harness.endpoint.apis.text_tools import TextTools
from harness.errors import BadInput
from harness.plugins import load_plugin
from harness.text import suggest

APIS: dict[str, type[Api]] = {
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic": Anthropic,
}


def api_for(model: Model, trial_file: Path) -> Api:
    """Return the built-in API or the user's class that the model names, or raise BadInput."""
    where = f"{trial_file}: [model] api"
    if ":" in model.api:
        kind = load_plugin(model.api, "", Api, trial_file.parent, where)  # type: ignore[type-abstract]
    elif model.api in APIS:
        kind = APIS[model.api]
    else:
        raise BadInput(f'{where} = "{model.api}" is not known. {suggest(model.api, APIS)}')
    api = kind(model)
    if not isinstance(getattr(api, "path", None), str):
        raise BadInput(f'{where} = "{model.api}": the class must set `path`, as in path = "/chat".')
    return TextTools(api) if model.tool_calling == "text" else api
