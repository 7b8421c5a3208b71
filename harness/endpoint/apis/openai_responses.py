"""OpenAI's Responses API. Nothing is stored at the server: each request carries the whole conversation."""

from collections.abc import Sequence

from harness.endpoint.apis.base import Api, Json, Stream, ToolSpec, arguments_text, count, stop_reason, table
from harness.ledger.run_events import ToolCall, Turn, Usage

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_WAITING_EVENTS = ("response.created", "response.queued", "response.in_progress", "keepalive", "ping")
_ARGUMENTS_OF = {"function_call": "arguments", "custom_tool_call": "input"}


class OpenAIResponses(Api):
    """The API that a trial file names as "openai-responses"."""

    path = "/responses"
    history_key = "input"
    output_cap_field = "max_output_tokens"

    def request(self, system: str, tools: Sequence[ToolSpec], cache_key: str) -> Json:
        body: Json = {"instructions": system, "stream": self.model.stream, "store": False}
        # OpenAI includes the reasoning by default, and its models without reasoning reject this field.
        if self.model.provider != "openai":
            body["include"] = ["reasoning.encrypted_content"]
        if tools:
            body["tools"] = [{"type": "function", "strict": False, **vars(tool)} for tool in tools]
        self.constrain(body, cache_key)
        return body

    def user(self, text: str) -> list[Json]:
        return [{"role": "user", "content": text}]

    def assistant(self, body: Json, turn: Turn) -> list[Json]:
        items = []
        calls = iter(turn.tool_calls)
        for item in body["output"]:
            if item["type"] in _ARGUMENTS_OF:
                call = next(calls)
                item = item | {"call_id": call.id, _ARGUMENTS_OF[item["type"]]: call.arguments}
            items.append({key: value for key, value in item.items() if value is not None})
        while items and items[-1]["type"] == "reasoning":  # the API rejects reasoning with no item after it
            items.pop()
        return items

    def tool_results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": text} for call, text in results
        ]

    def stream(self) -> Stream:
        return _ResponsesStream()

    def usage(self, raw: Json) -> Usage | None:
        input = count(raw, "input_tokens")
        output = count(raw, "output_tokens")
        if input is None or output is None:
            return None
        return Usage(
            input=input,
            output=output,
            cache_read=count(raw, "input_tokens_details", "cached_tokens"),
            cache_write=count(raw, "input_tokens_details", "cache_write_tokens"),
            reasoning=count(raw, "output_tokens_details", "reasoning_tokens"),
        )

    def error(self, body: Json) -> object:
        status = body.get("status")
        return body.get("error") or (status in ("failed", "cancelled") and f"the response has {status=}")

    def turn(self, body: Json) -> Turn:
        def items(kind: str) -> list[Json]:
            return [item for item in body["output"] if item["type"] == kind]

        text_parts = [part for item in items("message") for part in item["content"]]
        reasoning_parts: list[Json] = []
        for item in items("reasoning"):
            reasoning_parts += item.get("content") or item.get("summary") or ()
        reason = table(body.get("incomplete_details")).get("reason")
        refused = reason == "content_filter" or any(part.get("refusal") for part in text_parts)
        return Turn(
            text="".join(part.get("text") or part.get("refusal") or "" for part in text_parts),
            tool_calls=[_call(item) for item in body["output"] if item["type"] in _ARGUMENTS_OF],
            reasoning="\n".join(part["text"] for part in reasoning_parts) or None,
            stop=stop_reason(refused=refused, truncated=body.get("status") == "incomplete"),
        )


def _call(item: Json) -> ToolCall:
    arguments = arguments_text(item[_ARGUMENTS_OF[item["type"]]])
    return ToolCall(id=item.get("call_id") or "", name=item["name"], arguments=arguments)


class _ResponsesStream(Stream):
    """Keeps the finished items and the last event, which repeat everything that the deltas held."""

    ends_with_done = False
    output_events: int = 0

    def __init__(self) -> None:
        self._body: Json = {}
        self._items: list[Json] = []

    def take(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_item.done":
            self._items.append(event["item"])
            self.output_events += 1
        elif kind in _LAST_EVENTS:
            status = {"status": kind.removeprefix("response.")}
            self._body = status | event["response"] | self._body
            self.ended = True
            if self._body.get("output"):
                self.output_events += 1
        elif kind == "error" or event.get("error"):
            self._body["error"] = event.get("error") or event
        elif kind not in _WAITING_EVENTS:
            self.output_events += 1

    def body(self) -> Json:
        # Some servers leave the items out of the last event, and some send them only there.
        return self._body | {"output": self._body.get("output") or self._items}
