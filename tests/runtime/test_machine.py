"""A run bears what it does to the disk and the memory, and no other run does."""

import json
import os
import subprocess

import pytest

import harness
from harness.arms.solo import Solo
from harness.config.tables import Budget
from harness.sandbox.cgroups import Cgroup
from harness.simulator.script import Reply, bash
from harness.simulator.server import Simulator
from harness.testing import try_arm
from support.trials import FIX, PAIRTRIAL, grades, lines, make_trial

FLOOD = "yes | head -c 300000000"
"""This is far past the cap, yet harmless to the real disk if the cap should fail."""


def by_arm(**commands):
    def script(request):
        own = commands[request.run.split("/")[1]]
        return bash(own[request.step]) if request.step < len(own) else Reply("Done.")

    return script


def solo_arms(*names):
    return "".join(f'[arms.{name}]\npolicy = "solo"\n' for name in names)


def test_the_command_that_passes_the_disk_cap_is_ended_and_a_run_that_stays_over_it_ends(tmp_path):
    commands = {
        "tidy": [f"{FLOOD} >/tmp/out; sleep 100", f"rm /tmp/out; {FIX}"],
        "stubborn": [FIX, f"{FLOOD} >out.log; sleep 100", *["true"] * 9],
        "hasty": [f"{FIX}; head -c 3000000 /dev/zero >out.log"],
        "unlinked": [f"exec 3>/tmp/out; rm /tmp/out; {FLOOD} >&3; sleep 100", FIX],
        "modest": [f"{FIX}; truncate -s 1G /tmp/sparse"],
    }
    with Simulator(by_arm(**commands)) as server:
        trial = make_trial(
            tmp_path, server.url, arms=solo_arms(*commands), claim="", tables="[budget]\ndisk_mb = 2\n"
        )
        harness.run_trial(trial, out := tmp_path / "out")
    endings = {arm: lines(out, arm, "run_ended")[0] for arm in commands}
    assert {arm: (ending["outcome"], ending.get("caps_met")) for arm, ending in endings.items()} == {
        "tidy": ("delivered", ["disk_mb"]),
        "stubborn": ("limit_exceeded", ["disk_mb"]),
        "hasty": ("limit_exceeded", ["disk_mb"]),
        "unlinked": ("delivered", ["disk_mb"]),
        "modest": ("delivered", None),
    }
    assert "disk_mb = 2" in endings["stubborn"]["detail"] and len(lines(out, "stubborn", "tool_used")) <= 5
    ended = lines(out, "tidy", "tool_used")[0]
    assert "disk_mb = 2" in ended["output"] and "exit_code" not in ended
    assert all(grade["resolved"] for grade in grades(out).values())
    harness.replay_trial(out, execute=True)


