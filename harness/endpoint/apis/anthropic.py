"""Anthropic's Messages API."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from harness.config.model import Model
from harness.endpoint.apis.base import (
    BROKEN_OFF,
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

MIN_THINKING_BUDGET = 1024
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")


class Anthropic(Api):
    """The API that a trial file names as "anthropic"."""

    path = "/messages"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._stop_reasons_seen: set[str] = set()

    def headers(self, key: str | None) -> dict[str, str]:
        # The later version of the API refuses `temperature`.
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def request(self, system: str, tools: Sequence[ToolSpec], cache_key: str) -> Json:
        body: Json = {"system": system, "stream": self.model.stream}
        if tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in tools
            ]
        self.constrain(body, cache_key)
        return body

    def constrain(self, body: Json, cache_key: str = "") -> int:
        cap = super().constrain(body, cache_key)
        budget = count(body, "thinking", "budget_tokens")
        # The thinking budget must be below the output cap.
        if budget and budget >= cap and "thinking" not in self.model.body:
            if cap > MIN_THINKING_BUDGET:
                body["thinking"] = body["thinking"] | {"budget_tokens": cap - 1}
            else:
                body["thinking"] = {"type": "disabled"}
        return cap

    def caching(self, body: Json, cache_key: str) -> Json:
        return cache_control_field(body) if self.model.quirks.cache_control_in_messages else {}

    def user(self, text: str) -> list[Json]:
        return [{"role": "user", "content": text if text.strip() else "(empty)"}]

    def assistant(self, body: Json, turn: Turn) -> list[Json]:
        blocks = []
        calls = iter(turn.tool_calls)
        for block in body["content"]:
            if block["type"] == "tool_use":
                call = next(calls)
                block = block | {"id": call.id, "input": msgspec.json.decode(call.arguments)}
            if block["type"] != "text" or block["text"].strip():  # the API rejects a blank text block
                blocks.append(block)
        # The API rejects a turn that ends with thinking.
        while blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
            blocks.pop()
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in results]
        return [{"role": "user", "content": blocks}]

    def stream(self) -> Stream:
        return _MessagesStream(self._stop_reasons_seen)

    def usage(self, raw: Json) -> Usage | None:
        # The server's own compaction is billed, but is outside the top-level counts.
        parts = [raw, *(part for part in raw.get("iterations") or () if part.get("type") == "compaction")]

        def total(name: str) -> int | None:
            if count(raw, name) is None:
                return None
            return sum(count(part, name) or 0 for part in parts)

        fresh = total("input_tokens")
        output = total("output_tokens")
        read = total("cache_read_input_tokens")
        written = total("cache_creation_input_tokens")
        if fresh is None or output is None:
            return None
        return Usage(
            input=sum(tokens for tokens in (fresh, read, written) if tokens is not None),
            output=output,
            cache_read=read,
            cache_write=written,
            reasoning=count(raw, "output_tokens_details", "thinking_tokens"),
        )

    def error(self, body: Json) -> object:
        reason = body.get("stop_reason")
        return body.get("error") or (reason == "model_context_window_exceeded" and reason)

    def turn(self, body: Json) -> Turn:
        blocks = body["content"]
        reason = body.get("stop_reason")
        return Turn(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            tool_calls=[
                ToolCall(
                    id=block.get("id") or "", name=block["name"], arguments=arguments_text(block["input"])
                )
                for block in blocks
                if block["type"] == "tool_use"
            ],
            reasoning="".join(block["thinking"] for block in blocks if block["type"] == "thinking") or None,
            stop=stop_reason(refused=reason == "refusal", truncated=reason == "max_tokens"),
        )


@dataclass
class _Block:
    """A content block as it began, and the pieces that have come for each of its fields."""

    start: Json
    pieces: dict[str, list[str]]

    def joined(self) -> Json:
        block = dict(self.start)
        for field, pieces in self.pieces.items():
            text = "".join(pieces)
            if field != "partial_json":
                block[field] = (block.get(field) or "") + text
            elif text:
                block["input"] = msgspec.json.decode(text) if is_object(text) else text
        return block


class _MessagesStream(Stream):
    """Rebuilds a message from its content blocks, whose fields arrive in pieces."""

    ends_with_done = False
    output_events: int = 0

    def __init__(self, stop_reasons_seen: set[str]) -> None:
        """`stop_reasons_seen` is shared by all the streams of one endpoint."""
        self._stop_reasons_seen = stop_reasons_seen
        self._body: Json = {}
        self._blocks: list[_Block] = []
        self._block_at: dict[int, _Block] = {}
        self._usage_is_final = False

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self.output_events += 1
                for field in event["delta"].keys() & _DELTA_FIELDS:
                    self._block_at[event["index"]].pieces.setdefault(field, []).append(event["delta"][field])
            case "message_start":
                self._body |= event["message"]
            case "content_block_start":
                self.output_events += 1
                self._start_block(event["index"], event["content_block"])
            case "message_delta":
                usage = _later_usage(self._body.get("usage"), table(event.get("usage")))
                self._body |= table(event.get("delta")) | {"usage": usage}
                if count(event, "usage", "output_tokens") is not None:
                    self._usage_is_final = True
                if reason := self._body.get("stop_reason"):
                    self._stop_reasons_seen.add(reason)
                self.all_but_ended = self._usage_is_final and bool(reason)
            case "message_stop":
                self.ended = True
            case _ if event.get("error"):
                self._body["error"] = event["error"]

    def _start_block(self, index: int, start: Json) -> None:
        """A proxy may give every block the same index, or send a block's start again with each piece."""
        block = self._block_at.get(index)
        if block and (block.start == start or (start.get("id") and start["id"] == block.start.get("id"))):
            block.start = start
        else:
            self._block_at[index] = _Block(start, pieces={})
            self._blocks.append(self._block_at[index])

    def body(self) -> Json:
        body = self._body | {"content": [block.joined() for block in self._blocks]}
        if not (self._usage_is_final and self.ended):
            body.pop("usage", None)
        if self.ended and self._was_broken_off():
            body.setdefault("error", BROKEN_OFF)
        return body

    def _was_broken_off(self) -> bool:
        """Return whether a text lacks its end. Some servers never give a stop reason, and theirs cannot tell."""
        has_calls = any(block.start.get("type") == "tool_use" for block in self._blocks)
        is_whole = self._body.get("stop_reason") or self._usage_is_final or has_calls
        return bool(self._stop_reasons_seen) and not is_whole


def _later_usage(earlier: object, later: Json) -> Json:
    """Merge a stream's usage. No fresh input is a true count if the same event says that it was all cached."""
    usage = merge_usage(earlier, later)
    is_cached = later.get("cache_read_input_tokens") or later.get("cache_creation_input_tokens")
    if is_cached and later.get("input_tokens") == 0:
        usage["input_tokens"] = 0
    return usage
