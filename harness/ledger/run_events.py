"""The lines of a run's file. Released fields keep their name and meaning; new ones get a default."""

from typing import Any, Literal

from msgspec import Struct, field

from harness.ledger.tally import Tally


class Record(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A part of an event."""


class Usage(Record, kw_only=True):
    """The tokens of one call. A part that the endpoint did not report is None."""

    input: int
    """Cached reads and writes included."""
    output: int
    """Reasoning included."""
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None

    @property
    def tokens(self) -> int:
        return self.input + self.output


class ToolCall(Record, kw_only=True):
    """A call of a tool, as the model asked for it."""

    id: str
    name: str
    arguments: str
    """As the model wrote them, valid JSON or not."""


class Turn(Record, kw_only=True):
    """What the model said."""

    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    reasoning: str | None = None
    stop: Literal["done", "length", "refused"] = "done"


class Event(Struct, tag_field="event", kw_only=True, omit_defaults=True, gc=False):
    t: float = 0.0
    """Seconds since the run began; in trial.jsonl, since 1970. Set as the line is written."""


class Resumption(Record, kw_only=True):
    """How an attempt takes up the run's record, which is what its earlier attempts left."""

    kept: int
    """The number of that record's events that stand. Of the later ones, only the ends of calls do."""
    lost_calls: list[int] = field(default_factory=list)
    """The calls that were in flight, or were failing. They are the interruption's, and not the arm's."""
    wall_seconds: float
    held_seconds: float = 0.0
    """This and `wall_seconds` are where the run's clock stood."""
    branched: bool = False
    """The record so far is inherited from a lost run, and this is where `why` goes live."""


class RunStarted(Event, tag="run_started", kw_only=True):
    task: str
    arm: str
    repeat: int
    attempt: int
    node: str | None = None
    caps_enforced: list[str] = field(default_factory=list)
    """Which of "memory" and "processes" the platform held for this run."""
    resumable: bool = False
    """The attempt records all that is needed to go on from any of its steps."""
    resumed: Resumption | None = None
    restart_reason: str | None = None
    """Why the run began again, and did not go on from its last attempt."""


class AgentStarted(Event, tag="agent_started", kw_only=True):
    agent: str
    """Follows its place in the tree, as in "supervisor.1/worker.2"."""
    role: str
    parent: str | None = None
    model: str | None = None
    system: str | None = None
    tools: list[str] = field(default_factory=list)
    workspace: str = "main"
    read_only: bool = False


class ToolDescription(Record, kw_only=True):
    name: str
    description: str
    parameters: dict[str, Any]


class ToolsDescribed(Event, tag="tools_described", kw_only=True):
    """How an agent's tools are described to its model."""

    agent: str
    tools: list[ToolDescription | str]
    """A name stands for the last description of that name in the record."""


class Asked(Event, tag="asked", kw_only=True):
    """A message to an agent: a task, a brief or a follow-up."""

    agent: str
    text: str


NoticeKind = Literal["cut", "empty", "unreadable", "reminder", "low_steps", "low_time", "low_tokens"]


class Notified(Event, tag="notified", kw_only=True):
    """A message to an agent from the loop itself. A warning of a low limit is appended to a tool result."""

    agent: str
    kind: NoticeKind
    text: str
    left: int | None = None
    """In a warning: the steps, the seconds or the percentage of the budget that were left."""


class CallStarted(Event, tag="call_started", kw_only=True):
    """One attempt at a model call, on disk before the request leaves."""

    call: int
    agent: str
    role: str
    parent: str | None = None
    attempt: int = 1
    queue_seconds: float = 0.0
    """Spent waiting for the budget, a rate limit or an outage before this attempt."""
    max_tokens: int
    """The most that it can use. This stands in for unknown usage in bounds and on the budget."""
    max_cost_usd: float | None = None
    lowered_cap: int | None = None
    """The output cap that it was sent with, if that is below the model's `max_output_tokens`."""
    compaction: bool = False
    """It asks for a summary of the history. It is no step, and its reply is not the agent's."""


PROBE_ROLE = "(probe)"
"""The role of the harness's own calls, which test the endpoint."""
NOT_SENT = "not sent: the run was over"
"""The error of a call whose run stopped after its start was recorded."""


class CallEnded(Event, tag="call_ended", kw_only=True):
    """The end of that attempt. Without this line, or without `usage`, its usage is unknown."""

    call: int
    seconds: float
    usage: Usage | None = None
    raw_usage: dict[str, Any] | None = None
    cost_usd: float | None = None
    served_model: str | None = None
    status: int | None = None
    error: str | None = None
    reply: Turn | None = None
    items: list[str | int] = field(default_factory=list)
    """The JSON in which later requests repeat the reply, with its signatures and encrypted reasoning, in parts.

    A number stands for a part of `reply`: 0 for its text and 1 for its reasoning, as JSON strings, and then two
    for each tool call's arguments, as a JSON string and as they are.
    """
    late: bool = False
    """It ended after its agent was stopped: charged, never applied."""
    simulated: bool = False

    @property
    def failed(self) -> bool:
        """Whether it was sent, and gave an error."""
        return self.error not in (None, NOT_SENT)


class GaveUp(Event, tag="gave_up", kw_only=True):
    """A failed call is not tried again, and its agent is left to deal with it."""

    call: int
    outcome: str
    message: str


class Refunded(Event, tag="refunded", kw_only=True):
    """A call of unknown usage failed in an outage, so the run's budget is not charged for it."""

    call: int


class Held(Event, tag="held", kw_only=True):
    """So much of the run's time has not counted so far. This is written when it has grown by a second."""

    seconds: float


class CapMet(Event, tag="cap_met", kw_only=True):
    """The command that is recorded next was the first to run into this key of the budget."""

    cap: str


class FilesChanged(Event, tag="files_changed", kw_only=True):
    """What the tool call or action that is recorded next did to a workspace's files."""

    workspace: str
    patch: bytes = b""
    """A git patch from the files as they were last recorded, in base64. A fork begins as its parent then was."""
    missing: str | None = None
    """Why the record now lacks some of the workspace's work, so that the run cannot go on from here."""


class ToolUsed(Event, tag="tool_used", kw_only=True):
    agent: str
    call_id: str
    tool: str
    output: str
    seconds: float
    exit_code: int | None = None
    sandboxed: bool = False
    """The output came from the sandbox, not from the arm's own code."""
    recorded: bool = False
    """The output came from a tool of the arm's that a replay does not run again."""


class ToolCrashed(Event, tag="tool_crashed", kw_only=True):
    """A recorded tool raised an exception, so its calls have no output."""

    agent: str
    tool: str
    error: str


class Compacted(Event, tag="compacted", kw_only=True):
    """An agent's history was replaced by a summary, the messages that it was sent, and its latest steps."""

    agent: str
    cause: Literal["nearly_full", "overflow"]
    window_tokens: int | None = None
    """The window as it was frozen, or as the agent had learnt it."""
    tokens_before: int
    tokens_after: int
    """This and `tokens_before` are estimates of the next input."""
    summary: str
    source: Literal["model", "excerpts", "unchanged"]
    """Excerpts stand in if the model gives no whole summary. It is unchanged if nothing was dropped."""
    kept_messages: int
    dropped_messages: int = 0
    kept_steps: int
    dropped_steps: int = 0
    shortened_results: int = 0
    """The tool results of the last step that kept only their head and tail."""
    dropped_reasoning: bool = False
    """The kept steps lost reasoning that was valid only after the old history."""


class AgentFailed(Event, tag="agent_failed", kw_only=True):
    """An agent could not go on, for a reason that is named as a run's outcome would be."""

    agent: str
    outcome: str
    detail: str = ""


class Acted(Event, tag="acted", kw_only=True):
    """Something that the arm did to a workspace, or asked of the user, and what came of it."""

    action: Literal[
        "fork", "merge", "take", "diff", "changed", "run", "program", "ask_user", "sleep", "spend"
    ]
    workspace: str
    arguments: list[str] = field(default_factory=list)
    """The fork's name, the forks to merge, the command, the question and its choices, the seconds, or the agent.

    A take has the fork, and "markers" or "theirs". If the loop looks for changes before it reminds an agent,
    "changed" has that agent's ID here.
    """
    seconds: float = 0.0
    text: str = ""
    """The diff, the command's or program's output, or the user's answer."""
    paths: list[str] = field(default_factory=list)
    """The paths that changed, or that conflict in a merge."""
    exit_code: int | None = None
    by_file: bool = False
    """The merge was to keep the files that do not conflict. Its `text` is the diff of those that do."""
    merged: list[str] = field(default_factory=list)
    """The paths that a merge by file, or a take, brought in."""
    lines_added: int | None = None
    lines_removed: int | None = None
    """This and `lines_added` count the lines of the paths that changed."""
    tokens: Tally | None = None
    cost_usd: Tally | None = None
    """This and `tokens` are what the agent had spent."""


DelegationState = Literal["dispatched", "fan_out", "running", "retrying", "join", "done", "compensated"]


class Delegated(Event, tag="delegated", kw_only=True):
    """A delegation entered a state. "running" and "retrying" are entered once per worker."""

    delegation: str
    state: DelegationState
    parent: str | None = None
    briefs: int | None = None
    agent: str | None = None
    queue_seconds: float | None = None
    delivered: list[str] = field(default_factory=list)
    conflicted: list[str] = field(default_factory=list)
    """A worker of whose files only some were merged is both here and in `delivered`."""
    discarded: list[str] = field(default_factory=list)
    """Workers whose changes were not applied, whatever the reason."""


WorkStatus = Literal["returned", "failed", "timed_out", "stopped"]


class WorkEnded(Event, tag="work_ended", kw_only=True):
    """One worker's attempt at one brief is over."""

    delegation: str
    brief: int
    attempt: int
    agent: str
    status: WorkStatus
    seconds: float
    """Its work, without its wait for a slot."""


class Decided(Event, tag="decided", kw_only=True):
    """A decision of the arm's. A "review" is "approve" or "changes"."""

    kind: str
    choice: str
    agent: str | None = None
    reason: str = ""


class Stopped(Event, tag="stopped", kw_only=True):
    """The harness stopped the run. What follows is its delivery and its calls being drained."""

    outcome: str
    detail: str = ""


class Interrupted(Event, tag="interrupted", kw_only=True):
    """The attempt was cut off. What follows is the arm winding up, and its calls being drained."""

    reason: str
    by_machine: bool = False
    """The machine spoilt a command, as by a full disk."""


class Branched(Event, tag="branched", kw_only=True):
    """What came before was copied from a lost run of another trial. `why` goes on from here, as after a cut."""


class LeftOut(Record, kw_only=True):
    """A new file or folder that is no part of a patch."""

    path: str
    """A folder's ends in a slash."""
    kind: Literal["environment", "cache", "log", "too_large"]
    """Only what is "too_large" might have been part of the fix."""


class RunEnded(Event, tag="run_ended", kw_only=True):
    outcome: str
    detail: str = ""
    """The cause; for "crashed", the traceback."""
    wall_seconds: float
    held_seconds: float = 0.0
    """The part of `wall_seconds` in which all live agents waited on the harness or the endpoint."""
    changed: list[str] = field(default_factory=list)
    patch: bytes = b""
    """A git patch from the starting files, in base64."""
    left_out: list[LeftOut] = field(default_factory=list)
    caps_met: list[str] = field(default_factory=list)
    """Which of "memory_mb", "processes" and "disk_mb" the run's commands ran into."""


RunEvent = (
    RunStarted
    | AgentStarted
    | ToolsDescribed
    | Asked
    | Notified
    | CallStarted
    | CallEnded
    | GaveUp
    | Refunded
    | Held
    | CapMet
    | FilesChanged
    | ToolUsed
    | ToolCrashed
    | Compacted
    | AgentFailed
    | Acted
    | Delegated
    | WorkEnded
    | Decided
    | Stopped
    | Interrupted
    | Branched
    | RunEnded
)
