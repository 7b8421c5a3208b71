"""Replaying a ledger offline: verifying it, and on request running its arms again."""

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import anyio

from harness.agents.arm import Arm, prompts_of, settings_when_absent
from harness.agents.backend import RunState
from harness.agents.deadlock import Waiter
from harness.agents.run_plan import RunPlan
from harness.agents.solve import outcome_of, solve
from harness.analysis.report import Report, load_report
from harness.concurrency import block_on
from harness.config.protocol import FrozenArm
from harness.config.reader import validate
from harness.errors import BadInput, CheckFailed
from harness.ledger.outcomes import Outcome
from harness.ledger.reader import Ledger, read_ledger
from harness.ledger.records import is_resumable, latest_record
from harness.ledger.run_events import Acted, Decided, RunEnded, RunEvent, Stopped
from harness.ledger.trial_events import Imported
from harness.plugins import load_plugin
from harness.replay.backend import ReplayBackend
from harness.text import last_line, listed, printable_lines, suggest

MAX_NAMES_SHOWN = 12

_log = logging.getLogger("pairtrial")


def replay_trial(
    folder: str | Path,
    *,
    expect: str | None = None,
    execute: bool = False,
    arms: Mapping[str, str] | None = None,
) -> Report:
    """Verify a ledger and recompute its report, with no network and no task files.

    Args:
        folder: The ledger's folder.
        expect: The digest that was published for the ledger.
        execute: Also run each arm again on the recorded results. This runs the code that the ledger names.
            Imported runs and runs of external programs are skipped, with a logged warning.
        arms: Policies to run in place of the recorded ones, by arm name, as in `{"mine": "my_arm.py:MyArm"}`.

    Returns:
        The recomputed report.

    Raises:
        CheckFailed: The ledger is damaged, is not sealed or has another digest, or a run diverges.
        BadInput: The folder holds no ledger, a policy cannot be loaded, or `arms` names an unknown arm
            or is given without `execute`.
    """
    if arms and not execute:
        raise BadInput("replacing an arm (--arm) runs code, so it needs execution switched on (--execute).")
    report = load_report(folder)
    if report.conditions.unsealed:
        raise CheckFailed(
            f"{folder}: trial.jsonl has no closing seal: its last lines were dropped, or a crash came just "
            "before it. After a crash, `pairtrial judge` closes it."
        )
    if expect is not None and report.digest != expect.strip().lower():
        raise CheckFailed(f"{folder}: its digest is {report.digest}, not {expect}. It is not that ledger.")
    if execute:
        ledger = read_ledger(Path(folder))
        block_on(lambda _: _execute(ledger, arms or {}))
    return report


async def _execute(ledger: Ledger, policies: Mapping[str, str]) -> None:
    """Run the arm of every finished run again, and raise CheckFailed if any diverges from its record."""
    protocol = ledger.protocol
    unknown = [name for name in policies if name not in protocol.arms]
    if unknown:
        hint = suggest(unknown[0], protocol.arms)
        raise BadInput(f'the trial has no arm "{unknown[0]}" to replace (--arm). {hint}')
    tasks = {task.id: task for task in protocol.tasks}
    changed = {name: _changed_arm(name, protocol.arms[name], policy) for name, policy in policies.items()}
    recorded_arm = cache(partial(_recorded_arm, ledger))
    imported = [str(run.key) for run in ledger.all(Imported)]
    programs = []
    divergences = []
    driven = 0
    for key in ledger.finished():
        record = latest_record(ledger, key)
        if ran_a_program(record):
            programs.append(str(key))
            continue
        plan = RunPlan.of(protocol, tasks[key.task], key.arm, key.repeat)
        backend = ReplayBackend(record)
        if key.arm in changed:
            if not is_resumable(record):
                # It has no tool descriptions, so get them from the recorded arm, if that still loads.
                with suppress(BadInput):
                    await drive(recorded_arm(key.arm), plan, backend, record)
            arm, frozen = changed[key.arm]
            plan = replace(plan, arm=frozen)
            backend = ReplayBackend(record, backend.tools)
        else:
            arm = recorded_arm(key.arm)
        driven += 1
        if difference := await drive(arm, plan, backend, record):
            divergences.append(f"{key}: {difference}")
    _warn_of_skipped(imported, "imported")
    _warn_of_skipped(programs, "run by an outside program")
    if divergences:
        lines = listed(divergences, MAX_NAMES_SHOWN, "\n  ")
        if protocol.has_another_loop:
            lines += "\nThey ran with another version of the agent loop. Try the Pairtrial that wrote them."
        raise CheckFailed(
            printable_lines(f"{len(divergences)} of {driven} runs diverge from their record:\n  {lines}")
        )
    _log.info(f"drove {driven} runs again: none diverges from its record")


