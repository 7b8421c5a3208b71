"""A reply's history items are kept exactly, and none of its long texts twice."""

import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.ledger.reply_items import in_parts, joined
from harness.ledger.run_events import ToolCall, Turn

TEXTS = st.text(st.sampled_from('a"\\\n{}é😀'), max_size=40)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(text=TEXTS, reasoning=TEXTS, command=TEXTS, signature=TEXTS)
def test_items_come_back_byte_for_byte(text, reasoning, command, signature):
    arguments = msgspec.json.encode({"command": command}).decode()
    reply = Turn(
        text=text, reasoning=reasoning, tool_calls=[ToolCall(id="1", name="bash", arguments=arguments)]
    )
    items = msgspec.json.encode([text, reasoning + text, signature, arguments, {"command": command}])
    assert joined(json.loads(json.dumps(in_parts(items, reply))), reply) == items


def test_a_long_text_is_not_kept_twice():
    arguments = '{"content":"%s"}' % ("y" * 5000)
    reply = Turn(text="x" * 5000, tool_calls=[ToolCall(id="1", name="write_file", arguments=arguments)])
    items = msgspec.json.encode([reply.text, "signature", arguments, json.loads(arguments)])
    assert len(json.dumps(in_parts(items, reply))) < 100
