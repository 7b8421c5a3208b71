"""Each provider's usage and stream shapes. Those in llama_cpp/ were captured from that server; the rest are
written after the providers' SDKs and documents."""

import asyncio
import json
from pathlib import Path

import pytest

from harness import Usage
from support.canned import chat, converse, delta, exchange_with, streamed, whole

CAPTURED = Path(__file__).with_name("llama_cpp")
TOTALS = {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130}
DONE = "[DONE]"


def captured(name):
    content = (CAPTURED / name).read_bytes()
    return streamed(content) if name.endswith(".sse") else whole(content, int(name.split(".")[1]))


CHAT_USAGE = {
    "openai": (
        TOTALS
        | {"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 20}}
        | {"completion_tokens_details": {"reasoning_tokens": 12}},
        Usage(input=100, output=30, cache_read=60, cache_write=20, reasoning=12),
    ),
    "azure": (TOTALS | {"prompt_tokens_details": None}, Usage(input=100, output=30)),
    "gemini": (TOTALS | {"total_tokens": 530}, Usage(input=100, output=430, reasoning=400)),
    "openrouter": (
        TOTALS | {"cost": 0.01, "is_byok": False, "prompt_tokens_details": {"cached_tokens": 0}},
        Usage(input=100, output=30, cache_read=0),
    ),
    "deepseek": (
        TOTALS | {"prompt_cache_hit_tokens": 64, "prompt_cache_miss_tokens": 36},
        Usage(input=100, output=30, cache_read=64),
    ),
    "vllm": (
        TOTALS | {"prompt_tokens_details": {"cached_tokens": 16, "created_cache_tokens": 80}},
        Usage(input=100, output=30, cache_read=16, cache_write=80),
    ),
    "ollama": (TOTALS, Usage(input=100, output=30)),
    "generic": (  # A proxy that leaves the cache out of the prompt tokens, as Anthropic does.
        TOTALS | {"total_tokens": 1030, "prompt_tokens_details": {"cached_tokens": 900}},
        Usage(input=1000, output=30, cache_read=900),
    ),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("provider", CHAT_USAGE)
async def test_chat_counts_cached_and_reasoning_tokens_once_and_keeps_the_raw_usage(provider, stream):
    raw, expected = CHAT_USAGE[provider]
    events = [delta(content="Hi.") | {"usage": None}, delta("stop"), {"choices": [], "usage": raw}, DONE]
    exchange = await exchange_with(streamed(*events) if stream else whole(chat(usage=raw)), provider=provider)
    assert (exchange.usage, exchange.body["usage"], exchange.turn.text) == (expected, raw, "Hi.")


def running(output):
    return {"usage": {"prompt_tokens": 100, "completion_tokens": output, "total_tokens": 100 + output}}


LAST = {"choices": []} | running(30)
CHAT_STREAMS = {
    "azure opens with an empty chunk": [
        {"id": "", "model": "", "choices": [], "prompt_filter_results": [{}]},
        delta("stop", content="Hi."),
        LAST,
    ],
    "gemini and vllm repeat running totals": [
        delta(content="H") | running(10),
        delta(content="i.") | running(20),
        delta("stop") | running(30),
    ],
    "openrouter sends comments": [b": OPENROUTER PROCESSING\n\n", delta("stop", content="Hi."), LAST],
    "deepseek keeps alive, and counts beside the last choice": [
        b"\n: keep-alive\n\n",
        delta("stop", content="Hi.") | running(30),
    ],
    "kimi counts inside the last choice": [
        {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"} | running(30)]}
    ],
    "groq counts in a field of its own": [delta("stop", content="Hi.") | {"x_groq": running(30)}],
    "only facts about the output follow the count": [
        delta(content="Hi.") | running(30),
        delta(extra_content={"google": {"thought_signature": "c2ln"}}),
        delta("stop", annotations=[{"type": "url_citation"}], provider_specific_fields={"citations": None}),
    ],
    "zeros follow the count": [
        delta("stop", content="Hi.") | running(30),
        {"choices": [], "usage": dict.fromkeys(TOTALS, 0)},
    ],
    "line ends are CRLF, after a byte order mark": [
        b"\xef\xbb\xbfdata:%b\r\n\r\n" % json.dumps(delta("stop", content="Hi.")).encode(),
        LAST,
    ],
    "an event spans lines": [b'data: {"choices":\ndata: [{"delta": {"content": "Hi."}}]}\n\n', LAST],
}


@pytest.mark.parametrize("shape", CHAT_STREAMS)
async def test_a_chat_stream_gives_its_last_usage_and_never_a_sum(shape):
    exchange = await exchange_with(streamed(*CHAT_STREAMS[shape], b"data: [DONE]"))
    assert (exchange.usage, exchange.turn.text) == (Usage(input=100, output=30), "Hi.")


@pytest.mark.parametrize("stream", [False, True])
async def test_responses_counts_cached_and_reasoning_tokens_as_included(stream):
    usage = {"input_tokens": 100, "output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 30}}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 20}
    body = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "usage": usage}
    body["output"] = []
    reply = streamed({"type": "response.incomplete", "response": body}) if stream else whole(body)
    exchange = await exchange_with(reply, api="openai-responses")
    assert exchange.usage == Usage(input=100, output=30, cache_read=60, cache_write=20, reasoning=30)
    assert exchange.turn.stop == "length"


FIRST = {
    "input_tokens": 10,
    "cache_read_input_tokens": 60,
    "cache_creation_input_tokens": 30,
    "output_tokens": 1,
}
START = {"type": "message_start", "message": {"content": [], "usage": FIRST}}
STOP = {"type": "message_stop"}


def message_delta(**usage):
    return {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}


async def test_anthropic_adds_the_cache_to_the_input_and_a_null_keeps_the_earlier_count():
    last = message_delta(input_tokens=None, output_tokens=30, output_tokens_details={"thinking_tokens": 9})
    reply = streamed(START, {"type": "ping"}, message_delta(output_tokens=7), last, STOP)
    exchange = await exchange_with(reply, api="anthropic")
    assert exchange.usage == Usage(input=100, output=30, cache_read=60, cache_write=30, reasoning=9)


@pytest.mark.parametrize(
    ("last", "cache_read"),
    [
        ({"input_tokens": 0}, 60),
        (dict.fromkeys(FIRST, 0), 60),
        ({"input_tokens": 0, "cache_read_input_tokens": 70}, 70),
    ],
)
async def test_a_later_zero_erases_no_input_unless_it_turns_out_to_be_cached(last, cache_read):
    reply = streamed(START, message_delta(**last | {"output_tokens": 30}), STOP)
    exchange = await exchange_with(reply, api="anthropic")
    assert exchange.usage == Usage(input=100, output=30, cache_read=cache_read, cache_write=30)


async def test_anthropics_own_compaction_is_on_the_bill():
    rounds = [{"type": "compaction", "input_tokens": 5000, "output_tokens": 400}, FIRST | {"type": "message"}]
    exchange = await exchange_with(
        whole({"content": [], "usage": FIRST | {"iterations": rounds}}), api="anthropic"
    )
    assert (exchange.usage.input, exchange.usage.output) == (5100, 401)


@pytest.mark.parametrize("ending", [".200.json", "_stream.200.sse"])
@pytest.mark.parametrize(
    ("name", "api"), [("chat", "openai-chat"), ("responses", "openai-responses"), ("messages", "anthropic")]
)
async def test_one_llama_cpp_call_reads_the_same_in_every_api(name, api, ending):
    exchange = await exchange_with(captured(f"{name}_tool_call{ending}"), api=api, provider="llama.cpp")
    assert (exchange.usage.input, exchange.usage.output) == (208, 29)
    assert [(c.name, json.loads(c.arguments)) for c in exchange.turn.tool_calls] == [
        ("bash", {"command": "ls"})
    ]


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("openai-chat", captured("chat_stream_no_usage.200.sse")),
        ("openai-chat", whole(chat(usage={"prompt_tokens": 0, "completion_tokens": 0}))),
        ("openai-chat", whole(chat(usage={"prompt_tokens": 9}))),
        ("openai-chat", whole(chat(usage={"prompt_tokens": -9, "completion_tokens": True}))),
        ("openai-responses", whole({"output": [], "usage": None})),
        ("anthropic", streamed(START, message_delta(), STOP)),
        ("openai-chat", whole(chat(usage=TOTALS | {"prompt_tokens": 0}))),
        ("openai-chat", whole(chat(usage={"prompt_tokens": 9, "completion_tokens": 0}))),
        ("openai-chat", streamed(delta(content="H") | running(1), delta("stop", content="i."), DONE)),
        ("openai-responses", whole({"output": [], "usage": {"input_tokens": 0, "output_tokens": 9}})),
        ("anthropic", streamed(message_delta(input_tokens=0, output_tokens=9), STOP)),
    ],
)
async def test_a_reply_without_whole_usage_is_used_and_its_usage_is_unknown(api, reply):
    exchange = await exchange_with(reply, api=api)
    assert (exchange.failure, exchange.usage) == (None, None)


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("openai-chat", [delta(content="Hi.") | running(30)]),
        ("openai-chat", [delta(content="Hi.") | running(30), delta("stop")]),
        ("openai-chat", [delta("stop", content="Hi.") | running(30), b'data: {"usage": {"pro']),
        ("openai-chat", [DONE]),
        ("openai-responses", [{"type": "response.created", "response": {}}, DONE]),
        ("anthropic", [START, message_delta(output_tokens=7) | {"delta": {}}, DONE]),
    ],
)
async def test_a_stream_without_its_own_end_fails_with_unknown_usage(api, events):
    exchange = await exchange_with(streamed(*events), api=api)
    assert (exchange.failure.remedy, exchange.usage, exchange.turn) == ("retry", None, None)


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("openai-chat", [delta("stop", content="Hi.") | running(30)]),
        ("openai-chat", [delta("stop", content="Hi."), LAST]),
        ("anthropic", [START, message_delta(output_tokens=30)]),
    ],
)
async def test_a_stream_with_its_finish_and_usage_needs_no_end_marker_if_it_closes_cleanly(api, events):
    exchange = await exchange_with(streamed(*events), api=api)
    assert (exchange.failure, exchange.usage.output) == (None, 30)

    broken = streamed(*events)
    broken.headers["content-length"] = "100000"
    assert (await exchange_with(broken, api=api)).failure.remedy == "retry"


