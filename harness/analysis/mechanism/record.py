"""Records how one run went about its task: its briefs, failures, discarded work and claims."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Literal

from harness.analysis.event_index import EventIndex
from harness.analysis.mechanism import conduct
from harness.analysis.mechanism.clauses import Briefing, dropped_spans
from harness.analysis.mechanism.heuristics import claims_success, identifiers_in, is_test, words_in
from harness.analysis.spend import UNKNOWN, Spend
from harness.config.protocol import FrozenTask
from harness.ledger.outcomes import AGENT_CAPS, Outcome
from harness.ledger.run_events import (
    Acted,
    AgentFailed,
    Asked,
    Compacted,
    Decided,
    Delegated,
    RunEnded,
    RunEvent,
    ToolUsed,
    WorkEnded,
)
from harness.ledger.tally import Tally

APPROVALS = ("approve", "approved")
Delivery = Literal["whole", "partial", "none"]

_MAIN_WORKSPACE = "main"
_UNATTRIBUTED = "unattributed"
_KINDS_WITH_FEW_CHOICES = ("review", "conflict", "escalation")
_MOST_NAMED = 10


@dataclass(frozen=True, slots=True)
class RoleUse:
    """The tokens and time that one role used."""

    tokens: Tally
    wall_seconds: Tally
    """The time in which one or more of its agents were in a model call or a command."""


@dataclass(frozen=True, slots=True)
class Identifiers:
    """A heuristic: how many of the names in the task reached the agents that were briefed to edit."""

    stated: int
    reached: int
    """The number that appear in at least one brief. Each part of a divided task needs only some."""
    share_by_brief: dict[str, float]
    lost: list[str]
    """The first ten that reached no brief."""


@dataclass(frozen=True, slots=True)
class RunMechanism:
    """How one run went about its task.

    None means unknown or not applicable. An imported run has few of these fields, and a run of an
    external program has only some.
    """

    roles: dict[str, RoleUse]
    review: str | None = None
    """Its last review's verdict, in lower case."""
    workers: int | None = None
    """Agents that were briefed to edit. Each retry is a new one."""
    briefs: int | None = None
    """The number of briefs that were delegated, and so could be retried."""
    retries: int | None = None
    """Further attempts at briefs."""
    failed_briefs: int | None = None
    timed_out_briefs: int | None = None
    """This and `failed_briefs` count a brief by its last attempt."""
    capped_agents: int | None = None
    """The number of agents that ran out of steps or of context."""
    compactions: int | None = None
    """The times that an agent's history was summarised."""
    calls: int | None = None
    """Model calls other than for summaries. `call_retries` counts further attempts at them."""
    call_retries: int | None = None
    decisions: dict[str, int] | None = None
    """The arm's decisions by kind, and for a review, conflict or escalation also by choice."""
    conflicts: int | None = None
    """Merges that conflicted, in some files or in all."""
    discarded: int | None = None
    """Forks whose work was dropped: it failed, came late, conflicted or was not picked."""
    discarded_tokens: Tally = UNKNOWN
    coordination_tokens: Tally = UNKNOWN
    """The tokens of the agents that briefed workers or could not edit."""
    delivery: Delivery | None = None
    """It is partial if there is a patch, but the run was stopped or a brief failed or conflicted."""
    claimed_success: bool | None = None
    tests_written: int | None = None
    identifiers: Identifiers | None = None
    reviewer: str | None = None
    """The role that gave the last review."""
    approved_without_running: bool | None = None
    """Whether the last review approved, though its reviewer ran nothing on the work as it then stood."""
    tested_after_last_edit: bool | None = None
    lead_did_the_editing: bool | None = None
    """Whether a lead that can edit briefed workers, and yet no file of the patch came from one."""
    capped_roles: list[str] | None = None
    """The roles of the `capped_agents`."""
    dropped_clauses: list[str] | None = None
    """A hint: the task's own words that no brief seems to carry."""


def briefings_in(events: list[RunEvent]) -> list[Briefing]:
    return _Team(EventIndex(events)).briefings()


