"""Tells the machine's trouble from a run's own, after each thing that the run does on the machine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from harness import awake
from harness.agents.stop import RunStopper
from harness.errors import CutOff, Halted
from harness.host import is_full_disk
from harness.ledger.outcomes import Outcome
from harness.ledger.trial_events import RunKey
from harness.runtime.checkouts import Checkouts
from harness.sandbox.base import SandboxFault
from harness.sandbox.shell import Shell

_NO_ROOM = "no space left on device"


@dataclass
class Step:
    """A command, fork, merge or patch that is under way."""

    times_full: int
    times_blamed: int
    suspensions: int
    output: str = ""
    fault: Exception | None = None


class MachineGuard:
    """Cuts a run off if the machine may have spoilt one of its steps, and stops it if it stays over its cap."""

    def __init__(self, key: RunKey, checkouts: Checkouts, stopper: RunStopper) -> None:
        self._key = key
        self._disk = checkouts.disk
        self._watch = checkouts.disk_watch
        self._group = checkouts.run_sandbox.group
        self._stopper = stopper
        self._outgrew_the_host = False
        self.caps_recorded: set[str] = set()
        """The caps that the run's record says it met, in this attempt or an earlier one."""

    @asynccontextmanager
    async def step(self) -> AsyncIterator[Step]:
        """Watch one step. The caller puts what it printed in `output`."""
        step = Step(self._watch.times_full, self._disk.times_blamed, awake.suspensions())
        self._watch.sample()
        try:
            yield step
        except (SandboxFault, OSError) as error:
            if not (isinstance(error, SandboxFault) or is_full_disk(error)):
                raise
            step.fault = error
        finally:
            # A step that was cancelled is judged too, since it may have hung for want of room.
            is_full = await self._watch.settle(self._disk)
            if trouble := self._trouble_in(step, is_full):
                self._stopper.abort(trouble)
        if step.fault and self._disk.times_blamed != step.times_blamed and not self._stopper.stopped:
            self._stopper.stop(Outcome.LIMIT_EXCEEDED, "the run filled the disk before it reached disk_mb")
            await self._stopper.check()
        if step.fault:
            self._stopper.abort(Halted(f"the sandbox of {self._key} failed: {step.fault}"))
            await self._stopper.check()

    def notice_for(self, shell: Shell) -> str:
        """Return what to tell an agent after its command, and stop the run if it has been told too often."""
        notice = self._disk.notice_for(shell)
        if self._disk.stays_over_cap:
            self._stopper.stop(Outcome.LIMIT_EXCEEDED, self._disk.excess)
        return notice

    def caps_met(self) -> list[str]:
        """Return the budget's keys for the caps that the run's commands ran into."""
        caps = self.caps_recorded | set(self._group.caps_met())
        if self._outgrew_the_host:
            caps.add("memory_mb")
        if self._disk.met_cap:
            caps.add("disk_mb")
        return sorted(caps)

    def _trouble_in(self, step: Step, is_full: bool) -> Halted | None:
        """Return why the attempt cannot be graded, if it cannot. A run that is alone has no neighbour to blame."""
        disk = self._disk
        if is_full:
            return Halted(f"the disk that holds {self._watch.folder.parent} is full")
        if disk.crowded_out:
            return CutOff("the runs together nearly filled the disk")
        if self._met_a_full_disk(step):
            if not disk.alone and (step.fault or disk.times_blamed == step.times_blamed):
                return CutOff("the disk was full for a while")
            disk.met_cap = True
        if self._group.was_killed_by_the_host():
            if not disk.alone:
                return CutOff("the machine ran out of memory")
            self._outgrew_the_host = True
        return None

    def _met_a_full_disk(self, step: Step) -> bool:
        if self._watch.times_full != step.times_full or is_full_disk(step.fault):
            return True
        may_be_unseen = self._watch.can_fill_unseen or awake.suspensions() != step.suspensions
        return may_be_unseen and _NO_ROOM in f"{step.output} {step.fault}".lower()