WHOLE_CALL = {"index": 0, "id": "a", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}


@pytest.mark.parametrize(
    ("events", "is_broken_off"),
    [
        ([delta(content="Now I")], True),
        ([delta(content="Now I") | running(2)], True),
        ([delta(content="Now") | running(1), delta(content=" I") | running(2)], True),
        ([delta(content="Hi."), LAST], False),
        ([delta(content="Hi"), delta(content=".") | running(2)], False),
        ([delta(tool_calls=[WHOLE_CALL])], False),
    ],
)
async def test_a_text_without_a_finish_is_broken_off_if_the_endpoint_gives_finishes(events, is_broken_off):
    unfinished = streamed(*events, DONE)
    (before, _, after), _ = await converse(
        unfinished, streamed(delta("stop", content="Hi."), DONE), unfinished
    )

    assert before.failure is None
    assert bool(after.failure) == is_broken_off
    if is_broken_off:
        assert (after.failure.remedy, after.usage) == ("retry", None)


@pytest.mark.parametrize(
    ("pieces", "command"),
    [
        (["{}", '{"comm', 'and": "ls"}'], "ls"),
        (['{"comm', 'and": "ls"}', '{"command":"ls"}'], "ls"),
        (['{"command": "echo ', "{}", '"}'], "echo {}"),
    ],
)
async def test_arguments_that_are_sent_twice_or_after_an_empty_object_are_read_once(pieces, command):
    parts = [WHOLE_CALL | {"function": {"name": "bash", "arguments": piece}} for piece in pieces]
    exchange = await exchange_with(streamed(*(delta(tool_calls=[part]) for part in parts), LAST, DONE))
    assert [json.loads(call.arguments) for call in exchange.turn.tool_calls] == [{"command": command}]


