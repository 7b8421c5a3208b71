"""The known providers and their quirks, each with its evidence. docs/endpoints.md lists the sources."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from harness.config.base import Count, Settings

WIDEST_CONTEXT_TOKENS = 2**20
"""No call reads or writes more than its model's context window, and no window is assumed to be wider."""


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
    """Whether Chat Completions opts in to caching with `cache_control`. A written false also holds for Messages."""
    cache_control_in_messages: bool = True
    """Whether Messages opts in to caching with a top-level `cache_control`."""
    states_cost: bool = False
    """Whether `usage.cost` is each call's charge in US dollars."""
    # LiteLLM's list of models has no longer reply at OpenAI or Anthropic. DeepSeek's and Gemini's are from it too.
    longest_reply_tokens: Count = 272_000
    """The most that the model can write in one reply. It bounds a program's call that has no output cap."""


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
    "gemini": Provider(
        ("generativelanguage.googleapis.com",), "google", Quirks(longest_reply_tokens=WIDEST_CONTEXT_TOKENS)
    ),
    # OpenRouter's SDK: `session_id` pins the upstream provider, so that its cache is hit at all. Its "Usage
    # Accounting": `usage.cost` is the amount charged.
    "openrouter": Provider(
        ("openrouter.ai",),
        "openrouter",
        Quirks(
            output_cap="max_completion_tokens",
            cache_key_field="session_id",
            cache_control=True,
            states_cost=True,
            longest_reply_tokens=WIDEST_CONTEXT_TOKENS,
        ),
    ),
    # DeepSeek's "Rate Limit & Isolation": `user_id` isolates the KV cache.
    "deepseek": Provider(
        ("api.deepseek.com",),
        "deepseek",
        Quirks(cache_key_field="user_id", cache_apart=True, longest_reply_tokens=393_216),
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


def usual_api(url: str) -> str:
    """Return the API in which the current models at `url` take tools."""
    provider = provider_at(url)
    path = urlsplit(url).path.rstrip("/")
    if provider == "anthropic" or path.endswith("/anthropic/v1"):
        return "anthropic"
    # From GPT-5.6 on, Chat Completions refuses tools unless reasoning is off. Azure serves Responses for a whole
    # resource, and not under the URL of one deployment.
    if provider == "openai" or (provider == "azure" and path.endswith(("/openai/v1", "/openai"))):
        return "openai-responses"
    return "openai-chat"
