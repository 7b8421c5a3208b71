"""Whatever stops a trial, the same command finishes it and no spend goes missing."""

import asyncio
import errno
import json
import os
import re
import resource
import signal
import subprocess
import threading
from collections import Counter

import pytest

import harness
from harness.ledger.chain import ChainWriter
from harness.ledger.run_events import CallStarted, RunStarted
from harness.runtime.halt import HaltSignal
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from harness.trial.executor import LocalExecutor
from support.trials import CLAIM, FIX, PAIRTRIAL, TWO_ARMS, lines, make_trial, pairtrial, write

ONE_AT_A_TIME = "[limits]\nconcurrency = 1\n"
fixing = by_role(solo=[bash(FIX)], supervisor=[bash(FIX)])


class Launch:
    """The command in a process group of its own, as at a terminal, with a script that reports when it is called."""

    def __init__(self, seconds):
        self.seconds, self.called = seconds, threading.Event()

    def script(self, request):
        self.called.set()
        return bash(FIX, self.seconds) if request.step == 0 else Reply("Done.")

    def start(self, trial, out):
        command = [PAIRTRIAL, "run", trial, "--out", out]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
        assert self.called.wait(120)

    def send(self, number):
        os.killpg(self.process.pid, number)

    def finish(self):
        return self.process.communicate(timeout=120)[1]


def all_spend(report):
    return harness.Tally.sum(
        tally for arm in report.arms.values() for tally in (arm.tokens, arm.interrupted.tokens)
    )


def assert_reconciles(report, server):
    spend = all_spend(report)
    assert spend.known <= sum(server.tokens_by_role().values()) <= spend.high


def test_the_first_ctrl_c_lets_the_running_pair_finish(tmp_path):
    launch = Launch(seconds=1)
    with Simulator(launch.script) as server:
        launch.start(
            trial := make_trial(tmp_path, server.url, tasks=3, tables=ONE_AT_A_TIME), out := tmp_path / "out"
        )
        launch.send(signal.SIGINT)
        assert "halted with 4 runs pending" in launch.finish() and launch.process.returncode == 3
        assert harness.load_report(out).interim
        launch.seconds = 0
        report = harness.run_trial(trial, out)
    assert [(arm.resolved, arm.interrupted.restarts) for arm in report.arms.values()] == [(3, 0), (3, 0)]
    assert all_spend(report).total == sum(server.tokens_by_role().values())


@pytest.mark.parametrize(
    "signals", [[signal.SIGINT, signal.SIGINT], [signal.SIGTERM], [signal.SIGKILL]], ids=str
)
def test_a_stop_mid_call_leaves_it_unknown_and_the_run_goes_on(tmp_path, signals):
    launch = Launch(seconds=3600)
    with Simulator(launch.script) as server:
        launch.start(trial := make_trial(tmp_path, server.url), out := tmp_path / "out")
        for number in signals[:-1]:
            launch.send(number)
            next(line for line in launch.process.stderr if "Ctrl-C again" in line)
        launch.send(signals[-1])
        assert "Traceback" not in launch.finish()
        assert launch.process.returncode == (-9 if signal.SIGKILL in signals else 3)
        launch.seconds = 0
        report = harness.run_trial(trial, out)
    assert [arm.resolved for arm in report.arms.values()] == [1, 1]
    assert all(arm.tokens.total for arm in report.arms.values())
    assert all_spend(report).missing >= 1
    assert [(arm.interrupted.resumes, arm.interrupted.restarts) for arm in report.arms.values()] == [
        (1, 0)
    ] * 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=str)
def test_the_default_report_shows_what_unfinished_runs_spent(tmp_path, number):
    launch = Launch(seconds=3600)

    def script(request):
        if request.step < 2:
            return bash("true")
        launch.called.set()
        return bash("true", launch.seconds)

    with Simulator(script) as server:
        launch.start(make_trial(tmp_path, server.url), out := tmp_path / "out")
        launch.send(number)
        launch.finish()
    text = " ".join(harness.render_report(harness.load_report(out)).split())
    shown = re.search(r"Not counted above: .* still going, ([\d,]+) to ([\d,]+)", text)
    low, high = (int(figure.replace(",", "")) for figure in shown.groups())
    assert 0 < low <= sum(server.tokens_by_role().values()) <= high


