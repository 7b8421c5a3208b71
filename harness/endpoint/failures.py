"""Classifying a failed attempt: what to do about it, and whether it can have cost anything."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal

from harness.endpoint.apis.base import table
from harness.ledger.outcomes import Outcome


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OVERFLOW = _any_of(
    "context_length_exceeded|maximum context length|exceeds the context window",  # OpenAI, vLLM, DeepSeek
    "prompt is too long|exceed context limit|model_context_window_exceeded",  # Anthropic
    "exceeds the maximum number of tokens allowed",  # Gemini
    "exceed_context_size|exceeds the available context size",  # llama.cpp
    "longer than the maximum model length|exceeds the context length",  # vLLM, Ollama
)
_FILTERED = _any_of("content_filter|content_policy|invalid_prompt|requires moderation")
_ACCOUNT_BLOCKED = _any_of(
    "insufficient_quota|credit_balance_exhausted|_spend_limit_|organization_usage_limit_exceeded",  # OpenAI
    "credit balance is too low|reached your specified [a-z ]{0,20}usage limits",  # Anthropic
    r"quotaId\W{1,8}\w{0,80}PerDay|credits are depleted|API_KEY_INVALID|pass a valid API key",  # Gemini
)
_REQUEST_SPECIFIC = _any_of(
    "request too large for",  # OpenAI's 429 that waiting cannot fix
    r"item with id \S{1,200} not found|found that support image input",  # 404s, of OpenAI and OpenRouter
)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d{1,9}(?:\.\d+)?)s"')  # Gemini

_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "overloaded_error": 529,
    "server_is_overloaded": 529,
}


Cause = Literal["request", "rate_limit", "endpoint", "unclear"]
_CAUSE_OF_STATUS: dict[int, Cause] = {429: "rate_limit", 529: "endpoint"}


@dataclass(frozen=True)
class Failure:
    """Why an attempt failed, and whether to retry it, end the run or halt the trial."""

    message: str
    remedy: Literal["retry", "end_run", "halt"] = "retry"
    outcome: str = Outcome.ENDPOINT_FAILED
    """The run's outcome, if this failure ends the run."""
    free: bool = False
    """The request was refused before any work, so its usage is known to be zero."""
    retry_after_seconds: float | None = None
    cause: Cause = "unclear"

    @property
    def rejected(self) -> bool:
        """Whether the endpoint objected to this request in particular."""
        return self.cause == "request"


def classify_error(status: int, headers: Mapping[str, str], text: str, implied: int | None = None) -> Failure:
    """Classify an HTTP error. For an error inside a 200 response, `implied` is the status that it stands for."""
    message = f"HTTP {status}: {' '.join(text[:2000].split())[:500]}"
    free = status in (503, 529) or (300 <= status < 500 and status != 408)
    status = implied or status
    text = text[:20_000]
    if _ACCOUNT_BLOCKED.search(text):
        return Failure(message, "halt", free=free)
    if status != 429 and _OVERFLOW.search(text):
        return Failure(message, "end_run", Outcome.CONTEXT_OVERFLOW, free)
    if status in (200, 400, 403) and _FILTERED.search(text):
        return Failure(message, "end_run", Outcome.REFUSED)
    request_specific = _REQUEST_SPECIFIC.search(text)
    if (status in (401, 402, 403, 404, 405, 407) or 300 <= status < 400) and not request_specific:
        return Failure(message, "halt", free=free)
    transient = status in (200, 408, 409, 429) or status >= 500
    advice = headers.get("x-should-retry")
    if advice == "false" or not (transient or advice == "true") or request_specific:
        return Failure(message, "end_run", free=free, cause="request")
    cause = _CAUSE_OF_STATUS.get(status, "unclear")
    return Failure(message, free=free, retry_after_seconds=_retry_after(headers, text), cause=cause)


def implied_status(error: object) -> int | None:
    """Return the HTTP status that an error inside a 200 response stands for, if its code or type tells."""
    for name in (table(error).get("code"), table(error).get("type")):
        if isinstance(name, int) and 400 <= name < 600:
            return name
        if isinstance(name, str) and name in _STATUS_OF_KIND:
            return _STATUS_OF_KIND[name]
    return None


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """Return the seconds that the server asks to wait, from its headers or else from Gemini's error body."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers[name]) * unit
            if math.isfinite(seconds):
                return max(0.0, seconds)
        except (KeyError, ValueError):
            continue
    try:
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    except (KeyError, ValueError, OverflowError):
        delay = _RETRY_DELAY.search(text)
        return float(delay[1]) if delay else None
