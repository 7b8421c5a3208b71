"""The ways in which work ends early: an agent cannot go on, a run is stopped, or the launch halts."""

from collections.abc import Callable

import anyio

from harness.ledger.run_events import Stopped


class AgentStopped(Exception):
    """An agent cannot go on. If the arm does not catch this, `outcome` becomes the run's."""

    def __init__(self, outcome: str, detail: str = "") -> None:
        super().__init__(f"{outcome}: {detail}" if detail else outcome)
        self.outcome, self.detail = outcome, detail


class RunStopper:
    """Stops a run by cancelling its `solve`. The first cause is the one that counts."""

    def __init__(self, record: Callable[[Stopped], None]) -> None:
        self.scope = anyio.CancelScope()
        self.cause: Stopped | None = None
        self.error: Exception | None = None
        self._record = record

    @property
    def stopped(self) -> bool:
        return self.scope.cancel_called

    def stop(self, outcome: str, detail: str = "") -> None:
        """End the run with an outcome. It is graded on what it has done."""
        if not self.stopped:
            self.scope.cancel()
            self.cause = Stopped(outcome=outcome, detail=detail)
            self._record(self.cause)

    def abort(self, error: Exception) -> None:
        """Cut the attempt off, for a reason that is not the arm's. It is raised past the arm's handlers."""
        self.error = self.error or error
        self.scope.cancel()

    async def check(self) -> None:
        """Return only if the run goes on. Code that is shielded from the stop gets AgentStopped."""
        if self.stopped:
            await anyio.lowlevel.checkpoint()
            raise AgentStopped(self.cause.outcome if self.cause else "stopped", "the run is over")
