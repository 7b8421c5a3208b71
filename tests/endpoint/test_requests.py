"""The requests that are sent: each provider's settings, and earlier replies in the history."""

import json

import pytest
from pydantic import ValidationError

from harness.config.model import Model
from harness.endpoint.apis.registry import APIS
from support.canned import chat, converse, delta, sent_with, streamed, whole

LS = '{"command": "ls"}'
CACHE = {"cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("provider", "fields", "apart"),
    [
        ("openai", {"max_completion_tokens": 99, "prompt_cache_key": "run-1"}, False),
        ("azure", {"max_completion_tokens": 99, "prompt_cache_key": "run-1"}, False),
        ("openrouter", {"max_completion_tokens": 99, "session_id": "run-1"} | CACHE, False),
        ("deepseek", {"max_tokens": 99, "user_id": "run-1"}, True),
        ("vllm", {"max_tokens": 99, "cache_salt": "run-1"}, True),
        *[(name, {"max_tokens": 99}, False) for name in ("gemini", "ollama", "llama.cpp", "generic")],
    ],
)
async def test_a_provider_gets_its_own_fields_and_no_others(provider, fields, apart):
    body = (await sent_with(provider=provider, max_output_tokens=99)).body
    usual = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
    assert {key: body[key] for key in body.keys() - {"messages", "tools"}} == usual | fields
    assert Model(name="m", provider=provider).cache_apart == apart


async def test_anthropic_is_asked_to_cache():
    sent = await sent_with(api="anthropic", provider="anthropic")
    assert (sent.target, sent.body["cache_control"]) == ("/v1/messages", CACHE["cache_control"])


@pytest.mark.parametrize(("api", "header"), [("openai-responses", "api-key"), ("anthropic", "")])
def test_azure_takes_the_key_in_its_own_header_except_for_messages(api, header):
    assert Model(name="m", provider="azure", api=api).quirks.key_header == header


@pytest.mark.parametrize(("provider", "asked"), [("openai", False), ("azure", True)])
async def test_encrypted_reasoning_is_asked_for_where_it_may_not_come_by_itself(provider, asked):
    assert ("include" in (await sent_with(api="openai-responses", provider=provider)).body) == asked


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://Mine.openai.azure.com/openai/v1", "azure"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini"),
        ("https://notopenrouter.ai/v1", "generic"),
        ("http://127.0.0.1:8080/api.openai.com", "generic"),
    ],
)
def test_the_provider_follows_from_the_url_and_is_frozen_without_it(url, provider):
    model = Model(name="m", base_url=url, headers={"X-Key": "hush"}, proxy="http://a:hush@proxy")
    frozen = Model.model_validate_json(model.model_dump_json())
    assert (frozen.provider, frozen.quirks, frozen.base_url) == (provider, model.quirks, None)
    assert "hush" not in model.model_dump_json() + repr(model)


async def test_one_quirk_can_be_overridden_and_body_fields_are_added():
    settings = {"quirks": {"output_cap": "max_tokens"}, "body": {"seed": 7, "stream_options": {"x": 1}}}
    body = (await sent_with(provider="openai", **settings)).body
    assert (body["max_tokens"], body["prompt_cache_key"], body["seed"]) == (16_384, "run-1", 7)
    assert body["stream_options"] == {"include_usage": True, "x": 1}


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"provider": "vlm"}, 'Did you mean "vllm"'),
        ({"body": {"max_tokens": 5}}, "max_output_tokens instead"),
        ({"body": {"seed": float("nan")}}, "only what JSON can"),
        ({"headers": {"X Y": "1"}}, "a header is named"),
        ({"base_url": "localhost:8080"}, "a URL such as"),
        ({"base_url": "http://model.test:/v1"}, "a URL such as"),
    ],
)
def test_a_bad_setting_names_its_cure(settings, told):
    with pytest.raises(ValidationError, match=told):
        Model(name="m", **settings)


