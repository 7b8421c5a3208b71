"""Kill trials at seeded random moments, with endpoint faults on, and audit the ledger after every kill.

    python benchmarks/soak.py [--kills 200] [--seed 1]

Each trial is killed ten times and then run to its end. The audit reads the lines as plain JSON and compares
them with the server's own count. Linux only. The seed fixes the plan; the scheduler adds chance of its own.
"""

import argparse
import ctypes
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import harness
from harness.cli import main as pairtrial
from harness.simulator.faults import Trouble, with_faults
from harness.simulator.script import Reply, bash
from harness.simulator.server import Simulator

TASKS, ARMS = 4, ("solo", "supervisor")
AIMS = ("freezing", *("running", "running", "resuming") * 2, "judging", "resuming", "judging")
TROUBLE = {
    role: Trouble(0.1, status, cut_rate=0.05, missing_usage_rate=0.05, latency_seconds=0.02)
    for role, status in (("solo", 500), ("supervisor", 429), ("*", 503))
}
PATIENCE_SECONDS = 240
PR_SET_CHILD_SUBREAPER = 36
TASK = {
    "task.toml": 'test = "sh check.sh"\n',
    "prompt.md": "Make answer.txt right.\n",
    "repo/answer.txt": "wrong\n",
    "hidden/check.sh": "sleep 0.05; grep -qx right answer.txt\n",
    "gold.patch": "--- a/answer.txt\n+++ b/answer.txt\n@@ -1 +1 @@\n-wrong\n+right\n",
}
TRIAL = """
model = { base_url = "URL", name = "scripted" }
tasks = { path = "tasks" }
limits = { concurrency = 2, max_attempts = 20 }
arms = { solo = { policy = "solo" }, supervisor = { policy = "supervisor" } }
"""

# Launches are forked with the modules loaded, so that the moments fall on the work and not on imports.
LAUNCHER = multiprocessing.get_context("forkserver")
LAUNCHER.set_forkserver_preload(["__main__", "harness.trial.launch", "harness.cli.commands"])


def solves(task, arm):
    return int(task[1:]) % (2 + ARMS.index(arm)) > 0


def script(request):
    if request.role == "supervisor":
        turns = [Reply(calls=[("spawn_worker", {"brief": "Fix it."})] * 2)]
    elif request.run:
        answer = "right" if solves(*request.run.split("/")[:2]) else "no"
        turns = [bash("sleep 600 >/dev/null 2>&1 &"), bash(f"echo {answer} > answer.txt")]
    else:  # a probe
        turns = []
    return turns[request.step] if request.step < len(turns) else Reply("Done.")


def launch(folder):
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    tempfile.tempdir = str(folder / "tmp")
    sys.argv = ["pairtrial", "run", str(folder / "trial.toml"), "--out", str(folder / "out")]
    pairtrial()


def whole_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def children():
    found = set()
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{os.getpid()}\n" in status.read_text():
                found.add(int(status.parent.name))
    return found


