"""One real trial of placebo pairs: its scripted agents, its bad luck, and the comparison of its grades."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import tomli_w
from habits import HABITS
from projects import Case

from harness.testing import Reply, Request, Simulator, bash

PAIRTRIAL = str(Path(sys.executable).with_name("pairtrial"))
SMALL_DISK_BYTES = 400 * 2**20
DEADLINE_SECONDS = 8.0
"""The deadline of a run in a trial that is suspended for longer."""
MAX_LAUNCHES = 5

Mishap = Literal["none", "suspension", "full disk"]

_ENDPOINT_FAULTS = {
    "429": Reply("slow down", status=429, headers={"Retry-After": "0.05"}),
    "500": Reply("broken", status=500),
    "503": Reply("busy", status=503),
}


@dataclass(frozen=True)
class Script:
    """What the untidy arm does in one pair, and what befalls it."""

    habits: list[str]
    commands: list[str]
    by_worker: bool
    faults: dict[int, str]
    """By step, the fault that the first attempt at that call meets."""
    unlucky: bool
    """Whether the trial's mishap strikes during this run."""


@dataclass
class Findings:
    pairs: int = 0
    named: Counter[str] = field(default_factory=Counter)
    """The pairs whose grades differ, by the owner and the cause that the report names."""
    drawn: Counter[str] = field(default_factory=Counter)
    silent: list[dict[str, Any]] = field(default_factory=list)
    """The pairs with a grade that the fix does not explain, and no owner but the arm."""
    flagged: list[dict[str, Any]] = field(default_factory=list)

    def add(self, other: "Findings") -> None:
        self.pairs += other.pairs
        self.named += other.named
        self.drawn += other.drawn
        self.silent += other.silent
        self.flagged += other.flagged


def draw_script(seed: str, case: Case, repeat: int) -> Script:
    chance = random.Random(f"{seed}/{case.task}/{repeat}")
    names = chance.sample(sorted(HABITS), chance.randint(1, 4))
    before, after = [], []
    for name in names:
        early = HABITS[name].before_the_fix and chance.random() < 0.3
        (before if early else after).append(HABITS[name].draw(chance, case))
    commands = [*before, case.fix, *after]
    kinds = [*_ENDPOINT_FAULTS, "cut reply", "no usage"]
    faults = {step: chance.choice(kinds) for step in range(len(commands) + 1) if chance.random() < 0.05}
    return Script(
        names, commands, chance.random() < 0.25, faults, unlucky=repeat == 1 and chance.random() < 0.5
    )


