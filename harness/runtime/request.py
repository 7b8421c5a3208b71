"""A model call as the meter receives it, and the labels that tell the endpoint who made it."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import quote

import msgspec

from harness.endpoint.apis.base import Api
from harness.endpoint.client import Endpoint, Relay
from harness.endpoint.probe import probe
from harness.ledger.run_events import AgentStarted
from harness.ledger.trial_events import RunKey

PROBE_ROLE = "(probe)"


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

    @property
    def is_probe(self) -> bool:
        return self.agent.role == PROBE_ROLE

    def probe(self) -> "Request":
        """Return the tiny call that shows whether this request's endpoint serves anything at all."""
        api = self.api or self.endpoint.api
        conversation = probe(api)
        return Request(
            agent=msgspec.structs.replace(self.agent, role=PROBE_ROLE),
            endpoint=self.endpoint,
            content=conversation.request(),
            headers={"X-Pairtrial-Role": PROBE_ROLE},
            max_input_tokens=conversation.max_input_tokens,
            max_output_tokens=self.endpoint.model.max_output_tokens,
            api=api,
        )


def cache_key(run: RunKey) -> str:
    """Each run has a prompt cache key of its own, so that no arm warms a cache for another."""
    return sha256(str(run).encode()).hexdigest()[:32]


def label_headers(run: RunKey, agent: AgentStarted) -> dict[str, str]:
    """Return the headers that name the run, the agent and its role."""
    labels = {"Run": str(run), "Agent": agent.agent, "Role": agent.role}
    return {f"X-Pairtrial-{name}": quote(value) for name, value in labels.items()}
