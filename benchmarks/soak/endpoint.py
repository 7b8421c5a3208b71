"""The soak's endpoint. It signs each reply, and keeps every request for the audits."""

import re
from dataclasses import dataclass, replace

from agents import is_for_a_summary

from harness.simulator.apis import openai_chat
from harness.simulator.script import Request
from harness.simulator.server import Simulator

NUMBER = re.compile(r"reply-(\d+)\.")
"""Each reply begins with the place of its call in `calls`."""


@dataclass
class Call:
    request: Request
    items: list | None = None
    """What the next request must repeat of the reply, if one was served."""

    @property
    def history(self):
        return self.request.body.get("messages") or self.request.body["input"]

    @property
    def caller(self):
        return self.request.run, self.request.agent

    @property
    def is_for_a_summary(self):
        return is_for_a_summary(self.request)


class SigningSimulator(Simulator):
    def __init__(self, script):
        super().__init__(self._number)
        self._inner = script
        self.calls = []

    def _number(self, request):
        reply = self._inner(request)
        number = len(self.calls)
        self.calls.append(Call(request))
        return replace(reply, text=f"reply-{number}.\n{reply.text}", reasoning=f"thought-{number}")

    def _whole_reply(self, api, body, reply, input_tokens, output_tokens):
        whole = super()._whole_reply(api, body, reply, input_tokens, output_tokens)
        call = self.calls[int(NUMBER.match(reply.text)[1])]
        if api is openai_chat:
            message = whole["choices"][0]["message"]
            del message["reasoning_content"]
            message["reasoning_details"] = [{"type": "reasoning.encrypted", "data": f"sig_{whole['id']}"}]
            call.items = [message]
        else:
            call.items = whole.get("output") or [{"role": "assistant", "content": whole["content"]}]
        return whole
