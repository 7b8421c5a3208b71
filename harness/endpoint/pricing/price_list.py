"""Looking a model up in the price list that comes with genai-prices. Nothing is fetched."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from importlib.metadata import version

from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from harness.config.model import Model, Price, Rates, Tier
from harness.config.providers import PROVIDERS
from harness.endpoint.apis.base import PRICE_FIELDS

_RELEASE = re.compile(r"-(latest|\d{8}|\d{4}-\d\d-\d\d)$")
_NOT_PER_TOKEN = ("requests_kcount", "output_reasoning_mtok")


def listed_price(model: Model, day: datetime) -> Price | None:
    """Return the model's price per token, or None if the list has none.

    This is the highest price of that day, so that the hour at which a run starts cannot favour an arm.
    """
    found = _find(model)
    if found is None:
        return None
    provider, listed = found
    context = {key: str(model.body[key]) for key in PRICE_FIELDS if key in model.body}
    hourly = [listed.get_prices(day.astimezone(UTC).replace(hour=hour), context) for hour in range(24)]
    prices = max(hourly, key=lambda each: _rate(each.output_mtok, 1) or -1)
    if prices.input_mtok is None or prices.output_mtok is None:
        return None
    if any(getattr(prices, field) for field in _NOT_PER_TOKEN):
        return None
    rates = {field: getattr(prices, f"{field}_mtok") for field in Rates.model_fields}
    tiered = [rate for rate in rates.values() if isinstance(rate, types.TieredPrices)]

    def rates_at(input_tokens: int) -> dict[str, float | None]:
        return {field: _rate(rate, input_tokens) for field, rate in rates.items()}

    starts = sorted({tier.start for rate in tiered for tier in rate.tiers if tier.start})
    tiers = [Tier.model_validate(rates_at(start + 1) | {"above_input_tokens": start}) for start in starts]
    source = f"genai-prices {version('genai-prices')}: {provider.id} {listed.id}"
    return Price.model_validate(rates_at(1) | {"tiers": tiers, "source": source})


def listed_window(model: Model) -> int | None:
    """Return the model's context window in tokens, or None if the list has none."""
    found = _find(model)
    return found[1].context_window if found else None


def _find(model: Model) -> tuple[types.Provider, types.ModelInfo] | None:
    name = model.name.lower().removeprefix("models/")
    provider_id = PROVIDERS[model.provider].prices
    try:
        provider, listed = get_snapshot().find_provider_model(
            name, None, provider_id, None if provider_id else model.base_url
        )
    except LookupError:
        return None
    names = (name, _RELEASE.sub("", name))
    if not any(each == listed.id.lower() or _lists_exact_name(listed.match, each) for each in names):
        return None
    return provider, listed


def _lists_exact_name(match: types.MatchLogic, name: str) -> bool:
    """Return whether the list has this exact name. Its own matching would price a fine-tune as its base."""
    if isinstance(match, types.ClauseOr):
        return any(_lists_exact_name(clause, name) for clause in match.or_)
    if isinstance(match, types.ClauseAnd):
        return any(_lists_exact_name(clause, name) for clause in match.and_)
    return name in (str(text).lower() for text in vars(match).values())


def _rate(rate: Decimal | types.TieredPrices | None, input_tokens: int) -> float | None:
    if isinstance(rate, types.TieredPrices):
        rate = next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base)
    return None if rate is None else float(rate)