def test_a_question_at_the_terminal_is_asked_until_answered_and_does_not_hold_up_a_stop(tmp_path):
    source = """
from harness import Arm

class Asking(Arm):
    async def solve(self, run):
        answer = await run.ask_user("Go on?", ["yes", "no"])
        await run.ask_user(f"Really {answer}?", ["yes", "no"])
"""
    write(tmp_path, {"own.py": source})
    keyboard, terminal = os.openpty()

    def read_until(words):
        seen = b""
        while words not in seen:
            seen += os.read(keyboard, 4096)

    with Simulator(fixing) as server:
        trial = make_trial(tmp_path, server.url, arms=f'{TWO_ARMS}[arms.own]\npolicy = "own.py:Asking"\n')
        command = [PAIRTRIAL, "run", trial, "--out", tmp_path / "out"]
        process = subprocess.Popen(command, stdin=terminal, stderr=terminal)
        os.close(terminal)
        try:
            for typed in (b"perhaps\n", b"no\n"):
                read_until(b"Go on?")
                os.write(keyboard, typed)
            read_until(b"Really no?")
            process.send_signal(signal.SIGINT)
            read_until(b"Ctrl-C again")
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 3
        finally:
            process.kill()
            os.close(keyboard)


@pytest.mark.parametrize(
    "most_bytes", [900, 3100, *(pytest.param(n, marks=pytest.mark.long) for n in (2000, 4000))]
)
def test_a_full_disk_halts_and_its_torn_line_is_set_aside(tmp_path, most_bytes):
    """A limit on file size makes writes fail part way, as a full disk does."""
    padded = by_role(solo=[bash(f"{FIX}; seq 200")] * 2, supervisor=[bash(FIX)])
    with Simulator(padded) as server:
        trial, out = make_trial(tmp_path, server.url, tasks=3, tables=ONE_AT_A_TIME), tmp_path / "out"
        harness.freeze_trial(trial, out)
        limit = (most_bytes, most_bytes)
        done = pairtrial(
            "run", trial, "--out", out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        )
        assert done.returncode == 3 and "Traceback" not in done.stderr, done.stderr
        torn = [tail for path in out.rglob("*.jsonl") if (tail := path.read_bytes().rpartition(b"\n")[2])]
        report = harness.run_trial(trial, out)
    assert torn and {path.read_bytes() for path in out.glob("torn/*")} == set(torn)
    assert [arm.resolved for arm in report.arms.values()] == [3, 3]
    assert_reconciles(report, server)


def test_a_bad_key_halts_with_runs_pending_and_no_finished_run_is_repeated(tmp_path):
    def revoked(request):
        return Reply("Incorrect API key", status=401) if len(server.served) >= 4 else fixing(request)

    with Simulator(revoked) as server:
        trial, out = make_trial(tmp_path, server.url, tasks=3, tables=ONE_AT_A_TIME), tmp_path / "out"
        done = pairtrial("run", trial, "--out", out)
        assert done.returncode == 3 and "4 runs pending" in done.stderr and "Incorrect API key" in done.stderr
        server.script = fixing
        report = harness.run_trial(trial, out)
        assert harness.run_trial(trial, out).digest == report.digest
    assert set(Counter(call.run for call in server.served).values()) == {2}
    assert all_spend(report).total == sum(server.tokens_by_role().values())


def test_the_user_is_told_once_that_an_outage_is_waited_out(tmp_path, capsys):
    failures = iter([Reply("Down", status=503)] * 4)
    with Simulator(lambda request: next(failures, None) or fixing(request)) as server:
        report = harness.run_trial(make_trial(tmp_path, server.url), tmp_path / "out")
    assert [(arm.resolved, arm.interrupted.restarts) for arm in report.arms.values()] == [(1, 0), (1, 0)]
    assert capsys.readouterr().err.count("runs wait for up to [limits] outage_seconds = 600") == 1


def test_the_spending_cap_holds_over_launches(tmp_path):
    price = "price = { input = 1000, output = 1000 }"
    with Simulator(fixing) as server:
        trial = make_trial(
            tmp_path, server.url, tasks=6, model=price, tables=f"{ONE_AT_A_TIME}total_cost_usd = 5\n"
        )
        for _ in range(2):
            with pytest.raises(harness.Halted, match="total_cost_usd = 5"):
                harness.run_trial(trial, tmp_path / "out")
    calls_usd = [(call.input + call.output) / 1000 for call in server.served]
    assert sum(calls_usd[:-2]) < 5 <= sum(calls_usd)  # two calls can be in flight


