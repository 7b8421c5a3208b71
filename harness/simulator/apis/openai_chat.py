"""The simulator's side of OpenAI Chat Completions."""

import json

from harness.simulator.apis.common import Json, as_text, text_of
from harness.simulator.script import Reply


def read(body: Json) -> Json:
    """Return the fields of a `Request` that come from the request's body."""
    messages = body["messages"]
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    latest = messages[replies[-1] + 1 :] if replies else []
    rounds: list[list[str]] = []
    for message in messages:
        if message["role"] == "user":
            rounds = []
        elif message["role"] == "assistant":
            rounds.append([])
        elif message["role"] == "tool" and rounds:
            rounds[-1].append(text_of(message["content"]))
    return {
        "step": len(replies),
        "rounds": rounds,
        "asked": [text_of(message["content"]) for message in messages if message["role"] == "user"],
        "results": [text_of(message["content"]) for message in latest if message["role"] == "tool"],
        "tools": [tool["function"]["name"] for tool in body.get("tools") or ()],
    }


def whole(request: Json, reply: Reply, id: str, input: int, output: int) -> Json:
    """Return the JSON body of a reply that is not streamed. `input` and `output` are token counts."""
    calls = [
        {
            "id": f"{id}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": as_text(arguments)},
        }
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    message: Json = {"role": "assistant", "content": reply.text}
    if calls:
        message["tool_calls"] = calls
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    finish = "tool_calls" if calls else "stop"
    choice = {"index": 0, "message": message, "finish_reason": "length" if reply.capped else finish}
    usage = {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}
    body: Json = {
        "id": id,
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [choice],
    }
    if reply.usage:
        body["usage"] = usage
    return body


def events(request: Json, body: Json) -> list[str]:
    """Return the server-sent events that stream a body made by `whole`."""
    head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    message = body["choices"][0]["message"]
    finish = body["choices"][0]["finish_reason"]
    deltas = [{key: value for key, value in message.items() if key != "tool_calls"}]
    deltas += [
        {"tool_calls": [call | {"index": index}]} for index, call in enumerate(message.get("tool_calls", ()))
    ]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if "usage" in body and (request.get("stream_options") or {}).get("include_usage"):
        chunks.append(head | {"choices": [], "usage": body["usage"]})
    return [*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]