WHOLE_BLOCK = {"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "ls"}}


def block(start, *deltas):
    """The events of a content block, always with the index 0."""
    events = [{"type": "content_block_delta", "index": 0, "delta": each} for each in deltas]
    return [{"type": "content_block_start", "index": 0, "content_block": start}, *events]


def text_block(text):
    return block({"type": "text", "text": ""}, {"text": text})


def call_block(id, arguments):
    return block({"type": "tool_use", "id": id, "name": "bash", "input": {}}, {"partial_json": arguments})


@pytest.mark.parametrize(
    ("events", "is_broken_off"),
    [
        (text_block("Now I"), True),
        ([], True),
        ([*text_block("Now I"), {"type": "message_delta", "delta": {"stop_reason": None}}], True),
        ([*text_block("Hi."), message_delta()], False),
        ([*text_block("Hi."), message_delta(output_tokens=2) | {"delta": {}}], False),
        (call_block("a", '{"command": "ls"}'), False),
    ],
)
async def test_a_message_without_a_stop_reason_is_broken_off_if_the_endpoint_gives_them(
    events, is_broken_off
):
    unfinished = streamed(START, *events, STOP)
    finished = streamed(START, *text_block("Hi."), message_delta(output_tokens=2), STOP)
    (before, _, after), _ = await converse(unfinished, finished, unfinished, api="anthropic")

    assert before.failure is None
    assert bool(after.failure) == is_broken_off
    if is_broken_off:
        assert (after.failure.remedy, after.usage) == ("retry", None)


@pytest.mark.parametrize(
    ("events", "text", "commands"),
    [
        ([*text_block("Look."), *call_block("a", '{"command": "ls"}')], "Look.", ["ls"]),
        ([*call_block("a", '{"command": "ls"}'), *text_block("Wait.")], "Wait.", ["ls"]),
        ([*call_block("a", '{"command": "ls"}'), *call_block("b", '{"command": "pwd"}')], "", ["ls", "pwd"]),
        ([*call_block("a", '{"comm'), *call_block("a", 'and": "ls"}')], "", ["ls"]),
        ([*call_block("a", '{"command": "ls"}'), *block(WHOLE_BLOCK)], "", ["ls"]),
        ([*call_block("a", ""), *block(WHOLE_BLOCK)], "", ["ls"]),
        ([*text_block("Hi"), *text_block(".")], "Hi.", []),
    ],
)
async def test_blocks_that_share_an_index_are_neither_lost_nor_mixed(events, text, commands):
    reply = streamed(START, *events, message_delta(output_tokens=9), STOP)
    turn = (await exchange_with(reply, api="anthropic")).turn

    assert turn.text == text
    assert [json.loads(call.arguments) for call in turn.tool_calls] == [
        {"command": each} for each in commands
    ]


async def test_a_responses_stream_may_end_with_done():
    item = {"type": "function_call", "call_id": "a", "name": "bash", "arguments": "{}"}
    body = {"output": [item], "usage": {"input_tokens": 100, "output_tokens": 30}}
    reply = streamed({"type": "response.done", "response": body})
    exchange = await exchange_with(reply, api="openai-responses")
    assert (len(exchange.turn.tool_calls), exchange.usage.tokens) == (1, 130)


@pytest.mark.parametrize("finish", ["length", "max_tokens", "MAX_TOKENS"])
async def test_a_cut_is_known_in_each_servers_words(finish):
    assert (await exchange_with(whole(chat(finish=finish)))).turn.stop == "length"


async def test_a_stream_that_is_left_open_after_its_end_is_a_good_reply():
    exchange = await exchange_with(streamed(delta("stop", content="Hi."), LAST, DONE, asyncio.Event()))
    assert (exchange.failure, exchange.usage.tokens) == (None, 130)


async def test_a_reply_that_makes_no_sense_is_still_charged():
    exchange = await exchange_with(whole({"choices": [{"message": 7}], "usage": TOTALS}))
    assert (exchange.failure.remedy, exchange.usage.tokens) == ("retry", 130)


@pytest.mark.parametrize("half", [b"\\ud83d", b"\xf0\x9f"])
async def test_half_a_character_does_not_lose_the_reply(half):
    exchange = await exchange_with(whole(json.dumps(chat()).encode().replace(b"Hi.", b"Hi." + half)))
    assert (exchange.turn.text[:3], exchange.usage.tokens) == ("Hi.", 7)


async def test_a_custom_tool_call_is_a_tool_call():
    item = {"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": "ls()"}
    (call,) = (await exchange_with(whole({"output": [item]}), api="openai-responses")).turn.tool_calls
    assert (call.name, call.arguments) == ("exec", "ls()")
