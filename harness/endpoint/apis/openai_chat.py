"""OpenAI's Chat Completions API, with the variations of the many servers that copy it."""

from collections.abc import Sequence

from harness.config.model import Model
from harness.endpoint.apis.base import (
    Api,
    Json,
    Stream,
    ToolSpec,
    arguments_text,
    cache_control_field,
    count,
    stop_reason,
    table,
)
from harness.endpoint.apis.chat_stream import ChatStream, content_text, error_in
from harness.ledger.run_events import ToolCall, Turn, Usage

# These are prefixes of finish reasons, since Gemini appends the cause to some.
_BROKEN_OFF = (
    "error",  # OpenRouter, Mistral
    "abort",  # vLLM, SGLang
    "insufficient_system_resource",  # DeepSeek
    "network_error",  # Z.ai
    "function_call_filter",  # Gemini
    "malformed_function_call",
    "model_length",  # Mistral, for a full window
    "model_context_window_exceeded",  # Z.ai
)
# Proxies pass on the words of Anthropic and Gemini, and "sensitive" is Z.ai's.
_FILTERED = ("content_filter", "sensitive", "refusal", "safety", "recitation", "prohibited_content")
_CUT = ("length", "max_tokens")


class OpenAIChat(Api):
    """The API that a trial file names as "openai-chat"."""

    path = "/chat/completions"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.output_cap_field = model.quirks.output_cap
        self._finishes_seen: set[str] = set()

    def request(self, system: str, tools: Sequence[ToolSpec], cache_key: str) -> Json:
        body: Json = {"messages": [{"role": "system", "content": system}], "stream": self.model.stream}
        if tools:
            body["tools"] = [{"type": "function", "function": vars(tool)} for tool in tools]
        self.constrain(body, cache_key)
        return body

    def constrain(self, body: Json, cache_key: str = "") -> int:
        cap = super().constrain(body, cache_key)
        if body.get("stream"):
            body["stream_options"] = table(body.get("stream_options")) | {"include_usage": True}
        return cap

    def caching(self, body: Json, cache_key: str) -> Json:
        fields = super().caching(body, cache_key)
        if self.model.quirks.cache_control:
            return fields | cache_control_field(body)
        return fields

    def user(self, text: str) -> list[Json]:
        return [{"role": "user", "content": text}]

    def assistant(self, body: Json, turn: Turn) -> list[Json]:
        message = {key: value for key, value in _message(body).items() if value is not None}
        message = {"content": ""} | message | {"role": "assistant"}
        if received := message.pop("tool_calls", None):
            message["tool_calls"] = [
                raw | _call_fields(call) for raw, call in zip(received, turn.tool_calls, strict=True)
            ]
        elif not (content_text(message["content"]) or "").strip():
            message["content"] = "(empty)"  # Some servers refuse a message with neither text nor calls.
        return [message]

    def tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call.id, "content": output} for call, output in results]

    def stream(self) -> Stream:
        return ChatStream(self._finishes_seen)

    def usage(self, raw: Json) -> Usage | None:
        input = count(raw, "prompt_tokens")
        output = count(raw, "completion_tokens")
        if input is None or output is None:
            return None
        cache_read = count(raw, "prompt_tokens_details", "cached_tokens")
        cache_write = count(raw, "prompt_tokens_details", "cache_write_tokens")
        if cache_read is None:  # DeepSeek's name
            cache_read = count(raw, "prompt_cache_hit_tokens")
        if cache_write is None:  # vLLM's name
            cache_write = count(raw, "prompt_tokens_details", "created_cache_tokens")
        cached = [tokens for tokens in (cache_read, cache_write) if tokens]
        if max(cached, default=0) > input:  # A proxy has passed on Anthropic's count, which leaves them out.
            input += sum(cached)
        reasoning = count(raw, "completion_tokens_details", "reasoning_tokens")
        total = count(raw, "total_tokens")
        if total and total > input + output:
            # Gemini and xAI leave reasoning out of the completion tokens, but include it in the total.
            reasoning = total - input - output
            output = total - input
        return Usage(
            input=input,
            output=output,
            cache_read=cache_read,
            cache_write=cache_write,
            reasoning=reasoning,
        )

    def error(self, body: Json) -> object:
        choice = (body.get("choices") or [{}])[0]
        finish = choice.get("finish_reason") or ""
        broken_off = finish.lower().startswith(_BROKEN_OFF) and f"ended by {finish}"
        return error_in(body) or choice.get("error") or broken_off

    def turn(self, body: Json) -> Turn:
        message = _message(body)
        finish = (body["choices"][0].get("finish_reason") or "").lower()
        refused = finish.startswith(_FILTERED) or bool(message.get("refusal"))
        return Turn(
            text=content_text(message.get("content")) or message.get("refusal") or "",
            tool_calls=[
                ToolCall(
                    id=raw.get("id") or "",
                    name=raw["function"]["name"],
                    arguments=arguments_text(raw["function"].get("arguments")),
                )
                for raw in message.get("tool_calls") or ()
            ],
            reasoning=message.get("reasoning_content") or message.get("reasoning"),
            stop=stop_reason(refused=refused, truncated=finish in _CUT),
        )


def _call_fields(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _message(body: Json) -> Json:
    """Return a reply's message. Gemini omits it if a filter or the output cap left no text."""
    choice = body["choices"][0]
    message: Json = choice.get("message", {}) if choice.get("finish_reason") else choice["message"]
    return message
