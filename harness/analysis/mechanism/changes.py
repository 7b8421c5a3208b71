"""Turns what an arm's lost runs show into changes that `pairtrial why` can test.

A change is the text of one `--try`: KEY=VALUE, with the key as in the arm's table and the value in TOML.
"""

import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from harness.analysis.loss import OBSTACLES, WORKER_TIMEOUT
from harness.analysis.mechanism.record import APPROVALS
from harness.analysis.runs import RunSummary
from harness.config.protocol import FrozenArm
from harness.config.tables import Budget, Role
from harness.ledger.outcomes import Outcome

Change = Callable[[FrozenArm, RunSummary], str | None]
"""Returns the change that one lost run suggests, or None if it suggests none or the arm is already so set."""

TESTING_REVIEWER = (
    "Review the change by testing it: in $TMPDIR, write and run a test for each requirement and edge case. "
    "Approve only if you saw them all pass."
)
_MORE_FIX_ROUNDS = 2


def suggested_changes(arm: FrozenArm, lost: Sequence[RunSummary]) -> list[str]:
    """Return the changes that an arm's `lost` runs suggest, with the one that most of them suggest first.

    The hint on dropped clauses misses many, so sharing the task is suggested last even if no run has that hint.
    """
    kinds = (share_task, testing_reviewer, more_fix_rounds, higher_limit)
    found = _commonest_first(kind(arm, run) for kind in kinds for run in lost)
    briefed = [run for run in lost if run.mechanism.workers and run.obstacle is None]
    return list(dict.fromkeys(found + _commonest_first(_SHARE_TASK(arm, run) for run in briefed)))


def best_change(kind: Change, arm: FrozenArm, runs: Sequence[RunSummary]) -> str | None:
    """Return the change of one kind that most of `runs` suggest."""
    return next(iter(_commonest_first(kind(arm, run) for run in runs)), None)


def _commonest_first(changes: Iterable[str | None]) -> list[str]:
    return [change for change, _ in Counter(filter(None, changes)).most_common()]


def why_command(arm: str, change: str | None, folder: str = "DIR", out: str = "NEW") -> str:
    """Return the shell command that tests a change, or with none the changes that the lost runs suggest."""
    which = [f"--arm={arm}"] if arm.startswith("-") else ["--arm", arm]
    tried = ["--try", change] if change else []
    return shlex.join(["pairtrial", "why", folder, "--out", out, *which, *tried])


def no_change(arm: FrozenArm, run: RunSummary) -> None:
    return None


def set_to(setting: str, value: bool | str, only_from: bool | str) -> Change:
    """Make a change that gives a setting a new value, if the arm has it at `only_from`."""
    return lambda arm, run: _written(setting, value) if arm.settings.get(setting) == only_from else None


def step(setting: str, by: int, least: int = 0) -> Change:
    """Make a change that adds to a whole-number setting, if the arm has it and it stays at `least` or more."""

    def change(arm: FrozenArm, run: RunSummary) -> str | None:
        value = arm.settings.get(setting)
        return _written(setting, value + by) if type(value) is int and value + by >= least else None

    return change


_SHARE_TASK = set_to("share_task", True, only_from=False)


def share_task(arm: FrozenArm, run: RunSummary) -> str | None:
    return _SHARE_TASK(arm, run) if run.mechanism.dropped_clauses else None


def testing_reviewer(arm: FrozenArm, run: RunSummary) -> str | None:
    """Suggest a reviewer who tests, unless it did run something and was never told what was dropped."""
    record = run.mechanism
    if record.reviewer is None or record.review not in APPROVALS or run.resolved:
        return None
    if record.dropped_clauses and not record.approved_without_running:
        return None
    role = arm.roles.get(record.reviewer, Role())
    if role.tools is not None and "bash" not in role.tools:
        return _written(f"roles.{record.reviewer}.tools", [*role.tools, "bash"])
    own = role.instructions or ""
    if TESTING_REVIEWER in own:
        return None
    return _written(f"roles.{record.reviewer}.instructions", f"{own}\n{TESTING_REVIEWER}".strip())


def more_fix_rounds(arm: FrozenArm, run: RunSummary) -> str | None:
    """Suggest more rounds if the arm used all that it had, and its reviewer still asked for changes."""
    still_asking = run.mechanism.review == "changes" and run.obstacle is None
    return step("fix_rounds", _MORE_FIX_ROUNDS)(arm, run) if still_asking else None


def higher_limit(arm: FrozenArm, run: RunSummary) -> str | None:
    """Suggest twice the limit that the run met."""
    if run.obstacle is None or run.obstacle.cause == WORKER_TIMEOUT or arm.budget is None:
        return longer_worker_timeout(arm, run)
    setting = OBSTACLES[run.obstacle.cause].setting
    if run.obstacle.cause == Outcome.STEP_LIMIT:
        for name in run.mechanism.capped_roles or ():
            if name in arm.roles and arm.roles[name].max_steps:
                return _doubled(f"roles.{name}.max_steps", arm.roles[name].max_steps)
    if run.obstacle.cause == Outcome.BUDGET_EXHAUSTED:
        setting = _nearest_cap(arm.budget, run)
    if run.obstacle.cause == Outcome.CONTEXT_OVERFLOW:  # A full context is cured by less output, not more.
        return None
    if setting is None or setting not in Budget.model_fields:
        return None
    return _doubled(f"budget.{setting}", getattr(arm.budget, setting))


def longer_worker_timeout(arm: FrozenArm, run: RunSummary) -> str | None:
    setting = "worker_timeout_seconds"
    return _doubled(setting, arm.settings.get(setting)) if run.mechanism.timed_out_briefs else None


def _nearest_cap(budget: Budget, run: RunSummary) -> str:
    """Say whether a run used more of its dollars or of its tokens."""
    if budget.cost_usd and run.cost_usd.known / budget.cost_usd > run.tokens.known / budget.tokens:
        return "cost_usd"
    return "tokens"


def _doubled(key: str, value: object) -> str | None:
    if not isinstance(value, int | float):
        return None
    twice = 2 * value
    return _written(key, int(twice) if twice == int(twice) else twice)


def _written(key: str, value: object) -> str:
    """Write KEY=VALUE. These values are the same in JSON as in TOML, once all that is not printable is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return f"{key}=" + "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
