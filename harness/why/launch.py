"""The public functions behind `pairtrial why`."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.analysis.report import Report, load_report
from harness.concurrency import Interrupts
from harness.config.protocol import differences
from harness.errors import BadInput, Halted
from harness.ledger.chain import write_chain
from harness.ledger.reader import Ledger, read_ledger
from harness.ledger.trial_events import AttemptSealed, AttemptStarted, RunKey, TrialEvent
from harness.ledger.writer import create_ledger, holds_trial, run_file_name
from harness.sandbox.work_area import WorkArea
from harness.text import listed
from harness.trial.changes import refuse_changed_trial
from harness.trial.clashes import find_clashes, refuse_clashes
from harness.trial.endpoints import check_keys
from harness.trial.freeze import with_frozen_tasks
from harness.trial.launch import Launch, last_trial_file, open_resources, work_on
from harness.trial.load import LoadedTrial, load_trial
from harness.why.changes import Change, load_branches, read_changes
from harness.why.design import Design, changes_to_try, design
from harness.why.forecast import WhyForecast, forecast_of
from harness.why.losses import lost_runs
from harness.why.mended import write_mended_trial

_log = logging.getLogger("pairtrial")


def explain_losses(
    folder: str | Path,
    out: str | Path,
    *,
    arm: str | None = None,
    changes: Sequence[str] = (),
    max_cost_usd: float | None = None,
    trial_file: str | Path | None = None,
) -> Report:
    """Test changes to an arm on the pairs that it lost, each against a control. Calling again resumes it.

    Args:
        folder: A finished trial's folder, which is only read.
        out: The folder for the experiments' ledger, and for `mended.toml` if a change is promising.
        arm: The arm whose losses are tested. It may be left out if only one can be meant.
        changes: Each as "KEY=VALUE", with the key as in the arm's table. By default, those that the runs suggest.
        max_cost_usd: The new spend at which to halt, over all launches. By default, [limits] total_cost_usd.
        trial_file: The trial's file, if it has moved.

    Returns:
        The report, whose `experiments` hold a verdict for each change.

    Raises:
        BadInput: The trial is unfinished, has changed or has no such losses, a change is invalid, or `out` holds
            something else.
        DamagedLedger: A ledger is not as it was written.
        Halted: The work was interrupted, or reached its spending cap.
    """
    if max_cost_usd is not None and not 0 < max_cost_usd < math.inf:
        raise BadInput(f"--max-cost-usd {max_cost_usd}: give a number of dollars above zero.")
    out = Path(out)
    question = _Question.ask(Path(folder), out, arm, changes, trial_file)
    source = question.source
    loaded = _with_spending_cap(question.loaded, max_cost_usd).hiding([source.folder])
    check_keys(loaded)

    with open_resources(loaded, out) as (work_area, progress):

        async def run(interrupts: Interrupts) -> None:
            planned = None if holds_trial(out) else await question.design()
            protocol = planned.protocol if planned else read_ledger(out).protocol
            assert protocol.why
            tasks = {task for task, _, _ in protocol.why.branches}
            pinned = await with_frozen_tasks(replace(loaded, protocol=protocol), source, tasks, work_area)
            if planned:
                await _check_laid_files(pinned, tasks, work_area)
                _log.info(forecast_of(source, planned))
                _create_ledger(out, planned, loaded, work_area.new_folder())
            await Launch(pinned, out, work_area, progress, retry=True).run_and_judge(interrupts)

        try:
            work_on(loaded, run)
        except Halted as halt:
            cap = "[limits] total_cost_usd ="
            raise Halted(str(halt).replace(cap, "--max-cost-usd") if max_cost_usd else str(halt)) from None
    report = load_report(out)
    write_mended_trial(source, loaded.path, report, out)
    return report


def forecast_why(
    folder: str | Path,
    *,
    arm: str | None = None,
    changes: Sequence[str] = (),
    trial_file: str | Path | None = None,
) -> WhyForecast:
    """Say what `explain_losses` would run and spend, without calling a model or writing anything.

    The arguments and errors are those of `explain_losses`. The arm's code is run, on its record.
    """
    question = _Question.ask(Path(folder), None, arm, changes, trial_file)
    forecasts = []

    async def forecast(_: Interrupts) -> None:
        forecasts.append(forecast_of(question.source, await question.design()))

    work_on(question.loaded, forecast)
    return forecasts[0]


@dataclass(frozen=True)
class _Question:
    """Which changes are to be tried on which losses."""

    source: Ledger
    arm: str
    lost: list[RunKey]
    changes: list[Change]
    loaded: LoadedTrial

    @classmethod
    def ask(
        cls,
        folder: Path,
        out: Path | None,
        arm: str | None,
        texts: Sequence[str],
        trial_file: str | Path | None,
    ) -> "_Question":
        """Check the arguments, and take those that are left out from `out`, if the experiments have begun."""
        if isinstance(texts, str):
            raise TypeError("changes takes a list of KEY=VALUE texts")
        source = read_ledger(folder)
        begun = read_ledger(out).protocol if out and holds_trial(out) else None
        if begun and not (begun.why and begun.why.digest == source.digest):
            raise BadInput(
                f"{out}: holds another trial, or {folder} has changed. Choose a new folder (--out)."
            )
        if begun and begun.why:
            arm = arm or begun.why.arm
            tried = [experiment.change for experiment in begun.why.experiments]
            if arm != begun.why.arm or list(texts) not in ([], tried):
                raise BadInput(
                    f"{out}: holds other experiments, on {begun.why.arm} with {listed(tried)}. "
                    "Choose a new folder (--out)."
                )
            texts = tried
        arm, lost = lost_runs(source, arm)
        changes = read_changes(texts or changes_to_try(source, arm, lost), arm)
        path = Path(trial_file) if trial_file else last_trial_file(source)
        _refuse_changed_source(source, load_trial(path, folder))
        frozen = source.protocol
        if begun:  # A changed model keeps the price with which the experiments began.
            frozen = frozen.model_copy(update={"arms": frozen.arms | begun.arms})
        loaded = load_branches(path, frozen, arm, changes)
        if begun:
            before, now = (
                each.model_dump(mode="json", include={"arms": set(begun.arms)})
                for each in (begun, loaded.protocol)
            )
            if changed := list(differences(before, now)):
                raise BadInput(f"{out}: an arm has changed since it began ({listed(changed)}). Undo that.")
        return cls(source, arm, [run.key for run in lost], changes, loaded)

    async def design(self) -> Design:
        return await design(self.source, self.arm, self.lost, self.changes, self.loaded)


async def _check_laid_files(loaded: LoadedTrial, tasks: set[str], work_area: WorkArea) -> None:
    """Raise BadInput if a changed arm's `files` clash with one of these tasks, as a freeze does."""
    supplies = {name: loaded.supplies[name] for name in loaded.protocol.arms}
    clashes = []
    for id in tasks:
        clashes += await find_clashes(work_area, loaded.tasks[id], supplies)
        await work_area.release(loaded.tasks[id])
    refuse_clashes(clashes, loaded.path)