def mechanism_of(run: EventIndex, roles: dict[str, Spend], task: FrozenTask | None) -> RunMechanism:
    """Build a run's mechanism record from its events."""
    team = _Team(run)
    ending = run.ending
    work = run.all(WorkEnded)
    decided = run.all(Decided)
    reviews = [event.choice.lower() for event in decided if event.kind == "review"]
    tries = [start.attempt for start, _ in run.calls if start.agent in run.agents and not start.compaction]
    dropped = team.dropped_forks()
    workers = team.workers()
    discarded = {name for name, agent in run.agents.items() if agent.workspace in dropped}
    leaders = {agent.parent for agent in run.agents.values() if not agent.read_only}
    leaders |= {name for name, agent in run.agents.items() if agent.read_only}
    attributed = _UNATTRIBUTED not in roles
    prompt = task.prompt if task else None
    briefings = team.briefings()
    last = [ended.status for ended in run.last_attempts()]
    conflicts = sum(act.action == "merge" and bool(act.paths) for act in run.all(Acted))
    had_problem = bool(conflicts or set(last) - {"returned"})
    mechanism = partial(
        RunMechanism,
        roles={
            role: RoleUse(tokens=spend.tokens, wall_seconds=team.busy_seconds(role))
            for role, spend in sorted(roles.items())
        },
        review=reviews[-1] if reviews else None,
        workers=len(workers) if attributed else None,
        calls=tries.count(1),
        call_retries=len(tries) - tries.count(1),
        coordination_tokens=team.tokens_of(leaders - discarded) if attributed else UNKNOWN,
        claimed_success=team.claimed_success(discarded),
        tests_written=sum(map(is_test, ending.changed)) if ending else None,
        identifiers=_identifiers(prompt or "", briefings) if attributed else None,
        dropped_clauses=_dropped_clauses(prompt, briefings) if attributed and prompt else None,
        delivery=_delivery(ending, had_problem) if ending else None,
    )
    if any(act.action == "program" for act in run.all(Acted)):
        # An external program's delegations, merges and decisions cannot be seen in its model calls.
        return mechanism()
    capped = {failure.agent for failure in run.all(AgentFailed) if failure.outcome in AGENT_CAPS}
    review = conduct.last_review(run.events, run.agents) if reviews else None
    tested = None
    if ending and ending.changed:
        visible_test = task.visible_test if task else None
        kept_events = [event for event in run.events if getattr(event, "agent", None) not in discarded]
        tested = conduct.tested_after_last_edit(run.calls, kept_events, ending.changed, visible_test)
    return mechanism(
        reviewer=review.role if review else None,
        approved_without_running=reviews[-1] in APPROVALS and not review.ran_something if review else None,
        tested_after_last_edit=tested,
        lead_did_the_editing=team.lead_did_the_editing(ending.changed) if ending else None,
        capped_roles=sorted({run.agents[name].role for name in capped if name in run.agents}),
        briefs=len(last),
        retries=len(work) - len(last),
        failed_briefs=last.count("failed"),
        timed_out_briefs=last.count("timed_out"),
        capped_agents=len(capped),
        compactions=len(run.all(Compacted)),
        decisions=dict(Counter(sorted(map(_decision, decided)))),
        conflicts=conflicts,
        discarded=len(dropped),
        discarded_tokens=team.tokens_of(discarded),
    )


def _dropped_clauses(prompt: str, briefings: list[Briefing]) -> list[str]:
    return [prompt[start:end] for start, end in dropped_spans(prompt, briefings)]


def _identifiers(prompt: str, briefings: list[Briefing]) -> Identifiers | None:
    """Measure how many of the task's identifiers reached the workers' briefs."""
    stated = identifiers_in(prompt) if briefings else frozenset()
    if not stated:
        return None
    told: dict[str, set[str]] = {}
    for agent, system, text in briefings:
        told.setdefault(agent, set()).update(stated & words_in(f"{system}\n{text}"))
    lost = sorted(stated.difference(*told.values()))
    shares = {agent: len(names) / len(stated) for agent, names in sorted(told.items())}
    return Identifiers(
        stated=len(stated),
        reached=len(stated) - len(lost),
        share_by_brief=shares,
        lost=lost[:_MOST_NAMED],
    )


def _decision(event: Decided) -> str:
    return f"{event.kind}: {event.choice.lower()}" if event.kind in _KINDS_WITH_FEW_CHOICES else event.kind


