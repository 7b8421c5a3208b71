"""The simulator's side of Anthropic Messages. It shares no code with the client that it tests."""

from harness.simulator.apis.common import Json, as_text, named_events, text_of
from harness.simulator.script import Reply


def read(body: Json) -> Json:
    """The fields of a Request that lie in the body."""
    messages = body["messages"]
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    latest = messages[replies[-1] + 1 :] if replies else []
    blocks = [
        block for message in latest if isinstance(message["content"], list) for block in message["content"]
    ]
    return {
        "step": len(replies),
        "asked": [
            text
            for message in messages
            if message["role"] == "user" and (text := text_of(message["content"]))
        ],
        "results": [text_of(block.get("content")) for block in blocks if block["type"] == "tool_result"],
        "tools": [tool["name"] for tool in body.get("tools") or ()],
    }


def whole(request: Json, reply: Reply, id: str, input: int, output: int) -> Json:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text or not reply.calls else []
    blocks += [
        {"type": "tool_use", "id": f"toolu_{id}_{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    cached = input // 2  # this API counts cached input apart, so a client that forgets it comes out short
    usage = {
        "input_tokens": input - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": output,
    }
    body = {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": blocks,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
    }
    return body | ({"usage": usage} if reply.usage else {})


def events(request: Json, body: Json) -> list[str]:
    usage = body.get("usage")
    started: Json = (
        body
        | {"content": [], "stop_reason": None}
        | ({"usage": usage | {"output_tokens": 1}} if usage else {})
    )
    stream: list[tuple[str, Json]] = [("message_start", {"message": started})]
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": as_text(block["input"])}
        stream += [
            ("content_block_start", {"index": index, "content_block": empty}),
            ("content_block_delta", {"index": index, "delta": delta}),
            ("content_block_stop", {"index": index}),
        ]
    last = {"delta": {key: body[key] for key in ("stop_reason", "stop_sequence")}}
    last |= {"usage": {"output_tokens": usage["output_tokens"]}} if usage else {}
    return named_events([*stream, ("message_delta", last), ("message_stop", {})])
