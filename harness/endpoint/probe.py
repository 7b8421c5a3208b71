"""The smallest call that a working endpoint must serve."""

from harness.endpoint.apis.base import Api, ToolSpec
from harness.endpoint.conversation import Conversation
from harness.endpoint.prompts import wording


def probe(api: Api) -> Conversation:
    """The least that a working endpoint must take: the frozen parameters, one tool and one sentence."""
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    tool = ToolSpec("ready", wording("probe_tool"), schema)
    conversation = Conversation(api, wording("probe_system"), [tool], cache_key="probe")
    conversation.add_user(wording("probe"))
    return conversation
