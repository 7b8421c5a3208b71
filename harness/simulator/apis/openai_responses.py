"""The simulator's side of OpenAI Responses."""

import itertools

from harness.simulator.apis.common import Json, as_text, named_events, text_of
from harness.simulator.script import Reply

_MODEL_ITEM_TYPES = ("function_call", "custom_tool_call", "reasoning")


def read(body: Json) -> Json:
    """Return the fields of a `Request` that come from the request's body."""
    turns = [
        (from_model, list(group)) for from_model, group in itertools.groupby(_items(body), _is_from_model)
    ]
    latest = turns[-1][1] if turns else []
    rounds: list[list[str]] = []
    for from_model, items in turns:
        if any(item.get("role") == "user" for item in items):
            rounds = []
        elif not from_model:
            rounds.append([text_of(item["output"]) for item in items if "output" in item])
    return {
        "rounds": rounds,
        "step": sum(from_model for from_model, _ in turns),
        "asked": [text_of(item["content"]) for item in _items(body) if item.get("role") == "user"],
        "results": [text_of(item["output"]) for item in latest if "output" in item],
        "tools": list(_tool_types(body)),
    }


def _items(body: Json) -> list[Json]:
    return body["input"] if isinstance(body["input"], list) else [{"role": "user", "content": body["input"]}]


def _is_from_model(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") in _MODEL_ITEM_TYPES


def _tool_types(body: Json) -> dict[str, str]:
    """Return each tool's type by its name. Tools may also be declared in input items, and inside namespaces."""
    tools = []
    for holder in (body, *_items(body)):
        for declared in holder.get("tools") or ():
            tools += declared.get("tools", [declared])
    return {tool.get("name", tool["type"]): tool["type"] for tool in tools}


def whole(request: Json, reply: Reply, id: str, input: int, output: int) -> Json:
    """Return the JSON body of a reply that is not streamed. `input` and `output` are token counts."""
    items: list[Json] = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{id}", "summary": summary, "encrypted_content": id})
    if reply.text or not (reply.calls or reply.reasoning):
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        items.append({"type": "message", "id": f"msg_{id}", "role": "assistant", "content": [part]})
    for index, (full_name, arguments) in enumerate(reply.calls):
        namespace, _, name = full_name.rpartition(".")
        custom = _tool_types(request).get(name) == "custom"
        kind, field = ("custom_tool_call", "input") if custom else ("function_call", "arguments")
        call = {"type": kind, "id": f"fc_{id}_{index}", "call_id": f"{id}_{index}", "name": name}
        call[field] = as_text(arguments)
        if namespace:
            call["namespace"] = namespace
        items.append(call)
    usage = {
        "input_tokens": input,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input + output,
    }
    return {
        "id": f"resp_{id}",
        "object": "response",
        "created_at": 0,
        "model": request["model"],
        "status": "incomplete" if reply.capped else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.capped else None,
        "error": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": [item | {"status": "completed"} for item in items],
        "usage": usage if reply.usage else None,
    }


def events(request: Json, body: Json) -> list[str]:
    """Return the server-sent events that stream a body made by `whole`."""
    started: Json = body | {"status": "in_progress", "output": [], "usage": None}
    stream: list[tuple[str, Json]] = [("response.created", {"response": started})]
    for index, item in enumerate(body["output"]):
        at: Json = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part = item["content"][0]
            within = at | {"content_index": 0}
            stream += [
                ("response.output_item.added", at | {"item": item | {"content": []}}),
                ("response.content_part.added", within | {"part": part | {"text": ""}}),
                ("response.output_text.delta", within | {"delta": part["text"], "logprobs": []}),
                ("response.output_text.done", within | {"text": part["text"], "logprobs": []}),
                ("response.content_part.done", within | {"part": part}),
            ]
        elif item["type"] == "reasoning":
            stream.append(("response.output_item.added", at | {"item": item | {"summary": []}}))
        elif item["type"] == "custom_tool_call":
            stream.append(("response.output_item.added", at | {"item": item | {"input": ""}}))
        else:
            stream += [
                ("response.output_item.added", at | {"item": item | {"arguments": ""}}),
                ("response.function_call_arguments.delta", at | {"delta": item["arguments"]}),
                (
                    "response.function_call_arguments.done",
                    at | {key: item[key] for key in ("name", "arguments")},
                ),
            ]
        stream.append(("response.output_item.done", at | {"item": item}))
    stream.append((f"response.{body['status']}", {"response": body}))
    return named_events((kind, fields | {"sequence_number": n}) for n, (kind, fields) in enumerate(stream))
