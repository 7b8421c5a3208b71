"""What a script is given and what it returns. Neither depends on which model API the client speaks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Request:
    """One model call, as the simulated endpoint received it.

    `run`, `agent` and `role` come from the X-Pairtrial headers, and are empty if the client sent none.

    Attributes:
        body: The request's JSON body, in the form of the API that was called.
        headers: The HTTP headers, by lower-case name.
        run: The run that made the call, as "TASK/ARM/REPEAT".
        agent: The agent that made the call, such as "supervisor.1/worker.2".
        role: That agent's role, such as "worker".
        step: The number of replies that this conversation has already had.
        asked: The text of each user message so far.
        results: The tool results since the last reply.
        tools: The names of the tools that the model is offered.
        rounds: The tool results of each reply since the latest user message.
    """

    body: dict[str, Any]
    headers: Mapping[str, str]
    run: str
    agent: str
    role: str
    step: int
    asked: list[str]
    results: list[str]
    tools: list[str]
    rounds: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class Reply:
    """A model's reply, or a fault in its place.

    Args:
        text: What the model says, or the error's message if `status` is not 200.
        calls: The tool calls, as (name, arguments). Arguments given as a string are sent as they are, even if
            they are not valid JSON. In the Responses API, the name "space.name" calls a tool in a namespace.
        seconds: How long the server waits before it replies. Other calls go on meanwhile.
        status: The HTTP status. Any but 200 is an error, for which no tokens are counted.
        headers: Extra HTTP headers, such as Retry-After.
        usage: Whether the reply reports its token usage. The server counts the tokens either way.
        cut: Whether the connection is closed halfway through the reply. The server still counts the tokens.
        reasoning: What the model thinks before it replies.
        capped: Whether the reply says that it was cut at the output cap. Its text and calls are sent as given.
    """

    text: str = ""
    calls: Sequence[tuple[str, Mapping[str, Any] | str]] = ()
    seconds: float = 0.0
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    usage: bool = True
    cut: bool = False
    reasoning: str = ""
    capped: bool = False


Script = Callable[[Request], Reply]
"""A function that plays the model."""


def bash(command: str, seconds: float = 0.0) -> Reply:
    """Make a reply in which the model runs one shell command.

    Args:
        command: The command to run.
        seconds: How long the server waits before it replies.

    Returns:
        A reply with one call of the `bash` tool.
    """
    return Reply(calls=[("bash", {"command": command})], seconds=seconds)


def by_role(**replies: Sequence[Reply | str]) -> Script:
    """Make a script in which each agent gives its role's replies in turn, and then says "Done."."""

    def script(request: Request) -> Reply:
        turns = replies.get(request.role, ())
        reply = turns[request.step] if request.step < len(turns) else "Done."
        return Reply(reply) if isinstance(reply, str) else reply

    return script
