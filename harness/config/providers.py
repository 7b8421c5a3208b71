"""The known providers and their quirks, each with its evidence. docs/endpoints.md lists the sources."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from harness.config.base import Settings


class Quirks(Settings):
    """How one provider differs from the next. The defaults are the provider's."""

    output_cap: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The output cap's name in Chat Completions. Some servers silently ignore the other one."""
    key_header: str = ""
    """The header that carries the key, if not the API's usual one."""
    cache_key_field: str = ""
    """The field of an OpenAI-style request in which each run names a prompt cache of its own."""
    cache_apart: bool = False
    """Whether that name keeps caches apart, rather than only steering requests."""
    cache_control: bool = False
    """Whether Chat Completions must opt in to caching with `cache_control`, as Messages always does."""


@dataclass(frozen=True)
class Provider:
    """A provider of models, which is recognised by the domain of its URL."""

    domains: tuple[str, ...] = ()
    prices: str | None = None
    """The provider's ID in genai-prices."""
    quirks: Quirks = field(default_factory=Quirks)


# OpenAI's SDK: `max_tokens` is deprecated and fails on reasoning models. Its caching guide: before GPT-5.6
# the cache key only steers requests.
_OPENAI = Quirks(output_cap="max_completion_tokens", cache_key_field="prompt_cache_key")

PROVIDERS = {
    "generic": Provider(),
    "openai": Provider(("api.openai.com",), "openai", _OPENAI),
    # The SDK's AzureOpenAI client sends a key as `api-key`.
    "azure": Provider(
        ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
        "azure",
        _OPENAI.model_copy(update={"key_header": "api-key"}),
    ),
    "anthropic": Provider(("api.anthropic.com",), "anthropic"),
    "gemini": Provider(("generativelanguage.googleapis.com",), "google"),
    # OpenRouter's SDK: `session_id` pins the upstream provider, so that its cache is hit at all.
    "openrouter": Provider(
        ("openrouter.ai",),
        "openrouter",
        Quirks(output_cap="max_completion_tokens", cache_key_field="session_id", cache_control=True),
    ),
    # DeepSeek's "Rate Limit & Isolation": `user_id` isolates the KV cache.
    "deepseek": Provider(
        ("api.deepseek.com",), "deepseek", Quirks(cache_key_field="user_id", cache_apart=True)
    ),
    # Ollama, like DeepSeek, silently ignores `max_completion_tokens`.
    "ollama": Provider(),
    # vLLM mixes `cache_salt` into the hash of a prompt's first block.
    "vllm": Provider(quirks=Quirks(cache_key_field="cache_salt", cache_apart=True)),
    "llama.cpp": Provider(),
}


def provider_at(url: str | None) -> str:
    """Return the name of the provider that serves `url`, or "generic" if the domain is not known."""
    host = f".{urlsplit(url or '').hostname}"
    for name, provider in PROVIDERS.items():
        if any(host.endswith(f".{domain}") for domain in provider.domains):
            return name
    return "generic"
