"""The public functions that write to a trial folder: freeze, run and judge."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import gettempdir

from harness.analysis.report import Report, load_report
from harness.concurrency import Interrupts, block_on
from harness.errors import BadInput, Halted
from harness.held_sources import holding_sources
from harness.host import is_full_disk
from harness.ledger.reader import PROTOCOL_FILE, Ledger, read_ledger
from harness.ledger.trial_events import Launched, Retried, TrialClosed, TrialHalted
from harness.ledger.writer import LedgerWriter, lock_folder, open_writer
from harness.progress import Progress, show_progress
from harness.runtime.halt import HaltSignal
from harness.runtime.live import LaunchResources
from harness.sandbox.base import SandboxFault
from harness.sandbox.work_area import WorkArea, open_work_area
from harness.trial.changes import refuse_changed_tasks
from harness.trial.endpoints import Endpoints, check_keys, open_endpoints
from harness.trial.executor import Executor, LocalExecutor, allow_many_open_files
from harness.trial.freeze import freeze, tasks_to_grade, with_frozen_tasks
from harness.trial.grader import Grader
from harness.trial.judges import record_changed_judges, refuse_changed_judges, refuse_unfit_judges
from harness.trial.load import LoadedTrial, load_trial
from harness.trial.retry import runs_to_retry
from harness.trial.reuse.sources import Folders, as_paths
from harness.trial.scheduler import Scheduler, pending_groups, watch_of
from harness.trial.size_check import size_warnings


def freeze_trial(trial_file: str | Path, out: str | Path, *, reuse: Folders = ()) -> Path:
    """Calibrate a trial's tasks and write its protocol. No model is called.

    Args:
        trial_file: The trial's TOML file.
        out: The folder for the protocol and the ledger. If it holds this trial already, nothing changes.
        reuse: Folders of earlier trials, whose finished runs are copied in where their fingerprint matches.

    Returns:
        The path of protocol.json.

    Raises:
        BadInput: The trial file is invalid, no task can be graded, or `out` is in use or holds a different trial.
        DamagedLedger: The ledger in `out` is not as it was written.
        Halted: The work was interrupted, or the disk or the sandbox failed.
    """
    out = Path(out)
    sources = as_paths(reuse)
    loaded = load_trial(Path(trial_file), out).hiding(sources)
    with open_resources(loaded, out) as (work_area, progress):
        work_on(loaded, lambda _: freeze(loaded, out, work_area, progress, sources))
    return out / PROTOCOL_FILE


def run_trial(
    trial_file: str | Path,
    out: str | Path,
    *,
    verbose: bool = False,
    ray: str | None = None,
    reuse: Folders = (),
    retry: bool = False,
) -> Report:
    """Freeze a trial if need be, carry out its pending runs and grade them. Calling again resumes it.

    Args:
        trial_file: The trial's TOML file.
        out: The folder for the protocol and the ledger.
        verbose: Whether to log each run as it ends.
        ray: The HOST:PORT of a running Ray cluster, or "auto". By default the runs take place on this machine.
        reuse: Folders of earlier trials, whose finished runs are copied in where their fingerprint matches.
        retry: Whether to take up the runs that ended as `endpoint_failed`, and grade again those that the judge
            gave no grade. A run that has a grade is never touched.

    Returns:
        The report of the finished trial.

    Raises:
        BadInput: The trial file, a key or the cluster is unusable, or `out` is in use or holds a different trial.
        DamagedLedger: The ledger in `out` is not as it was written.
        Halted: The trial stopped early, for example at Ctrl-C, a long outage or the spending cap.
    """
    if ray is not None:
        from harness.trial.cluster.connect import checked_address  # A node's HTTP server is slow to load.

        ray = checked_address(ray)
    out = Path(out)
    sources = as_paths(reuse)
    loaded = load_trial(Path(trial_file), out).hiding(sources)
    check_keys(loaded)
    with open_resources(loaded, out, verbose) as (work_area, progress):
        work_on(loaded, Launch(loaded, out, work_area, progress, ray, sources, retry).run)
    return load_report(out)


def judge_trial(folder: str | Path, *, again: bool = False, trial_file: str | Path | None = None) -> Report:
    """Grade the finished runs that have no grade. No model is called.

    Args:
        folder: The trial's folder.
        again: Whether to grade every run anew. The earlier grades stay in the ledger. A judge whose code has
            changed is recorded there too.
        trial_file: The trial file, through which the tasks are found. By default it is that of the last launch.

    Returns:
        The trial's report, with the new grades.

    Raises:
        BadInput: The folder has no runs to grade, the trial file cannot be found, the tasks have changed, or a
            judge has changed and `again` is false.
        DamagedLedger: The ledger is not as it was written.
        Halted: The work was interrupted, or the disk or the sandbox failed.
    """
    folder = Path(folder)
    ledger = read_ledger(folder)
    if ledger.protocol.why:
        raise BadInput(f"{folder}: holds the experiments of `why`, which grades them itself. Run that again.")
    if ledger.closed and not again:
        return load_report(folder)
    loaded = load_trial(Path(trial_file) if trial_file else last_trial_file(ledger), folder)
    refuse_changed_tasks(ledger, loaded)
    with open_resources(loaded, folder) as (work_area, progress), open_writer(folder) as writer:
        work_on(loaded, lambda _: _judge_as_frozen(writer, loaded, work_area, progress, again))
    return load_report(folder)


def work_on(loaded: LoadedTrial, work: Callable[[Interrupts], Awaitable[object]]) -> None:
    """Run `work` to its end, with every plug-in file as it was when the trial was loaded."""

    async def with_sources(interrupts: Interrupts) -> None:
        with holding_sources(loaded.sources):
            await work(interrupts)

    block_on(with_sources)


@contextmanager
def open_resources(
    loaded: LoadedTrial, out: Path, verbose: bool = False
) -> Iterator[tuple[WorkArea, Progress]]:
    """Lock `out`, and open a work area and the progress display. Disk and sandbox faults become Halted."""
    sandbox = loaded.sandbox(out)
    budgets = [arm.budget for arm in loaded.file.arms.values()]
    try:
        with (
            lock_folder(out),
            open_work_area(sandbox, budgets, loaded.file.limits.test_suites) as work_area,
            show_progress(verbose) as progress,
        ):
            if sandbox.name == "none":
                progress.warn("there is no sandbox: agents and tests can read and change all that you can")
            yield work_area, progress
    except (OSError, SandboxFault) as error:
        where = ""
        if isinstance(error, OSError) and is_full_disk(error) and not error.filename:
            # The error does not say which disk is full.
            where = f" (the ledger is in {out}, and checkouts are in {gettempdir()})"
        raise Halted(f"halted: {error}{where}\nMend that and run the same command again to go on.") from None


@dataclass(frozen=True)
class Launch:
    """One call of `run_trial` or `explain_losses`. A trial that halts and is resumed has several launches."""

    loaded: LoadedTrial
    out: Path
    work_area: WorkArea
    progress: Progress
    ray: str | None = None
    reuse: Sequence[Path] = ()
    retry: bool = False

    async def run(self, interrupts: Interrupts) -> None:
        frozen = await freeze(self.loaded, self.out, self.work_area, self.progress, self.reuse)
        await replace(self, loaded=frozen).run_and_judge(interrupts)

    async def run_and_judge(self, interrupts: Interrupts) -> None:
        with open_writer(self.out) as writer:
            if self.retry:
                for key in runs_to_retry(writer.ledger):
                    writer.append(Retried(**key._asdict()))
            grader = Grader(writer, self.loaded.tasks, self.work_area, again=False, retry=self.retry)
            # A trial whose runs are all reused needs a launch too, which tells `judge` where the tasks are.
            if pending_groups(writer.ledger) or not writer.ledger.all(Launched):
                for warning in size_warnings(writer.ledger.protocol):
                    self.progress.warn(warning)
                scheduler = Scheduler(writer, grader, self.loaded.file.limits, self.progress)
                interrupts.graceful_stop = scheduler.wind_down
                await self._run_groups(writer, scheduler)
                interrupts.graceful_stop = None
                pending = sum(len(group) for group in pending_groups(writer.ledger))
                if pending:
                    reason = scheduler.halt.reason or "interrupted"
                    writer.append(TrialHalted(reason=reason))
                    advice = "Run the same command again to go on."
                    raise Halted(f"halted with {pending} runs pending: {reason}\n{advice}")
            await _judge(writer, grader, self.progress)

    async def _run_groups(self, writer: LedgerWriter, scheduler: Scheduler) -> None:
        loaded = self.loaded
        allow_many_open_files()
        async with open_endpoints(loaded) as endpoints, self._executor(endpoints, scheduler.halt) as executor:
            writer.append(
                Launched(
                    version=version("pairtrial"),
                    limits=loaded.file.limits.model_dump(),
                    endpoints=["simulated"] if loaded.file.simulation else endpoints.urls,
                    sandbox=self.work_area.sandbox.name,
                    tasks_from=os.path.relpath(loaded.path.resolve(), self.out.resolve()),
                )
            )
            await scheduler.run(executor)

    @asynccontextmanager
    async def _executor(self, endpoints: Endpoints, halt: HaltSignal) -> AsyncIterator[Executor]:
        loaded = self.loaded
        if self.ray is None:
            resources = LaunchResources(endpoints.of, loaded.file.limits, self.progress.ask)
            yield LocalExecutor(loaded.arms, loaded.tasks, self.work_area, resources, halt, loaded.supplies)
            return
        from harness.trial.cluster.connect import open_actors
        from harness.trial.cluster.driver import Driver, open_cluster

        driver = Driver(loaded, self.out, self.work_area, endpoints, self.progress, halt)
        async with open_actors(self.ray) as actors, open_cluster(actors, driver) as cluster:
            yield cluster


async def _judge_as_frozen(
    writer: LedgerWriter, loaded: LoadedTrial, work_area: WorkArea, progress: Progress, again: bool
) -> None:
    """Grade with the frozen tasks. Only a new pass may have a changed judge."""
    ledger = writer.ledger
    if not again:
        refuse_changed_judges(ledger, loaded)
    loaded = await with_frozen_tasks(loaded, ledger, tasks_to_grade(ledger, again), work_area)
    await refuse_unfit_judges(ledger, loaded, work_area)
    # The new pass begins first, so that a crash cannot leave the new judge recorded within the old pass.
    grader = Grader(writer, loaded.tasks, work_area, again)
    if again:
        record_changed_judges(writer, loaded, progress)
    await _judge(writer, grader, progress)


async def _judge(writer: LedgerWriter, grader: Grader, progress: Progress) -> None:
    """Grade the finished runs, and close the ledger if none is pending."""
    await grader.grade_all(progress)
    watch_of(writer).catch_up()  # A crash may have come between a task's last run and its look.
    if not (writer.ledger.closed or pending_groups(writer.ledger)):
        writer.append(TrialClosed())


def last_trial_file(ledger: Ledger) -> Path:
    """Return the trial file that the last launch recorded."""
    if ledger.protocol.imported:
        raise BadInput(f"{ledger.folder}: holds imported results, which have no patches to grade.")
    launches = ledger.all(Launched)
    if not launches:
        raise BadInput(f"{ledger.folder}: has no runs to grade yet. Run the trial first (`pairtrial run`).")
    path = ledger.folder / (launches[-1].tasks_from or "")
    if not path.is_file():
        raise BadInput(f"{ledger.folder}: its trial file is not at {path}. Give its new path (--trial).")
    return path
