"""A ledger of many runs, made by copying the lines of one real run."""

import random
from contextlib import closing
from pathlib import Path

from harness.ledger.chain import ChainWriter
from harness.ledger.reader import RUNS_FOLDER, read_ledger
from harness.ledger.run_events import CallEnded, RunEnded, RunStarted
from harness.ledger.trial_events import AttemptSealed, AttemptStarted, Graded, Launched, TrialClosed
from harness.ledger.writer import create_ledger, open_writer


def multiply(real: Path, folder: Path, runs: int) -> int:
    """Write a ledger whose pairs differ in task, grades, tokens and time. Returns its total tokens."""
    source, chance, tokens = read_ledger(real), random.Random(1), 0
    events = list(source.events_of(next(iter(source.attempts.values()))))
    [started], ends, [ended] = (
        [e for e in events if type(e) is k] for k in (RunStarted, CallEnded, RunEnded)
    )
    tasks = [source.protocol.tasks[0].model_copy(update={"id": f"t{number}"}) for number in range(runs // 2)]
    create_ledger(folder, source.protocol.model_copy(update={"tasks": tasks}), {}, source.all(Launched))
    (folder / RUNS_FOLDER).mkdir()
    with open_writer(folder) as writer:
        for task, arm in ((task.id, arm) for task in tasks for arm in source.protocol.arms):
            started.task, started.arm, ended.wall_seconds = task, arm, round(chance.uniform(60, 600), 4)
            ends[0].usage.output = chance.randrange(10_000)
            tokens += sum(end.usage.tokens for end in ends)
            key, file = {"task": task, "arm": arm, "repeat": 1}, f"{RUNS_FOLDER}/{task}.{arm}.jsonl"
            writer.append(AttemptStarted(**key, attempt=1, file=file))
            with closing(ChainWriter(folder / file)) as chain:
                for event in events:
                    chain.append(event)
            writer.append(
                AttemptSealed(file=file, lines=chain.lines, last_hash=chain.last_hash, finished=True)
            )
            resolved = chance.random() < 0.5
            writer.append(Graded(**key, resolved=resolved, score=float(resolved)))
        writer.append(TrialClosed())
    return tokens
