"""Warning, before a trial starts, that it is too small to decide its claims."""

from harness.analysis.ranking.measure import frozen_cost
from harness.config.protocol import FrozenTrial
from harness.config.tables import Claim
from harness.endpoint.pricing.prices import has_known_cost
from harness.stats.effects import FEWEST_REPEATS
from harness.stats.power import USUAL_POWER, chance_to_decide, pairs_to_decide
from harness.stats.ratios import FEWEST_TASKS, FEWEST_TASKS_TO_STOP
from harness.text import some

# A trial is too small if it would probably miss a true effect that is this far from min_effect.
_WIDE_GAP = 0.2
_USUAL_DISCORDANCE = 0.3


def size_warnings(protocol: FrozenTrial) -> list[str]:
    """Return a warning for each reason why the trial may be unable to decide a claim."""
    tasks = sum(task.gradeable for task in protocol.tasks)
    warnings = []
    for claim in protocol.claims:
        subject = f"{claim.candidate} against {claim.baseline}"
        within = claim.scope == "within_tasks"
        per_task = protocol.repeats if within else 1  # Across tasks, repeats do not count as tasks.
        if within and protocol.repeats < FEWEST_REPEATS:
            warnings.append(
                f"{subject}: a claim within tasks cannot be decided under {FEWEST_REPEATS} repeats"
            )
        elif warning := _too_few(claim, tasks * per_task, claim.alpha / len(protocol.claims)):
            warnings.append(f"{subject}: {warning}")
        by_sequence = claim.stop == "early" and not claim.has_planned_looks
        fewest = FEWEST_TASKS_TO_STOP if by_sequence else FEWEST_TASKS
        if claim.max_cost_ratio is not None and len(protocol.tasks_to_run) * per_task < fewest:
            warnings.append(f"{subject}: max_cost_ratio cannot be judged on fewer than {fewest} tasks")
        if claim.max_cost_ratio is not None and claim.cost == "cost_usd":
            warnings += [
                f'{subject}: "{name}" has no price, so max_cost_ratio cannot be judged. '
                "Add price = { input = …, output = … } to [model], and choose a new output folder (--out)"
                for name in _unpriced(protocol, claim)
            ]
    return warnings + _race_warnings(protocol)


def _race_warnings(protocol: FrozenTrial) -> list[str]:
    race = protocol.race
    if race is None or race.by == "quality" or frozen_cost(protocol) != "cost_usd":
        return []
    models = [model for arm in protocol.arms.values() for model in arm.models]
    return [
        f'[race]: "{name}" has no price, so its arms can neither beat another nor be beaten. '
        'Add price = { input = …, output = … } to its model, or set by = "quality", '
        "and choose a new output folder (--out)"
        for name in sorted({model.name for model in models if not has_known_cost(model)})
    ]


def _unpriced(protocol: FrozenTrial, claim: Claim) -> list[str]:
    """Return the names of the models in a claim's two arms whose calls will have no cost in dollars."""
    models = protocol.arms[claim.baseline].models + protocol.arms[claim.candidate].models
    return sorted({model.name for model in models if not has_known_cost(model)})


def _too_few(claim: Claim, units: int, alpha: float) -> str | None:
    """Return a warning if `units` tasks or pairs give too little power, or else None."""
    # The true effect could lie on either side of min_effect. Assume the side that is nearer to zero.
    effect = claim.min_effect + (_WIDE_GAP if claim.min_effect <= 0 else -_WIDE_GAP)
    discordance = max(_USUAL_DISCORDANCE, abs(effect))
    chance = chance_to_decide(units, discordance, claim.min_effect, effect, alpha)
    if chance >= USUAL_POWER:
        return None
    needed = pairs_to_decide(discordance, claim.min_effect, effect, USUAL_POWER, alpha)
    unit = "pair" if claim.scope == "within_tasks" else "gradeable task"
    return (
        f"with {some(units, unit)} the trial is probably too small to settle min_effect. "
        f"A true effect {_WIDE_GAP * 100:.0f} points from it takes about {needed} {unit}s (at one yes/no run "
        f"each, discordance {discordance:g}). See `pairtrial plan`"
    )
