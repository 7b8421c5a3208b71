"""A model call as the meter receives it, and the labels that tell the endpoint who made it."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import quote

import msgspec

from harness.endpoint.apis.base import Api
from harness.endpoint.client import Endpoint, Relay
from harness.endpoint.output_cap import with_output_cap
from harness.endpoint.probe import Size, probe, tiny_output_cap
from harness.ledger.run_events import PROBE_ROLE, AgentStarted
from harness.ledger.trial_events import RunKey


@dataclass(frozen=True)
class Request:
    """A call that is ready to be sent, as often as it takes."""

    agent: AgentStarted
    endpoint: Endpoint
    content: bytes
    headers: Mapping[str, str]
    max_input_tokens: int
    max_output_tokens: int
    api: Api | None = None
    """The API that it is written in, if that is not the endpoint's own."""
    relay: Relay | None = None
    """Set if an outside program made the call. It passes the reply on to the program as it arrives."""
    compaction: bool = False
    """Whether it asks for a summary of the agent's history."""

    @property
    def is_probe(self) -> bool:
        return self.agent.role == PROBE_ROLE

    def size(self, input_tokens: int) -> Size:
        return Size(input_tokens, len(self.content), self.max_output_tokens)

    def probe(self) -> "Request":
        """Return the tiny call that shows whether this request's endpoint serves anything at all."""
        return self._probe_of(Size(0, 0, tiny_output_cap(self.api or self.endpoint.api)))

    def filler(self, size: Size) -> "Request":
        """Return the call that shows whether this request's endpoint serves anything of this size.

        It asks for one short tool call, but keeps the output cap, which many servers count against the window.
        """
        return self._probe_of(size)

    def _probe_of(self, size: Size) -> "Request":
        api = with_output_cap(self.api or self.endpoint.api, size.output_cap)
        conversation = probe(api, size.input_tokens)
        return Request(
            agent=msgspec.structs.replace(self.agent, role=PROBE_ROLE),
            endpoint=self.endpoint,
            content=conversation.request().ljust(size.bytes),  # Spaces after JSON are bytes, but not tokens.
            headers={"X-Pairtrial-Role": PROBE_ROLE},
            max_input_tokens=conversation.max_input_tokens,
            max_output_tokens=size.output_cap,
            api=api,
        )


def cache_key(run: RunKey) -> str:
    """Each run has a prompt cache key of its own, so that no arm warms a cache for another."""
    return sha256(str(run).encode()).hexdigest()[:32]


def label_headers(run: RunKey, agent: AgentStarted) -> dict[str, str]:
    """Return the headers that name the run, the agent and its role."""
    labels = {"Run": str(run), "Agent": agent.agent, "Role": agent.role}
    return {f"X-Pairtrial-{name}": quote(value) for name, value in labels.items()}
