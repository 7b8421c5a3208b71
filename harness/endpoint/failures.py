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
    r"longer than the model\W{0,2}s context length|exceeds the maximum allowed input length",  # SGLang, others
    "input is too long|maximum prompt length is|reduce the length of the messages",  # Bedrock, xAI, Groq
    "greater than the context length|context window exceeds limit",  # LM Studio, MiniMax
    "exceeded model token limit|range of input length should be",  # Kimi, Qwen
    "ended by model_length",  # Mistral's finish reason
)
_OUTPUT_CAP = "max_?(?:completion_?|output_?|new_?)?tokens"
_CAP_TOO_LARGE = _any_of(
    rf'{_OUTPUT_CAP}[^"]{{0,60}}(?:too large|exceed|at most|less than or equal|must be <=)',
    rf"range of {_OUTPUT_CAP}|maximum allowed number of output tokens",  # DeepSeek and Qwen, Anthropic
)
_SLIP = _any_of(
    r"code\W{1,8}(?:tool_use_failed|output_parse_failed)",  # Groq
    "error parsing tool call|MALFORMED_FUNCTION_CALL",  # Ollama, Gemini
    "model produced output that does not match|failed to parse input at pos",  # llama.cpp
)
_CAP_USED_UP = _any_of("could not finish the message because max_tokens")  # OpenAI, if reasoning took it all
_POLICY_CODE = _any_of(r"(?:code|type)\W{1,8}(?:misalignment_policy_violation|cyber_policy|bio_policy)")
_FILTERED = _any_of(
    "content_filter|content_policy|invalid_prompt|requires moderation",  # Azure, OpenAI, OpenRouter
    "content filtering policy",  # Anthropic
)
_ACCOUNT_BLOCKED = _any_of(
    "insufficient_quota|credit_balance_exhausted|_spend_limit_|organization_usage_limit_exceeded",  # OpenAI
    "credit balance is too low|reached your specified [a-z ]{0,20}usage limits",  # Anthropic
    r"quotaId\W{1,8}\w{0,80}PerDay|credits are depleted|API_KEY_INVALID|pass a valid API key",  # Gemini
)
_REQUEST_SPECIFIC = _any_of(
    "request too large for",  # OpenAI's 429 that waiting cannot fix
    r"item with id \S{1,200} not found|found that support image input",  # 404s, of OpenAI and OpenRouter
)
_STATED_WAIT = re.compile(
    r'(?:"retryDelay":\s*"|try again in |retry after )'  # Gemini, OpenAI and Groq, Azure
    r"(?:(?P<h>\d{1,4})h)?(?:(?P<m>\d{1,4})m(?!s))?"
    r"(?:(?P<ms>\d{1,9}(?:\.\d+)?) ?ms|(?P<s>\d{1,9}(?:\.\d+)?) ?s)?",
    re.IGNORECASE,
)
_SECONDS_IN = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}

_TOO_LARGE_STATUSES = (400, 413, 422)
_BUSY_STATUSES = (429, 503, 529)

_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "too_many_requests": 429,
    "flex_unavailable": 429,
    "RESOURCE_EXHAUSTED": 429,
    "unavailable_error": 503,
    "UNAVAILABLE": 503,
    "overloaded_error": 529,
    "server_is_overloaded": 529,
}


Cause = Literal["request", "rate_limit", "endpoint", "model", "unclear"]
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
    """The cause is "model" if the endpoint worked, but could not make a reply of what the model wrote."""
    may_be_too_large: bool = False
    """The request was rejected in unknown words, with a status that servers give to a full context."""

    @property
    def rejected(self) -> bool:
        """Whether the endpoint objected to this request in particular."""
        return self.cause == "request"

    @property
    def used_up_the_cap(self) -> bool:
        """Whether the error stands for a reply that reached the output cap before it said anything."""
        return self.cause == "model" and self.outcome == Outcome.LIMIT_EXCEEDED

    @property
    def may_be_outage(self) -> bool:
        """Whether the endpoint may be failing every request."""
        return self.remedy == "retry" and self.cause != "model"


def classify_error(
    status: int,
    headers: Mapping[str, str],
    text: str,
    implied: int | None = None,
    before_output: bool = False,
) -> Failure:
    """Classify an HTTP error.

    For an error inside a 200 response, `implied` is the status that it stands for, and `before_output` says that
    the model is known to have written nothing yet.
    """
    message = f"HTTP {status}: {' '.join(text[:2000].split())[:500]}"
    free = status in (503, 529) or (300 <= status < 500 and status != 408)
    free = free or (before_output and implied in _BUSY_STATUSES)
    status = implied or status
    text = text[:20_000]
    if _SLIP.search(text):  # This comes first because it quotes the model, which may have written any words.
        return Failure(message, outcome=Outcome.MALFORMED_REPLY, cause="model")
    if _CAP_USED_UP.search(text):
        return Failure(message, "end_run", Outcome.LIMIT_EXCEEDED, cause="model")
    if _ACCOUNT_BLOCKED.search(text):
        return Failure(message, "halt", free=free)
    size_status = status in _TOO_LARGE_STATUSES
    if (status != 429 and _OVERFLOW.search(text)) or (size_status and _CAP_TOO_LARGE.search(text)):
        return Failure(message, "end_run", Outcome.CONTEXT_OVERFLOW, free)
    if _POLICY_CODE.search(text) or (status in (200, 400, 403) and _FILTERED.search(text)):
        return Failure(message, "end_run", Outcome.REFUSED)
    if _REQUEST_SPECIFIC.search(text):
        return Failure(message, "end_run", free=free, cause="request")
    if status in (401, 402, 403, 404, 405, 407) or 300 <= status < 400:
        return Failure(message, "halt", free=free)
    transient = status in (200, 408, 409, 429) or status >= 500
    advice = headers.get("x-should-retry")
    if advice == "false" or not (transient or advice == "true"):
        return Failure(message, "end_run", free=free, cause="request", may_be_too_large=size_status)
    # A try that may have cost tokens counts as a strike, so that a probe comes before the budget is gone.
    cause = _CAUSE_OF_STATUS.get(status, "unclear") if free else "unclear"
    return Failure(message, free=free, retry_after_seconds=_retry_after(headers, text), cause=cause)


def implied_status(error: object) -> int | None:
    """Return the HTTP status that an error inside a 200 response stands for, if its code or type tells."""
    for field in ("code", "status_code", "type", "status"):
        name = str(table(error).get(field))
        if re.fullmatch("[45][0-9][0-9]", name):
            return int(name)
        if name in _STATUS_OF_KIND:
            return _STATUS_OF_KIND[name]
    return None


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """Return the seconds that the server asks to wait, from its headers or else from the error's text."""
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
        stated = _STATED_WAIT.search(text)
        amounts = stated.groupdict(default="0") if stated else {}
        return sum(float(amount) * _SECONDS_IN[unit] for unit, amount in amounts.items()) or None
