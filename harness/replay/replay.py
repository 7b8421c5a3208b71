"""Replaying a ledger offline: verifying it, and on request driving its arms again."""

import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import anyio

from harness.agents.arm import Arm, prompts_of
from harness.agents.backend import RunState
from harness.agents.plan import RunPlan
from harness.agents.solve import outcome_of, solve
from harness.analysis.report import Report, load_report
from harness.concurrency import block_on
from harness.config.protocol import FrozenArm
from harness.config.reader import validate
from harness.errors import BadInput, CheckFailed
from harness.ledger.reader import Ledger, read_ledger
from harness.ledger.run_events import Acted, Decided, RunEnded, RunEvent, Stopped
from harness.ledger.trial_events import Imported
from harness.plugins import load_plugin
from harness.replay.backend import ReplayBackend
from harness.text import listed, printable_lines, suggest

MAX_NAMES_SHOWN = 12


def replay_trial(
    folder: str | Path,
    *,
    expect: str | None = None,
    execute: bool = False,
    arms: Mapping[str, str] | None = None,
) -> Report:
    """Verify a ledger and recompute its report, with no network and no task files. Raises CheckFailed.

    `expect` is the digest that was published for it. `execute` runs the code that the ledger names, to drive
    its arms again on the recorded results. `arms` puts other policies, by arm name, in their place.
    """
    if arms and not execute:
        raise BadInput("--arm runs code, so it needs --execute.")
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
    protocol = ledger.protocol
    for name in policies.keys() - protocol.arms.keys():
        raise BadInput(f'--arm: the trial has no arm "{name}". {suggest(name, protocol.arms)}')
    tasks = {task.id: task for task in protocol.tasks}
    changed = {name: _changed_arm(name, protocol.arms[name], policy) for name, policy in policies.items()}
    recorded = cache(partial(_recorded_arm, ledger))
    skipped = defaultdict(list, {"imported": [str(run.key) for run in ledger.all(Imported)]})
    driven, divergences = 0, []
    for key, attempt in ledger.finished().items():
        record = list(ledger.events_of(attempt))
        if any(isinstance(event, Acted) and event.action == "program" for event in record):
            skipped["run by an outside program"].append(str(key))
            continue
        plan, backend = RunPlan.of(protocol, tasks[key.task], key.arm, key.repeat), ReplayBackend(record)
        if key.arm in changed:
            with suppress(
                BadInput
            ):  # only the recorded arm, if it still loads, knows how it described its tools
                await _drive(recorded(key.arm), plan, backend, record)
            arm, frozen = changed[key.arm]
            plan, backend = replace(plan, arm=frozen), ReplayBackend(record, backend.tools)
        else:
            arm = recorded(key.arm)
        driven += 1
        if difference := await _drive(arm, plan, backend, record):
            divergences.append(f"{key}: {difference}")
    for reason, names in skipped.items():
        if names:
            skips = f"skipped {len(names)} runs ({reason}): {listed(names, MAX_NAMES_SHOWN)}"
            print(printable_lines(skips), file=sys.stderr)
    if divergences:
        lines = listed(divergences, MAX_NAMES_SHOWN, "\n  ")
        raise CheckFailed(
            printable_lines(f"{len(divergences)} of {driven} runs diverge from their record:\n  {lines}")
        )
    print(f"drove {driven} runs again: none diverges from its record", file=sys.stderr)


async def _drive(arm: Arm, plan: RunPlan, backend: ReplayBackend, record: list[RunEvent]) -> str | None:
    """How the arm first departs from the record, if it does."""
    solved, ending = anyio.Event(), record[-1]
    assert isinstance(ending, RunEnded)
    state = RunState(plan, backend)
    async with anyio.create_task_group() as group:
        group.start_soon(backend.play, solved)
        await solve(arm, state)
        solved.set()
    if backend.stopper.error:
        return str(backend.stopper.error)
    outcome, detail = outcome_of(state, bool(ending.patch))
    stop = next((event.outcome for event in record if isinstance(event, Stopped)), None)
    # Too large a patch is found after `solve`, and its outcome takes the place of the arm's own.
    too_large = ending.outcome == "limit_exceeded" and stop == (outcome if backend.stopper.cause else None)
    if outcome != ending.outcome and not too_large:
        return f"it ended as {ending.outcome}, and now as {outcome}. {detail.strip().rpartition(chr(10))[2]}"
    decisions = Counter((event.kind, event.choice) for event in record if isinstance(event, Decided))
    if decisions != backend.decisions:
        return (
            f"it decided {list(decisions - backend.decisions)}, and now {list(backend.decisions - decisions)}"
        )
    return None


def _recorded_arm(ledger: Ledger, name: str) -> Arm:
    frozen, folder = ledger.protocol.arms[name], ledger.folder
    if frozen.source_file:
        folder = (folder / frozen.source_file).parent
    return _build(name, frozen, frozen.policy, folder)


def _changed_arm(name: str, frozen: FrozenArm, policy: str) -> tuple[Arm, FrozenArm]:
    arm = _build(name, frozen, policy, Path())
    for key, setting in type(arm).model_fields.items():
        if not setting.is_required() and (value := getattr(arm, key)) != setting.get_default(
            call_default_factory=True
        ):
            print(printable_lines(f"{name} keeps its recorded setting {key} = {value!r}"), file=sys.stderr)
    loop_prompts = {key: text for key, text in frozen.prompts.items() if key.startswith("agent.")}
    return arm, frozen.model_copy(update={"prompts": prompts_of(type(arm)) | loop_prompts})


def _build(name: str, frozen: FrozenArm, policy: str, folder: Path) -> Arm:
    kind = load_plugin(policy, "pairtrial.arms", Arm, folder, f"[arms.{name}] policy")  # type: ignore[type-abstract]
    settings = {key: value for key, value in frozen.settings.items() if key in kind.model_fields}
    return validate(kind, settings, "protocol.json", ("arms", name))
