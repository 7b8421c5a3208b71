"""Real replies, damaged at random: each must end as a turn or a failure that the ledger can hold."""

import json
import random
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.config.model import Model
from harness.endpoint.apis.registry import APIS
from harness.endpoint.apis.text_tools import TextTools
from harness.endpoint.sse import EventReader
from harness.ledger.run_events import CallEnded
from support.canned import converse, streamed, whole

CAPTURED = Path(__file__).with_name("llama_cpp")
DIALECTS = [("chat", "openai-chat"), ("responses", "openai-responses"), ("messages", "anthropic")]
ODD = [None, True, -1, 0, 10**30, 1.5, "", "x", "\ud800", [], [None], [{}], {}, {"type": "error"}]
ROUNDS = 100


def with_one_odd_value(value, chance):
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = with_one_odd_value(value[key], chance)
        return value
    return chance.choice(ODD)


def damaged(content, chance):
    lines = content.split(b"\n")
    at = chance.choice([index for index, line in enumerate(lines) if b"{" in line])
    head, _, rest = lines[at].partition(b"{")
    cut = chance.randrange(len(rest))
    odd = head + json.dumps(with_one_odd_value(json.loads(b"{" + rest), chance)).encode()
    deep = head + b"{" + rest.replace(b"{", b'{"a":' + b"[" * cut * 3 + b"]" * cut * 3 + b",")
    noisy = head + b"{" + rest[:cut] + chance.randbytes(3) + rest[cut:]
    lines[at] = chance.choice([odd, odd, odd, odd, deep, noisy, b"", lines[at] + b"\n" + lines[at]])
    return b"\n".join(lines)


@pytest.mark.parametrize("ending", [".200.json", "_stream.200.sse"])
@pytest.mark.parametrize(("name", "api"), DIALECTS)
async def test_a_damaged_reply_is_a_turn_or_a_failure(name, api, ending):
    content, chance = (CAPTURED / f"{name}_tool_call{ending}").read_bytes(), random.Random(name + ending)
    form = streamed if ending.endswith("sse") else whole
    exchanges = []
    for _ in range(ROUNDS // 10):
        exchanges += (await converse(*(form(damaged(content, chance)) for _ in range(10)), api=api))[0]
    for exchange in exchanges:
        assert (exchange.turn is None) != (exchange.failure is None)
        error = exchange.failure and exchange.failure.message
        line = CallEnded(
            call=1,
            seconds=1.0,
            usage=exchange.usage,
            raw_usage=exchange.raw_usage,
            reply=exchange.turn,
            error=error,
        )
        assert msgspec.json.decode(msgspec.json.encode(line), type=CallEnded) == line
    assert 0 < sum(exchange.turn is None for exchange in exchanges) < ROUNDS


def gathered(api, chunks):
    reader = EventReader(stream := APIS[api](Model(name="m")).stream())
    for chunk in [*chunks, b""]:
        reader.read(reader.whole_lines(chunk))
    return stream.ended, stream.body()


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.sampled_from(DIALECTS), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 300))
def test_a_stream_reads_the_same_however_it_is_cut_up(dialect, line_end, size):
    name, api = dialect
    content = (CAPTURED / f"{name}_tool_call_stream.200.sse").read_bytes().replace(b"bash", "båsh".encode())
    other = content.replace(b',"', b',\ndata: "', 1).replace(b"\n", line_end)
    assert gathered(api, [other[at : at + size] for at in range(0, len(other), size)]) == gathered(
        api, [content]
    )


PIECES = [
    "<tool_call>",
    "</tool_call>",
    "<think>",
    "</think>",
    '"',
    "\\",
    "{",
    "}",
    '"name":',
    '"arguments":',
    "1",
]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_text_mode_finds_no_more_calls_than_there_are_tags(text):
    turn = TextTools(APIS["openai-chat"](Model(name="m"))).turn({"choices": [{"message": {"content": text}}]})
    assert turn.text == text and len(turn.tool_calls) <= text.count("<tool_call>")
