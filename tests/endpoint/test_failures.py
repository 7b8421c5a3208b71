"""Each provider's errors: what is done about them, and whether their usage is zero or unknown."""

import asyncio
import socket
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from harness import Usage
from harness.endpoint import client
from support.canned import Canned, chat, delta, exchange_with, streamed, whole

ZERO, UNKNOWN = Usage(input=0, output=0), None


def error(message="no", **fields):
    return {"error": {"message": message, **fields}}


def gemini_quota(quota):
    details = [
        {"violations": [{"quotaId": f"GenerateRequests{quota}PerProjectPerModel"}]},
        {"retryDelay": "36s"},
    ]
    return [error("You exceeded your current quota, check your plan and billing", code=429, details=details)]


def classified_as(exchange):
    failure = exchange.failure
    return failure.outcome if failure.remedy == "end_run" else failure.remedy, exchange.usage


OVERFLOW = "context_overflow"
LLAMA_OVERFLOW = (Path(__file__).with_name("llama_cpp") / "chat_overflow.400.json").read_bytes()
ERRORS = [
    ("openai", 401, error(code="invalid_api_key"), "halt", ZERO),
    ("openai", 404, error(code="model_not_found"), "halt", ZERO),
    ("openai", 429, error(code="rate_limit_exceeded"), "retry", ZERO),
    ("openai", 429, error("Request too large for gpt-5 on tokens per min"), "endpoint_failed", ZERO),
    ("openai", 429, error(type="insufficient_quota"), "halt", ZERO),
    ("openai", 429, error(code="credit_balance_exhausted"), "halt", ZERO),
    ("openai", 429, error(code="project_spend_limit_exceeded"), "halt", ZERO),
    ("openai", 429, error(code="organization_usage_limit_exceeded"), "halt", ZERO),
    ("openai", 503, error(code="server_is_overloaded"), "retry", ZERO),
    ("openai", 400, error(code="context_length_exceeded"), OVERFLOW, ZERO),
    ("openai", 400, error(code="unsupported_parameter"), "endpoint_failed", ZERO),
    ("openai", 404, error("Item with id 'rs_1' not found. Items are not stored."), "endpoint_failed", ZERO),
    ("openrouter", 404, error("No endpoints found that support image input"), "endpoint_failed", ZERO),
    ("openai", 403, error("Country, region, or territory not supported"), "halt", ZERO),
    ("llama.cpp", 500, error("Failed to parse input: assert 'Invalid API key' in text"), "retry", UNKNOWN),
    ("azure", 400, error(code="content_filter"), "refused", UNKNOWN),
    ("azure", 408, error(), "retry", UNKNOWN),
    ("anthropic", 529, error(type="overloaded_error"), "retry", ZERO),
    ("anthropic", 500, error(type="api_error"), "retry", UNKNOWN),
    ("anthropic", 402, error(type="billing_error"), "halt", ZERO),
    ("anthropic", 400, error("Your credit balance is too low to access the API."), "halt", ZERO),
    ("anthropic", 400, error("You have reached your specified workspace API usage limits."), "halt", ZERO),
    ("anthropic", 429, error(details={"error_code": "enforced_spend_limit_reached"}), "halt", ZERO),
    ("anthropic", 400, error("prompt is too long: 200001 tokens > 200000 maximum"), OVERFLOW, ZERO),
    ("anthropic", 400, error("input length and `max_tokens` exceed context limit"), OVERFLOW, ZERO),
    ("anthropic", 413, error(type="request_too_large"), "endpoint_failed", ZERO),
    ("gemini", 429, gemini_quota("PerMinute"), "retry", ZERO),
    ("gemini", 429, gemini_quota("PerDay"), "halt", ZERO),
    ("gemini", 400, [error("Please pass a valid API key")], "halt", ZERO),
    ("gemini", 400, [error("The input exceeds the maximum number of tokens allowed")], OVERFLOW, ZERO),
    ("vllm", 400, error("This model's maximum context length is 4096 tokens", code=400), OVERFLOW, ZERO),
    ("llama.cpp", 400, LLAMA_OVERFLOW, OVERFLOW, ZERO),
    ("llama.cpp", 503, error("Loading model", type="unavailable_error"), "retry", ZERO),
    ("ollama", 503, {"error": "server busy, please try again"}, "retry", ZERO),
    ("openrouter", 402, error(code=402), "halt", ZERO),
    ("openrouter", 403, error("This model requires moderation. Your input was flagged"), "refused", UNKNOWN),
    ("openrouter", 400, error(metadata={"error_type": "context_length_exceeded"}), OVERFLOW, ZERO),
    ("deepseek", 402, error("Insufficient Balance"), "halt", ZERO),
    (
        "generic",
        400,
        error("The input (9100 tokens) is longer than the model's context length"),
        OVERFLOW,
        ZERO,
    ),
    ("generic", 400, {"message": "Input is too long for requested model."}, OVERFLOW, ZERO),
    ("generic", 400, error("This model's maximum prompt length is 131072"), OVERFLOW, ZERO),
    ("generic", 422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 4096"}, OVERFLOW, ZERO),
    (
        "openai",
        400,
        error("max_tokens is too large: 32768. This model supports at most 4096"),
        OVERFLOW,
        ZERO,
    ),
    (
        "anthropic",
        400,
        error("max_tokens: 9 > 8, the maximum allowed number of output tokens"),
        OVERFLOW,
        ZERO,
    ),
    ("deepseek", 400, error("Invalid value, the valid range of max_tokens is [1, 8192]"), OVERFLOW, ZERO),
    ("generic", 400, error("`max_tokens` must be less than or equal to `8192`"), OVERFLOW, ZERO),
    ("anthropic", 400, error("`max_tokens` must be greater than `budget_tokens`"), "endpoint_failed", ZERO),
    ("openai", 400, error("'max_tokens' is not supported with this model"), "endpoint_failed", ZERO),
    ("openai", 403, error(code="misalignment_policy_violation"), "refused", UNKNOWN),
    ("openai", 400, error("Could not finish the message because max_tokens or"), "limit_exceeded", UNKNOWN),
    ("openai", 400, error(code="cyber_policy"), "refused", UNKNOWN),
    ("openai", 400, error(code="bio_policy"), "refused", UNKNOWN),
    ("anthropic", 400, error("Output blocked by content filtering policy"), "refused", UNKNOWN),
    ("generic", 502, b"<html>\xff Bad Gateway</html>", "retry", UNKNOWN),
    ("generic", 308, b"", "halt", ZERO),
    ("generic", 200, b"<html>Sign in</html>", "retry", UNKNOWN),
]


@pytest.mark.parametrize(("provider", "status", "body", "result", "usage"), ERRORS)
async def test_an_error_is_sorted(provider, status, body, result, usage):
    assert classified_as(await exchange_with(whole(body, status), provider=provider)) == (result, usage)


SOME = delta(content="H") | {"usage": {"prompt_tokens": 5, "completion_tokens": 1}}
START = {"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}}
PAID = {"usage": {"input_tokens": 5, "output_tokens": 2}}
COUNTED = {"usage": {"prompt_tokens": 5, "completion_tokens": 2}}
MALFORMED = "function_call_filter: MALFORMED_FUNCTION_CALL"
SEVEN = Usage(input=5, output=2)
BLOCK = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
OVERLOADED = {"type": "error"} | error(type="overloaded_error")
CREATED = {"type": "response.created", "response": {}}
REASONING = {"type": "response.output_item.added", "item": {"type": "reasoning"}}


def failed(message="no", paid=None, **fields):
    return {"type": "response.failed", "response": error(message, **fields) | (paid or {})}


INSIDE_A_200 = [
    ("openai-chat", streamed(SOME, error(code=500), "[DONE]"), "retry", UNKNOWN),
    ("openai-chat", streamed(error(code=402) | delta("error")), "halt", UNKNOWN),
    (
        "openai-chat",
        streamed(b'error: {"code":400,"type":"exceed_context_size_error"}\n\n'),
        OVERFLOW,
        UNKNOWN,
    ),
    ("openai-chat", streamed(SOME, error(code=429)), "retry", UNKNOWN),
    ("openai-chat", whole(error(type="insufficient_quota")), "halt", UNKNOWN),
    ("openai-chat", whole({"error": "the runner stopped"}), "retry", UNKNOWN),
    ("openai-chat", streamed(SOME, {"object": "error", "code": 500}, "[DONE]"), "retry", UNKNOWN),
    ("openai-chat", whole({"object": "error", "message": "maximum context length is 8"}), OVERFLOW, UNKNOWN),
    *[
        ("openai-chat", reply, result, SEVEN)
        for result, finishes in [
            ("retry", ["insufficient_system_resource", "aborted", "abort", "network_error", MALFORMED]),
            (OVERFLOW, ["model_length", "model_context_window_exceeded"]),
        ]
        for finish in finishes
        for reply in (whole(chat(finish=finish)), streamed(delta(finish) | COUNTED, "[DONE]"))
    ],
    ("openai-responses", streamed({"type": "error", "code": "context_length_exceeded"}), OVERFLOW, UNKNOWN),
    (
        "openai-responses",
        streamed({"type": "response.failed", "response": error(code="server_error") | PAID}),
        "retry",
        SEVEN,
    ),
    ("anthropic", streamed(START, BLOCK, OVERLOADED), "retry", UNKNOWN),
    ("openai-responses", streamed(CREATED, REASONING, failed(code="rate_limit_exceeded")), "retry", UNKNOWN),
    ("openai-responses", streamed(CREATED, failed(code="rate_limit_exceeded", paid=PAID)), "retry", SEVEN),
    (
        "openai-responses",
        streamed(REASONING, failed(code="misalignment_policy_violation")),
        "refused",
        UNKNOWN,
    ),
    (
        "anthropic",
        streamed(START, BLOCK, {"type": "error"} | error("Output blocked by content filtering policy")),
        "refused",
        UNKNOWN,
    ),
    ("anthropic", streamed(START, {"type": "error"} | error(type="billing_error")), "halt", UNKNOWN),
    (
        "anthropic",
        whole({"content": [], "stop_reason": "model_context_window_exceeded"} | PAID),
        OVERFLOW,
        SEVEN,
    ),
]


@pytest.mark.parametrize(("api", "reply", "result", "usage"), INSIDE_A_200)
async def test_an_error_inside_a_200_is_sorted_too_and_is_not_free(api, reply, result, usage):
    assert classified_as(await exchange_with(reply, api=api)) == (result, usage)


@pytest.mark.parametrize(
    ("api", "reply", "cause", "wait"),
    [
        (
            "openai-responses",
            streamed(CREATED, failed("Please try again in 6s.", code="rate_limit_exceeded")),
            "rate_limit",
            6,
        ),
        ("openai-responses", streamed({"type": "error", "code": "server_is_overloaded"}), "endpoint", None),
        ("anthropic", streamed(START, {"type": "ping"}, OVERLOADED), "endpoint", None),
        ("openai-chat", streamed(delta(role="assistant", content=""), error(code="429")), "rate_limit", None),
        ("openai-chat", whole(error(code=429)), "rate_limit", None),
    ],
)
async def test_a_busy_endpoint_that_says_so_inside_a_200_before_any_output_is_free(api, reply, cause, wait):
    exchange = await exchange_with(reply, api=api)
    assert (exchange.failure.cause, exchange.failure.retry_after_seconds, exchange.usage) == (
        cause,
        wait,
        ZERO,
    )


@pytest.mark.parametrize(
    "reply",
    [
        whole(error(code="tool_use_failed", failed_generation="grep insufficient_quota"), 400),
        whole(error(code="output_parse_failed"), 400),
        streamed(SOME, error(code="tool_use_failed", type="invalid_request_error")),
        whole({"error": "error parsing tool call: raw='{'"}, 500),
        streamed(error("The model produced output that does not match the expected format", code=500)),
        whole({"choices": [{"finish_reason": MALFORMED}]}),
        whole({"choices": [{"finish_reason": "malformed_function_call"}]}),
    ],
)
async def test_output_that_the_server_cannot_parse_is_the_models_slip_and_is_not_free(reply):
    exchange = await exchange_with(reply)
    assert (exchange.failure.cause, *classified_as(exchange)) == ("model", "retry", UNKNOWN)


@pytest.mark.parametrize(
    ("api", "body"),
    [
        *[("openai-chat", chat(finish=finish)) for finish in ("content_filter", "sensitive", "SAFETY")],
        ("openai-chat", {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]} | COUNTED),
        ("openai-chat", chat({"refusal": "No."})),
        ("openai-responses", {"output": [{"type": "message", "content": [{"refusal": "No."}]}]} | PAID),
        ("anthropic", {"content": [], "stop_reason": "refusal"} | PAID),
    ],
)
async def test_a_refusal_is_a_paid_reply(api, body):
    exchange = await exchange_with(whole(body), api=api)
    assert (exchange.turn.stop, exchange.usage) == ("refused", SEVEN)


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (whole({}, 429, retry_after="1.5"), 1.5),
        (whole({}, 429, retry_after="9", retry_after_ms="250"), 0.25),
        (whole({}, 429, retry_after="nan"), None),
        (whole(gemini_quota("PerMinute"), 429), 36),
        (whole(error("Please try again in 1m2.5s."), 429), 62.5),
        (whole(error("Please try again in 250ms."), 429), 0.25),
        (whole(error("Please retry after 7 seconds."), 429), 7),
        (whole(error("Please try again in a while."), 429), None),
    ],
)
async def test_the_wait_that_an_endpoint_asks_for_is_read(reply, seconds):
    assert (await exchange_with(reply)).failure.retry_after_seconds == seconds


