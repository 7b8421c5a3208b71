"""Rebuilds a Chat Completions reply from its stream, in any of the shapes that servers give it."""

import json

from harness.endpoint.apis.base import BROKEN_OFF, Json, Stream, arguments_text, is_object, merge_usage, table

_STRUCTURED_OUTPUT = ("tool_calls", "reasoning_details", "content")
"""Any other list or table in a delta, such as a signature or citations, is only about the output."""


class ChatStream(Stream):
    """Gathers one reply's deltas. `finishes_seen` is shared by all the streams of one endpoint."""

    output_events: int = 0

    def __init__(self, finishes_seen: set[str]) -> None:
        self._finishes_seen = finishes_seen
        self._body: Json = {}
        self._finish: str | None = None
        self._texts: dict[str, list[str]] = {}
        self._others: Json = {}
        self._calls: list[Json] = []
        self._call_at: dict[int | None, Json] = {}
        self._counted_events = 0
        """How many of the output events the usage covers."""
        self._usage_may_be_running = False

    def take(self, event: Json) -> None:
        if model := event.get("model"):
            self._body["model"] = model
        if error := error_in(event):
            self._body["error"] = error
        events_before = self.output_events
        usage = event.get("usage") or table(event.get("x_groq")).get("usage")
        for choice in event.get("choices") or ():
            if finish := choice.get("finish_reason"):
                self._finish = finish
                self._finishes_seen.add(finish)
            self._take_delta(choice.get("delta") or {})
            if error := choice.get("error"):
                self._body["error"] = error
            usage = usage or choice.get("usage")  # Kimi's place for it
        if usage:
            # A running total comes with every piece of output, so a first count after some is the sum.
            came_with_output = self.output_events > events_before
            self._usage_may_be_running = came_with_output and self._counted_events == events_before
            self._body["usage"] = merge_usage(self._body.get("usage"), usage)
            self._counted_events = self.output_events
            self.all_but_ended = self._finish is not None  # Before the finish it is a running total.

    def _take_delta(self, delta: Json) -> None:
        for key, value in delta.items():
            if value is None or key == "role":
                continue
            if value and (isinstance(value, str) or key in _STRUCTURED_OUTPUT):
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
                self._texts.setdefault(key, []).append(content_text(value) or "")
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
            call | {"function": call["function"] | {"arguments": _joined(call["function"]["arguments"])}}
            for call in self._calls
        ]
        body = self._body | {"choices": [{"message": message, "finish_reason": self._finish}]}
        if self.ended and self._was_broken_off():
            body.setdefault("error", BROKEN_OFF)
        if "error" in body or self._counted_events < self.output_events:
            body.pop("usage", None)  # It is at best a running total.
        if not (self._finish or self._texts or self._calls):
            body.setdefault("error", "the stream held no reply")
        return body

    def _was_broken_off(self) -> bool:
        """Return whether a text lacks its end. Some servers never give a finish reason, and theirs cannot tell."""
        is_counted = "usage" in self._body and self._counted_events == self.output_events
        was_summed_up = is_counted and not self._usage_may_be_running
        return bool(self._finishes_seen) and not (self._finish or self._calls or was_summed_up)


def content_text(content: str | list[Json] | None) -> str | None:
    """Return the text of a message's content, which may be a list of parts."""
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content


def error_in(body: Json) -> object:
    """Return the error of a body or an event. Older vLLM and SGLang servers write its fields at the top."""
    return body if body.get("object") == "error" else body.get("error")


def _starts_new_call(call: Json, id: str | None) -> bool:
    """Return whether a delta with this ID starts a new tool call instead of continuing `call`.

    Gemini sends parallel calls whole, with no index or all with the same one, and sometimes with no ID.
    """
    if id:
        return call.get("id") not in (None, id)
    return "id" not in call and is_object("".join(call["function"]["arguments"]))


def _joined(pieces: list[str]) -> str:
    """Join a call's arguments. Some servers send "{}" before them, and some send them again at the end."""
    text = "".join(pieces)
    if len(pieces) < 2 or is_object(text):
        return text
    if pieces[0] == "{}" and is_object(text[2:]):
        return text[2:]
    before, last = "".join(pieces[:-1]), pieces[-1]
    is_repeated = is_object(before) and is_object(last) and json.loads(before) == json.loads(last)
    return last if is_repeated else text