def _with_spending_cap(loaded: LoadedTrial, max_cost_usd: float | None) -> LoadedTrial:
    if max_cost_usd is None:
        return loaded
    for model in loaded.file.models:
        if model.price is None:
            raise BadInput(
                f'--max-cost-usd: "{model.name}" has no price in {loaded.path}. '
                "Give it one, or leave the option out."
            )
    limits = loaded.file.limits.model_copy(update={"total_cost_usd": max_cost_usd})
    return replace(loaded, file=loaded.file.model_copy(update={"limits": limits}))


def _refuse_changed_source(source: Ledger, loaded: LoadedTrial) -> None:
    """Raise BadInput if the trial has changed. New tasks do no harm, and the mended arm's trial needs them."""
    frozen = {task.id for task in source.protocol.tasks}
    tasks = [task for task in loaded.protocol.tasks if task.id in frozen]
    loaded = replace(loaded, protocol=loaded.protocol.model_copy(update={"tasks": tasks}))
    cure = (
        "The lost runs can go on only as they were. Undo the change, or name a copy from before it (--trial)."
    )
    refuse_changed_trial(source, loaded, cure)


def _create_ledger(out: Path, planned: Design, loaded: LoadedTrial, scratch: Path) -> None:
    """Start the ledger, with each branch's inherited part as an attempt that was cut off."""
    events: list[TrialEvent] = []
    copies: dict[str, Path] = {}
    for number, (key, prefix) in enumerate(planned.prefixes.items(), 1):
        file = run_file_name(number, key)
        chain = write_chain(scratch / str(number), prefix)
        copies[file] = chain.path
        events.append(AttemptStarted(**key._asdict(), attempt=1, file=file))
        events.append(AttemptSealed(file=file, lines=chain.lines, last_hash=chain.last_hash, finished=False))
    create_ledger(out, planned.protocol, loaded.plugins, events, copies)
