"""The cost of a call in dollars. Without a price or a charge that the provider states, it is unknown."""

from collections.abc import Iterable
from datetime import UTC, datetime
from urllib.parse import urlsplit

from harness.config.model import Model, Price, Rates
from harness.config.providers import PROVIDERS
from harness.endpoint.apis.base import Json, count, table
from harness.endpoint.connection import is_loopback
from harness.ledger.run_events import Usage

TICKS_PER_USD = 10**10
"""The unit of xAI's `cost_in_usd_ticks`."""


def with_frozen_price(model: Model, frozen: Iterable[Model] = ()) -> Model:
    """Return `model` with its listed price, unless the trial file gives one.

    `frozen` holds the models of a trial that is being resumed. What was looked up then still stands, even
    if that was nothing, so a newer price list neither changes the trial nor stops it.
    """
    if model.price:
        return model
    for earlier in frozen:
        looked_up = earlier.price is None or (earlier.price.source or "").startswith("genai-prices")
        if looked_up and earlier.model_dump(exclude={"price"}) == model.model_dump(exclude={"price"}):
            return model.model_copy(update={"price": earlier.price})
    if not _may_be_listed(model):
        return model
    # This import is here because loading genai-prices takes half a second.
    from harness.endpoint.pricing.price_list import listed_price

    return model.model_copy(update={"price": listed_price(model, datetime.now(UTC))})


def with_frozen_window(model: Model, frozen: Model | None = None) -> Model:
    """Return `model` with its listed context window, unless the trial file gives one or has no use for it.

    `frozen` is the model of a trial that is being resumed, whose window still stands.
    """
    if model.context_tokens or not (model.compaction or model.fit_output_cap):
        return model
    if frozen:
        return model.model_copy(update={"context_tokens": frozen.context_tokens})
    if not _may_be_listed(model):
        return model
    from harness.endpoint.pricing.price_list import listed_window

    return model.model_copy(update={"context_tokens": listed_window(model)})


def _may_be_listed(model: Model) -> bool:
    host = urlsplit(model.base_url or "").hostname
    return bool(PROVIDERS[model.provider].prices or (host and not is_loopback(host)))


def cost_usd(model: Model, usage: Usage | None, raw_usage: Json | None = None) -> float | None:
    """Return what a call cost: the charge that the provider states, or else its tokens at the model's price."""
    if usage is None:
        return None
    priced = _priced_usd(model, usage, raw_usage)
    if not model.stated_cost:
        return priced
    raw = table(raw_usage)
    if (ticks := count(raw, "cost_in_usd_ticks")) is not None:
        return ticks / TICKS_PER_USD
    if not model.quirks.states_cost:  # Another server's `cost` may be in any unit.
        return priced
    charge = _amount(raw.get("cost"))
    if charge is None:
        return priced if usage.tokens else 0.0
    upstream = _amount(table(raw.get("cost_details")).get("upstream_inference_cost"))
    if not raw.get("is_byok", upstream is not None and upstream > charge):
        return charge
    # With the user's own key at the upstream provider, `cost` is only OpenRouter's fee.
    upstream = priced if upstream is None else upstream
    return None if upstream is None else charge + upstream


def has_known_cost(model: Model) -> bool:
    """Return whether a served call can be expected to have a cost in dollars."""
    return model.price is not None or (model.stated_cost and model.quirks.states_cost)


def _amount(value: object) -> float | None:
    """Return a stated amount of dollars, or None if it is not one."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < 2**53 else None


def _priced_usd(model: Model, usage: Usage, raw_usage: Json | None) -> float | None:
    if model.price is None:
        return None
    rates = _rates_at(model.price, usage.input)
    write_rate = rates.input if rates.cache_write is None else rates.cache_write
    written_for_an_hour = count(raw_usage, "cache_creation", "ephemeral_1h_input_tokens")
    # Cached tokens are part of the input, so each kind adds only the difference from the rate already charged.
    cached = [
        (usage.cache_read, rates.cache_read, rates.input),
        (usage.cache_write, write_rate, rates.input),
        (written_for_an_hour, rates.cache_write_1h, write_rate),
    ]
    surcharge = sum(
        min(tokens, usage.input) * (rate - charged)
        for tokens, rate, charged in cached
        if tokens and rate is not None
    )
    return (usage.input * rates.input + surcharge + usage.output * rates.output) / 1e6


def max_cost_usd(model: Model, input_tokens: int, output_tokens: int) -> float | None:
    """Return the most that a call of up to this size can cost, or None if the model has no price."""
    price = model.price
    if price is None:
        return None
    possible = [price, *(tier for tier in price.tiers if input_tokens > tier.above_input_tokens)]
    input_rate = max(_highest_input_rate(rates) for rates in possible)
    output_rate = max(rates.output for rates in possible)
    return (input_tokens * input_rate + output_tokens * output_rate) / 1e6


def _highest_input_rate(rates: Rates) -> float:
    return max(
        rate or 0.0 for rate in (rates.input, rates.cache_read, rates.cache_write, rates.cache_write_1h)
    )


def _rates_at(price: Price, input_tokens: int) -> Rates:
    passed = [tier for tier in price.tiers if input_tokens > tier.above_input_tokens]
    return max(passed, key=lambda tier: tier.above_input_tokens) if passed else price
