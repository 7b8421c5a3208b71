"""Warning, before a trial starts, that it is too small to decide its claims."""

from typing import TYPE_CHECKING

from harness.config.protocol import FrozenTrial
from harness.config.tables import Claim
from harness.stats.effects import FEWEST_REPEATS
from harness.stats.power import USUAL_POWER, chance_to_decide, pairs_to_decide
from harness.stats.ratios import FEWEST_TASKS, FEWEST_TASKS_TO_STOP

if TYPE_CHECKING:
    pass


# A trial that would probably miss even this is too small.
_WIDE_GAP, _USUAL_DISCORDANCE = 0.2, 0.3


def size_warnings(protocol: FrozenTrial) -> list[str]:
    """A sentence for each way in which the trial is not fit to decide a claim."""
    tasks = sum(task.gradeable for task in protocol.tasks)
    warnings = []
    for claim in protocol.claims:
        subject = f"{claim.candidate} against {claim.baseline}"
        within = claim.scope == "within_tasks"
        per_task = protocol.repeats if within else 1  # across tasks, repeats are not extra tasks
        if within and protocol.repeats < FEWEST_REPEATS:
            warnings.append(
                f"{subject}: a claim within tasks cannot be decided under {FEWEST_REPEATS} repeats"
            )
        elif warning := _too_few(claim, tasks * per_task, claim.alpha / len(protocol.claims)):
            warnings.append(f"{subject}: {warning}")
        fewest = FEWEST_TASKS_TO_STOP if claim.stop == "early" else FEWEST_TASKS
        if claim.max_cost_ratio is not None and len(protocol.tasks_to_run) * per_task < fewest:
            warnings.append(f"{subject}: max_cost_ratio cannot be judged on fewer than {fewest} tasks")
        if claim.max_cost_ratio is not None and claim.cost == "cost_usd":
            warnings += [
                f'{subject}: "{name}" has no price, so max_cost_ratio cannot be judged. '
                "Add price = { input = …, output = … } to [model], and choose a new --out"
                for name in _unpriced(protocol, claim)
            ]
    return warnings


def _unpriced(protocol: FrozenTrial, claim: Claim) -> list[str]:
    models = protocol.arms[claim.baseline].models + protocol.arms[claim.candidate].models
    return sorted({model.name for model in models if model.price is None})


def _too_few(claim: Claim, units: int, alpha: float) -> str | None:
    # Of the two truths that lie a wide gap from the claim, take the one nearer to no difference.
    effect = claim.min_effect + (_WIDE_GAP if claim.min_effect <= 0 else -_WIDE_GAP)
    discordance = max(_USUAL_DISCORDANCE, abs(effect))
    chance = chance_to_decide(units, discordance, claim.min_effect, effect, alpha)
    if chance >= USUAL_POWER:
        return None
    needed = pairs_to_decide(discordance, claim.min_effect, effect, USUAL_POWER, alpha)
    unit = "pair" if claim.scope == "within_tasks" else "gradeable task"
    return (
        f"with {units} {unit}{'s' * (units != 1)} the trial is probably too small to settle min_effect. "
        f"A true effect {_WIDE_GAP * 100:.0f} points from it takes about {needed} {unit}s (at one yes/no run "
        f"each, discordance {discordance:g}). See `pairtrial plan`"
    )
