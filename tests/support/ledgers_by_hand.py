"""Ledgers written event by event through the real writer, for tests of what a report makes of them."""

import json
from collections import defaultdict
from contextlib import contextmanager

import harness
from harness.config.protocol import Calibration, FrozenArm, FrozenTask, FrozenTrial, Origin
from harness.config.tables import Claim
from harness.ledger.chain import ChainWriter
from harness.ledger.run_events import AgentStarted, CallEnded, CallStarted, RunEnded, Usage
from harness.ledger.trial_events import AttemptSealed, AttemptStarted, Graded, Imported, ImportedRole
from harness.ledger.writer import create_ledger, open_writer

CLAIM = {
    "baseline": "solo",
    "candidate": "team",
    "min_effect": 0.1,
    "max_cost_ratio": 1.5,
    "cost_rule": "capped",
}


def imported(folder, rows):
    """`rows` are dicts with the columns of a results table."""
    runs = defaultdict(list)
    for row in rows:
        runs[row["task"], row["arm"], row.get("repeat", 1)].append(row)
    protocol = FrozenTrial(
        name="imported",
        imported=Origin(files={"runs.csv": "0" * 64}),
        arms={arm: FrozenArm(policy="imported") for _, arm, _ in runs},
        tasks=[FrozenTask(id=task) for task in dict.fromkeys(task for task, _, _ in runs)],
    )
    create_ledger(folder, protocol, {})
    with open_writer(folder) as writer:
        for (task, arm, repeat), parts in runs.items():
            key, first = {"task": task, "arm": arm, "repeat": repeat}, parts[0]
            roles = [
                ImportedRole(
                    role=part.get("role", arm), **_only(part, " ".join(ImportedRole.__struct_fields__[1:]))
                )
                for part in parts
            ]
            facts = _only(first, "outcome wall_seconds review_verdict gradeable")
            writer.append(
                Imported(**key, roles=roles, has_reported_tokens="reported_tokens" in first, **facts)
            )
            writer.append(Graded(**key, **_only(first, "resolved score tests_passed tests_total")))
    return folder


def _only(row, names):
    return {name: row[name] for name in names.split() if name in row}


def agent(name, *tokens, parent=None, seconds=1.0, first_call=1, most=1000, usd=None, served="m-1"):
    """An agent and its calls. A call of None tokens has unknown usage."""
    role = name.rsplit("/")[-1].split(".")[0]
    events = [AgentStarted(agent=name, role=role, parent=parent, model="m")]
    for call, used in enumerate(tokens, first_call):
        usage = Usage(input=used - used // 10, output=used // 10) if isinstance(used, int) else used
        events += [
            CallStarted(call=call, agent=name, role=role, parent=parent, max_tokens=most),
            CallEnded(call=call, seconds=seconds, usage=usage, cost_usd=usd, served_model=served),
        ]
    return events


class Trial:
    def __init__(self, writer):
        self.writer, self.ledger, self.append = writer, writer.ledger, writer.append

    def run(
        self,
        task,
        arm,
        resolved,
        events=100,
        *,
        repeat=1,
        outcome="delivered",
        held=0.0,
        ending=None,
        **grade,
    ):
        """`events` may be one call's tokens. With no outcome it is cut off; `resolved=...` is unjudged."""
        events = events if isinstance(events, list) else agent(arm, events)
        if outcome:
            events = [*events, ending or RunEnded(outcome=outcome, wall_seconds=10.0, held_seconds=held)]
        key, file = {"task": task, "arm": arm, "repeat": repeat}, f"runs/{len(self.ledger.attempts)}.jsonl"
        self.append(AttemptStarted(**key, attempt=1, file=file))
        chain = ChainWriter(self.ledger.folder / file)
        for event in events:
            chain.append(event)
        chain.close()
        self.append(
            AttemptSealed(file=file, lines=chain.lines, last_hash=chain.last_hash, finished=bool(outcome))
        )
        if outcome and resolved is not ...:
            score = None if resolved is None else float(resolved)
            self.append(Graded(**key, resolved=resolved, **{"score": score} | grade))

    def pairs(self, grades, tokens=(100, 100), start=0, **grade):
        """A pair for each (solo, team) of `grades`, on the tasks from `start`."""
        for number, both in enumerate(grades, start):
            for arm, resolved, used in zip(("solo", "team"), both, tokens, strict=True):
                self.run(f"t{number}", arm, resolved, used + number % 3, **grade)


@contextmanager
def trial(folder, tasks, claims=({},), arms=("solo", "team"), **protocol):
    """A trial of `tasks` tasks, t0 and on. Each of `claims` changes CLAIM."""
    if isinstance(tasks, int):
        tasks = [FrozenTask(id=f"t{n}", calibration=Calibration(status="calibrated")) for n in range(tasks)]
    frozen = FrozenTrial(
        name="by-hand",
        claims=[Claim(**CLAIM | claim) for claim in claims],
        arms=arms if isinstance(arms, dict) else {arm: FrozenArm(policy=arm) for arm in arms},
        tasks=tasks,
        **protocol,
    )
    create_ledger(folder, frozen, {})
    (folder / "runs").mkdir()
    with open_writer(folder) as writer:
        yield Trial(writer)


def printed(folder, **options):
    """The full terminal report with its wrapping undone, so that a test can look for a sentence."""
    return " ".join(harness.render_report(harness.load_report(folder, **options), full=True).split())


def as_json(folder, **options):
    return json.loads(harness.render_report(harness.load_report(folder, **options), "json"))
