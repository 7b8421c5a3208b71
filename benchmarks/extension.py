"""How often a user who extends an inconclusive trial again and again ends with a false verdict, in simulation.

    python benchmarks/extension.py [--trials N]

Only the grades and costs are drawn. Pairtrial's own code plans each --reuse, takes the planned looks and gives each
verdict. Prints the table of docs/reuse.md, and exits with 1 if a rate is over alpha.
"""

import argparse
import functools
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from harness.analysis.comparison import Evidence
from harness.analysis.mechanism.record import RunMechanism
from harness.analysis.runs import RunSummary
from harness.analysis.stopping.look import Look
from harness.analysis.stopping.rules import rules_of
from harness.config.protocol import Calibration, FrozenArm, FrozenTask, FrozenTrial
from harness.config.tables import Claim
from harness.ledger.reader import Ledger
from harness.ledger.tally import Tally
from harness.ledger.trial_events import AttemptSealed, AttemptStarted, ClaimEnded, RunKey, TrialOpened
from harness.trial.reuse.plan import plan_reuse
from harness.trial.reuse.sources import Source

ALPHA = 0.05
ARMS = ("solo", "team")
# Each kind of task has its share, and each arm's chance on it. The team is truly 10 points ahead.
KINDS = np.array([(0.3, 0.1, 0.2), (0.4, 0.45, 0.55), (0.3, 0.8, 0.9)])
TRUE_EFFECT = 0.1
TRUE_COST_RATIO = 2.0
SWEEP_ARMS = 6
SWEEP_TASKS = 100


@dataclass(frozen=True)
class Habit:
    """How a user goes on: the tasks and repeats of the first trial and of each extension."""

    sizes: list[tuple[int, int]]
    claim: dict[str, object] = field(default_factory=dict)
    drops: int = 0
    """At each extension, this many more of the tasks on which the team did worst are left out."""
    with_control: bool = False
    """Whether to measure too what would happen if each size were read as if it had been planned."""


_MORE_TASKS = [(tasks, 1) for tasks in (20, 30, 45, 65, 100, 140, 200)]
HABITS = {
    "more tasks, from 20 to 200 in 6 steps": Habit(_MORE_TASKS, with_control=True),
    "the same, with a cost limit at the true ratio": Habit(
        _MORE_TASKS, {"max_cost_ratio": TRUE_COST_RATIO, "cost_rule": "capped"}
    ),
    "planned looks over 60 tasks, then on to 150 in 3 steps": Habit(
        [(tasks, 1) for tasks in (60, 60, 100, 150)], {"stop": "early", "looks": "planned"}
    ),
    "more repeats of 60 tasks, from 1 to 6": Habit([(60, repeats) for repeats in range(1, 7)]),
    "tasks and repeats by turns, up to 150 and 3": Habit(
        [(30, 1), (60, 1), (100, 1), (100, 2), (150, 2), (150, 3)]
    ),
    "within 20 tasks, from 3 repeats to 12 in 3 steps": Habit(
        [(20, repeats) for repeats in (3, 5, 8, 12)], {"scope": "within_tasks"}
    ),
    "drops the 3 worst tasks and adds 20, 4 times": Habit(
        [(tasks, 1) for tasks in range(40, 121, 20)], drops=3, with_control=True
    ),
}


def draw_runs(random, tasks, repeats):
    """Return every run that a user could come to make, by its key."""
    chances = KINDS[random.choice(len(KINDS), tasks, p=KINDS[:, 0]), 1:]
    resolved = random.random((tasks, 2, repeats)) < chances[..., None]
    size = random.lognormal(8, 0.8, (tasks, 1, 1)) * np.array([1, TRUE_COST_RATIO])[:, None]
    tokens = size * random.lognormal(0, 0.3, resolved.shape)
    mechanism = RunMechanism(roles={})
    runs = {}
    for (task, arm, repeat), passed in np.ndenumerate(resolved):
        key = RunKey(f"t{task}", ARMS[arm], repeat + 1)
        cost = Tally(round(tokens[task, arm, repeat]))
        runs[key] = RunSummary(
            key=key,
            roles={},
            tokens=cost,
            cost_usd=cost,
            main_tokens=cost,
            wall_seconds=cost,
            mechanism=mechanism,
            resolved=bool(passed),
        )
    return runs


def keys_of(protocol, tasks):
    repeats = range(1, protocol.repeats + 1)
    return [
        RunKey(task.id, arm, repeat)
        for task in protocol.tasks[:tasks]
        for arm in protocol.arms
        for repeat in repeats
    ]


@functools.lru_cache(maxsize=200)
def freeze(claim_json, steps):
    """Return the protocol of the last of `steps`, each of which reuses the one before.

    A step is its task IDs, its repeats and the number of tasks that the step before it ran.
    """
    ids, repeats, ran = steps[-1]
    protocol = FrozenTrial(
        name="simulated",
        repeats=repeats,
        claims=[Claim.model_validate_json(claim_json)],
        arms={arm: FrozenArm(policy=arm) for arm in ARMS},
        tasks=[FrozenTask(id=task, calibration=Calibration(status="calibrated")) for task in ids],
    )
    if len(steps) == 1:
        return protocol
    return reusing(protocol, freeze(claim_json, steps[:-1]), ran, opened=len(steps))


