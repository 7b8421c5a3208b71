"""Measure how retries, worker slots and fan-out change a supervisor's success and latency.

usage: python benchmarks/delegation.py [--repeats 10]

Simulated agents run six tasks through the real runtime. Arms that are compared on time run in the same
pairs, so they meet the same load. Prints each arm's figures, and exits with 1 if an expectation fails.
The expectations are set for 10 repeats on a quiet machine; with fewer, some can fail by chance.
"""

import argparse
import json
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import harness

TASKS = 6
FAILURE_RATES = (0.05, 0.15, 0.30)
SUPERVISOR = 'policy = "supervisor"\n'
TRIAL = """
repeats = {repeats}
tasks.path = "tasks"
limits.concurrency = 8

[simulation]
latency_seconds = 0.1
shared_luck = 1.0
{settings}
"""

Expectations = dict[str, bool]


@dataclass(frozen=True)
class Figures:
    """One arm's results. Times are means, and `resolved` holds (task, repeat) pairs."""

    runs: int
    resolved: set[tuple[str, int]]
    attempts: int
    run_seconds: float
    work_seconds: float
    queue_seconds: float

    def __str__(self) -> str:
        return (
            f"{len(self.resolved)} of {self.runs} resolved, {self.attempts} attempts by workers, "
            f"run {self.run_seconds:.2f} s, work {self.work_seconds:.2f} s, queue {self.queue_seconds:.2f} s"
        )


def write_task(folder: Path, parts: int) -> None:
    """Write a task with one numbered requirement, one file and one hidden test for each part."""
    names = [f"part_{number}" for number in range(1, parts + 1)]
    requirements = "".join(f"{number}. Add `{name}_done`.\n" for number, name in enumerate(names, 1))
    case = '<testcase name="$f">$(grep -qx ${f}_done $f || echo "<failure/>")</testcase>'
    cases = f"for f in {' '.join(names)}; do cat <<END\n{case}\nEND\ndone"
    gold = "".join(f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-todo\n+{name}_done\n" for name in names)
    files = {
        "task.toml": 'test = "sh check.sh > {junit}"\n',
        "prompt.md": f"Finish it.\n\n{requirements}",
        "hidden/check.sh": f"echo '<testsuite>'\n{cases}\necho '</testsuite>'\n",
        "gold.patch": gold,
        **{f"repo/{name}": "todo\n" for name in names},
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read_lines(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def measure(ledger: Path, arm: str) -> Figures:
    trial = read_lines(ledger / "trial.jsonl")
    grades = [line for line in trial if line["event"] == "graded" and line["arm"] == arm]
    runs = [read_lines(file) for file in ledger.glob("runs/*.jsonl")]
    lines = [line for run in runs if run[0]["arm"] == arm for line in run]

    def values(event: str, field: str) -> list[float]:
        return [line[field] for line in lines if line["event"] == event and field in line]

    return Figures(
        runs=len(grades),
        resolved={(grade["task"], grade["repeat"]) for grade in grades if grade["resolved"]},
        attempts=sum(line["event"] == "work_ended" for line in lines),
        run_seconds=mean(values("run_ended", "wall_seconds")),
        work_seconds=mean(values("work_ended", "seconds") or [0]),
        queue_seconds=mean(values("delegated", "queue_seconds") or [0]),
    )


def simulate(title: str, arms: dict[str, str], repeats: int, parts: int, settings: str = "") -> list[Figures]:
    """Run one trial and print its figures. `arms` maps each arm's name to the text of its table."""
    text = TRIAL.format(repeats=repeats, settings=settings)
    text += "".join(f"[arms.{name}]\n{table}\n" for name, table in arms.items())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number in range(TASKS):
            write_task(folder / "tasks" / f"t{number}", parts)
        (folder / "trial.toml").write_text(text)
        harness.run_trial(folder / "trial.toml", folder / "out")
        measured = [measure(folder / "out", arm) for arm in arms]
    for arm, figures in zip(arms, measured, strict=True):
        print(f"{title}, {arm}: {figures}")
        if figures.runs != TASKS * repeats:
            sys.exit(f"Only {figures.runs} of {TASKS * repeats} runs were graded.")
    return measured


def compare_retries(repeats: int) -> Expectations:
    """Workers fail at each rate in turn, and are always right when they do not fail."""
    arms = {"on": SUPERVISOR + "max_retries = 2", "off": SUPERVISOR + "max_retries = 0"}
    on, off = [], []
    for rate in FAILURE_RATES:
        settings = f"skill = 1.0\n[faults.worker]\nfailure_rate = {rate}"
        retrying, not_retrying = simulate(f"retries at failure rate {rate}", arms, repeats, 1, settings)
        on.append(retrying)
        off.append(not_retrying)
    return {
        "A supervisor's latency is well above its workers'": all(
            arm.run_seconds > 1.5 * arm.work_seconds for arm in on
        ),
        "Retries add attempts, and more at a higher failure rate": (
            on[0].runs < on[0].attempts < on[1].attempts < on[2].attempts
        ),
        "Without retries, each run makes one attempt": all(arm.attempts == arm.runs for arm in off),
        # The trials share their random numbers, so each set of resolved runs contains the next.
        "Without retries, success falls as the failure rate rises": (
            off[0].resolved > off[1].resolved > off[2].resolved
        ),
        "Turning retries off lowers both success and latency": (
            off[-1].resolved < on[-1].resolved and off[-1].run_seconds < on[-1].run_seconds
        ),
    }


def compare_slots(repeats: int) -> Expectations:
    arms = {"one": SUPERVISOR + "max_workers = 1", "three": SUPERVISOR}
    one, three = simulate("worker slots", arms, repeats, parts=2)
    return {
        "One slot raises the queue wait": one.queue_seconds
        > 0.4 * one.work_seconds
        > 10 * three.queue_seconds,
        "One slot leaves the time of work unchanged": math.isclose(
            one.work_seconds, three.work_seconds, abs_tol=0.25 * three.work_seconds
        ),
        "One slot leaves attempts and success unchanged": (
            one.attempts == three.attempts and one.resolved == three.resolved
        ),
    }


def compare_fan_out(repeats: int) -> Expectations:
    arms = {"solo": 'policy = "solo"', "supervisor": SUPERVISOR}
    solo, supervisor = simulate("tasks of one part", arms, repeats, parts=1)
    return {
        "On tasks that cannot be split, fan-out resolves the same runs": (
            supervisor.resolved == solo.resolved and 0 < len(solo.resolved) < solo.runs
        ),
        "On tasks that cannot be split, fan-out adds time": supervisor.run_seconds > solo.run_seconds,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=10, help="runs of each task by each arm")
    repeats = parser.parse_args().repeats

    expectations = compare_retries(repeats) | compare_slots(repeats) | compare_fan_out(repeats)
    for sentence, holds in expectations.items():
        print(f"{'holds' if holds else 'FAILS'}  {sentence}.")
    return 0 if all(expectations.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
