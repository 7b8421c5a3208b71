"""Counts the replies that were cut, empty or unreadable, and finds the cuts that an agent never got over."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.analysis.event_index import EventIndex
from harness.ledger.flaws import Flaw, flaw_of
from harness.ledger.run_events import Acted, AgentStarted, Asked, CallEnded, CallStarted


@dataclass(frozen=True, slots=True)
class Replies:
    """How many replies agents got, and how many of those were neither an answer nor a usable tool call."""

    total: int
    cut: int
    empty: int
    unreadable: int

    @classmethod
    def sum(cls, parts: Sequence["Replies"]) -> "Replies":
        return cls(
            total=sum(part.total for part in parts),
            cut=sum(part.cut for part in parts),
            empty=sum(part.empty for part in parts),
            unreadable=sum(part.unreadable for part in parts),
        )


def replies_of(run: EventIndex) -> tuple[Replies, list[str]]:
    """Count one run's replies, and list the agents whose turn ended after a cut with no sound reply since."""
    # An outside program's tools may take free text, so none of its calls is judged unreadable.
    is_program = any(act.action == "program" for act in run.all(Acted))
    tools: dict[str, list[str]] = {}
    callers: dict[int, str] = {}
    flaws: list[Flaw | None] = []
    still_cut: set[str] = set()
    ended_cut: list[str] = []
    for event in run.events:
        if type(event) is CallStarted and not event.compaction:
            callers[event.call] = event.agent
        elif type(event) is CallEnded:
            if not event.reply or event.late or event.call not in callers:
                continue
            agent = callers[event.call]
            flaw = flaw_of(event.reply, tools.get(agent, ()))
            flaws.append(flaw)
            if flaw == "cut":
                still_cut.add(agent)
            elif flaw is None:
                still_cut.discard(agent)
        elif type(event) is AgentStarted and not is_program:
            tools[event.agent] = event.tools
        elif type(event) is Asked and event.agent in still_cut:
            ended_cut.append(event.agent)
    counts = Replies(len(flaws), flaws.count("cut"), flaws.count("empty"), flaws.count("unreadable"))
    return counts, ended_cut + sorted(still_cut)