def reusing(protocol, earlier, ran, opened):
    """Return `protocol` as it is frozen with --reuse of an earlier trial, which ran its first `ran` tasks."""
    ledger = Ledger(
        Path(), earlier, events=[TrialOpened(t=opened, format=earlier.format, protocol_sha256="")]
    )
    for key in keys_of(earlier, ran):
        ledger.take(AttemptStarted(**key._asdict(), attempt=1, file=str(key)))
        ledger.take(AttemptSealed(file=str(key), lines=0, last_hash="", finished=True))
    return plan_reuse(protocol, [Source(ledger)]).protocol


def run(protocol, runs):
    """Return a trial's verdict, and the number of tasks that it ran."""
    (claim,) = protocol.claims

    def evidence_after(tasks, **state):
        return Evidence(protocol, [runs[key] for key in keys_of(protocol, tasks)], prefix=tasks, **state)

    reached = len(protocol.tasks)
    state = {}
    for rule in rules_of(protocol):
        for tasks in sorted(rule.looks):
            state = {"looked": tasks}
            look = Look(tasks, list(ARMS), evidence_after(tasks, interim=True, **state))
            if endings := [stop for stop in rule.stops(look) if isinstance(stop, ClaimEnded)]:
                reached = tasks
                state["endings"] = {0: endings[0]}
                break
    evidence = evidence_after(reached, interim=False, **state)
    return evidence.verdict(evidence.pairs(*ARMS, claim), claim), reached


def last_verdict(habit, runs, *, reuse):
    """Extend until there is a verdict. Without `reuse`, each size is read as if it had been planned."""
    claim = Claim(baseline="solo", candidate="team", min_effect=TRUE_EFFECT, alpha=ALPHA, **habit.claim)
    steps = ()
    dropped = set()
    ran = 0
    for tasks, repeats in habit.sizes:
        ids = tuple(f"t{task}" for task in range(tasks) if f"t{task}" not in dropped)
        steps = (*(steps if reuse else ()), (ids, repeats, ran if reuse else 0))
        verdict, ran = run(freeze(claim.model_dump_json(), steps), runs)
        if verdict != "inconclusive":
            break
        by_lead = sorted(
            ids, key=lambda task: runs[task, "team", 1].resolved - runs[task, "solo", 1].resolved
        )
        dropped.update(by_lead[: habit.drops])
    return verdict


def false_verdicts(habit, trials, *, reuse):
    """Return the rate of false verdicts for the claim that is hardest to judge.

    The claim is at the truth, so "refuted" is false, and "supported" would be false of a claim a hair higher.
    """
    random = np.random.default_rng(14)
    tasks, repeats = map(max, zip(*habit.sizes, strict=True))
    verdicts = Counter(
        last_verdict(habit, draw_runs(random, tasks, repeats), reuse=reuse) for _ in range(trials)
    )
    return max(verdicts["supported"], verdicts["refuted"]) / trials


def false_support_of_a_winner(trials, *, reuse):
    """Return how often the luckiest of a sweep's equal arms is falsely supported against a new baseline."""
    claim = Claim(baseline="solo", candidate="team", min_effect=TRUE_EFFECT, alpha=ALPHA)
    ids = tuple(f"t{task}" for task in range(SWEEP_TASKS))
    protocol = freeze(claim.model_dump_json(), ((ids, 1, 0),))
    if reuse:
        arms = {arm: FrozenArm(policy=arm) for arm in ("team", *map(str, range(1, SWEEP_ARMS)))}
        sweep = protocol.model_copy(update={"claims": [], "arms": arms})
        protocol = reusing(protocol, sweep, SWEEP_TASKS, opened=1)
    random = np.random.default_rng(15)
    supported = 0
    for _ in range(trials):
        runs = draw_runs(random, SWEEP_TASKS, SWEEP_ARMS)  # Each repeat of the team stands for an arm.
        best = max(
            range(1, SWEEP_ARMS + 1), key=lambda arm: sum(runs[id, "team", arm].resolved for id in ids)
        )
        for task in ids:
            key = RunKey(task, "team", 1)
            runs[key] = replace(runs[task, "team", best], key=key)
        supported += run(protocol, runs)[0] == "supported"
    return supported / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000, help="simulated users per row")
    trials = parser.parse_args().trials
    print(f"False verdicts of {trials:,} simulated users each, at alpha {ALPHA}.\n")
    print("| the user | with `--reuse` | if each size were read as planned |\n|---|--:|--:|")
    worst = 0.0
    for name, habit in HABITS.items():
        with_reuse = false_verdicts(habit, trials, reuse=True)
        control = f"{false_verdicts(habit, trials, reuse=False):.1%}" if habit.with_control else ""
        print(f"| {name} | {with_reuse:.1%} | {control} |", flush=True)
        worst = max(worst, with_reuse)
    winner, control = (false_support_of_a_winner(trials, reuse=reuse) for reuse in (True, False))
    print(
        f"| sets the best of {SWEEP_ARMS} equal arms against a new baseline | {winner:.1%} | {control:.1%} |"
    )
    worst = max(worst, winner)
    if worst > ALPHA:
        sys.exit(f"A rate of {worst:.1%} is over alpha.")


if __name__ == "__main__":
    main()