def _delivery(ending: RunEnded, had_problem: bool) -> Delivery:
    if ending.outcome == Outcome.DELIVERED:
        return "partial" if had_problem else "whole"
    return "partial" if ending.changed else "none"


class _Team:
    """One run's agents: who was briefed, whose work was kept, and what each used."""

    def __init__(self, run: EventIndex) -> None:
        self._run = run
        self._agents = run.agents
        self._delegated = {event.agent for event in run.all(Delegated) if event.agent}

    def tokens_of(self, agents: set[str] | set[str | None]) -> Tally:
        calls = [call for call in self._run.calls if call[0].agent in agents]
        return Spend.of(calls).tokens if calls else Tally()

    def workers(self) -> list[str]:
        """List the agents that were briefed to edit. An arm may hand over to a second main agent, which counts."""
        return [
            name
            for place, (name, agent) in enumerate(self._agents.items())
            if not agent.read_only and (place or name in self._delegated)
        ]

    def dropped_forks(self) -> set[str]:
        """Return the forks whose work was dropped: those that no delegation kept and no merge applied.

        A fork counts as kept if any of its files was. A worker's follow-ups have the name of its first fork.
        """
        dropped_agents = {name for event in self._run.all(Delegated) for name in event.discarded}
        dropped_agents |= {
            ended.agent for ended in self._run.all(WorkEnded) if ended.status in ("failed", "timed_out")
        }
        kept = {_MAIN_WORKSPACE}
        for act in self._run.all(Acted):
            if act.action == "merge" and not act.paths:
                kept.update(act.arguments)
            elif act.merged:
                kept.add(act.arguments[0])
        for name in self._delegated - dropped_agents:
            if name in self._agents:
                kept.add(self._agents[name].workspace)
        return {agent.workspace for agent in self._agents.values() if not agent.read_only} - kept

    def busy_seconds(self, role: str) -> Tally:
        """Return the time that a role spent in model calls and sandboxed commands.

        An arm's own tools are left out, because a supervisor spends that time waiting for its workers.
        """
        agents = {name for name, agent in self._agents.items() if agent.role == role}
        ends = [end for start, end in self._run.calls if start.role == role]
        spans = [(end.t - end.seconds, end.t) for end in ends if end]
        unended = len(ends) - len(spans)
        spans += [
            (use.t - use.seconds, use.t)
            for use in self._run.all(ToolUsed)
            if use.sandboxed and use.agent in agents
        ]
        return Tally(round(_union_length(spans), 4), unended, None if unended else 0)

    def claimed_success(self, discarded: set[str]) -> bool | None:
        """Say whether the last reply of an agent whose edits were kept claims success."""
        editors = {name for name, agent in self._agents.items() if not agent.read_only} - discarded
        replies = [
            (end.t, start.call, end.reply)
            for start, end in self._run.calls
            if end and end.reply and not (end.late or start.compaction) and start.agent in editors
        ]
        if not replies:
            return None
        *_, last = max(replies, key=itemgetter(0, 1))
        return not last.tool_calls and claims_success(last.text)

    def briefings(self) -> list[Briefing]:
        workers = set(self.workers())
        return [
            Briefing(asked.agent, self._agents[asked.agent].system or "", asked.text)
            for asked in self._run.all(Asked)
            if asked.agent in workers
        ]

    def lead_did_the_editing(self, changed: list[str]) -> bool | None:
        """Say whether the patch has no file from a worker. It is None unless an editor delegated to forks."""
        workers = [self._agents[name] for name in self._delegated if name in self._agents]
        leads = [self._agents[worker.parent] for worker in workers if worker.parent in self._agents]
        if not changed or all(lead.read_only for lead in leads):
            return None
        merged = conduct.files_from_workers(self._run.all(Acted))
        if merged is None or any(worker.workspace == _MAIN_WORKSPACE for worker in workers):
            return None
        return merged.isdisjoint(changed)


def _union_length(spans: Iterable[tuple[float, float]]) -> float:
    """Return the total length of the spans, counting overlaps once."""
    total = 0.0
    reached = -math.inf
    for start, end in sorted(spans):
        if end > reached:
            total += end - (start if start > reached else reached)  # This is quicker than calling max.
            reached = end
    return total
