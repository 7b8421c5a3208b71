"""The life of one attempt at a run: solve, stop, take the patch, drain, and write the ending."""

import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import anyio

from harness.agents.arm import Arm
from harness.agents.backend import Context
from harness.agents.plan import RunPlan
from harness.agents.solve import outcome_of, solve
from harness.agents.workspace import MAIN
from harness.checkout.checkout import Patch, PatchTooLarge
from harness.config.task import Task
from harness.errors import Halted
from harness.ledger.run_events import RunEnded, RunStarted
from harness.runtime.checkouts import Checkouts
from harness.runtime.halt import HaltSwitch
from harness.runtime.live import LiveWorld, Services
from harness.runtime.meter import Journal
from harness.sandbox.work_area import Workshop

DRAIN_SECONDS_AT_A_HALT = 10.0
MIN_FREE_BYTES = 2**20


@dataclass(frozen=True)
class Stage:
    """A run that is ready to start."""

    plan: RunPlan
    checkouts: Checkouts


@asynccontextmanager
async def set_up(workshop: Workshop, task: Task, plan: RunPlan) -> AsyncIterator[Stage]:
    """A run's cell and first checkout, made before its clock starts."""
    baseline = await workshop.baseline(task)
    async with workshop.sandbox.cell(task, plan.budget) as cell:
        main = await anyio.to_thread.run_sync(baseline.checkout)
        async with aclosing(Checkouts(cell, main, workshop.new_folder)) as checkouts:
            yield Stage(plan, checkouts)


async def run_attempt(
    arm: Arm, stage: Stage, services: Services, journal: Journal, halt: HaltSwitch
) -> RunEnded:
    """Run an arm to its outcome. If this raises or is cancelled, the attempt was cut off and has no ending."""
    plan, checkouts = stage.plan, stage.checkouts
    journal.append(
        RunStarted(**plan.key._asdict(), attempt=1, caps_enforced=list(checkouts.cell.caps_enforced))
    )
    world = LiveWorld(plan, services, journal, checkouts)
    context, brake = Context(plan, world), world.brake
    try:
        wall_seconds, held_seconds = await _solve_in_time(arm, context, world, halt)
        await checkouts.quiet(MAIN)
        if isinstance(brake.error, Halted):
            halt.throw(str(brake.error))  # the other runs need not wait for this one to drain
        with anyio.move_on_after(DRAIN_SECONDS_AT_A_HALT if brake.error else None):
            await world.meter.drain()
    finally:
        world.meter.drop()
        world.end()
    if brake.error:
        raise brake.error
    if shutil.disk_usage(checkouts[MAIN].path).free < MIN_FREE_BYTES:  # its commands may have failed for that
        raise Halted(f"the disk that holds {tempfile.gettempdir()} is full")
    try:
        patch = await checkouts.patch(MAIN)
        outcome, detail = outcome_of(context, bool(patch.content))
    except PatchTooLarge as error:
        patch, outcome, detail = Patch(b"", []), "limit_exceeded", str(error)
    ending = RunEnded(
        outcome=outcome,
        detail=detail,
        wall_seconds=round(wall_seconds, 4),
        held_seconds=round(held_seconds, 4),
        changed=patch.paths,
        patch=patch.content,
    )
    journal.append(ending)
    return ending


async def _solve_in_time(
    arm: Arm, context: Context, world: LiveWorld, halt: HaltSwitch
) -> tuple[float, float]:
    """Solve under the deadline and the halt switch, and return the wall and held seconds."""
    solving = True

    async def cut_off() -> None:
        try:
            await halt.wait()
        finally:  # also when the launch is cancelled: the arm must not go on to deliver
            if solving:
                world.brake.abort(Halted(halt.reason or "interrupted"))

    async with anyio.create_task_group() as group:
        group.start_soon(world.clock.watch, world.brake, context.plan.budget.wall_seconds)
        group.start_soon(cut_off)
        await solve(arm, context)
        solving, seconds = False, (world.clock.wall_seconds, world.clock.held_seconds)
        group.cancel_scope.cancel()
    await anyio.lowlevel.checkpoint_if_cancelled()
    return seconds
