"""Time for which the harness is suspended counts for nothing."""

import signal
import subprocess
import threading
import time

from harness import awake
from harness.simulator.script import Reply, bash
from harness.simulator.server import Simulator
from support.trials import FIX, PAIRTRIAL, grades, lines, make_trial

LIMIT_SECONDS = 5
SUSPENDED_SECONDS = LIMIT_SECONDS + 1
ARMS = """
[arms.command]
policy = "solo"

[arms.worker]
policy = "supervisor"

[arms.dead_connection]
policy = "solo"
budget.tokens = 1000
"""


def test_a_suspension_past_every_time_limit_changes_no_run(tmp_path):
    waiting = threading.Semaphore(0)
    seen = set()

    def script(request):
        arm = request.run.split("/")[1]
        if request.step:
            return Reply("Done.")
        if request.role == "supervisor":
            return Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
        if arm in seen:
            return bash(FIX)
        seen.add(arm)
        waiting.release()
        if arm == "command":
            woken = round(time.time() + SUSPENDED_SECONDS + 1)
            return bash(f"until [ $(date +%s) -ge {woken} ]; do sleep 0.2; done; {FIX}")
        # The dead connection is silent after the waking too, until the call's time-out and the run's deadline.
        return bash(FIX, SUSPENDED_SECONDS + (0.5 if arm == "worker" else 6.5))

    budget = f"[budget]\nwall_seconds = {LIMIT_SECONDS}\ncommand_seconds = {LIMIT_SECONDS}\n"
    with Simulator(script) as server:
        model = f"timeout_seconds = {LIMIT_SECONDS}"
        trial = make_trial(tmp_path, server.url, arms=ARMS, claim="", model=model, tables=budget)
        with subprocess.Popen([PAIRTRIAL, "run", trial, "--out", out := tmp_path / "out"]) as process:
            assert all(waiting.acquire(timeout=120) for _ in range(3))
            time.sleep(0.3)
            process.send_signal(signal.SIGSTOP)
            time.sleep(SUSPENDED_SECONDS)
            process.send_signal(signal.SIGCONT)
    assert process.returncode == 0
    assert [grade["resolved"] for grade in grades(out).values()] == [True] * 3
    assert {ending["outcome"] for ending in lines(out, event="run_ended")} == {"delivered"}
    assert [call["attempt"] for call in lines(out, event="call_started") if "attempt" in call] == [2]


def test_the_time_that_a_busy_process_computes_still_counts(monkeypatch):
    monkeypatch.setattr(awake, "SHORTEST_SUSPENSION_SECONDS", 0.15)
    began, cpu_began = awake.now(), time.thread_time()
    sum(range(30_000_000))  # No other thread can run during this call.
    cpu_seconds = time.thread_time() - cpu_began
    assert awake.now() - began >= 0.99 * cpu_seconds
