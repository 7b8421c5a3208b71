"""Reads facts from a run's tool calls: what its reviewer ran, whether tests followed its edits, and who edited."""

import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from harness.analysis.event_index import Call
from harness.ledger.run_events import Acted, AgentStarted, Asked, Decided, RunEvent, ToolUsed

_EDITING_TOOLS = ("edit_file", "write_file")
_TOOLS_THAT_RUN_NOTHING = (*_EDITING_TOOLS, "view_file", "spawn_worker", "follow_up", "take_files")

_HERE_DOCUMENT = re.compile(r"<<-?[ \t]*['\"]?(\w+)['\"]?([^\n]*)\n.*?(?:^\t*\1$|\Z)", re.S | re.M)
_SEPARATOR = re.compile(r"[;\n|]|&&")
_ONLY_HANDLES_FILES = re.compile(
    r"[\s(]*(?:cat|cd|cp|echo|find|git|grep|head|ls|mkdir|mv|printf|rg|rm|sed|tail|tee|wc)\b"
)
_TEST_COMMAND = re.compile(r"test|spec\b|\b(?:tox|nox|jest|mocha|ava|bats|prove|check|verify)\b", re.I)
_REDIRECTION = re.compile(r"""(?<!['"])>[ \t]*([^\s<>]+)""")
_WRITES_ITS_FILES = re.compile(r"\s*(?:tee |(?:sed|perl) +-\w*i)")

_Step = Literal["test", "edit"]


class Review(NamedTuple):
    """A run's last review."""

    role: str
    ran_something: bool
    """Whether the reviewer used any tool that can run code, since it was shown the work as it then stood."""


def last_review(events: list[RunEvent], agents: dict[str, AgentStarted]) -> Review | None:
    """Return who gave the last review and whether they ran anything, or None if the arm does not say who."""
    review = None
    ran: set[str] = set()
    out_of_date: set[str] = set()
    for event in events:
        if type(event) is ToolUsed and event.agent in agents:
            if event.tool not in _TOOLS_THAT_RUN_NOTHING:
                ran.add(event.agent)
            if not agents[event.agent].read_only:
                workspace = agents[event.agent].workspace
                out_of_date |= {name for name in ran - {event.agent} if agents[name].workspace == workspace}
        elif type(event) is Acted and event.action == "merge":
            out_of_date |= {name for name in ran if agents[name].workspace == event.workspace}
        elif type(event) is Asked and event.agent in out_of_date:
            # What a reviewer ran before the work changed says nothing of the work that it is now shown.
            out_of_date.remove(event.agent)
            ran.remove(event.agent)
        elif type(event) is Decided and event.kind == "review":
            reviewer = agents.get(event.agent or "")
            review = Review(reviewer.role, reviewer.agent in ran) if reviewer else None
    return review


def tested_after_last_edit(
    calls: list[Call], events: list[RunEvent], changed: list[str], visible_test: str | None
) -> bool | None:
    """Say whether a test command ran after the last edit to a file of the patch, or None if that is unknown.

    An edit that is not recognised can only make the answer True, so False is safe to report as a fact.
    """
    for event in reversed(events):
        command: str | None = ""
        if type(event) is Acted and event.action == "run":
            command = " ".join(event.arguments)
        elif type(event) is ToolUsed and event.tool in _EDITING_TOOLS:
            path = (_argument(calls, event, "path") or "").removeprefix("./").removeprefix("/workspace/")
            if path in changed and not event.output.startswith("Error"):
                return False
        elif type(event) is ToolUsed and event.tool not in _TOOLS_THAT_RUN_NOTHING:
            command = _argument(calls, event, "command") if event.tool == "bash" else None
        if command is None:
            return None  # This tool may have run the tests.
        if command and (step := next(_steps_backwards(command, changed, visible_test), None)):
            return step == "test"
    return False


def _argument(calls: list[Call], use: ToolUsed, name: str) -> str | None:
    """Return a text argument of the call that `use` answered. Some servers give the same IDs in every reply."""
    written = (
        call.arguments
        for start, end in reversed(calls)
        if start.agent == use.agent and end and end.reply and end.t <= use.t
        for call in end.reply.tool_calls
        if call.id == use.call_id
    )
    try:
        parsed = json.loads(next(written, ""))
    except (ValueError, RecursionError):
        return None
    value = parsed.get(name) if isinstance(parsed, dict) else None
    return value if isinstance(value, str) else None


def _steps_backwards(command: str, changed: list[str], visible_test: str | None) -> Iterator[_Step]:
    """Yield the tests and the edits of a shell command, last first."""
    if "<<" in command:
        command = _HERE_DOCUMENT.sub(r"\2", command)
    if visible_test:
        command = command.replace(visible_test, "test")
    for part in reversed(_SEPARATOR.split(command)):
        if _TEST_COMMAND.search(part) and not _ONLY_HANDLES_FILES.match(part):
            yield "test"
        elif any(path in changed for path in _paths_written(part)):
            yield "edit"


def _paths_written(command: str) -> list[str]:
    words = command.split() if _WRITES_ITS_FILES.match(command) else _REDIRECTION.findall(command)
    return [word.strip("'\"").removeprefix("./") for word in words]


def files_from_workers(acts: list[Acted]) -> set[str] | None:
    """Return the files that merges and takes brought in, or None if some merged fork's files were not listed."""
    listed: dict[str, list[str]] = {}
    files: set[str] = set()
    for act in acts:
        if act.action == "changed":
            listed[act.workspace] = act.paths
        elif act.action == "merge" and not act.paths:
            if not listed.keys() >= set(act.arguments):
                return None
            files.update(*(listed[fork] for fork in act.arguments))
        files.update(act.merged)
    return files
