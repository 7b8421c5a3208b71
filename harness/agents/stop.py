"""How work ends early: `AgentStopped` ends one agent's work, and `RunStopper` ends a whole run."""

from collections.abc import Callable

import anyio

from harness.errors import CutOff
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import Interrupted, Stopped


class AgentStopped(Exception):
    """An agent cannot go on. If the arm does not catch this, `outcome` becomes the run's outcome.

    Args:
        outcome: A word for the cause, such as "step_limit". An arm may use a word of its own.
        detail: An explanation for a person.
    """

    def __init__(self, outcome: str, detail: str = "") -> None:
        super().__init__(f"{outcome}: {detail}" if detail else outcome)
        self.outcome = _plain(outcome)
        self.detail = detail


class RunStopper:
    """Stops a run by cancelling its `solve`. Only the first cause is kept."""

    def __init__(self, record: Callable[[Stopped | Interrupted], None]) -> None:
        self.scope = anyio.CancelScope()
        self.cause: Stopped | None = None
        self.error: Exception | None = None
        self._record = record

    @property
    def stopped(self) -> bool:
        return self.scope.cancel_called

    @property
    def may_be_resumed(self) -> bool:
        """Whether the environment ended the attempt, so that another can go on from here."""
        if self.cause:
            return self.cause.outcome == Outcome.ENDPOINT_FAILED
        return self.error is not None

    def stop(self, outcome: str, detail: str = "") -> None:
        """End the run with an outcome. The work done so far is still graded."""
        if not self.stopped:
            self.scope.cancel()
            self.cause = Stopped(outcome=_plain(outcome), detail=detail)
            self._record(self.cause)

    def abort(self, error: Exception) -> None:
        """Abandon the attempt for a reason that is not the arm's fault. The arm cannot catch `error`."""
        self.scope.cancel()
        if self.error is None:
            self.error = error
            self._record(Interrupted(reason=str(error), by_machine=isinstance(error, CutOff)))

    async def check(self) -> None:
        """Cancel the caller if the run is stopped. A caller that is shielded gets AgentStopped instead."""
        if self.stopped:
            await anyio.lowlevel.checkpoint()
            raise AgentStopped(self.cause.outcome if self.cause else "stopped", "the run is over")


def _plain(outcome: str) -> str:
    """Turn an `Outcome` into its string, because arms and events see outcomes as plain strings."""
    return outcome.value if isinstance(outcome, Outcome) else outcome
