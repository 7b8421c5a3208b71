"""An arm may await outside work. Only a deadlock or a long silence is a stall."""

import asyncio
import socket
import threading

import anyio
import pytest

import harness
from harness.agents.deadlock import Waiter
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, lines, make_trial, write

WAITS = """
import asyncio, time
from aiohttp import ClientSession, web
from harness import Arm

async def over_http():
    async def slow(request):
        await asyncio.sleep(3)
        return web.Response()
    runner = web.ServerRunner(web.Server(slow))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with ClientSession() as client:
        await client.get("http://%s:%d" % runner.addresses[0])
    await runner.cleanup()

class Waits(Arm):
    async def solve(self, run):
        process = await asyncio.create_subprocess_exec("sleep", "3")
        await run.together([over_http(), asyncio.to_thread(time.sleep, 3), process.wait(), asyncio.sleep(3)])
        run.decide("waited", "yes")
        await run.agent("solo").ask("Go.")

class Deadlocks(Arm):
    async def solve(self, run):
        await run.agent("solo").ask("Go.")
        await run.together([asyncio.Event().wait(), asyncio.Queue().get()])

class Silent(Arm):
    async def solve(self, run):
        await asyncio.sleep(0.1)
        run.decide("waited", "yes")
        await asyncio.sleep(3000)
"""


def test_outside_work_is_no_stall_but_a_deadlock_and_a_silence_are_and_all_replay(tmp_path):
    write(tmp_path, {"waits.py": WAITS})
    arms = "".join(
        f'[arms.{name}]\npolicy = "waits.py:{name}"\n' for name in ("Waits", "Deadlocks", "Silent")
    )
    with Simulator(by_role(solo=[bash(FIX)])) as server:
        file = make_trial(tmp_path, server.url, arms=arms + "budget.stall_seconds = 2\n", claim="")
        harness.run_trial(file, tmp_path / "out")
    waits, deadlocks, silent = (
        lines(tmp_path / "out", arm, "run_ended")[0] for arm in ("Waits", "Deadlocks", "Silent")
    )
    assert [run["outcome"] for run in (waits, deadlocks, silent)] == ["delivered", "stalled", "stalled"]
    assert "deadlock" in deadlocks["detail"] and "stall_seconds = 2" in silent["detail"]
    harness.replay_trial(tmp_path / "out", execute=True)


BLOCKS = """
import asyncio, time
from harness import Arm

at_work = asyncio.Event()

class Blocks(Arm):
    async def solve(self, run):
        await at_work.wait()
        await asyncio.sleep(0.3)
        time.sleep(5)
        await run.workspace.run("sleep 1")

class Works(Arm):
    async def solve(self, run):
        await run.workspace.run("true")
        at_work.set()
        await run.workspace.run("sleep 1")
        await run.agent("solo").ask("Go.")
"""


def test_an_arm_that_blocks_the_event_loop_runs_out_of_its_own_time_only(tmp_path):
    write(tmp_path, {"blocks.py": BLOCKS})
    arms = "".join(f'[arms.{name}]\npolicy = "blocks.py:{name}"\n' for name in ("Blocks", "Works"))
    with Simulator(by_role(solo=[bash(FIX)])) as server:
        file = make_trial(tmp_path, server.url, arms=arms, claim="", tables="[budget]\nwall_seconds = 4.5")
        harness.run_trial(file, tmp_path / "out")
    blocks, works = (lines(tmp_path / "out", arm, "run_ended")[0] for arm in ("Blocks", "Works"))
    assert (blocks["outcome"], works["outcome"]) == ("timed_out", "delivered")
    assert works["held_seconds"] > 4


SHARED = []


async def an_event_of_its_own():
    await anyio.Event().wait()


async def a_task_that_is_stuck():
    await asyncio.create_task(asyncio.Queue().get())


async def two_locks_in_opposite_order():
    async def take(first, second):
        async with first:
            await asyncio.sleep(0)
            await second.acquire()

    one, other = asyncio.Lock(), asyncio.Lock()
    await asyncio.gather(take(one, other), take(other, one))


async def an_event_that_others_can_set():
    SHARED.append(asyncio.Event())
    await SHARED[-1].wait()


async def an_event_that_a_timer_sets():
    event = asyncio.Event()
    asyncio.get_running_loop().call_later(600, event.set)
    await event.wait()


async def an_event_under_asyncios_time_out():
    async with asyncio.timeout(600):
        await asyncio.Event().wait()


async def an_event_under_anyios_time_out():
    with anyio.move_on_after(600):
        await asyncio.Event().wait()


async def a_thread():
    SHARED.append(release := threading.Event())
    try:
        await asyncio.to_thread(release.wait)
    finally:
        release.set()


async def an_event_that_a_thread_sets():
    event = asyncio.Event()
    timer = threading.Timer(600, asyncio.get_running_loop().call_soon_threadsafe, [event.set])
    timer.start()
    try:
        await event.wait()
    finally:
        timer.cancel()


async def a_socket():
    near, far = socket.socketpair()
    with near, far:
        await anyio.wait_readable(near)


DEADLOCKS = [an_event_of_its_own, a_task_that_is_stuck, two_locks_in_opposite_order]
OTHER_WAITS = [
    an_event_that_others_can_set,
    an_event_that_a_timer_sets,
    an_event_under_asyncios_time_out,
    an_event_under_anyios_time_out,
    a_thread,
    an_event_that_a_thread_sets,
    a_socket,
]


@pytest.mark.parametrize("wait", DEADLOCKS + OTHER_WAITS)
async def test_a_wait_is_a_deadlock_only_if_nothing_can_end_it(wait):
    found = []

    async def search():
        for _ in range(20):
            await asyncio.sleep(0)
        found.append(waiter.is_deadlocked())
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        waiter = Waiter(work := wait(), [group.cancel_scope], ())
        group.start_soon(search)
        await work
    assert found == [wait in DEADLOCKS]
