"""Calling an arm's `solve`, and finding the outcome that it ends with."""

import asyncio
import copy
import traceback

from harness.agents.arm import Arm
from harness.agents.backend import RunState
from harness.agents.run import Run
from harness.agents.stop import AgentStopped
from harness.concurrency import first_error, is_being_cancelled
from harness.ledger.outcomes import Outcome

MAX_TRACEBACK_CHARACTERS = 20_000


async def solve(arm: Arm, state: RunState) -> None:
    """Run the arm. However it ends, the run is stopped afterwards, and its stopper holds the cause, if any."""
    stopper = state.backend.stopper
    with stopper.scope:
        try:
            await call_solve(arm, Run(state))
        except (Exception, SystemExit) as error:
            cause = first_error(error)
            if isinstance(cause, AgentStopped):
                stopper.stop(cause.outcome, cause.detail)
            else:
                trace = "".join(traceback.format_exception(error))
                stopper.stop(Outcome.CRASHED, trace[-MAX_TRACEBACK_CHARACTERS:])
    stopper.scope.cancel()


def outcome_of(state: RunState, has_patch: bool) -> tuple[str, str]:
    """Return the outcome of a run that has ended, and the detail that explains it."""
    if cause := state.backend.stopper.cause:
        return cause.outcome, cause.detail
    if has_patch:
        return Outcome.DELIVERED.value, ""
    if state.had_workers:
        return Outcome.NO_WINNER.value, ""
    return Outcome.EMPTY_PATCH.value, ""


async def call_solve(arm: Arm, run: Run) -> None:
    """Call `solve` on a copy of the arm, so that runs cannot share state through a mutable setting."""
    settings = {name: copy.deepcopy(getattr(arm, name)) for name in type(arm).model_fields}
    try:
        await arm.model_copy(update=settings).solve(run)
    except asyncio.CancelledError as error:
        if await is_being_cancelled():
            raise
        # If this propagated, it would look like an interrupted attempt, which is run and paid for again.
        raise RuntimeError("solve awaited a task that had been cancelled") from error