def test_the_spending_cap_waits_for_the_calls_in_flight_so_that_none_is_bought_again(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(HaltSignal.set, "__defaults__", (0.0,))  # Any other halt would not wait at all.

    def script(request):
        return (
            bash(FIX, seconds=1 if request.role == "solo" else 0.3) if request.step == 0 else Reply("Done.")
        )

    price = "price = { input = 1000, output = 1000 }"
    with Simulator(script) as server:
        trial = make_trial(tmp_path, server.url, model=price, tables="[limits]\ntotal_cost_usd = 0.1\n")
        with pytest.raises(harness.Halted, match="total_cost_usd"):
            harness.run_trial(trial, tmp_path / "out")
        report = harness.run_trial(make_trial(tmp_path, server.url, model=price), tmp_path / "out")
    assert len(server.served) == len(lines(tmp_path / "out", event="call_started")) == 4
    assert all(run.resolved for run in report.runs)
    assert "halts once the calls in flight have ended" in capsys.readouterr().err


@pytest.mark.parametrize(
    "cap_usd, starts, reason", [(100, 4, "cut off 4 times in a row"), (5, 2, "total_cost_usd = 5")]
)
def test_a_run_that_is_always_lost_mid_call_cannot_spend_without_end(
    tmp_path, monkeypatch, cap_usd, starts, reason
):
    async def lose(_, group, open_journal):
        async with open_journal(key := group[0].key) as journal:
            journal.append(RunStarted(**key._asdict(), attempt=1, caps_enforced=[]))
            journal.append(CallStarted(call=1, agent="solo.1", role="solo", max_tokens=9, max_cost_usd=3))

    monkeypatch.setattr(LocalExecutor, "run_group", lose)
    price, limits = "price = { input = 1, output = 1 }", f"[limits]\ntotal_cost_usd = {cap_usd}\n"
    trial = make_trial(tmp_path, "http://127.0.0.1:9/v1", model=price, tables=limits)
    with pytest.raises(harness.Halted, match=reason):
        harness.run_trial(trial, tmp_path / "out")
    assert len(lines(tmp_path / "out", event="call_started")) == starts


def test_a_disk_that_is_still_full_at_the_next_launch_is_named(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(ChainWriter, "append", full)
    with pytest.raises(harness.Halted, match=f"No space left.*the ledger is in {tmp_path}/out"):
        harness.run_trial(make_trial(tmp_path, "http://127.0.0.1:9/v1"), tmp_path / "out")


def test_a_trial_that_may_stop_early_ends_once_its_claim_is_refuted(tmp_path):
    with Simulator(by_role(solo=[bash(FIX)])) as server:
        trial = make_trial(
            tmp_path,
            server.url,
            tasks=24,
            claim=f'{CLAIM}stop = "early"\n',
            tables="[limits]\nconcurrency = 2\n",
        )
        report = harness.run_trial(trial, out := tmp_path / "out")
        assert harness.run_trial(trial, out).digest == report.digest
    order = [task["id"] for task in json.loads((out / "protocol.json").read_text())["tasks"]]
    ran = {line["task"] for line in lines(out, event="run_started")}
    assert report.comparisons[0].verdict == "refuted" and not report.interim
    assert len(ran) < 20 and ran == set(order[: len(ran)])


def test_the_api_leaves_the_callers_signal_handlers_in_place(tmp_path):
    def own(number, frame):
        pass

    before = {number: signal.signal(number, own) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        harness.freeze_trial(make_trial(tmp_path, "http://127.0.0.1:9/v1"), tmp_path / "out")
    finally:
        after = [signal.signal(number, handler) for number, handler in before.items()]
    assert after == [own, own]


async def test_the_api_works_inside_a_running_event_loop(tmp_path):
    assert asyncio.get_running_loop()
    with Simulator(fixing) as server:
        report = harness.run_trial(make_trial(tmp_path, server.url), tmp_path / "out")
    assert report.arms["solo"].resolved == 1
    assert harness.replay_trial(tmp_path / "out", execute=True) == report
