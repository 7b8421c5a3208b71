"""Summarises each run from its events, in one verified pass over the ledger."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Literal, get_args

from msgspec.structs import replace

from harness.analysis.event_index import Call, EventIndex
from harness.analysis.loss import Loss, loss_with_grade, loss_without_grade, obstacle_in, obstacle_named
from harness.analysis.mechanism.record import RoleUse, RunMechanism, mechanism_of
from harness.analysis.populations import Activity, activity_of
from harness.analysis.replies import Replies, replies_of
from harness.analysis.spend import UNKNOWN, Spend
from harness.config.protocol import FrozenTask
from harness.ledger.reader import Attempt, Ledger
from harness.ledger.records import RunRecord, all_records, records_of
from harness.ledger.run_events import LeftOut, RunStarted
from harness.ledger.tally import Tally
from harness.ledger.trial_events import Graded, Imported, ImportedRole, RunKey

Metric = Literal["resolved", "score"]
Cost = Literal["tokens", "wall_seconds", "cost_usd"]
COSTS: tuple[Cost, ...] = get_args(Cost)

_SUB_AGENT_ROLE = re.compile(r"worker|sub.?agent|child", re.IGNORECASE)
_EXCLUDED_ALONE = "marked as not gradeable in the imported results, for this arm alone"


@dataclass(slots=True)
class RunSummary:
    """One record of a run. It holds no transcript, so ten thousand of them are small."""

    key: RunKey
    roles: dict[str, Spend]
    tokens: Tally
    cost_usd: Tally
    main_tokens: Tally
    """The tokens of main agents, leaving out sub-agents."""
    wall_seconds: Tally
    mechanism: RunMechanism
    held_seconds: Tally = UNKNOWN
    overrun: dict[Cost, float] = field(default_factory=dict)
    """How far a run like this may pass its budget: by its dearest call, or by the time that it was held."""
    finished: bool = True
    """False if it was cut off, or is still going."""
    file: str | None = None
    """The file of its last attempt."""
    resumes: int = 0
    lost: Spend | None = None
    """The spend of the calls that were in flight or failing at an interruption. It is not in `tokens`."""
    restart_reason: str | None = None
    outcome: str | None = None
    telemetry_gap: str | None = None
    simulated: bool = False
    served_models: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of the model that was requested and the model name in the reply."""
    activity: tuple[Activity, Activity] | None = None
    """The activity of main agents and of sub-agents. An imported run has none."""
    replies: Replies | None = None
    """An imported run has none."""
    obstacle: Loss | None = None
    """The limit, crash or stall that the run met, whether or not it was resolved all the same."""
    left_out: list[LeftOut] = field(default_factory=list)
    gradeable: bool = True
    excluded_alone: bool = False
    """An imported table marks this run as not gradeable, but not every run that it pairs with."""
    grade: Graded | None = None
    resolved: bool | None = None
    score: float | None = None

    @property
    def review(self) -> str | None:
        return self.mechanism.review

    @property
    def flags(self) -> list[str]:
        """The signs that this run's pass is forged."""
        return self.grade.flags if self.grade and self.resolved else []

    @property
    def loss(self) -> Loss | None:
        """Who or what lost the run. None if it is resolved, or awaits the judge."""
        if self.resolved is None:
            return loss_without_grade(self.outcome, self.gradeable, self.grade)
        return None if self.resolved else loss_with_grade(self.outcome, self.obstacle, self.grade)

    def cost(self, cost: Cost) -> Tally:
        tally: Tally = getattr(self, cost)
        return tally

    def quality(self, metric: Metric) -> float | None:
        """Return the run's grade as a number from 0 to 1, or None if it is missing."""
        value = self.resolved if metric == "resolved" else self.score
        return None if value is None else float(value)


