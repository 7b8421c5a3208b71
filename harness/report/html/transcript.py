"""Turns one attempt's events into a log for each agent: what it was told, said and did, and where its time went."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from harness.analysis.event_index import Call
from harness.analysis.spend import Spend
from harness.ledger import run_events as events
from harness.ledger.tally import Tally
from harness.report.html.patch import PatchLine, lines_of
from harness.report.numbers import UNKNOWN, count, seconds

Activity = Literal["queued", "model", "pending", "failed", "tools", "waiting"]
Kind = Literal["folded", "asked", "reply", "tool", "note", "pending", "fault"]

_REPLY_TITLES = {"done": "model", "length": "model, cut at the output cap"}
_NOTICE_TITLES = {
    "cut": "asked to go on after a cut reply",
    "empty": "asked to go on after an empty reply",
    "unreadable": "asked to go on after an unreadable call",
    "reminder": "reminded that only tools change files",
    "low_steps": "warned that steps run low",
    "low_time": "warned that time runs low",
    "low_tokens": "warned that the budget runs low",
}
_NUMBERED_NAME = re.compile(r"(?P<role>.+?)\.(?P<number>[0-9]{1,9})(?P<retry>\.try[0-9]+)?")


class Span(NamedTuple):
    """A stretch of an agent's timeline, in seconds since the attempt began."""

    activity: Activity
    start: float
    end: float


@dataclass
class Step:
    """One entry in an agent's log. `aside` is a short remark beside the title, and `output` is a tool's result."""

    number: int
    at: float
    kind: Kind
    title: str
    text: str = ""
    aside: str = ""
    output: str | None = None


