"""Replaying arms from the record of a run."""

import re
import shutil

import anyio
import pytest

import harness
from harness.endpoint.rate_limit import RateLimiter
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, lines, make_trial, pairtrial, write

PLAN_THEN_CODE = """
from harness import Arm, Run

class PlanThenCode(Arm):
    share_task: bool = True

    async def solve(self, run: Run) -> None:
        planner = run.agent("planner")
        plan = await planner.ask(f"Plan this change:\\n{run.task.prompt}")
        coder = planner.spawn("coder")
        await coder.ask(f"{run.task.prompt}\\n\\n{plan.text}" if self.share_task else plan.text)
        run.decide("luck", str(run.random.random()))
"""
ARMS = '[arms.solo]\npolicy = "solo"\n[arms.mine]\npolicy = "mine.py:PlanThenCode"\n'
CODER = 'coder = planner.spawn("coder")'


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    home = tmp_path_factory.mktemp("recorded")
    write(home / "in", {"mine.py": PLAN_THEN_CODE})
    with Simulator(by_role(planner=[bash("date +%N"), "Edit it."], coder=[bash(FIX)])) as server:
        harness.run_trial(make_trial(home / "in", server.url, arms=ARMS, claim=""), home / "out")
    shutil.rmtree(home / "in")
    return home / "out"


def test_an_arm_in_a_file_is_driven_from_the_copy_in_the_ledger(recorded):
    done = pairtrial("replay", recorded, "--execute")
    assert done.returncode == 0 and "drove 2 runs again" in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("Plan this", "Plan that", "call 1 by planner.1 differs: its message was 'Plan this"),
        ("if self.share_task", "if False", "call 3 by planner.1/coder.1 differs: its message"),
        (
            'spawn("coder")',
            'spawn("coder", tools=["bash"])',
            "call 3 by planner.1/coder.1 differs: its tools",
        ),
        (
            'spawn("coder")',
            'spawn("tester")',
            "call 3 by planner.1/coder.1 was recorded next, but the arm waits",
        ),
        (CODER, "return", "call 3 by planner.1/coder.1 was recorded next"),
        (CODER, "1 / 0", "ZeroDivisionError"),
        ("run.decide(", 'await coder.ask("More")\n        run.decide(', "the record ends after call 4"),
        ("run.random.random()", "0.5", "it decided"),
    ],
)
def test_a_changed_arm_is_told_its_first_divergence(recorded, tmp_path, old, new, named):
    write(tmp_path, {"changed.py": PLAN_THEN_CODE.replace(old, new)})
    with pytest.raises(harness.CheckFailed) as failure:
        harness.replay_trial(recorded, execute=True, arms={"mine": f"{tmp_path}/changed.py:PlanThenCode"})
    assert "1 of 2 runs" in str(failure.value) and named in str(failure.value)


def test_a_finished_trial_without_its_closing_seal_fails(recorded, tmp_path):
    file = shutil.copytree(recorded, tmp_path / "out") / "trial.jsonl"
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(harness.CheckFailed, match="no closing seal"):
        harness.replay_trial(file.parent)


def test_only_execute_loads_code_that_a_ledger_names(tmp_path):
    write(tmp_path, {"mine.py": f"open({str(tmp_path / 'loaded')!r}, 'w').close()\n{PLAN_THEN_CODE}"})
    with Simulator(by_role()) as server:
        harness.run_trial(make_trial(tmp_path, server.url, arms=ARMS, claim=""), tmp_path / "out")
    (tmp_path / "loaded").unlink()
    harness.replay_trial(tmp_path / "out")
    assert not (tmp_path / "loaded").exists()
    harness.replay_trial(tmp_path / "out", execute=True)
    assert (tmp_path / "loaded").exists()


SPAWN = Reply(calls=[("spawn_worker", {"brief": name}) for name in "abcd"])


def racing(request):
    """Workers that finish in an order unlike that of their briefs, and whose changes conflict."""
    if request.role != "worker":
        return SPAWN if request.role == "supervisor" and not request.step else Reply("Done.")
    brief = request.asked[0][0]
    return Reply("Done.") if request.step else bash(f"echo {brief} > answer.txt", 0.1 * "dcba".index(brief))


def endless(request):
    return SPAWN if request.role == "supervisor" else bash("date +%N >> answer.txt", 0.02)


def slow_workers(request):
    return Reply("Late.", seconds=0.6) if request.role == "worker" else racing(request)


def overflowing(request):
    return Reply("context_length_exceeded", status=400) if request.role != "supervisor" else racing(request)


