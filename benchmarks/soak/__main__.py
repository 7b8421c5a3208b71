"""Kill trials at seeded random moments, with endpoint faults on, and audit the ledger after every kill.

    python benchmarks/soak [--kills 200] [--seed 1] [--arms NAME ...]

Each trial is killed ten times and then run to its end. Nine trials put every built-in arm through each API.
Linux only. The seed fixes the plan; the scheduler adds chance of its own.
"""

import argparse
import io
import itertools
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path

import agents
import audits
from endpoint import SigningSimulator
from launches import Launcher

import harness
from harness.simulator.faults import Trouble, with_faults

APIS = ("anthropic", "openai-chat", "openai-responses")
ARMS = (("solo", "supervisor", "swarm"), ("best_of_k", "team"), ("specialists", "split"))
AIMS = ("freezing", *("running", "restoring", "running", "starting") * 2, "judging")
PAUSE_SECONDS = {"freezing": 0.6, "starting": 0.005, "restoring": 0.3, "running": 0.06, "judging": 0.03}
"""The longest that a kill comes after its aim is reached."""
LINES_PER_ARM = 50
"""The most that a launch writes before a kill that aims at its runs."""
TROUBLE = {
    role: Trouble(0.1, status, cut_rate=0.05, missing_usage_rate=0.05, latency_seconds=0.02)
    for role, status in (("solo", 500), ("supervisor", 429), ("*", 503))
}
PATIENCE_SECONDS = 240


@cache
def unkilled_patches(arms):
    """Return these arms' patches on the deterministic task, from a trial without kills or faults."""
    with tempfile.TemporaryDirectory() as name, SigningSimulator(agents.script) as server:
        folder = Path(name)
        trial = agents.write_trial(folder, server.url, APIS[0], arms, ["fixed"])
        with redirect_stderr(io.StringIO()):
            harness.run_trial(trial, folder / "out")
        return {run: lines[-1]["patch"] for run, lines in audits.attempts_in(folder / "out")}


class Trial:
    def __init__(self, folder, server, launcher, api, arms):
        self.folder = folder
        self.out = folder / "out"
        self.server = server
        self.launcher = launcher
        self.arms = arms
        self.runs = len(agents.TASKS) * len(arms)
        self.finished = {}
        agents.write_trial(folder, server.url, api, arms)
        (folder / "tmp").mkdir()

    def count(self, *events):
        return sum(line["event"] in events for line in audits.whole_lines(self.out / "trial.jsonl"))

    def run_lines(self):
        return sum(path.read_bytes().count(b"\n") for path in self.out.glob("runs/*"))

    def test_for(self, aim, chance):
        """Return a test of whether the next launch has come to `aim`. It goes by progress, not by the clock."""
        work_areas = set((self.folder / "tmp").iterdir())
        attempts = self.count("attempt_started")
        lines = self.run_lines() + chance.randint(0, LINES_PER_ARM * len(self.arms))
        grades = self.count("graded") + chance.randint(0, 2)
        return {
            "freezing": lambda: set((self.folder / "tmp").iterdir()) - work_areas,
            "starting": lambda: set((self.folder / "tmp").iterdir()) - work_areas,
            "restoring": lambda: self.count("attempt_started") > attempts,
            "running": lambda: self.run_lines() > lines or self.count("graded"),
            "judging": lambda: self.count("graded") > grades,
        }[aim]

    def kill(self, aim, chance):
        """Start the trial and kill it near `aim`. Return the stage that was hit, or None if the trial ended."""
        was_frozen = self.count("trial_opened")
        work_before = self.run_lines(), self.count("graded")
        is_reached = self.test_for(aim, chance)
        process = self.launcher.start(self.folder)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while process.is_alive() and not is_reached() and time.monotonic() < deadline:
            time.sleep(0.001 if aim == "starting" else 0.02)
        time.sleep(chance.uniform(0, PAUSE_SECONDS[aim]))
        process.kill()
        process.join()
        assert time.monotonic() < deadline, "the launch hung"
        assert process.exitcode in (0, -signal.SIGKILL), f"the launch exited with {process.exitcode}"
        self.audit()
        if process.exitcode == 0:
            return None
        if not self.count("trial_opened"):
            return "freezing"
        if was_frozen and (self.run_lines(), self.count("graded")) == work_before:
            return "resuming"
        return "judging" if len(self.finished) == self.runs else "running"

    def finish(self):
        process = self.launcher.start(self.folder)
        process.join(PATIENCE_SECONDS)
        process.kill()
        assert process.exitcode == 0, f"the last launch exited with {process.exitcode}"
        figures = self.audit()
        report = harness.replay_trial(self.out, execute=True)
        assert not report.interim and self.count("trial_closed") == 1, "the trial is not closed"
        assert self.count("graded") == len(report.runs) == self.runs, "not one grade per run"
        assert all(run.resolved == agents.solves(run.task, run.arm) for run in report.runs), (
            "a grade is wrong"
        )
        for run, patch in unkilled_patches(self.arms).items():
            assert self.finished[run][-1]["patch"] == patch, f"the kills changed the patch of {run}"
        arms = report.arms.values()
        spend = harness.Tally.sum(tally for arm in arms for tally in (arm.tokens, arm.interrupted.tokens))
        assert (spend.known, spend.high) == (figures["known tokens"], figures["bound"]), "the report differs"
        assert not any(arm.interrupted.restarts for arm in arms), "the report counts a restart"
        assert "Traceback" not in (self.folder / "log").read_text(), "a launch printed a traceback"
        return figures | {"runs": self.runs}

    def audit(self):
        self.launcher.audit_processes()
        if self.count("trial_opened"):
            harness.load_report(self.out)  # This verifies every line. A replay would want the closing seal.
        attempts = audits.attempts_in(self.out)
        finished = audits.finished_runs(attempts)
        assert self.finished.items() <= finished.items(), "a finished run was changed or lost"
        self.finished = finished
        calls = list(self.server.calls)
        recorded = audits.recorded_replies(attempts)
        audits.audit_payments(calls, recorded)
        return audits.audit_tokens(attempts, list(self.server.served)) | {
            "resumes": sum("resumed" in lines[0] for _, lines in attempts),
            "recorded replies": len(recorded),
            "compactions": audits.audit_histories(calls, recorded),
            "random checkouts compared after a resume": audits.audit_checkouts(calls),
        }


def soak(kills, seed, arms):
    launcher = Launcher()
    stages, totals = Counter(), Counter()
    plans = itertools.cycle(itertools.product(APIS, [tuple(arms)] if arms else ARMS))
    while stages.total() < kills:
        folder = Path(tempfile.mkdtemp(prefix="soak-"))
        chance = random.Random(f"{seed}/{totals['trials']}")
        try:
            with SigningSimulator(with_faults(agents.script, TROUBLE, chance.getrandbits(32))) as server:
                trial = Trial(folder, server, launcher, *next(plans))
                for aim in AIMS[: kills - stages.total()]:
                    if stage := trial.kill(aim, chance):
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
    parser.add_argument("--arms", nargs="+", choices=agents.SETTINGS, help="the arms of every trial")
    print(json.dumps(soak(**vars(parser.parse_args())), indent=1))
