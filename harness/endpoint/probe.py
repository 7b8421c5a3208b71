"""The calls that test an endpoint: the smallest that it must serve, and one of a given size."""

from dataclasses import dataclass

from harness.endpoint.apis.base import Api, ToolSpec, count
from harness.endpoint.conversation import BYTES_PER_TOKEN, Conversation
from harness.endpoint.prompts import render_prompt

TINY_OUTPUT_TOKENS = 128

_FILLER_WORDS = ("the", "cat", "sat", "and", "the", "dog", "ran", "off")
"""Each is one token of four bytes, with its space."""


@dataclass(frozen=True)
class Size:
    """How large a request is, in each of the measures by which a server may refuse it."""

    input_tokens: int
    bytes: int
    output_cap: int

    def fits_in(self, other: "Size") -> bool:
        return (
            self.input_tokens <= other.input_tokens
            and self.bytes <= other.bytes
            and self.output_cap <= other.output_cap
        )


def likely_tokens(size_in_bytes: int, earlier: Size | None) -> int:
    """Estimate a request's input tokens, given the size of the same agent's last request that was counted."""
    if earlier is None:
        return size_in_bytes // BYTES_PER_TOKEN
    if size_in_bytes < earlier.bytes:
        return earlier.input_tokens * size_in_bytes // earlier.bytes
    return earlier.input_tokens + (size_in_bytes - earlier.bytes) // BYTES_PER_TOKEN


def probe(api: Api, filler_tokens: int = 0) -> Conversation:
    """Return a conversation that tests an endpoint with the frozen parameters, one tool and one sentence.

    The sentence asks for one short tool call. It follows `filler_tokens` of neutral words.
    """
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    tool = ToolSpec("ready", render_prompt("probe_tool"), schema)
    conversation = Conversation(api, render_prompt("probe_system"), [tool], cache_key="probe")
    text = render_prompt("probe")
    if filler_tokens:
        words = " ".join(_FILLER_WORDS * (filler_tokens // len(_FILLER_WORDS) + 1))
        text = render_prompt("filler", words=words, probe=text)
    conversation.add_user(text)
    return conversation


def tiny_output_cap(api: Api) -> int:
    """Return an output cap that fits any window. It stays above a frozen thinking budget, as servers require."""
    body = api.model.body
    thinking = count(body, "thinking", "budget_tokens") or count(body, "reasoning", "max_tokens") or 0
    return min(api.model.max_output_tokens, thinking + TINY_OUTPUT_TOKENS)
