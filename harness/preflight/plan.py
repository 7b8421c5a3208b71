"""Sizing a trial before paying for it."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from harness.config.tables import GIVE_UP_BELOW, Limits
from harness.errors import BadInput
from harness.preflight.pilot import Pilot, read_pilot
from harness.stats.early_power import EarlySize, Question, size_with_looks
from harness.stats.power import USUAL_POWER, pairs_to_decide, pairs_to_detect
from harness.text import suggest

_USUAL_ALPHA = 0.05
_STOPS = ("fixed", "early")
# A plan shows scenarios whose true effects lie at these distances from the minimum effect.
_GAPS = (-0.2, -0.1, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Scenario:
    """The pairs and the cost that a verdict needs if the true effect is `expected_effect`.

    The costs are None unless a pilot supplies them. They are for `expected_pairs`.
    """

    expected_effect: float
    verdict: str
    pairs_to_decide: int | None
    tokens: int | None = None
    cost_usd: float | None = None
    hours: float | None = None
    expected_pairs: int | None = None
    max_pairs: int | None = None


@dataclass(frozen=True)
class Plan:
    """The result of `plan_trial`. Its attributes are the keys of `pairtrial plan --json`.

    Attributes:
        pairs_to_decide: The fixed number of pairs that gives the right verdict with chance `power`, if the true
            effect is `expected_effect`. It is None if no effect is expected, or if no number of pairs is enough.
        pairs_to_detect: The pairs that tell an effect of `min_effect` from zero, or None if no number does.
        discordance: The share of tasks that exactly one arm solves.
        min_effect: The least gain that counts.
        expected_effect: The true effect that the caller expects, if one was given.
        power: The wanted chance of the right verdict.
        alpha: The accepted chance of a false verdict.
        scenarios: The verdict, pairs and cost for each of several true effects.
        concurrency: The number of pairs at once that the scenarios' hours assume.
        pilot: The figures taken from the pilot, if there was one.
        stop: Whether the trial is to run every task ("fixed") or may stop early ("early").
        max_pairs: The number of tasks to give such a trial, for the same `power`.
        expected_pairs: The mean number of them that it runs. With "fixed", both equal `pairs_to_decide`.
    """

    pairs_to_decide: int | None
    pairs_to_detect: int | None
    discordance: float
    min_effect: float
    expected_effect: float | None
    power: float
    alpha: float
    scenarios: list[Scenario]
    concurrency: int
    pilot: Pilot | None
    stop: Literal["fixed", "early"] = "fixed"
    expected_pairs: int | None = None
    max_pairs: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as JSON values."""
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
    stop: Literal["fixed", "early"] = "fixed",
) -> Plan:
    """Work out how many pairs are needed to decide a claim, with one run per task and a yes/no grade.

    Args:
        discordance: The share of tasks that exactly one arm solves. By default it is the pilot's.
        min_effect: The least gain that counts, as a share: 0.10 is ten points. By default it is the pilot's.
        expected_effect: The gain that you expect the candidate really has.
        power: The wanted chance of the right verdict.
        alpha: The accepted chance of a false verdict. By default it is the pilot's, or else 0.05.
        pilot: The folder of an earlier trial, which also supplies the cost of a pair.
        concurrency: The number of pairs at once, for estimating hours. The default is that of a trial file.
        stop: The claim's `stop`. With "early", the plan allows for planned looks and for giving up.

    Returns:
        The pairs needed, and a scenario for each of several true effects.

    Raises:
        BadInput: A value is out of range, or is neither given nor known from the pilot, or the pilot is unusable.
        DamagedLedger: The pilot's ledger is not as it was written.
    """
    _check_ranges(discordance, min_effect, expected_effect, power, alpha, concurrency)
    if stop not in _STOPS:
        raise BadInput(f'There is no way to stop called "{stop}" (--stop). {suggest(str(stop), _STOPS)}')
    earlier = None if pilot is None else read_pilot(pilot)
    if min_effect is None and earlier:
        min_effect = earlier.min_effect
    if min_effect is None:
        raise BadInput(
            "Give the minimum effect (--min-effect): the least gain that counts, such as 0.10 for ten points."
        )
    expected_size = abs(expected_effect or 0.0)
    if discordance is None:
        discordance = _discordance_of(earlier, at_least=max(min_effect, expected_size))
    _check_effect_is_possible("minimum effect (--min-effect)", min_effect, discordance)
    _check_effect_is_possible("expected effect (--expected-effect)", expected_size, discordance)
    alpha = alpha or (earlier.alpha if earlier else _USUAL_ALPHA)
    concurrency = concurrency or Limits().concurrency

    def scenario(effect: float) -> Scenario:
        fixed = pairs_to_decide(discordance, min_effect, effect, power, alpha)
        size = None if fixed is None else EarlySize(max_pairs=fixed, expected_pairs=fixed)
        if fixed and stop == "early":
            size = size_with_looks(
                Question(discordance, min_effect, effect, alpha, GIVE_UP_BELOW), power, fixed
            )
        if size is None:
            return Scenario(effect, "inconclusive", None)
        verdict = "supported" if effect > min_effect else "refuted"
        pairs = size.expected_pairs
        sized = Scenario(effect, verdict, fixed, expected_pairs=pairs, max_pairs=size.max_pairs)
        if earlier is None:
            return sized
        tokens = earlier.tokens_per_pair
        usd = earlier.cost_usd_per_pair
        seconds = earlier.seconds_per_pair
        return replace(
            sized,
            tokens=None if tokens is None else round(tokens * pairs),
            cost_usd=None if usd is None else usd * pairs,
            hours=None if seconds is None else seconds * pairs / min(concurrency, pairs) / 3600,
        )

    effects = {*_likely_effects(discordance, min_effect), expected_effect or 0.0}
    scenarios = {effect: scenario(effect) for effect in sorted(effects)}
    detectable = 0 < abs(min_effect) <= discordance
    expected = None if expected_effect is None else scenarios[expected_effect]
    return Plan(
        pairs_to_decide=expected.pairs_to_decide if expected else None,
        pairs_to_detect=pairs_to_detect(discordance, min_effect, power, alpha) if detectable else None,
        discordance=discordance,
        min_effect=min_effect,
        expected_effect=expected_effect,
        power=power,
        alpha=alpha,
        scenarios=list(scenarios.values()),
        concurrency=concurrency,
        pilot=earlier,
        stop=stop,
        expected_pairs=expected.expected_pairs if expected else None,
        max_pairs=expected.max_pairs if expected else None,
    )


