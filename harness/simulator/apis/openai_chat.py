"""The simulator's side of OpenAI Chat Completions. It shares no code with the client that it tests."""

import json

from harness.simulator.apis.common import Json, as_text, text_of
from harness.simulator.script import Reply


def read(body: Json) -> Json:
    """The fields of a Request that lie in the body."""
    messages = body["messages"]
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    latest = messages[replies[-1] + 1 :] if replies else []
    return {
        "step": len(replies),
        "asked": [text_of(message["content"]) for message in messages if message["role"] == "user"],
        "results": [text_of(message["content"]) for message in latest if message["role"] == "tool"],
        "tools": [tool["function"]["name"] for tool in body.get("tools") or ()],
    }


def whole(request: Json, reply: Reply, id: str, input: int, output: int) -> Json:
    calls = [
        {
            "id": f"{id}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": as_text(arguments)},
        }
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}
    body = {
        "id": id,
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [choice],
    }
    return body | ({"usage": usage} if reply.usage else {})


def events(request: Json, body: Json) -> list[str]:
    head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    message, finish = body["choices"][0]["message"], body["choices"][0]["finish_reason"]
    deltas = [{"role": "assistant", "content": message["content"]}]
    deltas += [
        {"tool_calls": [call | {"index": index}]} for index, call in enumerate(message.get("tool_calls", ()))
    ]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if "usage" in body and (request.get("stream_options") or {}).get("include_usage"):
        chunks.append(head | {"choices": [], "usage": body["usage"]})
    return [*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]