class Batch:
    """Runs `repeats` pairs of each case. The tidy arm makes the fix and nothing else."""

    def __init__(self, seed: str, cases: list[Case], repeats: int, mishap: Mishap) -> None:
        self._cases = {case.task: case for case in cases}
        self._repeats = repeats
        self._mishap = mishap
        self._scripts = {
            (case.task, repeat): draw_script(seed, case, repeat)
            for case in cases
            for repeat in range(1, repeats + 1)
        }
        first = next(iter(self._scripts))
        self._scripts[first] = replace(self._scripts[first], unlucky=True)
        self._seen: set[tuple[str, str, int]] = set()
        self._drawn: Counter[str] = Counter()
        self._process: subprocess.Popen[str] | None = None

    def run(self, tasks: Path, folder: Path) -> Findings:
        """Run the trial as a user would, again after each halt, and compare its grades."""
        (disk := folder / "disk").mkdir(parents=True)
        command = [PAIRTRIAL, "run", str(folder / "trial.toml"), "--out", str(folder / "out"), "--json"]
        if self._mishap == "full disk":
            small_disk = ["--dev-bind", "/", "/", "--size", str(SMALL_DISK_BYTES), "--tmpfs", str(disk)]
            command = ["bwrap", *small_disk, *command]
        with Simulator(self._reply) as server:
            (folder / "trial.toml").write_text(self._trial_file(tasks, server.url))
            for _ in range(MAX_LAUNCHES):
                self._process = subprocess.Popen(
                    command,
                    env=os.environ | {"TMPDIR": str(disk)},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    text=True,
                )
                report, log = self._process.communicate()
                if self._process.returncode != 3:
                    break
                self._drawn["halt"] += 1
        if self._process.returncode:
            raise RuntimeError(
                f"the trial in {folder} exited with {self._process.returncode}:\n{log[-3000:]}"
            )
        return self._compare(json.loads(report))

    def _trial_file(self, tasks: Path, url: str) -> str:
        arms = {"tidy": {"policy": "solo"}, "untidy": {"policy": "supervisor"}}
        if self._mishap == "full disk":
            arms["neighbour"] = {"policy": "solo"}
        return tomli_w.dumps(
            {
                "repeats": self._repeats,
                "model": {"base_url": url, "name": "scripted"},
                "budget": {"wall_seconds": DEADLINE_SECONDS} if self._mishap == "suspension" else {},
                "limits": {"concurrency": 2},
                "tasks": {"path": str(tasks), "ids": list(self._cases)},
                "arms": arms,
            }
        )

    def _reply(self, request: Request) -> Reply:
        task, arm, repeat = request.run.rsplit("/", 2) if request.run else ("", "probe", "")
        if arm == "probe":
            return Reply("Ready.")
        script = self._scripts[task, int(repeat)]
        first_attempt = (request.run, request.agent, request.step) not in self._seen
        self._seen.add((request.run, request.agent, request.step))
        if arm == "tidy":
            return _in_turn([self._cases[task].fix], request.step)
        if arm == "neighbour":
            if not (script.unlucky and first_attempt and request.step == 0):
                return Reply("Done.")
            self._drawn["full disk"] += 1
            return bash("yes > /tmp/out.log; sleep 0.5; rm /tmp/out.log")
        if script.by_worker and request.role == "supervisor":
            return Reply("Done.") if request.step else Reply(calls=[("spawn_worker", {"brief": "Fix it."})])

        reply = _in_turn(script.commands, request.step)
        if first_attempt and script.unlucky and self._mishap == "suspension" and request.step == 0:
            self._suspend()
        fault = script.faults.get(request.step) if first_attempt else None
        if fault is None:
            return reply
        self._drawn["endpoint fault"] += 1
        return _ENDPOINT_FAULTS.get(fault) or replace(
            reply, cut=fault == "cut reply", usage=fault != "no usage"
        )

    def _suspend(self) -> None:
        """Stop the harness, as Ctrl-Z does, until every run's deadline has passed."""
        assert self._process
        self._drawn["suspension"] += 1
        self._process.send_signal(signal.SIGSTOP)
        threading.Timer(DEADLINE_SECONDS + 1, self._process.send_signal, [signal.SIGCONT]).start()

    def _compare(self, report: dict[str, Any]) -> Findings:
        if report["excluded"]:
            raise RuntimeError(f"some tasks cannot be graded: {report['excluded']}")
        runs = {(run["task"], run["arm"], run["repeat"]): run for run in report["runs"]}
        findings = Findings(pairs=len(self._scripts), drawn=self._drawn)
        for (task, repeat), script in self._scripts.items():
            pair = [runs[task, arm, repeat] for arm in ("tidy", "untidy")]
            findings.drawn.update([*script.habits, self._cases[task].runner])
            findings.drawn["worker"] += script.by_worker
            evidence = {
                "task": task,
                "repeat": repeat,
                "commands": script.commands,
                "worker": script.by_worker,
            }
            evidence["runs"] = [{key: run.get(key) for key in _SHOWN} for run in pair]
            if any(run.get("flags") for run in pair):
                findings.flagged.append(evidence)
            # Equal grades could both be wrong, so each is also held against what the fix deserves.
            wrong = [run for run in pair if run["resolved"] != self._cases[task].resolves]
            if not wrong and pair[0]["score"] != pair[1]["score"]:
                wrong = [min(pair, key=lambda run: run["score"])]
            losses = [run.get("loss") for run in wrong]
            if all(loss and loss["owner"] != "arm" for loss in losses):
                findings.named.update(f"{loss['owner']}: {loss['cause']}" for loss in losses[:1])
            else:
                findings.silent.append(evidence)
        return findings


_SHOWN = ("file", "outcome", "resolved", "score", "reason", "loss", "flags")


def _in_turn(commands: list[str], step: int) -> Reply:
    return bash(commands[step]) if step < len(commands) else Reply("Done.")
