"""The simulator's side of Anthropic Messages."""

from harness.simulator.apis.common import Json, as_text, named_events, text_of
from harness.simulator.script import Reply


def read(body: Json) -> Json:
    """Return the fields of a `Request` that come from the request's body."""
    messages = body["messages"]
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    latest = messages[replies[-1] + 1 :] if replies else []
    rounds: list[list[str]] = []
    for message in messages:
        if message["role"] == "user":
            rounds = [] if text_of(message["content"]) else [*rounds, _results_in(message)]
    user_texts = [text_of(message["content"]) for message in messages if message["role"] == "user"]
    return {
        "step": len(replies),
        "asked": [text for text in user_texts if text],
        "results": [result for message in latest for result in _results_in(message)],
        "tools": [tool["name"] for tool in body.get("tools") or ()],
        "rounds": rounds,
    }


def _results_in(message: Json) -> list[str]:
    blocks = message["content"] if isinstance(message["content"], list) else []
    return [text_of(block.get("content")) for block in blocks if block["type"] == "tool_result"]


def whole(request: Json, reply: Reply, id: str, input: int, output: int) -> Json:
    """Return the JSON body of a reply that is not streamed. `input` and `output` are token counts."""
    blocks: list[Json] = []
    if reply.reasoning:
        blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": f"sig_{id}"})
    if reply.text or not (reply.calls or reply.reasoning):
        blocks.append({"type": "text", "text": reply.text})
    blocks += [
        {"type": "tool_use", "id": f"toolu_{id}_{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    # This API reports cached input separately. Half is marked as cached, to catch a client that ignores it.
    cached = input // 2
    usage = {
        "input_tokens": input - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": output,
    }
    stop_reason = "tool_use" if reply.calls else "end_turn"
    body: Json = {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": blocks,
        "stop_reason": "max_tokens" if reply.capped else stop_reason,
        "stop_sequence": None,
    }
    if reply.usage:
        body["usage"] = usage
    return body


def events(request: Json, body: Json) -> list[str]:
    """Return the server-sent events that stream a body made by `whole`."""
    usage = body.get("usage")
    started: Json = body | {"content": [], "stop_reason": None}
    if usage:
        started["usage"] = usage | {"output_tokens": 1}
    stream: list[tuple[str, Json]] = [("message_start", {"message": started})]
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        elif block["type"] == "thinking":
            empty = block | {"thinking": ""}
            delta = {"type": "thinking_delta", "thinking": block["thinking"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": as_text(block["input"])}
        stream += [
            ("content_block_start", {"index": index, "content_block": empty}),
            ("content_block_delta", {"index": index, "delta": delta}),
            ("content_block_stop", {"index": index}),
        ]
    last = {"delta": {key: body[key] for key in ("stop_reason", "stop_sequence")}}
    if usage:
        last["usage"] = {"output_tokens": usage["output_tokens"]}
    return named_events([*stream, ("message_delta", last), ("message_stop", {})])
