"""A trial file's [model] table. Each attribute's docstring is its help in an editor."""

import json
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from harness.config.base import Count, NotNegative, Positive, Settings
from harness.config.providers import PROVIDERS, Quirks, provider_at
from harness.text import suggest

OUTPUT_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
_RESERVED_BODY_FIELDS = {
    "model": "set [model] name instead",
    "stream": "set [model] stream instead",
    **dict.fromkeys(OUTPUT_CAP_FIELDS, "set [model] max_output_tokens instead"),
    **dict.fromkeys(("messages", "input", "system", "instructions", "tools", "n"), "the harness fills it in"),
}


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    # An unset shell variable can leave the port empty. The key would then go to whatever listens on port 80.
    well_formed = url.isprintable() and " " not in url and not parts.netloc.endswith(":")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not well_formed:
        raise ValueError('it should be a URL such as "http://127.0.0.1:8080/v1"')
    return url


def _variable_name(name: str | None) -> str | None:
    if not name:
        return None
    if not (name.isidentifier() and name.isascii()):
        raise ValueError('it should name an environment variable, such as "MY_KEY", and not hold the key')
    return name


Url = Annotated[str, AfterValidator(_http_url)]


class Rates(Settings):
    """US dollars per million tokens."""

    input: NotNegative
    output: NotNegative
    cache_read: NotNegative | None = None
    """Defaults to the input price."""
    cache_write: NotNegative | None = None
    """Defaults to the input price."""
    cache_write_1h: NotNegative | None = None
    """For Anthropic's one-hour cache. Defaults to `cache_write`."""


class Tier(Rates):
    """The rates for the whole of a call with a long input."""

    above_input_tokens: Count


class Price(Rates):
    """US dollars per million tokens."""

    tiers: list[Tier] = Field(default_factory=list)
    source: str | None = None
    """Where the price comes from. Freezing fills this in for a price that it looks up."""


class Model(Settings):
    """A model and how to reach it. Fields marked `exclude` say only how, and are not frozen."""

    base_url: Url | None = Field(default=None, exclude=True)
    """The endpoint, such as "http://127.0.0.1:8080/v1"."""
    api_key_env: Annotated[str | None, AfterValidator(_variable_name)] = Field(default=None, exclude=True)
    """The environment variable that holds the key, or "" for none. The key itself is never stored."""
    api_key_command: str | None = Field(default=None, exclude=True, repr=False)
    """A shell command that prints a token that expires, in place of `api_key_env`. Neither is stored."""
    api_key_refresh_seconds: Positive = Field(default=240.0, exclude=True)
    """The age at which a token from `api_key_command` is fetched again."""
    headers: dict[str, str] = Field(default_factory=dict, exclude=True, repr=False)
    """Further headers for every request. "${NAME}" is read from the environment. None is stored."""
    proxy: str | None = Field(default=None, exclude=True, repr=False)
    """A proxy's URL, or "" for none. By default HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY decide."""
    ca_file: str | None = Field(default=None, exclude=True)
    """A PEM file of certificate authorities to trust besides the usual ones, relative to the trial file."""
    timeout_seconds: Positive | None = Field(default=None, exclude=True)
    """The longest that one call may take. By default only silence times a call out."""
    silence_seconds: Positive | None = Field(default=None, exclude=True)
    """The longest that a stream may be silent. By default it is `timeout_seconds` if that is set, or else 600.

    A stream of nothing but pings, and a reply that is not streamed, get twice as long.
    """

    name: Annotated[str, Field(min_length=1)]
    """The model's name at the endpoint."""
    api: str = "openai-chat"
    """"openai-chat", "openai-responses", "anthropic", or your own as "file.py:Class"."""
    provider: str = Field(default="", validate_default=True)
    """Whose quirks and prices apply, such as "openai" or "vllm". By default `base_url` decides."""
    quirks: Quirks = Field(default=Quirks(), validate_default=True)
    tool_calling: Literal["native", "text"] = "native"
    """"text" describes the tools in the prompt, for a model or server that has no tool calling."""
    text_reader: Literal[1, 2] = 1
    """How calls are found in text. 2, a new trial's default, tells thinking without its opening tag, and prose."""
    cap_programs: bool = True
    """Whether `max_output_tokens` binds outside programs. In a new trial it does only if the file sets it."""
    stream: bool = True
    max_output_tokens: Count = 16_384
    ask_to_go_on: bool = False
    """A cut, empty or unreadable reply is not taken as an answer. A new trial gets true."""
    remind_to_edit: bool = False
    """An editing agent that stops with no tool used or no file changed is reminded once. A new trial gets true."""
    warn_of_limits: bool = False
    """An agent is warned once each when steps, time or tokens run low. A new trial gets true."""
    tools_version: Literal[1, 2] = 1
    """In 2, `bash` takes a time-out, `view_file` announces every cut, and `edit_file` shows its result.

    A new trial gets 2.
    """
    fit_output_cap: bool = False
    """Whether the cap is lowered where the window or the model needs that. A new trial has this on."""
    compaction: bool = False
    """Whether a history that fills the window is summarised. A new trial has this on."""
    context_tokens: Count | None = None
    """The context window. By default it is what genai-prices lists, or else is learnt from an overflow."""
    temperature: NotNegative | None = None
    body: dict[str, Any] = Field(default_factory=dict)
    """Further fields for every request's body."""
    price: Price | None = None
    """By default, what genai-prices lists when the trial is frozen."""
    stated_cost: bool = False
    """Whether a charge that the provider states is the call's cost, whatever the price. In a new trial it is."""

    @property
    def cache_apart(self) -> bool:
        """Whether no run can read what another has left in the provider's prompt cache."""
        field = self.quirks.cache_key_field
        return self.quirks.cache_apart and self.api.startswith("openai-") and field not in ("", *self.body)

    # The URL is not frozen, but it implies a provider and its quirks, which shape each request. The next two
    # validators store them in fields that are frozen.
    @field_validator("provider")
    @classmethod
    def _known_provider(cls, name: str, info: ValidationInfo) -> str:
        if name and name not in PROVIDERS:
            raise ValueError(f"it is not a known provider. {suggest(name, PROVIDERS)}")
        return name or provider_at(info.data.get("base_url"))

    @field_validator("quirks")
    @classmethod
    def _merge_with_provider_quirks(cls, own: Quirks, info: ValidationInfo) -> Quirks:
        usual = PROVIDERS[info.data.get("provider", "generic")].quirks.model_dump()
        if info.data.get("api") == "anthropic":
            # Anthropic's SDK sends the key as `x-api-key`, even to Azure.
            del usual["key_header"]
        return Quirks(**usual | own.model_dump(exclude_unset=True))

    @field_validator("api_key_command")
    @classmethod
    def _one_source_of_the_key(cls, command: str | None, info: ValidationInfo) -> str | None:
        if command and info.data.get("api_key_env"):
            raise ValueError("it takes the place of api_key_env: remove one of the two")
        return command or None

    @field_validator("body")
    @classmethod
    def _check_body(cls, body: dict[str, Any]) -> dict[str, Any]:
        if reserved := body.keys() & _RESERVED_BODY_FIELDS:
            key = min(reserved)
            raise ValueError(f'it cannot hold "{key}": {_RESERVED_BODY_FIELDS[key]}')
        try:
            json.dumps(body, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("it should hold only what JSON can: put a date in quotes") from None
        return body

    @field_validator("headers")
    @classmethod
    def _header_names(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in headers):
            raise ValueError('a header is named with letters, digits and -, as in "X-Team"')
        return headers
