"""Joins the attempts at a run into its record, which reads as if the run had never been interrupted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from harness.errors import DamagedLedger
from harness.ledger import run_events as events
from harness.ledger.outcomes import Outcome
from harness.ledger.reader import Attempt, Ledger
from harness.ledger.run_events import CallEnded, CallStarted, Resumption, RunEvent, RunStarted
from harness.ledger.trial_events import RunKey

_AboutCall = CallStarted | CallEnded
_AboutTheNextEvent = events.FilesChanged | events.CapMet | events.Held | events.Refunded


@dataclass
class RunRecord:
    """What a run did from one start, over one or more attempts. A run that restarts begins another record."""

    attempts: list[Attempt]
    events: list[RunEvent]
    """Each attempt's events begin with its `run_started`. All are timed from the first attempt's start."""
    lost: list[RunEvent] = field(default_factory=list)
    """The starts and ends of the calls that interruptions cost."""

    @property
    def last(self) -> Attempt:
        return self.attempts[-1]


def all_records(ledger: Ledger) -> Iterator[RunRecord]:
    """Yield the records of every run that has begun."""
    for key in ledger.attempts_by_run:
        yield from records_of(ledger, key)


def latest_record(ledger: Ledger, key: RunKey) -> list[RunEvent]:
    """Return the events of a run's latest record, or none if the run has not begun."""
    records = records_of(ledger, key)
    return records[-1].events if records else []


def records_of(ledger: Ledger, key: RunKey) -> list[RunRecord]:
    """Read a run's attempts, and return its records, the oldest first."""
    records: list[RunRecord] = []
    for attempt in ledger.attempts_by_run.get(key, ()):
        own = list(ledger.events_of(attempt))
        if not (records and _goes_on(records[-1], own)):
            records.append(RunRecord([attempt], own))
            continue
        record = records[-1]
        record.attempts.append(attempt)
        if own and isinstance(own[0], RunStarted) and (resumption := own[0].resumed):
            if flaw := _flaw_in(resumption, record.events):
                raise DamagedLedger(f"{attempt.file}: line 1 resumes the run {flaw}")
            record.lost += _of_lost_calls(record.events, resumption)
            record.events = standing(record.events, resumption)
            for event in own:
                event.t = round(event.t + resumption.wall_seconds, 4)
        record.events += own
    return records


def _flaw_in(resumption: Resumption, record: Sequence[RunEvent]) -> str | None:
    """Return why no interruption can have led to a resumption, if none can. It could hide spend or time."""
    if not 1 <= resumption.kept <= len(record):
        return f"after event {resumption.kept}, of a record that has {len(record)}"
    stands = standing(record, resumption)
    lost = _of_lost_calls(record, resumption)
    started = {event.call for event in (*stands, *lost) if isinstance(event, CallStarted)}
    if any(isinstance(event, CallStarted) and event.call not in started for event in record):
        return "without some of its calls"
    if any(isinstance(event, CallEnded) and event.reply and not event.late for event in lost):
        return "with a call as lost whose reply is recorded"
    if any(isinstance(event, events.RunEnded) for event in stands):
        return "after its end"
    if resumption.wall_seconds != max(event.t for event in stands):
        return "at another time than that of its last step"
    if not 0 <= resumption.held_seconds <= resumption.wall_seconds:
        return "with more time held than had passed, or less than none"
    return None


def _goes_on(record: RunRecord, own: list[RunEvent]) -> bool:
    """Return whether an attempt belongs to the record before it. One that wrote nothing does no harm to it."""
    if not own:
        return not record.events or is_resumable(record.events)
    return is_resumable(own) and (not record.events or bool(resumptions(own[:1])))


def is_resumable(record: Sequence[RunEvent]) -> bool:
    return isinstance(record[0], RunStarted) and record[0].resumable


def resumptions(record: Sequence[RunEvent]) -> list[RunStarted]:
    """Return the starts of the attempts that took this record up."""
    return [event for event in record if isinstance(event, RunStarted) and event.resumed]


def standing(record: Sequence[RunEvent], resumption: Resumption) -> list[RunEvent]:
    """Return the events of a record that stand after a resumption."""
    lost = set(resumption.lost_calls)
    late_ends = [event for event in record[resumption.kept :] if isinstance(event, CallEnded)]
    return [
        event
        for event in (*record[: resumption.kept], *late_ends)
        if not (isinstance(event, _AboutCall) and event.call in lost)
    ]


def _of_lost_calls(record: Sequence[RunEvent], resumption: Resumption) -> list[RunEvent]:
    lost = set(resumption.lost_calls)
    return [event for event in record if isinstance(event, _AboutCall) and event.call in lost]


