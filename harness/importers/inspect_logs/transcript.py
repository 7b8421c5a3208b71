"""Retells a sample's model calls and tool calls as the events of a run, for the page to show."""

import json
from datetime import datetime

from harness.importers.inspect_logs.agents import Action, Agent
from harness.importers.inspect_logs.log import Message, ModelEvent, Sample, ToolEvent
from harness.importers.inspect_logs.spend import total, usage_of
from harness.ledger import run_events as events


def transcript_of(sample: Sample, actions: list[Action]) -> list[events.RunEvent]:
    if not actions:
        return []
    teller = _Teller(sample, began=min(action.timestamp for _, action in actions))
    for agent, action in actions:
        if isinstance(action, ModelEvent):
            teller.model_call(agent, action)
        else:
            teller.tool_call(agent, action)
    # The log has a tool call at its start, before all that a sub-agent did in it.
    return sorted(teller.events, key=lambda event: event.t)


class _Teller:
    def __init__(self, sample: Sample, began: datetime) -> None:
        self.events: list[events.RunEvent] = []
        self._sample = sample
        self._began = began
        self._calls = 0
        self._started: set[str] = set()
        self._told: set[tuple[str, str]] = set()
        """The messages that are in the transcript already, each with its agent's ID."""
        self._answered: set[str] = set()
        """The IDs of the tool calls whose results are."""

    def model_call(self, agent: Agent, call: ModelEvent) -> None:
        start = self._seconds(call.timestamp)
        end = self._seconds(call.completed or call.timestamp)
        pool = self._sample.events_data.messages if self._sample.events_data else []
        messages = call.input or [each for first, last in call.input_refs or () for each in pool[first:last]]
        system = "\n\n".join(self._sample.text(each.content) for each in messages if each.role == "system")
        self._start(agent, start, call.model, system)
        for message in messages:
            self._tell(agent, message, start)
        self._calls += 1
        usage = usage_of(call)
        parent = agent.parent.id if agent.parent else None
        self.events += [
            events.CallStarted(
                t=start, call=self._calls, agent=agent.id, role=agent.role, parent=parent, max_tokens=0
            ),
            events.CallEnded(
                t=end,
                call=self._calls,
                seconds=end - start,
                usage=total([usage]) if usage else None,
                error=call.error,
                reply=None if call.error else self._reply(call),
            ),
        ]

    def tool_call(self, agent: Agent, use: ToolEvent) -> None:
        start = self._seconds(use.timestamp)
        end = self._seconds(use.completed or use.timestamp)
        output = self._sample.text([use.result, use.error and use.error.message])
        self._start(agent, start)
        self._answered.add(use.id)
        self.events.append(
            events.ToolUsed(
                t=end, agent=agent.id, call_id=use.id, tool=use.function, output=output, seconds=end - start
            )
        )

    def _start(self, agent: Agent, t: float, model: str | None = None, system: str = "") -> None:
        if agent.id in self._started:
            return
        self._started.add(agent.id)
        if agent.parent:
            self._start(agent.parent, t)
        parent = agent.parent.id if agent.parent else None
        self.events.append(
            events.AgentStarted(
                t=t, agent=agent.id, role=agent.role, parent=parent, model=model, system=system or None
            )
        )

    def _tell(self, agent: Agent, message: Message, t: float) -> None:
        """Add a message that a model was sent, if it is new. An outside agent's tool results are only here."""
        if message.role == "user":
            text = self._sample.text(message.content)
            if (agent.id, text) not in self._told:
                self._told.add((agent.id, text))
                self.events.append(events.Asked(t=t, agent=agent.id, text=text))
        elif message.role == "tool" and (id := str(message.tool_call_id)) not in self._answered:
            self._answered.add(id)
            output = self._sample.text(message.content)
            tool = message.function or "tool"
            self.events.append(
                events.ToolUsed(t=t, agent=agent.id, call_id=id, tool=tool, output=output, seconds=0)
            )

    def _reply(self, call: ModelEvent) -> events.Turn | None:
        if not call.output.choices:
            return None
        choice = call.output.choices[0]
        text = self._sample.text
        parts = choice.message.content if isinstance(choice.message.content, list) else []
        thoughts = [
            part.get("summary") if part.get("redacted") else part.get("reasoning")
            for part in parts
            if isinstance(part, dict) and part.get("type") == "reasoning"
        ]
        tool_calls = []
        for tool_call in choice.message.tool_calls or ():
            arguments = {
                name: text(value) if isinstance(value, str) else value
                for name, value in tool_call.arguments.items()
            }
            tool_calls.append(
                events.ToolCall(id=tool_call.id, name=tool_call.function, arguments=json.dumps(arguments))
            )
        return events.Turn(
            text=text(choice.message.content),
            tool_calls=tool_calls,
            reasoning=text(thoughts) or None,
            stop="length" if choice.stop_reason in ("max_tokens", "model_length") else "done",
        )

    def _seconds(self, moment: datetime) -> float:
        return round((moment - self._began).total_seconds(), 6)
