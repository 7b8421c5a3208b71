"""The life of one attempt at a run: solve, stop, take the patch, drain, and write the ending."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import anyio

from harness.agents.arm import Arm
from harness.agents.backend import RunState
from harness.agents.run_plan import RunPlan
from harness.agents.solve import outcome_of, solve
from harness.agents.stop import AgentStopped
from harness.agents.workspace import MAIN
from harness.checkout.checkout import Patch, check_out
from harness.checkout.scan import PatchTooLarge
from harness.config.task import Task
from harness.errors import CutOff, Halted
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import LeftOut, RunEnded, RunStarted
from harness.runtime.checkouts import Checkouts
from harness.runtime.disk.run_disk import RunDisk
from harness.runtime.disk.watch import DiskWatch
from harness.runtime.halt import HaltSignal
from harness.runtime.journal import AttemptJournal
from harness.runtime.live import LaunchResources, LiveBackend
from harness.runtime.mcp.launcher import Launcher
from harness.runtime.supplies import NO_SUPPLIES, Supplies
from harness.sandbox.work_area import WorkArea

MAX_LEFT_OUT_LISTED = 50


@dataclass(frozen=True)
class PreparedRun:
    """A run that is ready to start."""

    plan: RunPlan
    checkouts: Checkouts
    launcher: Launcher


@asynccontextmanager
async def set_up(
    work_area: WorkArea,
    task: Task,
    plan: RunPlan,
    disk_watch: DiskWatch | None = None,
    alone: bool = False,
    supplies: Supplies = NO_SUPPLIES,
) -> AsyncIterator[PreparedRun]:
    """Make a run's sandbox and first checkout, before its clock starts. Runs on one disk share a watch."""
    disk_watch = disk_watch or DiskWatch(work_area.folder)
    disk = RunDisk(plan.budget.disk_mb, alone)
    starting_files = await work_area.starting_files(task)
    launcher = await Launcher.prepare(plan.arm.mcp, supplies, work_area, task)
    async with work_area.run_sandbox(task, plan.budget) as run_sandbox:
        new_main = partial(check_out, starting_files, supplies.files, for_agents=True)
        checkouts = Checkouts(run_sandbox, new_main, work_area.new_folder, disk, disk_watch)
        async with aclosing(checkouts):
            await checkouts.start_afresh()
            with disk_watch.watching(disk):
                yield PreparedRun(plan, checkouts, launcher)


async def run_attempt(
    arm: Arm,
    prepared: PreparedRun,
    resources: LaunchResources,
    journal: AttemptJournal,
    halt: HaltSignal,
    restart_reason: str | None = None,
) -> RunEnded:
    """Run an arm from the beginning. If this raises or is cancelled, the attempt was cut off and has no ending."""
    started = start_event(prepared, resources, journal)
    started.restart_reason = restart_reason
    journal.append(started)
    backend = LiveBackend(prepared.plan, resources, journal, prepared.checkouts, prepared.launcher)
    return await run_to_the_end(arm, backend, journal, halt)


def start_event(prepared: PreparedRun, resources: LaunchResources, journal: AttemptJournal) -> RunStarted:
    return RunStarted(
        **prepared.plan.key._asdict(),
        attempt=journal.attempt,
        node=resources.node,
        caps_enforced=list(prepared.checkouts.run_sandbox.caps_enforced),
        resumable=True,
    )


async def run_to_the_end(
    arm: Arm, backend: LiveBackend, journal: AttemptJournal, halt: HaltSignal
) -> RunEnded:
    """Run an arm on a backend, and write how it ended."""
    state = RunState(backend.plan, backend)
    stopper = backend.stopper
    try:
        wall_seconds, held_seconds = await _solve_in_time(arm, state, backend, halt)
        await backend.checkouts.end_processes(MAIN)
        if isinstance(stopper.error, Halted) and not isinstance(stopper.error, CutOff):
            halt.set(str(stopper.error))  # The other runs need not wait for this one to drain.
        with anyio.move_on_after(halt.drain_seconds if stopper.error else None):
            await backend.meter.drain()
    finally:
        backend.meter.cancel_calls()
        backend.journal.close()
        await backend.mcp.aclose()
    if stopper.error:
        raise stopper.error
    patch, outcome, detail = await _take_patch(state, backend)
    ending = RunEnded(
        outcome=outcome,
        detail=detail,
        wall_seconds=round(wall_seconds, 4),
        held_seconds=round(held_seconds, 4),
        changed=patch.paths,
        patch=patch.content,
        left_out=_left_out(patch),
        caps_met=backend.machine.caps_met(),
    )
    journal.append(ending)
    return ending


async def _take_patch(state: RunState, backend: LiveBackend) -> tuple[Patch, str, str]:
    """Return the run's patch, its outcome and the outcome's detail. Raise Halted if the machine spoilt them."""
    stopper = backend.stopper
    disk = backend.checkouts.disk
    patch = Patch(b"", [])
    too_large = None
    await backend.checkouts.disk_watch.settle(disk)  # The run's last processes may have left no room.
    try:
        # A step that the machine failed raises AgentStopped, and leaves its cause with the stopper.
        with suppress(AgentStopped):
            async with backend.machine.step():
                patch = await backend.checkouts.patch(MAIN)
    except PatchTooLarge as error:
        too_large = str(error)
    if stopper.error:
        raise stopper.error
    if too_large:
        return patch, Outcome.LIMIT_EXCEEDED, too_large
    if disk.is_over_cap and not stopper.cause:
        return patch, Outcome.LIMIT_EXCEEDED, disk.excess
    return patch, *outcome_of(state, bool(patch.content))


def _left_out(patch: Patch) -> list[LeftOut]:
    """List what a patch left out. What might have been part of the fix comes first, in case the list is cut."""
    paths = sorted(patch.left_out, key=lambda path: (patch.left_out[path] != "too_large", path))
    return [LeftOut(path=path, kind=patch.left_out[path]) for path in paths[:MAX_LEFT_OUT_LISTED]]


async def _solve_in_time(
    arm: Arm, state: RunState, backend: LiveBackend, halt: HaltSignal
) -> tuple[float, float]:
    """Solve under the deadline and the halt signal, and return the wall and held seconds."""
    solving = True

    async def cut_off() -> None:
        try:
            await halt.wait()
        finally:  # This also runs when the launch is cancelled, so that the arm does not go on to deliver.
            if solving:
                backend.stopper.abort(Halted(halt.reason or "interrupted"))

    async with anyio.create_task_group() as group:
        work = solve(arm, state)
        group.start_soon(backend.watch, backend.waiter_for(work, state))
        group.start_soon(cut_off)
        # Only `cut_off` may cancel the arm, so that the ledger marks the cut before the arm winds up.
        with anyio.CancelScope(shield=True):
            await work
        await backend.solved()
        solving = False
        wall_seconds = backend.clock.wall_seconds
        held_seconds = backend.clock.held_seconds
        group.cancel_scope.cancel()
    await anyio.lowlevel.checkpoint_if_cancelled()
    return wall_seconds, held_seconds