def resumption_of(record: Sequence[RunEvent]) -> Resumption:
    """Decide what stands of a record that was cut off, or that the endpoint failed."""
    cut = next((place for place, event in enumerate(record) if _is_the_cut(event)), len(record))
    lost = _lost_calls(record, cut)
    kept = cut
    while kept > 1 and _leads_nowhere(record[kept - 1], lost):
        kept -= 1
    resumption = Resumption(kept=kept, lost_calls=sorted(lost), wall_seconds=0.0)
    resumption.branched = any(isinstance(event, events.Branched) for event in record[cut:])
    resumption.wall_seconds = max(event.t for event in standing(record, resumption))
    resumption.held_seconds = held_seconds_at(record, resumption.wall_seconds)
    return resumption


def held_seconds_at(record: Sequence[RunEvent], seconds: float) -> float:
    """Return how much of a run's first `seconds` did not count towards its deadline."""
    held = 0.0
    for event in record:
        if isinstance(event, events.Held) and event.t <= seconds:
            held = max(held, event.seconds)
        elif isinstance(event, RunStarted) and event.resumed and event.t <= seconds:
            held = max(held, event.resumed.held_seconds)
    return min(held, seconds)


def seconds_worked(record: Sequence[RunEvent], agent: str, since: float) -> float:
    """Return the counted time that an agent has had after `since`, on work that stands.

    The time from its last step to an interruption is left out, even if other agents went on meanwhile. So is the
    time before each call's last attempt, as in a run that was never interrupted.
    """

    def counted(seconds: float) -> float:
        return seconds - held_seconds_at(record, seconds)

    worked = 0.0
    start = last_step = last_attempt = since
    own_calls: set[int] = set()
    for event in record:
        if isinstance(event, CallStarted) and _is_by(event, agent):
            own_calls.add(event.call)
        if event.t < since:
            continue
        if isinstance(event, CallStarted) and event.agent == agent and event.role != events.PROBE_ROLE:
            ready = last_attempt if event.attempt > 1 else event.t - event.queue_seconds
            worked -= max(counted(event.t) - counted(ready), 0.0)
            last_attempt = event.t
        if isinstance(event, RunStarted):
            worked += counted(last_step) - counted(start)
            start = last_step = event.t
        elif _is_by(event, agent) or (isinstance(event, CallEnded) and event.call in own_calls):
            last_step = max(last_step, event.t)
    return worked + counted(last_step) - counted(start)


def _is_by(event: RunEvent, agent: str) -> bool:
    """Return whether an event is a step of this agent, or of one below it."""
    if isinstance(event, CallStarted | events.ToolUsed | events.Asked):
        return f"{event.agent}/".startswith(f"{agent}/")
    return False


def last_call_number(record: Sequence[RunEvent]) -> int:
    """Return the highest number that a call of this record has had, lost or not."""
    numbers = [event.call for event in record if isinstance(event, CallStarted)]
    for started in resumptions(record):
        numbers += started.resumed.lost_calls if started.resumed else []
    return max(numbers, default=0)


def _is_the_cut(event: RunEvent) -> bool:
    if isinstance(event, events.Stopped):
        return event.outcome == Outcome.ENDPOINT_FAILED
    return isinstance(event, events.Interrupted | events.Branched)


def _leads_nowhere(last: RunEvent, lost: set[int]) -> bool:
    """Return whether a record's last event belongs to a step that the record does not hold."""
    return isinstance(last, _AboutTheNextEvent) or (isinstance(last, _AboutCall) and last.call in lost)


def _lost_calls(record: Sequence[RunEvent], cut: int) -> set[int]:
    """Return the calls that never ended, and each agent's failed attempts at the reply that it still lacks."""
    callers: dict[int, str] = {}
    unended: set[int] = set()
    unsettled: defaultdict[str, list[int]] = defaultdict(list)
    for place, event in enumerate(record):
        match event:
            case CallStarted():
                callers[event.call] = event.agent
                unended.add(event.call)
                unsettled[event.agent].append(event.call)
            case CallEnded() if event.call in callers:
                unended.discard(event.call)
                if event.reply and not event.late:
                    unsettled[callers[event.call]].clear()
            case events.GaveUp() if place < cut and event.call in callers:
                unsettled[callers[event.call]].clear()
            case events.Asked() | events.WorkEnded() if place < cut:  # The agent has stopped waiting.
                unsettled[event.agent].clear()
            case events.Stopped() if place < cut:
                unsettled.clear()
    return unended.union(*unsettled.values())