@pytest.mark.parametrize(
    ("script", "settings", "outcome"),
    [
        (racing, "", "delivered"),
        (racing, "[faults.worker]\nfailure_rate = 1.0", "no_winner"),
        (endless, "[budget]\ntokens = 30_000", "budget_exhausted"),
        (endless, "[budget]\nwall_seconds = 0.5", "timed_out"),
        (endless, "[budget]\nmax_steps = 2", "step_limit"),
        (slow_workers, "worker_timeout_seconds = 0.2", "no_winner"),
        (overflowing, "", "no_winner"),
    ],
)
def test_races_stops_and_failures_are_driven_in_their_recorded_order(
    tmp_path, caplog, script, settings, outcome
):
    caplog.set_level("INFO", logger="pairtrial")
    arms = f'[arms.solo]\npolicy = "solo"\n[arms.supervisor]\npolicy = "supervisor"\n{settings}\n'
    with Simulator(script) as server:
        trial = make_trial(tmp_path, server.url, arms=arms, model="max_output_tokens = 500")
        harness.run_trial(trial, out := tmp_path / "out")
    assert lines(out, "supervisor", "run_ended")[0]["outcome"] == outcome
    harness.replay_trial(out, execute=True)
    assert "drove 2 runs again" in caplog.text


CUSTOM_ARMS = """
from contextlib import suppress
from pydantic import BaseModel
from harness import AgentStopped, Arm, Tool

class Note(BaseModel):
    text: str

class Capped(Arm):
    rounds: int = 1

    async def solve(self, run):
        with suppress(AgentStopped):
            await run.agent("busy", max_steps=1, extra_tools=[Tool("note", "Keep a note.", Note, None)]).ask("Go.")

class Persistent(Arm):
    async def solve(self, run):
        agent = run.agent("unlucky")
        for _ in range(2):
            with suppress(AgentStopped):
                await agent.ask("Go.")

class TooLate(Arm):
    async def solve(self, run):
        [work] = await run.delegate(["Go."])
        with suppress(ValueError):
            await work.agent.workspace.diff()
        await run.workspace.fork("main")

class Bulky(Arm):
    async def solve(self, run):
        await run.workspace.run("truncate -s 2G answer.txt")
"""


@pytest.fixture(scope="module")
def custom_arms(tmp_path_factory):
    home = write(tmp_path_factory.mktemp("own-ways"), {"mine.py": CUSTOM_ARMS})
    arms = "".join(
        f'[arms.{name}]\npolicy = "mine.py:{name}"\n' for name in re.findall(r"(\w+)\(Arm\)", CUSTOM_ARMS)
    )
    with Simulator(by_role(busy=[bash("true")])) as server:
        trial = make_trial(home, server.url, arms=arms + "[faults.unlucky]\nfailure_rate = 1.0\n", claim="")
        harness.run_trial(trial, home / "out")
    return home / "out"


def test_an_unchanged_arm_passes_whatever_trouble_it_met(custom_arms):
    outcomes = [lines(custom_arms, arm, "run_ended")[0]["outcome"] for arm in ("TooLate", "Bulky")]
    assert outcomes == ["crashed", "limit_exceeded"]
    assert len(lines(custom_arms, "Persistent", "agent_failed")) == 2
    harness.replay_trial(custom_arms, execute=True)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("max_steps=1", "max_steps=2", "the arm waits for a call of busy.1"),
        ("Keep a note", "Never use this", "call 1 by busy.1 differs: its tool note was .*Never use this"),
        ("text: str", "words: str", "call 1 by busy.1 differs: its tool note was .*words"),
    ],
)
def test_a_change_that_the_record_does_not_spell_out_is_found(custom_arms, tmp_path, old, new, named):
    write(tmp_path, {"changed.py": CUSTOM_ARMS.replace(old, new)})
    with pytest.raises(harness.CheckFailed, match=named):
        harness.replay_trial(custom_arms, execute=True, arms={"Capped": f"{tmp_path}/changed.py:Capped"})


def test_a_new_default_is_said_not_to_apply(custom_arms, tmp_path, caplog):
    write(tmp_path, {"changed.py": CUSTOM_ARMS.replace("int = 1", "int = 2")})
    harness.replay_trial(custom_arms, execute=True, arms={"Capped": f"{tmp_path}/changed.py:Capped"})
    assert "Capped keeps its recorded setting rounds = 1" in caplog.text


def test_an_answer_in_the_same_instant_as_its_time_out_still_loses(tmp_path, monkeypatch):
    async def delay(*_):  # runs after the reply is recorded and before the worker gets it
        await anyio.sleep(1.5)

    monkeypatch.setattr(RateLimiter, "call_ended", delay)
    arms = '[arms.solo]\npolicy = "solo"\n[arms.supervisor]\npolicy = "supervisor"\n'
    arms += "worker_timeout_seconds = 1\nmax_retries = 0\n"
    with Simulator(by_role(supervisor=[Reply(calls=SPAWN.calls[:1])])) as server:
        harness.run_trial(make_trial(tmp_path, server.url, arms=arms), out := tmp_path / "out")
    assert [line["status"] for line in lines(out, "supervisor", "work_ended")] == ["timed_out"]
    harness.replay_trial(out, execute=True)
