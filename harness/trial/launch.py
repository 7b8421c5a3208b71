"""The verbs that write to a trial folder: freeze, run and judge."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from errno import EDQUOT, ENOSPC
from importlib.metadata import version
from pathlib import Path
from tempfile import gettempdir

from harness.analysis.report import Report, load_report
from harness.concurrency import Interrupts, block_on
from harness.errors import BadInput, Halted
from harness.ledger.reader import Ledger, read_ledger
from harness.ledger.trial_events import Launched, TrialClosed, TrialHalted
from harness.ledger.writer import LedgerWriter, lock_folder, open_writer
from harness.progress import Progress, show_progress
from harness.runtime.halt import HaltSwitch
from harness.runtime.live import Services
from harness.sandbox.base import SandboxFault
from harness.sandbox.work_area import Workshop, open_workshop
from harness.trial.endpoints import Endpoints, check_keys, open_endpoints
from harness.trial.executor import Place, ThisMachine, allow_many_open_files
from harness.trial.freeze import freeze, refuse_changes
from harness.trial.grader import Judging
from harness.trial.load import Definition, load_definition
from harness.trial.scheduler import Scheduler, pending_pairs
from harness.trial.size_check import size_warnings


def freeze_trial(trial_file: str | Path, out: str | Path) -> Path:
    """Calibrate the tasks and write `out`/protocol.json, whose path is returned. No model is called."""
    definition, out = load_definition(Path(trial_file), Path(out)), Path(out)
    with _working(definition, out) as (workshop, progress):
        block_on(lambda _: freeze(definition, out, workshop, progress))
    return out / "protocol.json"


def run_trial(
    trial_file: str | Path, out: str | Path, *, verbose: bool = False, ray: str | None = None
) -> Report:
    """Freeze if needed, run what is pending, judge it and report. Raises Halted if runs are left.

    Given `ray`, the address of a running Ray cluster, the pairs run on its nodes.
    """
    if ray is not None:
        from harness.trial.cluster.connect import checked_address

        ray = checked_address(ray)
    definition, out = load_definition(Path(trial_file), Path(out)), Path(out)
    check_keys(definition)
    with _working(definition, out, verbose) as (workshop, progress):
        block_on(_Launch(definition, out, workshop, progress, ray).run)
    return load_report(out)


def judge_trial(folder: str | Path, *, again: bool = False, trial_file: str | Path | None = None) -> Report:
    """Grade what is ungraded, or with `again` every run. The tasks are found through the trial file."""
    folder = Path(folder)
    ledger = read_ledger(folder)
    if ledger.closed and not again:
        return load_report(folder)
    definition = load_definition(Path(trial_file) if trial_file else _last_trial_file(ledger))
    changes = ledger.protocol.changes_to(definition.protocol)
    refuse_changes([change for change in changes if change.startswith("task ")], definition.path, folder)
    with _working(definition, folder) as (workshop, progress), open_writer(folder) as writer:
        block_on(lambda _: _judge(writer, Judging(writer, definition.tasks, workshop, again), progress))
    return load_report(folder)


@contextmanager
def _working(definition: Definition, out: Path, verbose: bool = False) -> Iterator[tuple[Workshop, Progress]]:
    sandbox = definition.sandbox(out)
    try:
        with lock_folder(out), open_workshop(sandbox) as workshop, show_progress(verbose) as progress:
            if sandbox.name == "none":
                progress.warn("there is no sandbox: agents and tests can read and change all that you can")
            yield workshop, progress
    except (OSError, SandboxFault) as error:
        unplaced = isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT) and not error.filename
        where = f" (the ledger is in {out}, and checkouts are in {gettempdir()})" if unplaced else ""
        raise Halted(f"halted: {error}{where}\nMend that and run the same command again to go on.") from None


@dataclass(frozen=True)
class _Launch:
    definition: Definition
    out: Path
    workshop: Workshop
    progress: Progress
    ray: str | None

    async def run(self, interrupts: Interrupts) -> None:
        await freeze(self.definition, self.out, self.workshop, self.progress)
        with open_writer(self.out) as writer:
            judging = Judging(writer, self.definition.tasks, self.workshop, again=False)
            if pending_pairs(writer.ledger):
                for warning in size_warnings(writer.ledger.protocol):
                    self.progress.warn(warning)
                scheduler = Scheduler(writer, judging, self.definition.file.limits, self.progress)
                interrupts.gently = scheduler.wind_down
                await self._run_pairs(writer, scheduler)
                interrupts.gently = None
                if pending := sum(map(len, pending_pairs(writer.ledger))):
                    writer.append(TrialHalted(reason=(reason := scheduler.halt.reason or "interrupted")))
                    cure = "Run the same command again to go on."
                    raise Halted(f"halted with {pending} runs pending: {reason}\n{cure}")
            await _judge(writer, judging, self.progress)

    async def _run_pairs(self, writer: LedgerWriter, scheduler: Scheduler) -> None:
        definition, limits = self.definition, self.definition.file.limits
        allow_many_open_files()
        async with open_endpoints(definition) as endpoints, self._place(endpoints, scheduler.halt) as place:
            writer.append(
                Launched(
                    version=version("pairtrial"),
                    limits=limits.model_dump(),
                    endpoints=["simulated"] if definition.file.simulation else endpoints.urls,
                    sandbox=self.workshop.sandbox.name,
                    tasks_from=os.path.relpath(definition.path.resolve(), self.out.resolve()),
                )
            )
            await scheduler.run(place)

    @asynccontextmanager
    async def _place(self, endpoints: Endpoints, halt: HaltSwitch) -> AsyncIterator[Place]:
        definition = self.definition
        if self.ray is None:
            services = Services(endpoints.of, definition.file.limits, self.progress.ask)
            yield ThisMachine(definition.arms, definition.tasks, self.workshop, services, halt)
            return
        from harness.trial.cluster.connect import open_actors
        from harness.trial.cluster.driver import Driver, open_cluster

        driver = Driver(definition, self.out, self.workshop, endpoints, self.progress, halt)
        async with open_actors(self.ray) as actors, open_cluster(actors, driver) as cluster:
            yield cluster


async def _judge(writer: LedgerWriter, judging: Judging, progress: Progress) -> None:
    await judging.grade_all(progress)
    if not (writer.ledger.closed or pending_pairs(writer.ledger)):
        writer.append(TrialClosed())


def _last_trial_file(ledger: Ledger) -> Path:
    if ledger.protocol.imported:
        raise BadInput(f"{ledger.folder}: holds imported results, which have no patches to grade.")
    if not (launches := ledger.all(Launched)):
        raise BadInput(f"{ledger.folder}: has no runs to grade yet. Use `pairtrial run`.")
    if not (path := ledger.folder / (launches[-1].tasks_from or "")).is_file():
        raise BadInput(f"{ledger.folder}: its trial file is not at {path}. Name it with --trial.")
    return path
