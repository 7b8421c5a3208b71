"""The smallest call that a working endpoint must serve."""

from harness.endpoint.apis.base import Api, ToolSpec
from harness.endpoint.conversation import Conversation
from harness.endpoint.prompts import render_prompt


def probe(api: Api) -> Conversation:
    """Return a conversation that tests an endpoint with the frozen parameters, one tool and one sentence."""
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    tool = ToolSpec("ready", render_prompt("probe_tool"), schema)
    conversation = Conversation(api, render_prompt("probe_system"), [tool], cache_key="probe")
    conversation.add_user(render_prompt("probe"))
    return conversation
