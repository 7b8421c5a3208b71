"""A provider's own rules: its stated charge, its caching field, and the API in which it takes tools."""

import asyncio
import json
import tomllib
from contextlib import aclosing

import pytest

import harness
from harness.config.model import Model
from harness.config.trial_file import read_trial_file
from harness.endpoint.pricing.prices import cost_usd
from harness.endpoint.probe import probe
from harness.simulator.script import Reply
from harness.simulator.server import Simulator
from harness.trial.endpoints import endpoint_for
from support.canned import chat, exchange_with, serving, whole
from support.trials import lines, make_trial

TOKENS = {"prompt_tokens": 5, "completion_tokens": 2}
ROUTER = {"provider": "openrouter", "stated_cost": True}
PRICED = {"price": {"input": 1e6, "output": 1e6}}
UPSTREAM = {"cost_details": {"upstream_inference_cost": 20}}


@pytest.mark.parametrize(
    ("settings", "stated", "usd"),
    [
        (ROUTER, {"cost": 0.5}, 0.5),
        (ROUTER | PRICED, {"cost": 0}, 0),
        (ROUTER, {"cost": 20, "is_byok": False} | UPSTREAM, 20),
        (ROUTER, {"cost": 1, "is_byok": True} | UPSTREAM, 21),
        (ROUTER, {"cost": 1} | UPSTREAM, 21),
        (ROUTER, {"cost": 1, "is_byok": True}, None),
        (ROUTER | PRICED, {"cost": 1, "is_byok": True}, 8),
        (ROUTER | PRICED, {"cost": -1}, 7),
        (ROUTER, {"cost": True}, None),
        ({"stated_cost": True}, {"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        ({"stated_cost": True}, {"cost": 0.5}, None),
        ({"provider": "openrouter"} | PRICED, {"cost": 0.5}, 7),
    ],
)
async def test_a_stated_charge_is_the_calls_cost(settings, stated, usd):
    exchange = await exchange_with(whole(chat(usage=TOKENS | stated)), **settings)
    assert cost_usd(Model(name="m", **settings), exchange.usage, exchange.raw_usage) == usd


async def test_a_refused_call_is_free_without_a_price():
    exchange = await exchange_with(whole({}, 429), **ROUTER)
    assert cost_usd(Model(name="m", **ROUTER), exchange.usage, exchange.raw_usage) == 0


async def test_the_budget_and_the_trials_cap_count_the_stated_charge(tmp_path):
    call = {"id": "c", "function": {"name": "bash", "arguments": '{"command": "true"}'}}
    parts = {
        "arms": '[arms.a]\npolicy = "solo"\n[arms.b]\npolicy = "solo"\n',
        "tasks": 2,
        "claim": "",
        "model": 'provider = "openrouter"\nprice = { input = 0.01, output = 0.01 }',
        "tables": "[budget]\ncost_usd = 1.5\n[limits]\ntotal_cost_usd = 4.5\nconcurrency = 1",
    }
    async with serving(whole(chat({"tool_calls": [call]}, TOKENS | {"cost": 1}))) as (port, _):
        trial = make_trial(tmp_path, f"http://127.0.0.1:{port}/v1", **parts)
        with pytest.raises(harness.Halted, match=r"total_cost_usd = 4\.5"):
            await asyncio.to_thread(harness.run_trial, trial, tmp_path / "o")
    ended = [line["outcome"] for line in lines(tmp_path / "o", event="run_ended")]
    assert ended == ["budget_exhausted"] * len(ended) and len(ended) >= 2
    assert [line["cost_usd"] for line in lines(tmp_path / "o", "a", "call_ended")].count(1) in (2, 3, 4)


@pytest.mark.parametrize(
    ("written", "ledger_format", "caches"),
    [("", 2, True), ("quirks.cache_control = false", 2, False), ("quirks.cache_control = false", 1, True)],
)
async def test_only_a_written_false_in_a_new_trial_stops_messages_caching(
    tmp_path, written, ledger_format, caches
):
    async with serving(whole({})) as (port, received):
        trial = make_trial(tmp_path, f"http://127.0.0.1:{port}/v1", model=f'api = "anthropic"\n{written}')
        model = read_trial_file(trial, ledger_format).arms["solo"].model
        frozen = Model.model_validate(json.loads(model.model_dump_json()) | {"base_url": model.base_url})
        async with aclosing(endpoint_for(frozen, trial)) as endpoint:
            await endpoint.send(probe(endpoint.api).request(), {})
    assert ("cache_control" in received[0].body) == caches


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://api.openai.com/v1", "openai-responses"),
        ("https://mine.openai.azure.com/openai/v1/", "openai-responses"),
        ("https://mine.openai.azure.com/openai/deployments/d?api-version=1", "openai-chat"),
        ("https://mine.services.ai.azure.com/anthropic/v1", "anthropic"),
        ("https://openrouter.ai/api/v1", "openai-chat"),
    ],
)
def test_init_picks_the_api_that_takes_tools_and_sets_no_cap(tmp_path, url, api):
    model = tomllib.loads(harness.init_trial(tmp_path / "trial.toml", base_url=url).read_text())["model"]
    assert (model["api"], "max_output_tokens" in model) == (api, False)


REFUSAL = "Function tools with reasoning_effort are not supported in /v1/chat/completions. Use /v1/responses."


@pytest.mark.parametrize(
    ("reply", "model", "cure"),
    [
        (Reply(REFUSAL, status=400), "", 'api = "openai-responses"'),
        (Reply("This model is only supported in v1/responses", status=404), "", 'api = "openai-responses"'),
        (Reply("tools are not supported", status=400), 'provider = "azure"', "ends in /openai/v1"),
        (
            Reply('<tool_call>{"name": "ready", "arguments": {}}</tool_call>'),
            "",
            '"text" in [model], or give',
        ),
    ],
)
def test_doctor_names_the_right_api_or_text_mode_and_no_servers_flag(tmp_path, reply, model, cure):
    with Simulator(lambda request: reply) as server:
        checks = harness.diagnose_trial(make_trial(tmp_path, server.url, model=model)).checks
    (failed,) = [check for check in checks if check.status == "failed"]
    assert (failed.name, cure in failed.cure, "--" in failed.cure) == ("tool calling", True, False)
