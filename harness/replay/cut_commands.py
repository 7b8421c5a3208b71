"""What a resumed agent is told, and which agents may have had a command cut off."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.ledger import run_events as events
from harness.ledger.run_events import RunEvent

SECONDS_TO_REPEAT = 2.0
"""A command that was cut off gets this long to finish, which saves its agent a call. A longer one may rest on
what was lost, or may be what brought the machine down, so its agent decides whether to run it again."""

WHAT_WAS_LOST = (
    "[The run was interrupted, and has been resumed with the repository's files as they were after the last "
    "finished step. Background processes, /tmp, ignored files, installed packages and git's history are as "
    "at the start of the run, and new environments, logs and empty folders are gone.]"
)
CUT_OFF = "[This command was cut off before it finished, and has no result. Run it again if you need it.]"
RUN_AGAIN = "[This command was cut off, and has been run again.]"
MAY_REMAIN = (
    "[Others were changing the same files, so some changes of your interrupted call may have been kept.]"
)


@dataclass(frozen=True)
class AgentsAtTheCut:
    """How the agents stood when an attempt was cut off."""

    working: set[str]
    """Those whose next command may have been running."""
    overlapped: set[str]
    """Those in whose workspace another's step was recorded meanwhile, and with it any changes of their own."""

    @classmethod
    def of(cls, record: Sequence[RunEvent], kept: int) -> "AgentsAtTheCut":
        workspaces = {
            event.agent: event.workspace for event in record if isinstance(event, events.AgentStarted)
        }
        callers = {event.call: event.agent for event in record if isinstance(event, events.CallStarted)}
        overlapped: set[str] = set()
        for event in record[:kept]:
            if isinstance(event, events.FilesChanged):
                overlapped |= {agent for agent, name in workspaces.items() if name == event.workspace}
            elif isinstance(event, events.ToolUsed):
                overlapped.discard(event.agent)
            elif isinstance(event, events.CallEnded):
                overlapped.discard(callers[event.call])
        dropped = record[kept:]
        answered_late = {callers[event.call] for event in dropped if isinstance(event, events.CallEnded)}
        working = workspaces.keys() - answered_late
        if any(isinstance(event, events.Interrupted) and event.by_machine for event in dropped):
            working = set()  # The machine's trouble is waited out, so every command simply runs again.
        if any(isinstance(event, events.Branched) for event in dropped):
            working = set()  # No command did any harm there.
        return cls(working, overlapped - answered_late)
