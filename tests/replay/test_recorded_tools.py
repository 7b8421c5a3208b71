"""However a recorded tool ends, the run replays, and a real cancellation is never taken for its crash."""

import pytest

import harness
from harness.simulator.script import by_role
from harness.testing import Reply, Simulator
from support.cuts import run_of, trial_of
from support.trials import lines

ARM = """
import asyncio, contextlib, os, signal
import harness

class Odd(BaseException):
    pass

async def await_a_cancelled_task():
    task = asyncio.ensure_future(asyncio.sleep(600))
    task.cancel()
    await task

async def ignore_cancellation():
    try:
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        pass

class Mine(harness.Arm):
    async def solve(self, run):
        async def use(calls):
            {use}
            return ["done"]

        tools = [harness.Tool("look", "Looks.", dict(), use, recorded=True)]
        {solve}
"""
JOB = 'run.agent("worker", extra_tools=tools).ask("Go.")'
ASK = f"await {JOB}"
# A delegation gives its workers no extra tools, so this passes an agent off as one that returned earlier.
DELEGATE = """fork = await run.workspace.fork("worker.1")
        worker = run.agent("worker", extra_tools=tools, workspace=fork)
        await run._state.backend.discard(fork.name)
        await run.delegate([harness.Brief("Go.", agent=worker)], harness.Delegation(worker_timeout_seconds=1.5))"""
HANG = "await asyncio.sleep(600)"


def replayed(folder, use, solve, tables=""):
    """Run the arm, check that it replays, and return its run."""
    with Simulator(by_role(worker=[Reply(calls=[("look", {})])])) as server:
        code = ARM.format(use=use, solve=solve)
        trial = trial_of(folder, server.url, 'policy = "mine.py:Mine"', code=code, tables=tables)
        report = harness.run_trial(trial, folder / "out")
    assert harness.replay_trial(folder / "out", execute=True).digest == report.digest
    return run_of(report)


@pytest.mark.parametrize(
    ("use", "solve", "raised"),
    [
        ("await await_a_cancelled_task()", ASK, "CancelledError"),
        ("await await_a_cancelled_task()", f"await run.together([{JOB}])", "CancelledError"),
        ("raise SystemExit(2)", ASK, "SystemExit: 2"),
        ("raise BaseExceptionGroup('all', [Odd()])", ASK, "BaseExceptionGroup"),
    ],
    ids=["cancelled", "cancelled in a job", "exit", "group"],
)
def test_a_crash_that_is_no_exception_is_recorded_and_replayed(tmp_path, use, solve, raised):
    assert replayed(tmp_path, use, solve).outcome == "crashed"
    (crash,) = lines(tmp_path / "out", "a", "tool_crashed")
    assert crash["error"].startswith(f'the tool "look" raised {raised}')


@pytest.mark.parametrize("use", [HANG, "await ignore_cancellation()"])
def test_a_workers_time_out_during_the_tool_replays(tmp_path, use):
    assert replayed(tmp_path, use, DELEGATE).outcome == "no_winner"
    assert [line["status"] for line in lines(tmp_path / "out", "a", "work_ended")] == ["timed_out"]
    assert not lines(tmp_path / "out", "a", "tool_crashed")


def test_a_deadline_during_the_tool_replays(tmp_path):
    assert replayed(tmp_path, HANG, ASK, "[budget]\nwall_seconds = 1.5").outcome == "timed_out"
    assert not lines(tmp_path / "out", "a", "tool_crashed")


def test_an_arms_own_time_out_during_the_tool_replays(tmp_path):
    solve = f"with contextlib.suppress(TimeoutError): await asyncio.wait_for({JOB}, 1.5)"
    assert replayed(tmp_path, HANG, solve).outcome == "empty_patch"
    assert not lines(tmp_path / "out", "a", "tool_crashed")


def test_a_signal_during_the_tool_halts_the_trial_and_blames_no_arm(tmp_path):
    with pytest.raises(harness.Halted, match="interrupted"):
        replayed(tmp_path, f"os.kill(os.getpid(), signal.SIGTERM); {HANG}", ASK)
    assert not {"tool_crashed", "run_ended"} & {line["event"] for line in lines(tmp_path / "out", "a")}