@pytest.mark.parametrize(("asked", "cap"), [(5, 5), (10**6, 2000), (-1, 2000), (None, 2000), ("9", 2000)])
@pytest.mark.parametrize(
    ("api", "field"),
    [("openai-chat", "max_tokens"), ("openai-responses", "max_output_tokens"), ("anthropic", "max_tokens")],
)
def test_a_programs_request_is_held_to_the_frozen_model(api, field, asked, cap):
    model = Model(name="m", max_output_tokens=2000, temperature=0.0, body={"top_p": 0.5})
    body = {"model": "dearer", "max_completion_tokens": asked, "n": 8, "temperature": 1, "top_p": 1} | CACHE
    assert APIS[api](model).constrain(body) == cap
    assert body == {"model": "m", field: cap, "temperature": 0.0, "top_p": 0.5} | CACHE


@pytest.mark.parametrize("frozen", [{}, {"service_tier": "flex"}])
@pytest.mark.parametrize("api", APIS)
def test_a_program_cannot_choose_another_price_than_the_frozen_one(api, frozen):
    body = {"service_tier": "priority", "speed": "fast"}
    APIS[api](Model(name="m", body=frozen)).constrain(body)
    assert {key: body[key] for key in ("service_tier", "speed") if key in body} == frozen


def test_a_programs_thinking_budget_is_kept_under_the_cap_and_its_cache_marks_are_left_alone():
    body = {"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 31_999}, "system": [CACHE]}
    APIS["anthropic"](Model(name="m", max_output_tokens=2000)).constrain(body)
    assert (body["thinking"]["budget_tokens"], "cache_control" in body) == (1999, False)


def call(id, arguments=LS, **more):
    return {"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}} | more


async def second_request(reply, **settings):
    return (await converse(reply, whole({}), **settings))[1][1].body


async def test_deepseeks_reasoning_goes_back_with_calls_that_came_in_pieces():
    reply = streamed(
        delta(role="assistant", content=None, reasoning_content="Look "),
        delta(reasoning_content="first.", tool_calls=[call("a", "", index=0), call("b", LS[:4], index=1)]),
        delta(tool_calls=[{"index": 1, "id": "", "function": {"name": None, "arguments": LS[4:]}}]),
        delta("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": LS}}]),
        "[DONE]",
    )
    said = {"role": "assistant", "content": "", "reasoning_content": "Look first."}
    assert (await second_request(reply, provider="deepseek"))["messages"][2:] == [
        said | {"tool_calls": [call("a"), call("b")]},
        *({"role": "tool", "tool_call_id": id, "content": "a.txt"} for id in "ab"),
    ]


@pytest.mark.parametrize("index", [{}, {"index": 0}])
@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
async def test_geminis_parallel_calls_stay_apart_and_keep_their_signature(index, ids):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    events = [delta(tool_calls=[each | index]) for each in (call(ids[0], **signed), call(ids[1]))]
    first, second = (await second_request(streamed(*events, "[DONE]")))["messages"][2]["tool_calls"]
    assert (first, second) == (call(first["id"], **signed), call(second["id"]))
    assert "" != first["id"] != second["id"]


async def test_openrouters_reasoning_details_go_back_in_one_piece():
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "data": "x", "index": 0},
    )
    parts = [text | {"text": "Look "}, text | {"text": "first."}, text | {"signature": "c2ln"}, sealed]
    reply = streamed(*(delta(reasoning_details=[part]) for part in parts), delta("stop"), "[DONE]")
    details = (await second_request(reply, provider="openrouter"))["messages"][2]["reasoning_details"]
    assert details == [text | {"text": "Look first.", "signature": "c2ln"}, sealed]


async def test_responses_items_go_back_whole_and_are_answered_by_call_id():
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VhbGVk"},
        {"type": "message", "role": "assistant", "phase": "commentary", "content": [{"text": "Looking."}]},
        {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "bash", "arguments": LS},
    ]
    reply = streamed(
        {"type": "response.output_item.added", "item": items[0] | {"encrypted_content": "c2"}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"output": []}},
    )
    body = await second_request(reply, api="openai-responses")
    assert body["input"][1:] == [
        *items,
        {"type": "function_call_output", "call_id": "call_1", "output": "a.txt"},
    ]
    assert body["store"] is False


