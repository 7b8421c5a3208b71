"""A loopback endpoint that enforces a context window, and checks each history as the real API would.

Its replies carry reasoning. Claude's is signed over all that came before it, so an edited history fails the check.
"""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.simulator.apis import anthropic, openai_chat, openai_responses
from harness.simulator.script import Reply

APIS = {"completions": openai_chat, "responses": openai_responses, "messages": anthropic}
REFUSALS = {
    "completions": "This model's maximum context length is {window} tokens. However, you requested {cap} output "
    "tokens and your prompt contains at least {least} input tokens.",
    "responses": "context_length_exceeded: Your input exceeds the context window of this model.",
    "messages": "input length and `max_tokens` exceed context limit: {input} + {cap} > {window}",
}


class Call:
    """One request. `text` is its whole body, and `tokens` is set if it was served."""

    def __init__(self, api, content, headers, bytes_per_token):
        self.text = content.decode()
        self.body = json.loads(content)
        self.history = self.body.get("messages") or self.body["input"]
        self.cap = next(value for name, value in self.body.items() if name.startswith("max_"))
        self.input = int(len(content) / bytes_per_token)
        self.for_summary = headers.get("X-Pairtrial-Purpose") == "compaction"
        self.run = headers.get("X-Pairtrial-Run")
        self.agent = headers.get("X-Pairtrial-Agent")
        self.role = headers.get("X-Pairtrial-Role")
        self.api = api
        self.tokens = None


class WindowedServer(ThreadingHTTPServer):
    """`model` takes a `Call`, and returns a `Reply`, or a reply and True if the output cap cut it.

    With `silent_cap`, any cap is accepted, and a cut reply ends at that many tokens or where the window does.
    """

    def __init__(
        self, model, window=32_768, *, refusal=None, largest_cap=None, silent_cap=None, bytes_per_token=4
    ):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.model = model
        self.window = window
        self.refusal = refusal
        self.largest_cap = largest_cap
        self.silent_cap = silent_cap
        self.bytes_per_token = bytes_per_token
        self.calls = []
        self.malformed = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def served(self):
        return [call for call in self.calls if call.tokens]

    def answer(self, call):
        self.calls.append(call)
        if self.largest_cap and call.cap > self.largest_cap:
            return _error(self.refusal.format(cap=call.cap, largest=self.largest_cap))
        if call.input + (0 if self.silent_cap else call.cap) > self.window:
            words = REFUSALS[call.api] if self.largest_cap else self.refusal or REFUSALS[call.api]
            least = self.window - call.cap + 1
            return _error(words.format(window=self.window, cap=call.cap, input=call.input, least=least))
        try:
            signature = CHECKS[call.api](call)
        except AssertionError as error:
            self.malformed.append(str(error))
            return _error(f"malformed history: {error}")
        reply = self.model(call)
        reply, cut = (reply, False) if isinstance(reply, Reply) else reply
        output = len(f"{reply.text}{reply.calls}") // 4 + 20
        if cut and self.silent_cap:
            output = min(call.cap, self.silent_cap, self.window - call.input)
        call.tokens = call.input + output
        body = APIS[call.api].whole(call.body, reply, f"c{len(self.calls)}", call.input, output)
        _add_reasoning(call, body, signature, cut)
        return 200, body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        call = Call(self.path.rpartition("/")[2], content, self.headers, self.server.bytes_per_token)
        status, body = self.server.answer(call)
        payload = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


def _error(message):
    return 400, {"error": {"type": "invalid_request_error", "message": message}}


def _add_reasoning(call, body, signature, cut):
    if call.api == "messages":
        body["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": signature})
        body["stop_reason"] = "max_tokens" if cut else body["stop_reason"]
    elif call.api == "responses":
        first = body["output"][0]["id"]
        body["output"].insert(0, {"type": "reasoning", "id": f"rs_{first}", "encrypted_content": first})
        body["status"] = "incomplete" if cut else "completed"
    else:
        choice = body["choices"][0]
        detail = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "data": "sealed"}
        if call.body["model"].startswith("anthropic/"):
            detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "signature": signature}
        choice["message"]["reasoning_details"] = [detail]
        choice["finish_reason"] = "length" if cut else choice["finish_reason"]


def _check_signatures(history, signatures_in):
    """Check each signature against the messages before it, and return the signature of the next reply."""
    prefix = hashlib.sha256()
    for message in history:
        assert set(signatures_in(message)) <= {prefix.hexdigest()}, "thinking is bound to another history"
        prefix.update(repr(message).encode())
    return prefix.hexdigest()


def _check_chat(call):
    system, *history = call.history
    claude = call.body["model"].startswith("anthropic/")
    assert (system["role"], history[0]["role"]) == ("system", "user"), "a history starts with the user"
    waiting = []
    for before, message in zip(call.history, history, strict=False):
        if message["role"] == "tool":
            assert waiting and waiting.pop(0) == message["tool_call_id"], "a result without its call"
            continue
        assert not waiting, "a call without its result"
        if not claude:
            assert message["role"] != "user" or before["role"] in ("system", "assistant"), (
                "roles must alternate"
            )
            assert message["role"] == "user" or "reasoning_details" in message, (
                "a thought signature is missing"
            )
        waiting = [each["id"] for each in message.get("tool_calls", ())]
    assert not waiting and history[-1]["role"] != "assistant", "a history ends with the user or a result"
    return _check_signatures(
        history, lambda each: [part["signature"] for part in each.get("reasoning_details", ()) if claude]
    )


def _check_responses(call):
    waiting = set()
    for before, item, after in zip([{}, *call.history], call.history, [*call.history[1:], {}], strict=False):
        if item.get("type") == "reasoning":
            assert item["encrypted_content"] == after.get("id"), "reasoning without its following item"
        elif item.get("type") == "function_call":
            assert before.get("type") in ("reasoning", "message", "function_call"), "a call without reasoning"
            waiting.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            assert item["call_id"] in waiting, "a result without its call"
            waiting.remove(item["call_id"])
    assert not waiting, "a call without its result"


def _check_messages(call):
    def blocks(message, kind, field):
        content = message["content"]
        return [] if isinstance(content, str) else [each[field] for each in content if each["type"] == kind]

    assert call.history[0]["role"] == call.history[-1]["role"] == "user", "the user comes first and last"
    assert call.body.get("thinking", {}).get("budget_tokens", 0) < call.cap, "thinking must be below the cap"
    waiting = []
    turn = []
    for message in call.history:
        assert message["content"], "a message is empty"
        assert blocks(message, "tool_result", "tool_use_id") == waiting, "calls and results do not pair"
        waiting = blocks(message, "tool_use", "id")
        turn = [] if isinstance(message["content"], str) else [*turn, message]
    assert not turn or turn[0]["content"][0]["type"] == "thinking", "the last turn must start with thinking"
    return _check_signatures(call.history, lambda message: blocks(message, "thinking", "signature"))


CHECKS = {"completions": _check_chat, "responses": _check_responses, "messages": _check_messages}