def summarise(ledger: Ledger) -> list[RunSummary]:
    """Summarise every record with its grade, sorted by task, arm and repeat, and then oldest first."""
    tasks = {task.id: task for task in ledger.protocol.tasks}
    runs = [_summarise_record(record, tasks.get(record.last.key.task)) for record in all_records(ledger)]
    runs += _summarise_imported(ledger.all(Imported))
    for transcript in ledger.transcripts.values():
        deque(ledger.events_of(transcript), maxlen=0)  # Reading a file verifies it.
    attach_grades(ledger, [run for run in runs if run.finished], ledger.grades())
    return sorted(runs, key=lambda run: run.key)


def summarise_attempt(ledger: Ledger, attempt: Attempt, task: FrozenTask | None = None) -> RunSummary:
    """Summarise the run that this finished attempt ended."""
    return _summarise_record(records_of(ledger, attempt.key)[-1], task)


def _summarise_record(record: RunRecord, task: FrozenTask | None) -> RunSummary:
    """Summarise one record. A report reads a run's files only for this, so it takes all that it needs."""
    attempt = record.last
    events = record.events
    index = EventIndex(events)
    calls = index.calls
    ending = index.ending

    groups: defaultdict[tuple[str, bool], list[Call]] = defaultdict(list)
    for call in calls:
        start = call[0]
        is_main = start.parent is None
        groups[start.role, is_main].append(call)
    spends = {group: Spend.of(members) for group, members in groups.items()}
    roles: dict[str, Spend] = {}
    for (role, _), spend in spends.items():
        roles[role] = Spend.sum((roles[role], spend)) if role in roles else spend

    tokens = Tally.sum(spend.tokens for spend in spends.values())
    asked = {name: agent.model for name, agent in index.agents.items()}
    served = {(start.agent, end.served_model) for start, end in calls if end}
    served_models = set()
    for agent, name in served:
        model = asked.get(agent)
        if name and model:
            served_models.add((model, name))
    replies, cut_agents = replies_of(index)
    last_event_seconds = events[-1].t if events else 0
    return RunSummary(
        key=attempt.key,
        roles=roles,
        tokens=tokens,
        cost_usd=Tally.sum(spend.cost_usd for spend in spends.values()),
        main_tokens=Tally.sum(spend.tokens for (_, main), spend in spends.items() if main),
        wall_seconds=Tally(ending.wall_seconds if ending else last_event_seconds),
        held_seconds=Tally.of(ending.held_seconds if ending else None),
        overrun={
            "tokens": max([end.usage.tokens for _, end in calls if end and end.usage], default=0),
            "cost_usd": max([end.cost_usd for _, end in calls if end and end.cost_usd], default=0),
            "wall_seconds": ending.held_seconds if ending else 0,
        },
        finished=attempt.finished,
        file=attempt.file,
        resumes=len(record.attempts) - 1,
        lost=Spend.of(EventIndex(record.lost).calls) if record.lost else None,
        restart_reason=events[0].restart_reason if events and type(events[0]) is RunStarted else None,
        outcome=ending.outcome if ending else None,
        mechanism=mechanism_of(index, roles, task),
        telemetry_gap="a call's usage is unknown" if tokens.missing else None,
        simulated=any([end.simulated for _, end in calls if end]),  # noqa: C419 (a list is quicker)
        served_models=served_models,
        activity=activity_of(index),
        replies=replies,
        obstacle=obstacle_in(index, ending, cut_agents) if ending else None,
        left_out=ending.left_out if ending else [],
    )


def attach_grades(ledger: Ledger, runs: list[RunSummary], grades: dict[RunKey, Graded]) -> None:
    """Set each run's grade.

    Work is left out of quality only if it is ungradeable for every arm. Leaving out one arm's failures would favour
    that arm, so a run that is ungradeable alone has a missing grade instead.
    """
    tasks = {task.id for task in ledger.protocol.tasks if not task.gradeable}
    marks: defaultdict[tuple[str, int], list[bool]] = defaultdict(list)
    for run in runs:
        marks[run.key.task, run.key.repeat].append(run.gradeable)
    excluded = {work for work, gradeable in marks.items() if len(gradeable) > 1 and not any(gradeable)}
    scored = any(grade.score is not None for grade in grades.values())
    for run in runs:
        shared = run.key.task in tasks or (run.key.task, run.key.repeat) in excluded
        run.excluded_alone = not (run.gradeable or shared)
        run.gradeable = not shared
        run.grade = grades.get(run.key)
        if run.grade and run.excluded_alone:
            run.grade = replace(
                run.grade, resolved=None, score=None, tests_passed=None, reason=_EXCLUDED_ALONE
            )
        if run.gradeable and run.grade:
            run.resolved, run.score = _complete_grade(run.grade, scored)


