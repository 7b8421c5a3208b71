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
    is_object,
    merge_usage,
    stop_reason,
    table,
)
from harness.ledger.run_events import ToolCall, Turn, Usage

# Prefixes of the finish reasons with which OpenRouter, DeepSeek, vLLM and Gemini mark an incomplete reply.
_ABORTED_FINISH_PREFIXES = ("error", "insufficient_system_resource", "abort", "function_call_filter")


class OpenAIChat(Api):
    """The API that a trial file names as "openai-chat"."""

    path = "/chat/completions"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.output_cap_field = model.quirks.output_cap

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
        elif not (_text(message["content"]) or "").strip():
            message["content"] = "(empty)"  # Some servers refuse a message with neither text nor calls.
        return [message]

    def tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call.id, "content": output} for call, output in results]

    def stream(self) -> Stream:
        return _ChatStream()

    def usage(self, raw: Json) -> Usage | None:
        input = count(raw, "prompt_tokens")
        output = count(raw, "completion_tokens")
        if input is None or output is None:
            return None
        reasoning = count(raw, "completion_tokens_details", "reasoning_tokens")
        total = count(raw, "total_tokens")
        if total and total > input + output:
            # Gemini and xAI leave reasoning out of the completion tokens, but include it in the total.
            reasoning = total - input - output
            output = total - input
        cache_read = count(raw, "prompt_tokens_details", "cached_tokens")
        cache_write = count(raw, "prompt_tokens_details", "cache_write_tokens")
        if cache_read is None:  # DeepSeek's name
            cache_read = count(raw, "prompt_cache_hit_tokens")
        if cache_write is None:  # vLLM's name
            cache_write = count(raw, "prompt_tokens_details", "created_cache_tokens")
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
        broken_off = finish.startswith(_ABORTED_FINISH_PREFIXES) and f"ended by {finish}"
        return body.get("error") or choice.get("error") or broken_off

    def turn(self, body: Json) -> Turn:
        message = _message(body)
        finish = body["choices"][0].get("finish_reason") or ""
        # Gemini appends the cause to "content_filter".
        refused = finish.startswith("content_filter") or bool(message.get("refusal"))
        return Turn(
            text=_text(message.get("content")) or message.get("refusal") or "",
            tool_calls=[
                ToolCall(
                    id=raw.get("id") or "",
                    name=raw["function"]["name"],
                    arguments=arguments_text(raw["function"].get("arguments")),
                )
                for raw in message.get("tool_calls") or ()
            ],
            reasoning=message.get("reasoning_content") or message.get("reasoning"),
            stop=stop_reason(refused=refused, truncated=finish == "length"),
        )


def _call_fields(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _message(body: Json) -> Json:
    """Return a reply's message. Gemini omits it if a filter or the output cap left no text."""
    choice = body["choices"][0]
    message: Json = choice.get("message", {}) if choice.get("finish_reason") else choice["message"]
    return message


def _text(content: str | list[Json] | None) -> str | None:
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content


def _starts_new_call(call: Json, id: str | None) -> bool:
    """Return whether a delta with this ID starts a new tool call instead of continuing `call`.

    Gemini sends parallel calls whole, with no index or all with the same one, and sometimes with no ID.
    """
    if id:
        return call.get("id") not in (None, id)
    return "id" not in call and is_object("".join(call["function"]["arguments"]))


class _ChatStream(Stream):
    """Rebuilds a chat completion from its deltas."""

    output_events: int = 0

    def __init__(self) -> None:
        self._body: Json = {}
        self._finish: str | None = None
        self._texts: dict[str, list[str]] = {}
        self._others: Json = {}
        self._calls: list[Json] = []
        self._call_at: dict[int | None, Json] = {}

    def take(self, event: Json) -> None:
        if model := event.get("model"):
            self._body["model"] = model
        if error := event.get("error"):
            self._body["error"] = error
        for choice in event.get("choices") or ():
            self._finish = choice.get("finish_reason") or self._finish
            self._take_delta(choice.get("delta") or {})
            if error := choice.get("error"):
                self._body["error"] = error
        if usage := event.get("usage"):
            self._body["usage"] = merge_usage(self._body.get("usage"), usage)
            self.all_but_ended = self._finish is not None  # Before the finish it is a running total.

    def _take_delta(self, delta: Json) -> None:
        for key, value in delta.items():
            if value is None or key == "role":
                continue
            if value:
                self.output_events += 1
            if key == "tool_calls":
                for part in value:
                    self._take_call(part)
            elif key == "reasoning_details":
                for part in value:
                    self._take_reasoning(part)
            elif isinstance(value, str):
                self._texts.setdefault(key, []).append(value)
            elif key == "content":
                self._texts.setdefault(key, []).append(_text(value) or "")
            else:
                self._others[key] = value

    def _take_call(self, part: Json) -> None:
        index = part.pop("index", None)
        function = part.pop("function", None) or {}
        call = self._call_at.get(index)
        if call is None or (function.get("name") and _starts_new_call(call, part.get("id"))):
            call = {"function": {"name": "", "arguments": []}}
            self._call_at[index] = call
            self._calls.append(call)
        call |= {key: value for key, value in part.items() if value and not call.get(key)}
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        if function.get("arguments"):
            call["function"]["arguments"].append(arguments_text(function["arguments"]))

    def _take_reasoning(self, part: Json) -> None:
        """Join the pieces of one of OpenRouter's reasoning blocks, which must be sent back whole."""
        blocks = self._others.setdefault("reasoning_details", [])
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(part.get("type", ""))
        if field and blocks and all(blocks[-1].get(key) == part.get(key) for key in ("type", "index")):
            joined = (blocks[-1].get(field) or "") + (part.get(field) or "")
            blocks[-1] |= {key: value for key, value in part.items() if value} | {field: joined}
        else:
            blocks.append(part)

    def body(self) -> Json:
        message: Json = self._others | {key: "".join(parts) for key, parts in self._texts.items()}
        message["tool_calls"] = [
            call | {"function": call["function"] | {"arguments": "".join(call["function"]["arguments"])}}
            for call in self._calls
        ]
        body = self._body | {"choices": [{"message": message, "finish_reason": self._finish}]}
        if "error" in body:
            body.pop("usage", None)  # after an error it is at best a running total
        elif not (self._finish or self._texts or self._calls):
            body["error"] = "the stream held no reply"
        return body
