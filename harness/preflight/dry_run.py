"""Counting a trial's runs, and working out the most that they can cost."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from harness.config.model import Model
from harness.config.protocol import FrozenArm, FrozenTrial
from harness.config.providers import WIDEST_CONTEXT_TOKENS
from harness.endpoint.pricing.prices import max_cost_usd
from harness.ledger.reader import read_ledger
from harness.ledger.trial_events import RunKey
from harness.ledger.writer import holds_trial
from harness.preflight.forecast import Forecast, forecast_with_notes
from harness.text import printable, some
from harness.trial.changes import refuse_changed_trial
from harness.trial.load import load_trial
from harness.trial.retry import runs_to_retry
from harness.trial.reuse.plan import as_if_pinned, plan_reuse
from harness.trial.reuse.sources import Folders, as_paths, read_sources, refuse_new_sources
from harness.trial.scheduler import pending_groups


@dataclass(frozen=True)
class Ceiling:
    """The most that some runs can cost."""

    runs: int
    max_tokens: int
    max_cost_usd: float | None
    """None if a model has no price."""

    def __str__(self) -> str:
        dollars = "dollars unknown" if self.max_cost_usd is None else f"${self.max_cost_usd:,.2f}"
        return f"{some(self.runs, 'run')}, at most {self.max_tokens:,} tokens, {dollars}"


@dataclass(frozen=True)
class DryRun(Ceiling):
    """The result of `dry_run`. Printing it gives the output of `pairtrial run --dry-run`.

    Attributes:
        runs: The number of runs that `run_trial` would start.
        max_tokens: The most tokens that those runs can use.
        max_cost_usd: The most that they can cost in US dollars, or None if a model has no price.
        arms: The same three figures for each arm, by name.
        notes: Sentences that explain what the figures assume.
        reused: For each arm that has any, the number of runs that would be taken from earlier trials.
        forecast: With a pilot, the runs' `tokens`, `cost_usd` and `hours`, each as `likely`, `low` and `high`.
    """

    arms: dict[str, Ceiling]
    notes: list[str]
    reused: dict[str, int] = field(default_factory=dict)
    forecast: Forecast | None = None

    def __str__(self) -> str:
        width = max(map(len, self.arms))
        by_arm = [f"  {name:{width}}  {ceiling}" for name, ceiling in self.arms.items()]
        likely = [str(self.forecast)] if self.forecast else []
        return "\n".join([super().__str__(), *by_arm, *likely, "", *map(printable, self.notes)])


def dry_run(
    trial_file: str | Path,
    out: str | Path | None = None,
    *,
    reuse: Folders = (),
    pilot: str | Path | None = None,
    retry: bool = False,
) -> DryRun:
    """Check a trial file, count its runs and bound their cost, without calling, testing or writing anything.

    Args:
        trial_file: The trial's TOML file.
        out: The trial's folder. If it holds the trial already, only the pending runs are counted.
        reuse: Folders of earlier trials. The runs that would be taken from them are not counted.
        pilot: The folder of an earlier trial with these arms, from which to forecast what the runs will take.
        retry: Whether to count the runs that the endpoint failed, too.

    Returns:
        The number of runs and the most that they can cost, in total and for each arm.

    Raises:
        BadInput: The trial file is invalid, `out` holds a different trial, or the pilot lacks an arm.
        DamagedLedger: The ledger in `out` is not as it was written.
    """
    folder = None if out is None else Path(out)
    loaded = load_trial(Path(trial_file), folder)
    reused: Counter[str] = Counter()
    if folder and holds_trial(folder):
        ledger = read_ledger(folder)
        protocol = ledger.protocol
        refuse_changed_trial(ledger, loaded)
        refuse_new_sources(ledger, as_paths(reuse))
        pending = [plan.key for group in pending_groups(ledger) for plan in group]
        pending += runs_to_retry(ledger) if retry else []
        notes = [f"These are the runs pending in {out}, where {len(ledger.finished()):,} have finished."]
    else:
        sources = read_sources(as_paths(reuse))
        reuse_plan = plan_reuse(as_if_pinned(loaded.protocol, sources), sources)
        protocol = reuse_plan.protocol
        reused.update(slot.arm for slot in reuse_plan.taken)
        pending = [key for key in _every_run(protocol) if key not in reuse_plan.taken]
        notes = [*reuse_plan.summary, *reuse_plan.warnings]
        notes.append("Any task that the freeze will find ungradeable is counted too.")
        if reused:
            notes.append(
                "This supposes that packages, images, commits and MCP tools are as they were. "
                "`pairtrial freeze` checks that, and calls no model."
            )
    runs = Counter(key.arm for key in pending)
    arms = {name: _ceiling(protocol, arm, runs[name]) for name, arm in protocol.arms.items()}
    dollars = [arm.max_cost_usd for arm in arms.values() if arm.max_cost_usd is not None]
    priced = len(dollars) == len(arms)

    budgets = sum(runs[name] * arm.budget.tokens for name, arm in protocol.arms.items() if arm.budget)
    notes.append(
        f"The budgets come to {budgets:,} tokens. The rest is the one call by which each run may overrun."
    )
    if not priced:
        notes.append("For dollars, add price = { input = …, output = … } to [model], per million tokens.")
    elif runs:
        notes.append(
            "Dollars take the budget's tokens at the dearest rate. [budget] cost_usd caps them lower."
        )
    if protocol.simulation:
        notes.append("This trial is simulated: it calls no real model.")
    tokens = sum(arm.max_tokens for arm in arms.values())
    most_dollars = sum(dollars) if priced else None
    forecast = None
    if pilot is not None:
        forecast, assumed = forecast_with_notes(
            Path(pilot), protocol, pending, loaded.file.limits.concurrency
        )
        forecast = forecast.under(tokens, most_dollars)
        notes = assumed + notes
    if cap := loaded.file.limits.total_cost_usd:
        notes.insert(
            0, f"Whatever these say, the trial halts once it has spent [limits] total_cost_usd = {cap:g}."
        )
    return DryRun(runs.total(), tokens, most_dollars, arms, notes, dict(reused), forecast)


def _every_run(protocol: FrozenTrial) -> list[RunKey]:
    repeats = range(1, protocol.repeats + 1)
    return [
        RunKey(task.id, arm, repeat)
        for task in protocol.tasks_to_run
        for arm in protocol.arms
        for repeat in repeats
    ]


def _longest_reply(arm: FrozenArm, model: Model) -> int:
    """Return the most output of one call. A program, which a user's arm may run too, can keep its own cap."""
    if model.cap_programs or not (arm.policy == "command" or ":" in arm.policy):
        return model.max_output_tokens
    return max(model.max_output_tokens, model.quirks.longest_reply_tokens)


