"""Sizing a trial before paying for it."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config.tables import Limits
from harness.errors import BadInput
from harness.stats.power import USUAL_POWER, pairs_to_decide, pairs_to_detect

if TYPE_CHECKING:
    from harness.preflight.pilot import Pilot

_USUAL_ALPHA = 0.05
_GAPS = (-0.2, -0.1, 0.05, 0.1, 0.2)  # from the minimum effect, of the true effects that a plan shows


@dataclass(frozen=True)
class Scenario:
    """What a verdict takes if the true effect is `expected_effect`. Costs need a pilot that knows them."""

    expected_effect: float
    verdict: str
    pairs_to_decide: int | None
    tokens: int | None = None
    cost_usd: float | None = None
    hours: float | None = None


@dataclass(frozen=True)
class Plan:
    """Its attributes are the keys of `pairtrial plan --json`. A count is None where none would do."""

    pairs_to_decide: int | None
    pairs_to_detect: int | None
    discordance: float
    min_effect: float
    expected_effect: float | None
    power: float
    alpha: float
    scenarios: list[Scenario]
    concurrency: int
    pilot: "Pilot | None"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def plan_trial(
    discordance: float | None = None,
    min_effect: float | None = None,
    expected_effect: float | None = None,
    *,
    power: float = USUAL_POWER,
    alpha: float | None = None,
    pilot: str | Path | None = None,
    concurrency: int | None = None,
) -> Plan:
    """How many pairs decide a claim, with one run per task and a yes/no grade.

    `discordance` is the share of tasks that exactly one arm solves. A `pilot` folder supplies the costs,
    and whichever of `discordance`, `min_effect` and `alpha` are not given. Hours are for `concurrency`
    pairs at once, by default as in a trial file.
    """
    _check_ranges(discordance, min_effect, expected_effect, power, alpha, concurrency)
    earlier = None
    if pilot is not None:
        from harness.preflight.pilot import read_pilot  # a plan without one need not load the analysis

        earlier = read_pilot(pilot)
    if min_effect is None and (min_effect := earlier.min_effect if earlier else None) is None:
        raise BadInput("Give --min-effect: the least gain that counts, such as 0.10 for ten points.")
    if discordance is None:
        discordance = _discordance_of(earlier, at_least=max(min_effect, abs(expected_effect or 0.0)))
    for option, effect in (("--min-effect", min_effect), ("--expected-effect", abs(expected_effect or 0.0))):
        if effect > discordance:
            raise BadInput(
                f"{option}: arms that differ on {discordance:g} of tasks cannot be {effect:g} apart. "
                f"Raise --discordance to {effect:g} or more."
            )
    alpha = alpha or (earlier.alpha if earlier else _USUAL_ALPHA)
    concurrency = concurrency or Limits().concurrency

    def scenario(effect: float) -> Scenario:
        pairs = pairs_to_decide(discordance, min_effect, effect, power, alpha)
        if pairs is None:
            return Scenario(effect, "inconclusive", None)
        verdict = "supported" if effect > min_effect else "refuted"
        if earlier is None:
            return Scenario(effect, verdict, pairs)
        tokens, usd, seconds = earlier.tokens_per_pair, earlier.cost_usd_per_pair, earlier.seconds_per_pair
        return Scenario(
            effect,
            verdict,
            pairs,
            tokens=None if tokens is None else round(tokens * pairs),
            cost_usd=None if usd is None else usd * pairs,
            hours=None if seconds is None else seconds * pairs / min(concurrency, pairs) / 3600,
        )

    effects = {*_likely_effects(discordance, min_effect), expected_effect or 0.0}
    scenarios = {effect: scenario(effect) for effect in sorted(effects)}
    detectable = 0 < abs(min_effect) <= discordance
    return Plan(
        pairs_to_decide=None if expected_effect is None else scenarios[expected_effect].pairs_to_decide,
        pairs_to_detect=pairs_to_detect(discordance, min_effect, power, alpha) if detectable else None,
        discordance=discordance,
        min_effect=min_effect,
        expected_effect=expected_effect,
        power=power,
        alpha=alpha,
        scenarios=list(scenarios.values()),
        concurrency=concurrency,
        pilot=earlier,
    )


def _likely_effects(discordance: float, min_effect: float) -> set[float]:
    """True effects on both sides of the claim, as far as the discordance allows."""
    effects = (round(min_effect + gap, 9) for gap in _GAPS)
    return {0.0, *(max(-discordance, min(discordance, effect)) for effect in effects)}


def _discordance_of(pilot: "Pilot | None", at_least: float) -> float:
    if pilot is None:
        raise BadInput(
            "Give --discordance, the share of tasks that exactly one arm solves (try 0.3), "
            "or --pilot DIR to take it from an earlier trial."
        )
    if not pilot.discordant_pairs:
        raise BadInput(
            f"--pilot: none of its {pilot.graded_pairs} pairs with yes/no grades has the arms differ, so it "
            "gives no discordance. Add --discordance (try 0.3); the pilot still gives the costs."
        )
    return max(pilot.discordant_pairs / pilot.graded_pairs, at_least)


def _check_ranges(
    discordance: float | None,
    min_effect: float | None,
    expected_effect: float | None,
    power: float,
    alpha: float | None,
    concurrency: int | None,
) -> None:
    share = "a share between -1 and 1: write 0.10 for ten points"
    for option, value, least, most, cure in (
        ("discordance", discordance, 1e-6, 1, "a share above 0 and up to 1: write 0.3 for 30%"),
        ("min-effect", min_effect, -0.999, 0.999, share),
        ("expected-effect", expected_effect, -1, 1, share),
        ("power", power, 0.5, 0.999, "from 0.5 to 0.999: write 0.8 for 80%"),
        ("alpha", alpha, 1e-6, 0.5, "from 0.000001 to 0.5: write 0.05 for 5%"),
        ("concurrency", concurrency, 1, math.inf, "1 or more"),
    ):
        if value is not None and not least <= value <= most:
            raise BadInput(f"--{option} is {value:g}, but it should be {cure}.")