async def test_anthropics_thinking_goes_back_signed_and_in_order():
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": each} for each in deltas)

    use = {"type": "tool_use", "id": "toolu_1", "name": "bash"}
    reply = streamed(
        {"type": "message_start", "message": {"content": []}},
        *block(
            0,
            {"type": "thinking", "thinking": ""},
            {"thinking": "H"},
            {"thinking": "m."},
            {"signature": "c2"},
        ),
        *block(1, {"type": "redacted_thinking", "data": "x"}),
        *block(2, {"type": "text", "text": ""}),
        *block(3, use | {"input": {}}, {"partial_json": LS[:4]}, {"partial_json": LS[4:]}),
        {"type": "message_stop"},
    )
    said, answered = (await second_request(reply, api="anthropic"))["messages"][1:]
    assert said["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2"},
        {"type": "redacted_thinking", "data": "x"},
        use | {"input": {"command": "ls"}},
    ]
    assert answered["content"] == [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "a.txt"}]


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("openai-responses", {"output": [{"type": "reasoning", "encrypted_content": "c2ln"}]}),
        ("anthropic", {"content": [{"type": "thinking", "thinking": "Hm", "signature": "c2ln"}]}),
        ("anthropic", {"content": [{"type": "redacted_thinking", "data": "c2ln"}]}),
    ],
)
async def test_reasoning_that_was_cut_off_before_it_led_to_anything_does_not_go_back(api, body):
    (first, _), (_, second) = await converse(whole(body), whole({}), api=api)
    assert first.failure is None and "c2ln" not in json.dumps(second.body)


BROKEN = '{"command": "l'


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("openai-chat", chat({"tool_calls": [call("a", BROKEN)]})),
        ("openai-responses", {"output": [{"type": "function_call", "name": "bash", "arguments": BROKEN}]}),
        ("anthropic", {"content": [{"type": "tool_use", "id": "a", "name": "bash", "input": BROKEN}]}),
    ],
)
async def test_broken_arguments_are_recorded_but_never_sent_back(api, body):
    exchanges, received = await converse(whole(body), whole({}), api=api)
    assert exchanges[0].turn.tool_calls[0].arguments == BROKEN
    assert json.dumps(BROKEN) not in json.dumps(received[1].body)


def written(command):
    return json.dumps({"name": "bash", "arguments": {"command": command}})


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("All done.", []),
        (written("ls"), ["ls"]),
        (f"I ran {written('ls')}", []),
        (f"So:\n<tool_call>\n{written('ls')}\n</tool_call><tool_call>{written('pwd')}", ["ls", "pwd"]),
        (
            f"<tool_call>{written('grep </tool_call> <tool_call>')}</tool_call>",
            ["grep </tool_call> <tool_call>"],
        ),
        (f"<tool_call>\n```json\n{written('ls')}\n```\n</tool_call>", ["ls"]),
        (f"<think><tool_call>{written('rm x')}</tool_call></think>No.", []),
    ],
)
async def test_text_mode_reads_calls_from_the_text_and_answers_as_the_user(text, commands):
    (first, _), received = await converse(whole(chat({"content": text})), whole({}), tool_calling="text")
    assert [json.loads(each.arguments)["command"] for each in first.turn.tool_calls] == commands
    system, _, said, answered = received[1].body["messages"]
    assert "tools" not in received[1].body and "Runs a command." in system["content"]
    assert said == {"role": "assistant", "content": text}
    assert (answered["role"], answered["content"].count("a.txt")) == ("user", len(commands))


async def test_in_text_mode_a_garbled_call_is_not_taken_for_a_final_answer():
    text = '<tool_call>{"name": "bash", "arguments": {"command": "echo "hi}}</tool_call>'
    (exchange,), _ = await converse(whole(chat({"content": text})), tool_calling="text")
    assert [each.name for each in exchange.turn.tool_calls] == ["bash"]