def _ceiling(protocol: FrozenTrial, arm: FrozenArm, runs: int) -> Ceiling:
    """Bound the cost of an arm's runs. Each may use its whole budget, and then overrun it by one call."""
    assert arm.model and arm.budget, "only imported arms have none, and no trial file makes one"
    budget = arm.budget
    models = arm.models
    # The last call's input is at most all the tokens so far, plus new text: prompts or a command's output.
    longest_task_prompt = max((task.prompt or "" for task in protocol.tasks), key=len)
    prompts = [longest_task_prompt, arm.agents_md, *arm.prompts.values()]
    prompts += [tool.model_dump_json() for tool in arm.mcp_tools.values()]
    new_bytes = len("".join(prompts).encode()) + budget.output_bytes
    last_input = min(budget.tokens + new_bytes, WIDEST_CONTEXT_TOKENS)
    tokens = budget.tokens + last_input + max(_longest_reply(arm, model) for model in models)

    budget_costs = []
    overrun_costs = []
    for model in models:
        all_input = max_cost_usd(model, budget.tokens, 0)
        both = max_cost_usd(model, budget.tokens, budget.tokens)
        last_call = max_cost_usd(model, last_input, _longest_reply(arm, model))
        if all_input is None or both is None or last_call is None:
            return Ceiling(runs, runs * tokens, None)
        all_output = both - all_input
        budget_costs.append(max(all_input, all_output))
        overrun_costs.append(last_call)
    dollars = min(max(budget_costs), budget.cost_usd or math.inf) + max(overrun_costs)
    return Ceiling(runs, runs * tokens, runs * dollars)
