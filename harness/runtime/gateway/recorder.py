"""Recording a program's agents, messages and tool results, as far as its HTTP requests show them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from harness import awake
from harness.agents.backend import RunState
from harness.endpoint.apis.base import Json
from harness.ledger.run_events import AgentStarted, Asked, ToolUsed, Turn
from harness.runtime.gateway.rules import Refused, objects, reply_before, tools_of

UNATTRIBUTED = "unattributed"


@dataclass(frozen=True)
class Caller:
    """The agent that made a request, in the program's own names."""

    role: str = UNATTRIBUTED
    name: str | None = None
    parent: str | None = None


def caller_of(headers: Mapping[str, str]) -> Caller:
    """Identify a caller by the X-Pairtrial headers, or else by a known program's headers. Nothing is guessed."""
    known = _known_program_caller(headers)
    role = unquote(headers.get("x-pairtrial-role", ""))
    name = unquote(headers.get("x-pairtrial-agent", ""))
    parent = unquote(headers.get("x-pairtrial-parent", ""))
    if role and not re.fullmatch(r"[\w-]{1,64}", role):
        raise Refused(f"X-Pairtrial-Role takes up to 64 letters, digits, _ and -, not {role!r:.80}")
    return Caller(role or known.role, name or known.name, parent or known.parent)


def _known_program_caller(headers: Mapping[str, str]) -> Caller:
    """Identify a caller by the headers that Codex or Claude Code sends."""
    thread = headers.get("thread-id")
    if thread and headers.get("originator", "").startswith("codex"):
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
        """The tool's name and the start time of each tool call that has no result yet, by the call's ID."""
        self._state = state
        self._agents: dict[tuple[str, str | None], AgentStarted] = {}
        self._ids: dict[str | None, str] = {}
        self._recorded_messages: set[int] = set()

    def record_request(self, caller: Caller, body: Json, history_key: str) -> AgentStarted:
        """Record what is new in a request, and return the agent that made it."""
        system, messages = _system_and_messages(body, history_key)
        agent = self._agents.get((caller.role, caller.name))
        if agent is None:
            agent = self._start(caller, system, tools_of(body, history_key))
        # A different system prompt is recorded as a message. Agents may share a label, or change their prompt.
        texts = [system] if system != (agent.system or "") else []
        for call_id, text in _inputs(messages):
            if call_id is None:
                texts.append(text)
            elif call_id in self.awaited:
                self._record_result(agent, call_id, text)
        self._record_new(agent, texts, reply_before(body))
        return agent

    def note_reply(self, turn: Turn) -> None:
        """Start waiting for the results of a reply's tool calls, which a later request will carry."""
        self.awaited |= {call.id: (call.name, awake.now()) for call in turn.tool_calls}

    def _record_result(self, agent: AgentStarted, call_id: str, output: str) -> None:
        tool, began = self.awaited.pop(call_id)
        seconds = round(awake.now() - began, 4)
        self._state.backend.record(
            ToolUsed(
                agent=agent.agent, call_id=call_id, tool=tool, output=output, seconds=seconds, sandboxed=True
            )
        )

    def _record_new(self, agent: AgentStarted, texts: list[str], after: str | None) -> None:
        """Record the messages that no earlier request held. `after` is the reply that the request continues."""
        times: Counter[str] = Counter()
        for text in filter(None, texts):
            times[text] += 1  # a second "Go on." is a new message
            mark = hash((agent.agent, after, text, times[text]))
            if mark not in self._recorded_messages:
                self._recorded_messages.add(mark)
                self._state.backend.record(Asked(agent=agent.agent, text=text))

    def _start(self, caller: Caller, system: str, offered: Iterator[Json]) -> AgentStarted:
        state = self._state
        parent = self._ids.get(caller.parent)
        id = state.name(caller.role, parent)
        state.admit(id)
        if caller.parent is not None:
            state.had_workers = True
        agent = AgentStarted(
            agent=id,
            role=caller.role,
            parent=parent,
            model=state.plan.model(caller.role).name,
            system=system or None,
            tools=[_tool_name(tool) for tool in offered],
        )
        self._agents[caller.role, caller.name] = agent
        self._ids.setdefault(caller.name or caller.role, id)
        state.backend.record(agent)
        return agent


def _system_and_messages(body: Json, history_key: str) -> tuple[str, list[Json]]:
    """Split a request in any of the three APIs into its system prompt and its other messages."""
    history = body.get(history_key)
    messages = [{"role": "user", "content": history}] if isinstance(history, str) else objects(history)
    first = next((message for message in messages if "content" in message), {})
    system = _text(body.get("system") or body.get("instructions"))
    if not system and first.get("role") in ("system", "developer"):
        system = _text(first["content"])
        messages.remove(first)
    return system, messages


def _tool_name(tool: Json) -> str:
    functions = objects(tool.get("function"))  # Chat Completions nests the name one level down
    described = functions[0] if functions else tool
    return str(described.get("name") or described.get("type"))


def _inputs(messages: list[Json]) -> Iterator[tuple[str | None, str]]:
    """Yield the call ID and text of each tool result, and None and the text of each other non-model message."""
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