def _complete_grade(grade: Graded, trial_has_scores: bool) -> tuple[bool | None, float | None]:
    """Return `resolved` and `score`, deriving a missing one from the other where that is safe."""
    if grade.resolved is None and grade.score is not None:
        return grade.score == 1, grade.score
    # Where other runs have scores, an unresolved run may have earned any score below 1.
    if grade.score is None and grade.resolved is not None and (grade.resolved or not trial_has_scores):
        return grade.resolved, float(grade.resolved)
    return grade.resolved, grade.score


def _summarise_imported(rows: list[Imported]) -> list[RunSummary]:
    roles_of: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        roles_of[row.arm].update(part.role for part in row.roles)
    main = {arm: _main_roles(arm, roles) for arm, roles in roles_of.items()}
    counted = any((part.tokens, part.known_tokens) != (None, None) for row in rows for part in row.roles)
    runs = []
    for row in rows:
        roles = {part.role: _spend(part) for part in row.roles}
        spend = Spend.sum(roles.values()) if roles else Spend(tokens=UNKNOWN, cost_usd=UNKNOWN)
        own = [
            roles[part.role].tokens
            for part in row.roles
            if (part.role in main[row.arm] if part.is_main is None else part.is_main)
        ]
        runs.append(
            RunSummary(
                key=row.key,
                roles=roles,
                tokens=spend.tokens,
                cost_usd=spend.cost_usd,
                main_tokens=Tally.sum(own) if roles else UNKNOWN,
                wall_seconds=Tally.of(row.wall_seconds),
                outcome=row.outcome,
                mechanism=RunMechanism(
                    roles={
                        role: RoleUse(tokens=part.tokens, wall_seconds=UNKNOWN)
                        for role, part in sorted(roles.items())
                    },
                    review=row.review_verdict.lower() if row.review_verdict else None,
                ),
                telemetry_gap=_telemetry_gap(row) if counted else None,
                obstacle=obstacle_named(row.outcome),
                gradeable=row.gradeable,
            )
        )
    return runs


def _spend(part: ImportedRole) -> Spend:
    usage = part.usage
    if usage is None:
        return Spend(_tokens(part), Tally.of(part.cost_usd))
    counts = (usage.input, usage.output, usage.cache_read, usage.cache_write, usage.reasoning)
    return Spend(_tokens(part), Tally.of(part.cost_usd), *map(Tally.of, counts))


def _tokens(part: ImportedRole) -> Tally:
    """Tally a role's tokens. Pairtrial's own export gives an unknown total's known part and upper bound."""
    if part.tokens is not None:
        return Tally(part.tokens)
    if part.known_tokens is None:
        return Tally.of(None, at_most=part.max_tokens)
    at_most = None if part.max_tokens is None else part.max_tokens - part.known_tokens
    return Tally(part.known_tokens, part.unknown_calls or 1, at_most)


def _main_roles(arm: str, roles: set[str]) -> set[str]:
    """Guess an imported arm's main roles from their names, because a table does not record parents."""
    if arm in roles:
        return {arm}
    not_workers = {role for role in roles if not _SUB_AGENT_ROLE.search(role)}
    return not_workers or roles


def _telemetry_gap(row: Imported) -> str | None:
    for part in sorted(row.roles, key=lambda part: part.role):
        whose = "the run" if part.role == "all" else part.role
        if part.tokens is None:
            return f"the tokens of {whose} are unknown"
        if row.has_reported_tokens and part.reported_tokens != part.tokens:
            reported = "none" if part.reported_tokens is None else f"{part.reported_tokens:,}"
            return f"the runtime reported {reported} of the {part.tokens:,} tokens of {whose}"
    return None
