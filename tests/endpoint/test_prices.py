"""Prices are looked up offline; no URL here is called."""

from datetime import UTC, datetime

import genai_prices
import pytest

from harness import Usage
from harness.config.model import Model, Price
from harness.endpoint.pricing.price_list import listed_price
from harness.endpoint.pricing.prices import cost_usd, max_cost_usd, with_frozen_price

DAY = datetime(2026, 12, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize("input", [1000, 200_000, 200_001, 300_000])
@pytest.mark.parametrize(
    ("provider", "listed_as", "name", "body"),
    [
        ("anthropic", "anthropic", "claude-sonnet-4-5-20250929", {}),
        ("openai", "openai", "gpt-5.6", {}),
        ("openai", "openai", "gpt-5", {"service_tier": "flex"}),
        ("azure", "azure", "gpt-5", {}),
        ("gemini", "google", "gemini-2.5-pro", {}),
        ("openrouter", "openrouter", "anthropic/claude-sonnet-4.5", {}),
        ("deepseek", "deepseek", "deepseek-chat", {}),
    ],
)
def test_a_frozen_price_gives_what_genai_prices_gives(provider, listed_as, name, body, input):
    model = Model(name=name, provider=provider, body=body)
    model = model.model_copy(update={"price": listed_price(model, DAY)})
    model = Model.model_validate_json(model.model_dump_json())
    counts = {"cache_read_tokens": 500, "cache_write_tokens": 300, "cache_write_1h_tokens": 100}
    theirs = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=input, output_tokens=70, **counts),
        name,
        provider_id=listed_as,
        genai_request_timestamp=DAY,
        price_context=body,
    )
    usage = Usage(input=input, output=70, cache_read=500, cache_write=300)
    ours = cost_usd(model, usage, {"cache_creation": {"ephemeral_1h_input_tokens": 100}})
    assert ours == pytest.approx(float(theirs.total_price))
    assert ours <= max_cost_usd(model, input, 70)


def test_the_hour_of_freezing_does_not_change_the_price():
    model = Model(name="deepseek-chat", provider="deepseek")
    assert listed_price(model, DAY) == listed_price(model, DAY.replace(hour=20))


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "claude-sonnet-4-5-my-finetune", "provider": "anthropic"},
        {"name": "no-such-model", "provider": "openai"},
        {"name": "gpt-5", "base_url": "http://127.0.0.1:8080/v1"},
        {"name": "gpt-5", "base_url": "https://model.test/v1"},
    ],
)
def test_a_model_that_is_not_listed_by_name_has_an_unknown_cost(settings):
    assert cost_usd(with_frozen_price(Model(**settings)), Usage(input=1, output=1)) is None


def test_another_hosted_provider_is_priced_by_its_url():
    model = Model(name="llama-3.3-70b-versatile", base_url="https://api.groq.com/openai/v1")
    assert with_frozen_price(model).price.source.endswith("groq llama-3.3-70b-versatile")


def test_the_trial_files_price_wins():
    model = with_frozen_price(Model(name="gpt-5", provider="openai", price={"input": 2.0, "output": 10.0}))
    assert cost_usd(model, Usage(input=500_000, output=100_000, cache_read=1000)) == pytest.approx(2.0)
    assert cost_usd(model, None) is None


@pytest.mark.parametrize(
    "then", [None, Price(input=99.0, output=99.0, source="genai-prices 0.1: openai gpt-5")]
)
def test_a_resumed_trial_keeps_what_an_older_price_list_said(then):
    model = Model(name="gpt-5", provider="openai")
    assert with_frozen_price(model, [model.model_copy(update={"price": then})]).price == then


def test_a_price_taken_out_of_the_trial_file_is_a_change():
    frozen = Model(name="m", price={"input": 1.0, "output": 1.0})
    assert with_frozen_price(Model(name="m"), [frozen]).price is None