def _warn_of_skipped(runs: list[str], reason: str) -> None:
    if runs:
        _log.warning(printable_lines(f"skipped {len(runs)} runs ({reason}): {listed(runs, MAX_NAMES_SHOWN)}"))


def ran_a_program(record: list[RunEvent]) -> bool:
    """Return whether an outside program did the work, so that the run cannot be replayed."""
    return any(isinstance(event, Acted) and event.action == "program" for event in record)


async def drive(arm: Arm, plan: RunPlan, backend: ReplayBackend, record: list[RunEvent]) -> str | None:
    """Run the arm on one record. Return how it first diverges, or None if it does not."""
    solved = anyio.Event()
    ending = record[-1]
    assert isinstance(ending, RunEnded)
    state = RunState(plan, backend)
    async with anyio.create_task_group() as group:
        work = solve(arm, state)
        waiter = Waiter(work, [state, backend, backend.stopper, backend.stopper.scope], ())
        group.start_soon(backend.play, solved, waiter, plan.budget.stall_seconds)
        await work
        solved.set()
    if backend.stopper.error:
        return str(backend.stopper.error)
    outcome, detail = outcome_of(state, bool(ending.patch))
    recorded_stop = next((event.outcome for event in record if isinstance(event, Stopped)), None)
    replayed_stop = outcome if backend.stopper.cause else None
    # A live run finds an oversized patch after `solve`, and that outcome replaces the arm's own.
    too_large = ending.outcome == Outcome.LIMIT_EXCEEDED and recorded_stop == replayed_stop
    if outcome != ending.outcome and not too_large:
        return f"it ended as {ending.outcome}, and now as {outcome}. {last_line(detail)}"
    decisions = Counter((event.kind, event.choice) for event in record if isinstance(event, Decided))
    if decisions != backend.decisions:
        missing = list(decisions - backend.decisions)
        added = list(backend.decisions - decisions)
        return f"it decided {missing}, and now {added}"
    return None


def _recorded_arm(ledger: Ledger, name: str) -> Arm:
    frozen = ledger.protocol.arms[name]
    folder = ledger.folder
    if frozen.source_file:
        folder = (folder / frozen.source_file).parent
    return _build(name, frozen, frozen.policy, folder)


def _changed_arm(name: str, frozen: FrozenArm, policy: str) -> tuple[Arm, FrozenArm]:
    """Build a replacement arm with the recorded settings and loop prompts, but with its own prompts."""
    arm = _build(name, frozen, policy, Path())
    for key, setting in type(arm).model_fields.items():
        if setting.is_required():
            continue
        value = getattr(arm, key)
        if value != setting.get_default(call_default_factory=True):
            _log.warning(printable_lines(f"{name} keeps its recorded setting {key} = {value!r}"))
    loop_prompts = {key: text for key, text in frozen.prompts.items() if key.startswith("agent.")}
    return arm, frozen.model_copy(update={"prompts": prompts_of(type(arm)) | loop_prompts})


def _build(name: str, frozen: FrozenArm, policy: str, folder: Path) -> Arm:
    """Load a policy, and give it those of the recorded settings that it has."""
    kind = load_plugin(policy, "pairtrial.arms", Arm, folder, f"[arms.{name}] policy")  # type: ignore[type-abstract]
    recorded = {key: value for key, value in frozen.settings.items() if key in kind.model_fields}
    settings = settings_when_absent(kind) | recorded
    return validate(kind, settings, "protocol.json", ("arms", name))
