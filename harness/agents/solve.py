"""Calling an arm's `solve`, and finding the outcome that it ends with."""

import asyncio
import copy
import traceback
from typing import TYPE_CHECKING

import anyio

from harness.agents.arm import Arm
from harness.agents.backend import RunState
from harness.agents.run import Run
from harness.agents.stop import AgentStopped

if TYPE_CHECKING:
    from harness.agents.run import Run


async def solve(arm: Arm, state: RunState) -> None:
    """Call the arm. However that ends, the brake is on afterwards and holds the cause, if there is one."""
    stopper = state.backend.stopper
    with stopper.scope:
        try:
            await call_solve(arm, Run(state))
        except (Exception, SystemExit) as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if isinstance(cause, AgentStopped):
                stopper.stop(cause.outcome, cause.detail)
            else:
                stopper.stop("crashed", "".join(traceback.format_exception(error))[-20_000:])
    stopper.scope.cancel()


def outcome_of(state: RunState, has_patch: bool) -> tuple[str, str]:
    if cause := state.backend.stopper.cause:
        return cause.outcome, cause.detail
    return "delivered" if has_patch else "no_winner" if state.had_workers else "empty_patch", ""


async def call_solve(arm: Arm, run: "Run") -> None:
    """Solve on a copy of the settings, so that no run learns from another through a list or a dict."""
    settings = {name: copy.deepcopy(getattr(arm, name)) for name in type(arm).model_fields}
    try:
        await arm.model_copy(update=settings).solve(run)
    except asyncio.CancelledError as error:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # Let out, it would pass for a cut-off attempt, and the pair would be run and paid for without end.
        raise RuntimeError("solve awaited a task that had been cancelled") from error