def run_on_a_small_disk(tmp_path, trial, wrapper="", inodes=100_000):
    """Run a trial with its ledger and checkouts on a disk of 48 MB, and copy the ledger to `out`."""
    (disk := tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=48m,nr_inodes={inodes} small {disk} || exit 99
        {wrapper}
        TMPDIR={disk} {PAIRTRIAL} run {trial} --out {disk}/out --json &
        echo $! >{tmp_path}/pid; wait $!; status=$?
        cp -r {disk}/out {tmp_path}/out; exit $status
    """
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, timeout=280)
    assert "Traceback" not in done.stderr, done.stderr
    return done


# The fix is lost, without a word, if the disk is full at any time during this command.
FRAGILE_FIX = f"""
    for n in $(seq 50); do {{ seq 9999 >/tmp/$n; }} 2>/dev/null || exit; sleep 0.02; done; {FIX}
"""


@pytest.mark.parametrize(
    ("flood", "inodes"),
    [("yes >/tmp/out.log", 100_000), ("mkdir /tmp/out.log; seq -f /tmp/out.log/%g 9999 | xargs touch", 3000)],
    ids=["bytes", "inodes"],
)
def test_a_run_that_fills_a_small_disk_harms_no_other(tmp_path, flood, inodes):
    script = by_arm(
        offender=[f"sleep 0.2; {flood}; sleep 0.5; rm -r /tmp/out.log", FIX], victim=[FRAGILE_FIX]
    )
    with Simulator(script) as server:
        trial = make_trial(tmp_path, server.url, tasks=2, arms=solo_arms("offender", "victim"), claim="")
        done = run_on_a_small_disk(tmp_path, trial, inodes=inodes)
    assert done.returncode == 0, done.stderr
    out = tmp_path / "out"
    assert [grade["resolved"] for grade in grades(out).values()] == [True] * 4
    assert [ending.get("caps_met") for ending in lines(out, "offender", "run_ended")] == [["disk_mb"]] * 2
    assert [ending.get("caps_met") for ending in lines(out, "victim", "run_ended")] == [None] * 2


def test_a_disk_that_is_filled_and_freed_while_the_harness_is_suspended_fails_no_run(tmp_path):
    started = tmp_path / "started"
    stop, go_on = (f"kill -{name} $(cat {tmp_path}/pid)" for name in ("STOP", "CONT"))
    flood = f"until [ -e {started} ]; do sleep 0.02; done; {stop}; yes >$TMPDIR/out 2>&-"
    # Without a sandbox the two commands can take turns, and the first can suspend the harness.
    commands = {
        "offender": [
            f"[ -e {started}.2 ] || {{ {flood}; touch {started}.2; sleep 1; rm $TMPDIR/out; {go_on}; }}"
        ],
        "victim": [
            f"touch {started}; until [ -e {started}.2 ]; do sleep 0.02; done; seq 99999 >a 2>&- && {FIX}"
        ],
    }
    with Simulator(by_arm(**commands)) as server:
        trial = make_trial(tmp_path, server.url, arms=solo_arms(*commands), claim="", top='sandbox = "none"')
        done = run_on_a_small_disk(tmp_path, trial)
    assert done.returncode == 0 and grades(tmp_path / "out")["t1", "victim"]["resolved"]


@pytest.mark.parametrize("tidied", [True, False], ids=["for a moment", "for good"])
def test_a_disk_that_something_else_fills_cuts_runs_off_and_blames_none(tmp_path, tidied):
    os.mkfifo(signal := tmp_path / "signal")
    flood = f"yes >{tmp_path}/disk/other" + (f"; sleep 0.3; rm {tmp_path}/disk/other" if tidied else "")
    asked = []

    def script(request):
        if request.step:
            return Reply("Done.")
        asked.append(request)
        if len(asked) > 1:
            return bash(FIX)
        signal.write_text("go")
        return bash(f"sleep 2; {FIX}")

    with Simulator(script) as server:
        trial = make_trial(tmp_path, server.url, arms=solo_arms("one", "other"), claim="")
        done = run_on_a_small_disk(tmp_path, trial, f"(cat {signal}; sleep 0.3; {flood}) >/dev/null 2>&1 &")
    if tidied:
        assert done.returncode == 0, done.stderr
        arms = json.loads(done.stdout)["arms"].values()
        assert [arm["resolved"] for arm in arms] == [1, 1]
        assert any(arm["interrupted"]["resumes"] for arm in arms) and len(asked) == 2
    else:
        assert done.returncode == 3 and all(grade["resolved"] for grade in grades(tmp_path / "out").values())


@pytest.mark.real  # It needs the right to make cgroups.
@pytest.mark.parametrize(
    ("budget", "command", "caps_met"),
    [
        ({"memory_mb": 64}, "head -c 200000000 /dev/zero | tail", ["memory_mb"]),
        ({"memory_mb": 64}, "seq 12000000 >/tmp/cached", None),
        ({"processes": 20}, "sh -c 'for n in $(seq 30); do sleep 1 & done'", ["processes"]),
    ],
    ids=["a kill", "page cache", "a refusal"],
)
def test_a_run_names_the_caps_that_it_ran_into(budget, command, caps_met):
    result = try_arm(Solo(), {"solo": [bash(command)]}, budget=budget)
    assert result.events("run_started")[0]["caps_enforced"] == ["memory", "processes"]
    assert result.events("run_ended")[0].get("caps_met") == caps_met


@pytest.mark.real  # It needs cgroup v1, where the runs' groups lie inside the harness's.
def test_a_run_that_the_host_keeps_killing_is_resumed_and_at_last_alone(tmp_path):
    """A cgroup around the whole harness stands for a machine with less memory than the run's cap."""
    host = Cgroup.create(Budget(memory_mb=400))
    try:
        assert (host.folders["memory"] / "tasks").exists()
        script = by_arm(greedy=[f"head -c 900000000 /dev/zero | tail; {FIX}"], modest=[FIX])
        with Simulator(script) as server:
            trial = make_trial(tmp_path, server.url, arms=solo_arms("greedy", "modest"), claim="")
            command = host.joined([PAIRTRIAL, "run", str(trial), "--out", str(out := tmp_path / "out")])
            subprocess.run(command, check=True, capture_output=True)
    finally:
        host.remove()
    arms = harness.load_report(out).arms
    assert {name: arm.interrupted.resumes for name, arm in arms.items()} == {"greedy": 2, "modest": 0}
    assert lines(out, "greedy", "run_ended")[0]["caps_met"] == ["memory_mb"]