@dataclass
class AgentLog:
    """Everything that one agent did. The log with an empty `id` holds the actions of the arm's own code."""

    id: str
    depth: int = 0
    model: str | None = None
    brief: str | None = None
    status: str | None = None
    steps: list[Step] = field(default_factory=list)
    inherited: int = 0
    """How many of its first steps `why` copied from a lost run."""
    spans: list[Span] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    children: list["AgentLog"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.id.rsplit("/", 1)[-1] or "arm's actions"

    @property
    def tokens(self) -> Tally:
        return Spend.of(self.calls).tokens


class Transcript:
    """The agent logs of one attempt. Its events may stop anywhere, because it may be cut off or still going.

    `going` says which, and is None if that is not known.
    """

    def __init__(self, lines: list[events.RunEvent], going: bool | None = False) -> None:
        self.going = going
        self.seconds = max((line.t for line in lines), default=0.0)
        self.ending = next((line for line in lines if isinstance(line, events.RunEnded)), None)
        self._summary_calls: set[int] = set()
        self._call_ends = {line.call: line for line in lines if isinstance(line, events.CallEnded)}
        self._roots: list[AgentLog] = []
        self._logs: dict[str, AgentLog] = {}
        self._callers: dict[int, AgentLog] = {}
        self._pending_tools: dict[tuple[str, str], Step] = {}
        self._now = 0.0
        self.opening: list[tuple[str, Step]] = []
        """The steps before the first reply that was not inherited, each with the name of its agent."""
        self._in_opening = True
        self.parts_at: float | None = None
        """When a branch of `why` leaves the run that it was copied from."""
        self.inherited_tokens = Tally.sum([])

        inherited = _inherited_part(lines)
        self._read_events(inherited)
        if inherited:
            self._part_here()
        self.has_begun = len(lines) > len(inherited) or not inherited
        self._read_events(lines[len(inherited) :])

    @property
    def agent_logs(self) -> list[AgentLog]:
        """All the logs. Each parent is followed by its children, and the arm's own code comes last."""
        roots = sorted(self._roots, key=lambda log: not log.id)
        stack = list(reversed(roots))
        ordered = []
        while stack:
            log = stack.pop()
            ordered.append(log)
            stack += reversed(_in_stable_order(log.children))
        return ordered

    @property
    def patch(self) -> list[PatchLine]:
        return list(lines_of(self.ending.patch)) if self.ending else []

    def _read_events(self, lines: list[events.RunEvent]) -> None:
        for line in lines:
            self._now = line.t
            self._read_event(line)

    def _part_here(self) -> None:
        """Counts all that has been read as inherited, but for the set-up of agents that have made no call."""
        self.opening = []
        for log in self._logs.values():
            if log.calls or not log.id:
                log.inherited = len(log.steps)
            else:
                self.opening += [(log.name, step) for step in log.steps]
        self.parts_at = self._now
        self.inherited_tokens = Tally.sum(log.tokens for log in self._logs.values())
        self._in_opening = True

    def _log_of(self, agent: str | None, parent: str | None = None) -> AgentLog:
        """Returns an agent's log, which is created at the agent's first event. None means the arm's own code."""
        agent = agent or ""
        if agent not in self._logs:
            log = AgentLog(agent)
            if parent and parent in self._logs:
                log.depth = self._logs[parent].depth + 1
                self._logs[parent].children.append(log)
            else:
                self._roots.append(log)
            self._logs[agent] = log
        return self._logs[agent]

    def _add_step(self, log: AgentLog, kind: Kind, title: str, text: str = "", aside: str = "") -> Step:
        log.steps.append(Step(len(log.steps), self._now, kind, title, text, aside))
        if self._in_opening:
            self.opening.append((log.name, log.steps[-1]))
        return log.steps[-1]

    def _add_span(self, log: AgentLog, activity: Activity, duration: float) -> None:
        """Records an activity that ended at the current event."""
        log.spans.append(Span(activity, max(0.0, self._now - duration), self._now))

    def _read_event(self, line: events.RunEvent) -> None:
        match line:
            case events.RunStarted() if line.resumed and not line.resumed.branched:
                self._add_step(self._log_of(None), "note", "interrupted, and resumed from here")
            case events.RunStarted() if line.restart_reason:
                self._add_step(self._log_of(None), "note", "began again", line.restart_reason)
            case events.AgentStarted():
                log = self._log_of(line.agent, line.parent)
                log.model = line.model
                if line.system:
                    self._add_step(log, "folded", "system prompt", line.system, ", ".join(line.tools))
            case events.Asked():
                log = self._log_of(line.agent)
                is_brief = log.depth > 0 and log.brief is None
                if is_brief:
                    log.brief = line.text
                self._add_step(log, "asked", "brief" if is_brief else "asked", line.text)
            case events.Notified():
                self._add_step(self._log_of(line.agent), "note", _NOTICE_TITLES[line.kind], line.text)
            case events.CallStarted():
                self._call_started(line)
            case events.CallEnded() if line.call in self._callers:
                self._call_ended(self._callers[line.call], line)
            case events.ToolUsed():
                self._tool_used(self._log_of(line.agent), line)
            case events.Compacted():
                self._compacted(self._log_of(line.agent), line)
            case events.AgentFailed():
                log = self._log_of(line.agent)
                log.status = line.outcome
                self._add_step(log, "fault", line.outcome, line.detail)
            case events.WorkEnded() if line.status != "returned":
                log = self._log_of(line.agent)
                log.status = log.status or line.status
            case events.Delegated():
                self._delegated(line)
            case events.Decided():
                self._add_step(
                    self._log_of(line.agent), "note", f"decided {line.kind}: {line.choice}", line.reason
                )
            case events.Acted(action="changed", arguments=[_]):
                pass  # The loop looked for changes. If it found none, the reminder follows.
            case events.Acted():
                self._acted(self._log_of(None), line)
            case events.Stopped():
                self._add_step(self._log_of(None), "fault", f"stopped: {line.outcome}", line.detail)

    def _call_started(self, start: events.CallStarted) -> None:
        log = self._log_of(start.agent, start.parent)
        self._callers[start.call] = log
        if start.compaction:
            self._summary_calls.add(start.call)
        log.calls.append((start, self._call_ends.get(start.call)))
        self._add_span(log, "queued", start.queue_seconds)
        if start.call in self._call_ends:
            return
        if self.going is False or self.ending:
            log.spans.append(Span("failed", start.t, self.seconds))
            self._add_step(log, "fault", "no reply is recorded", aside=f"{UNKNOWN} tokens")
        else:
            log.spans.append(Span("pending", start.t, self.seconds))
            self._add_step(log, "pending", "waiting for the model" if self.going else "no reply yet")

    def _call_ended(self, log: AgentLog, end: events.CallEnded) -> None:
        self._in_opening = False
        self._add_span(log, "failed" if end.error else "model", end.seconds)
        used = (
            f"{count(end.usage.input)} in, {count(end.usage.output)} out"
            if end.usage
            else f"{UNKNOWN} tokens"
        )
        aside = f"{used} · {seconds(end.seconds)}"
        if end.late:
            aside += " · late: charged, not applied"
        reply = end.reply
        if reply is None:
            self._add_step(
                log, "fault" if end.error else "note", "call without a reply", end.error or "", aside
            )
            return
        if end.call in self._summary_calls:
            self._add_step(log, "folded", "call for a summary", reply.text, aside)
            return
        if reply.reasoning:
            self._add_step(log, "folded", "reasoning", reply.reasoning)
        title = _REPLY_TITLES.get(reply.stop, f"model: {reply.stop}")
        self._add_step(log, "reply", title, reply.text, aside)
        for call in reply.tool_calls:
            aside = "no result" if self.going is False or self.ending else "no result yet"
            step = self._add_step(log, "tool", call.name, _readable(call.arguments), aside)
            self._pending_tools[log.id, call.id] = step

    def _compacted(self, log: AgentLog, event: events.Compacted) -> None:
        remarks = [
            f"about {count(event.tokens_before)} tokens to {count(event.tokens_after)}",
            f"kept {event.kept_messages} of {event.kept_messages + event.dropped_messages} messages",
            f"kept {event.kept_steps} of {event.kept_steps + event.dropped_steps} steps",
        ]
        if event.shortened_results:
            remarks.append("the last step's output was shortened")
        if event.source == "excerpts":
            remarks.append("excerpts, as the model gave no whole summary")
        self._add_step(log, "note", "history compacted", event.summary, " · ".join(remarks))

    def _tool_used(self, log: AgentLog, used: events.ToolUsed) -> None:
        step = self._pending_tools.pop((log.id, used.call_id), None)
        if step is None:
            step = self._add_step(log, "tool", used.tool)
        step.output = used.output
        log.inherited = min(log.inherited, step.number)  # The call may be inherited, but its result is new.
        step.aside = _exit_and_duration(used.seconds, used.exit_code)
        # If a sub-agent was active during the tool call, the time was spent waiting for it.
        began = used.t - used.seconds
        waited = any(child.spans and child.spans[-1].start >= began for child in log.children)
        self._add_span(log, "waiting" if waited else "tools", used.seconds)

    def _delegated(self, event: events.Delegated) -> None:
        if event.agent and event.queue_seconds:
            self._add_span(self._log_of(event.agent, event.parent), "queued", event.queue_seconds)
        for status in ("discarded", "conflicted", "delivered"):
            for agent in getattr(event, status):
                log = self._log_of(agent, event.parent)
                if log.status in (None, "discarded"):
                    log.status = status

    def _acted(self, log: AgentLog, act: events.Acted) -> None:
        if act.action != "program":  # An outside program lasts the whole run, so it gets no span.
            self._add_span(log, "tools", act.seconds)
        subject = "\n".join(act.arguments) or act.workspace
        step = self._add_step(
            log, "tool", act.action, subject, _exit_and_duration(act.seconds, act.exit_code)
        )
        paths = ", ".join(act.paths or ())
        if act.paths and act.action == "merge":
            paths = f"conflicts: {paths}"
        merged = f"merged: {', '.join(act.merged)}" if act.merged else ""
        step.output = "\n".join(filter(None, (act.text, paths, merged))) or None


def _inherited_part(lines: list[events.RunEvent]) -> list[events.RunEvent]:
    """Returns the events that `why` copied from a lost run. They are all there is until the branch begins."""
    for place, line in enumerate(lines):
        if isinstance(line, events.RunStarted) and line.resumed and line.resumed.branched:
            return lines[:place]
    return lines if any(isinstance(line, events.Branched) for line in lines) else []


def _in_stable_order(siblings: list[AgentLog]) -> list[AgentLog]:
    """Sorts the sub-agents that share a role by their numbers, because parallel ones start in any order.

    They only swap places with each other, so different roles and retries stay in the order in which they began.
    """
    peers: defaultdict[tuple[str, str | None], list[tuple[int, int]]] = defaultdict(list)
    for place, log in enumerate(siblings):
        if name := _NUMBERED_NAME.fullmatch(log.name):
            peers[name["role"], name["retry"]].append((int(name["number"]), place))

    ordered = list(siblings)
    for group in peers.values():
        places = [place for _, place in group]
        by_number = [siblings[place] for _, place in sorted(group)]
        for place, log in zip(places, by_number, strict=True):
            ordered[place] = log
    return ordered


def _exit_and_duration(duration: float, exit_code: int | None) -> str:
    return f"exit {exit_code} · {seconds(duration)}" if exit_code else seconds(duration)


def _readable(arguments: str) -> str:
    """Returns a tool's arguments without JSON's escapes, or unchanged if they are not a JSON object."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
    if not isinstance(parsed, dict):
        return arguments
    lines = []
    for name, value in parsed.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(text if len(parsed) == 1 else f"{name}: {text}")
    return "\n".join(lines)