class Trial:
    def __init__(self, folder, server, chance, helpers):
        self.folder, self.out, self.server, self.chance = folder, folder / "out", server, chance
        self.helpers, self.finished = helpers, {}
        files = {f"tasks/t{n}/{name}": text for n in range(TASKS) for name, text in TASK.items()}
        for name, text in (files | {"trial.toml": TRIAL.replace("URL", server.url)}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (folder / "tmp").mkdir()

    def count(self, *events):
        return sum(line["event"] in events for line in whole_lines(self.out / "trial.jsonl"))

    def run_lines(self):
        return sum(path.read_bytes().count(b"\n") for path in self.out.glob("runs/*"))

    def kill(self, aim):
        """Start the trial and kill it near `aim`. Returns the stage hit, or None if the trial ended first."""
        chance, work_before = self.chance, self.count("launched", "graded")
        resumed, work_areas = self.count("trial_opened"), set((self.folder / "tmp").iterdir())
        lines, grades = self.run_lines() + chance.randint(0, 70), self.count("graded") + chance.randint(0, 3)
        reached = {  # by progress and not by the clock, so that a busy machine meets the same stages
            "freezing": lambda: set((self.folder / "tmp").iterdir()) - work_areas,
            "resuming": lambda: set((self.folder / "tmp").iterdir()) - work_areas,
            "running": lambda: self.run_lines() > lines or self.count("graded"),
            "judging": lambda: self.count("graded") > grades,
        }[aim]
        process = LAUNCHER.Process(target=launch, args=(self.folder,))
        process.start()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while process.is_alive() and not reached() and time.monotonic() < deadline:
            time.sleep(0.001 if aim == "resuming" else 0.01)
        time.sleep(chance.uniform(0, {"freezing": 0.6, "resuming": 0.005}.get(aim, 0.03)))
        process.kill()
        process.join()
        assert time.monotonic() < deadline, "the launch hung"
        assert process.exitcode in (0, -signal.SIGKILL), f"the launch exited with {process.exitcode}"
        audit_processes(self.helpers)
        self.audit_ledger()
        if process.exitcode == 0:
            return None
        if not self.count("trial_opened"):
            return "freezing"
        if resumed and self.count("launched", "graded") == work_before:
            return "resuming"
        if self.count("trial_closed"):
            return "reporting"
        return "judging" if len(self.finished) == TASKS * len(ARMS) else "running"

    def finish(self):
        process = LAUNCHER.Process(target=launch, args=(self.folder,))
        process.start()
        process.join(PATIENCE_SECONDS)
        process.kill()
        assert process.exitcode == 0, f"the last launch exited with {process.exitcode}"
        audit_processes(self.helpers)
        figures, report = self.audit_ledger(), harness.replay_trial(self.out)
        assert not report.interim and self.count("trial_closed") == 1, "the trial is not closed"
        assert self.count("graded") == len(report.runs) == TASKS * len(ARMS), "not one grade per run"
        assert all(run.resolved == solves(run.task, run.arm) for run in report.runs), "a grade is wrong"
        arms = report.arms.values()
        spend = harness.Tally.sum(tally for arm in arms for tally in (arm.tokens, arm.interrupted.tokens))
        assert (spend.known, spend.high) == (figures["known tokens"], figures["bound"]), "the report differs"
        assert "Traceback" not in (self.folder / "log").read_text(), "a launch printed a traceback"
        return figures | {"restarts": sum(arm.interrupted.restarts for arm in arms)}

    def audit_ledger(self):
        served = list(self.server.served)
        if self.count("trial_opened"):
            harness.load_report(self.out)  # verifies every line. Replay would want the closing seal too
        known, unknown, most, ended = Counter(), Counter(), 0, {}
        for path in sorted(self.out.glob("runs/*.jsonl")):
            if not (lines := whole_lines(path)):
                continue
            run = "{task}/{arm}/{repeat}".format(**lines[0])
            assert run not in ended, f"{run} was finished and started again"
            if lines[-1]["event"] == "run_ended":
                ended[run] = path.read_bytes()
            usages = {line["call"]: line.get("usage") for line in lines if line["event"] == "call_ended"}
            for call in (line for line in lines if line["event"] == "call_started"):
                caller = ("", "") if call["role"] == "(probe)" else (run, call["agent"])
                if (usage := usages.get(call["call"])) is None:
                    unknown[caller] += 1
                    most += call["max_tokens"]
                elif usage["input"]:
                    known[caller, usage["input"] + usage["output"]] += 1
        assert self.finished.items() <= ended.items(), "a finished run was changed or lost"
        self.finished = ended
        counted = Counter(((call.run, call.agent), call.input + call.output) for call in served)
        assert known <= counted, f"calls that the server never served: {known - counted}"
        unexplained = Counter(caller for caller, _ in (counted - known).elements())
        assert unexplained <= unknown, f"served calls without a record: {unexplained - unknown}"
        low, true = (sum(tokens for _, tokens in calls.elements()) for calls in (known, counted))
        assert low <= true <= low + most, f"{true} tokens were served, outside {low} to {low + most}"
        calls = {"served calls": len(served), "unknown calls": unknown.total()}
        return calls | {"known tokens": low, "served tokens": true, "bound": low + most}


def audit_processes(own):
    """Check that no process outlived its trial. Orphans become children of this process."""
    deadline = time.monotonic() + 30
    while (left := children() - own) and time.monotonic() < deadline:
        if not any([os.waitpid(orphan, os.WNOHANG)[0] for orphan in left]):  # noqa: C419 (reap them all)
            time.sleep(0.05)
    commands = [Path(f"/proc/{orphan}/cmdline").read_text()[:200] for orphan in left]
    for orphan in left:
        os.kill(orphan, signal.SIGKILL)
    assert not left, f"processes were left behind: {commands}"


def soak(kills, seed):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    (first := LAUNCHER.Process()).start()
    first.join()
    helpers, stages, totals = children(), Counter(), Counter()
    while stages.total() < kills:
        folder, chance = Path(tempfile.mkdtemp(prefix="soak-")), random.Random(f"{seed}/{totals['trials']}")
        try:
            with Simulator(with_faults(script, TROUBLE, chance.getrandbits(32))) as server:
                trial = Trial(folder, server, chance, helpers)
                for aim in AIMS[: kills - stages.total()]:
                    if stage := trial.kill(aim):
                        stages[stage] += 1
                totals.update(trial.finish(), trials=1)
        except (AssertionError, harness.PairtrialError) as error:
            sys.exit(f"FAILED after {stages.total()} kills: {error}\nThe trial and its log are in {folder}")
        shutil.rmtree(folder)
        print(f"{stages.total()} of {kills} kills: {dict(stages)}", file=sys.stderr)
    return {"kills": stages.total(), "stages": stages, **totals}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    print(json.dumps(soak(**vars(parser.parse_args())), indent=1))