def _likely_effects(discordance: float, min_effect: float) -> set[float]:
    """Return zero and some true effects on both sides of `min_effect`, limited to what the discordance allows."""
    effects = (round(min_effect + gap, 9) for gap in _GAPS)
    return {0.0, *(max(-discordance, min(discordance, effect)) for effect in effects)}


def _discordance_of(pilot: Pilot | None, at_least: float) -> float:
    """Return the pilot's discordance, raised to `at_least` so that the effects in question are possible."""
    if pilot is None:
        raise BadInput(
            "Give the discordance (--discordance), the share of tasks that exactly one arm solves (try 0.3), "
            "or an earlier trial to take it from (--pilot DIR)."
        )
    if not pilot.discordant_pairs:
        raise BadInput(
            f"The pilot (--pilot) gives no discordance: the arms differ in none of its {pilot.graded_pairs} "
            "pairs with yes/no grades. Give the discordance (--discordance), such as 0.3; "
            "the pilot still gives the costs."
        )
    return max(pilot.discordant_pairs / pilot.graded_pairs, at_least)


def _check_effect_is_possible(name: str, effect: float, discordance: float) -> None:
    if effect > discordance:
        raise BadInput(
            f"The {name} is too large: arms that differ on {discordance:g} of tasks cannot be {effect:g} apart. "
            f"Raise the discordance (--discordance) to {effect:g} or more."
        )


def _check_ranges(
    discordance: float | None,
    min_effect: float | None,
    expected_effect: float | None,
    power: float,
    alpha: float | None,
    concurrency: int | None,
) -> None:
    share = "a share between -1 and 1: write 0.10 for ten points"
    positive_share = "a share above 0 and up to 1: write 0.3 for 30%"
    for name, value, least, most, expected in (
        ("discordance (--discordance)", discordance, 1e-6, 1, positive_share),
        ("minimum effect (--min-effect)", min_effect, -0.999, 0.999, share),
        ("expected effect (--expected-effect)", expected_effect, -1, 1, share),
        ("power (--power)", power, 0.5, 0.999, "from 0.5 to 0.999: write 0.8 for 80%"),
        ("significance level (--alpha)", alpha, 1e-6, 0.5, "from 0.000001 to 0.5: write 0.05 for 5%"),
        ("concurrency (--concurrency)", concurrency, 1, math.inf, "1 or more"),
    ):
        if value is not None and not least <= value <= most:
            raise BadInput(f"The {name} is {value:g}, but it should be {expected}.")