async def test_a_wait_may_be_given_as_a_date():
    reply = whole({}, 503, retry_after=formatdate(time.time() + 1000, usegmt=True))
    assert 900 < (await exchange_with(reply)).failure.retry_after_seconds <= 1000


async def test_no_connection_is_free_and_a_time_out_is_unknown():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refused = await exchange_with(whole({}), url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
    assert classified_as(refused) == ("retry", ZERO)
    assert classified_as(await exchange_with(Canned([asyncio.Event()]), timeout_seconds=0.2)) == (
        "retry",
        UNKNOWN,
    )


@pytest.mark.parametrize(
    "reply",
    [
        Canned([b" " * 2000, asyncio.Event()]),
        streamed(b"data: " + b"x" * 2000, asyncio.Event()),
        streamed(*[b": alive\n" * 100] * 20, asyncio.Event()),
        streamed(*[delta(content="x" * 500)] * 3, "[DONE]"),
    ],
)
async def test_a_reply_past_the_limit_is_a_named_outcome_without_waiting_for_its_end(reply, monkeypatch):
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 1000)
    monkeypatch.setattr(client, "MAX_STREAM_BYTES", 10_000)
    assert classified_as(await exchange_with(reply)) == ("limit_exceeded", UNKNOWN)


async def test_a_reply_that_could_not_go_back_fails_the_call_and_is_charged():
    reply = whole({"output": [{"type": None}]} | PAID)
    assert classified_as(await exchange_with(reply, api="openai-responses")) == ("retry", SEVEN)
