import json

import pytest

from harness.config.model import Model
from harness.endpoint.apis.openai_chat import OpenAIChat
from harness.endpoint.apis.text_tools import TextTools

CALL = '{"name": "bash", "arguments": {"command": "ls"}}'


def calls_in(text):
    turn = TextTools(OpenAIChat(Model(name="m"))).turn({"choices": [{"message": {"content": text}}]})
    return [(call.name, json.loads(call.arguments)) for call in turn.tool_calls]


@pytest.mark.parametrize("form", ["{}", "\n{}\n", "```json\n{}\n```", "{}\n</tool_call>"])
def test_a_reply_that_is_only_a_call_needs_no_tags(form):
    assert calls_in(form.format(CALL)) == [("bash", {"command": "ls"})]


@pytest.mark.parametrize("answer", [f"I ran {CALL} and it worked.", '{"name": "plan", "steps": []}'])
def test_an_answer_that_quotes_a_call_or_is_other_json_stays_an_answer(answer):
    assert calls_in(answer) == []
