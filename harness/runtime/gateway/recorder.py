"""Who in a program made a call, and what it was told, as far as the wire shows."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from harness.agents.backend import RunState
from harness.endpoint.apis.base import Json
from harness.ledger.run_events import AgentStarted, Asked, ToolUsed, Turn
from harness.runtime.gateway.rules import Refused, objects, reply_before, tools_of

UNATTRIBUTED = "unattributed"


@dataclass(frozen=True)
class Caller:
    """An agent by the program's own names."""

    role: str = UNATTRIBUTED
    name: str | None = None
    parent: str | None = None


def caller_of(headers: Mapping[str, str]) -> Caller:
    """What X-Pairtrial headers say, and else a known program's markers. Nothing is guessed."""
    known = _known_program_caller(headers)
    role, name, parent = (
        unquote(headers.get(f"x-pairtrial-{key}", "")) for key in ("role", "agent", "parent")
    )
    if role and not re.fullmatch(r"[\w-]{1,64}", role):
        raise Refused(f"X-Pairtrial-Role takes up to 64 letters, digits, _ and -, not {role!r:.80}")
    return Caller(role or known.role, name or known.name, parent or known.parent)


def _known_program_caller(headers: Mapping[str, str]) -> Caller:
    if (thread := headers.get("thread-id")) and headers.get("originator", "").startswith("codex"):
        role = "subagent" if "x-openai-subagent" in headers else "main"
        return Caller(role, thread, headers.get("x-codex-parent-thread-id"))
    if session := headers.get("x-claude-code-session-id"):
        if agent := headers.get("x-claude-code-agent-id"):
            return Caller("subagent", agent, headers.get("x-claude-code-parent-agent-id") or session)
        return Caller("main", session)
    return Caller()


class Transcript:
    """Records a program's agents and their messages. Each request repeats its history; the ledger does not."""

    def __init__(self, state: RunState) -> None:
        self.awaited: dict[str, tuple[str, float]] = {}
        """The tool and the time of each tool call whose result has not come back, by its ID."""
        self._state = state
        self._agents: dict[tuple[str, str | None], AgentStarted] = {}
        self._ids: dict[str | None, str] = {}
        self._recorded_messages: set[int] = set()

    def record_request(self, caller: Caller, body: Json, history_key: str) -> AgentStarted:
        """Record what is new in a request, and return the agent that made it."""
        history = body.get(history_key)
        messages = [{"role": "user", "content": history}] if isinstance(history, str) else objects(history)
        opening = next((each for each in messages if "content" in each), {})
        system = _text(body.get("system") or body.get("instructions"))
        if not system and opening.get("role") in ("system", "developer"):
            system = _text(opening["content"])
            messages.remove(opening)
        agent = self._agents.get((caller.role, caller.name))
        agent = agent or self._start(caller, system, tools_of(body, history_key))
        # Agents that share a label, and programs that change their system prompt, bring further ones.
        texts = [system] if system != (agent.system or "") else []
        for call_id, text in _inputs(messages):
            if call_id is None:
                texts.append(text)
            elif call_id in self.awaited:
                self._record_result(agent, call_id, text)
        self._record_new(agent, texts, reply_before(body))
        return agent

    def note_reply(self, turn: Turn) -> None:
        self.awaited |= {call.id: (call.name, time.monotonic()) for call in turn.tool_calls}

    def _record_result(self, agent: AgentStarted, call_id: str, output: str) -> None:
        tool, began = self.awaited.pop(call_id)
        seconds = round(time.monotonic() - began, 4)
        self._state.backend.record(
            ToolUsed(
                agent=agent.agent, call_id=call_id, tool=tool, output=output, seconds=seconds, sandboxed=True
            )
        )

    def _record_new(self, agent: AgentStarted, texts: list[str], after: str | None) -> None:
        times: Counter[str] = Counter()
        for text in filter(None, texts):
            times[text] += 1  # a second "Go on." is a new message
            if (mark := hash((agent.agent, after, text, times[text]))) not in self._recorded_messages:
                self._recorded_messages.add(mark)
                self._state.backend.record(Asked(agent=agent.agent, text=text))

    def _start(self, caller: Caller, system: str, offered: Iterator[Json]) -> AgentStarted:
        state, parent = self._state, self._ids.get(caller.parent)
        id = state.name(caller.role, parent)
        state.admit(id)
        state.had_workers |= caller.parent is not None
        tools = [(objects(tool.get("function")) or [tool])[0] for tool in offered]
        agent = self._agents[caller.role, caller.name] = AgentStarted(
            agent=id,
            role=caller.role,
            parent=parent,
            model=state.plan.model(caller.role).name,
            system=system or None,
            tools=[str(tool.get("name") or tool.get("type")) for tool in tools],
        )
        self._ids.setdefault(caller.name or caller.role, id)
        state.backend.record(agent)
        return agent


def _inputs(messages: list[Json]) -> Iterator[tuple[str | None, str]]:
    """All that the model did not write, in any of the three APIs. A tool's result comes with its call's ID."""
    for message in messages:
        if message.get("role") == "tool":
            yield str(message.get("tool_call_id")), _text(message.get("content"))
        elif "call_id" in message and "output" in message:
            yield str(message["call_id"]), _text(message["output"])
        elif message.get("role") != "assistant" and message.get("type") != "reasoning":
            for part in objects(message.get("content")):
                if "tool_use_id" in part:
                    yield str(part["tool_use_id"]), _text(part.get("content"))
            yield None, _text(message.get("content"))


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in objects(content) if isinstance(part.get("text"), str))
