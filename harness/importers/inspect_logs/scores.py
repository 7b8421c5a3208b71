"""Chooses the one scorer by which logs are compared, and reads its values as Inspect's metrics do."""

import math

from harness.errors import BadInput
from harness.importers.inspect_logs.samples import Evaluation, SampleRun
from harness.importers.warning import warn
from harness.text import listed

_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def choose_scorer(logs: list[Evaluation], asked: str | None) -> str:
    """Return the scorer for logs of the same samples: the one asked for, or the one that they all lead with."""
    offered = {log: list(dict.fromkeys(name for run in log.runs for name in run.scores)) for log in logs}
    offered = {log: names for log, names in offered.items() if names}
    if not offered:
        raise BadInput(f"{logs[0].path}: has no scores. Score it with `inspect score`.")
    leading = {_headline(log, names) for log, names in offered.items()}
    if asked is None and len(leading) > 1:
        raise BadInput(
            f"The logs lead with different scorers ({listed(sorted(leading))}). Name one that all have (--scorer)."
        )
    chosen = leading.pop() if asked is None else asked
    for log, names in offered.items():
        if chosen not in names:
            raise BadInput(f'{log.path}: has no scorer "{chosen}" (--scorer). It has {listed(names)}.')
    others = sorted({name for names in offered.values() for name in names} - {chosen})
    if others and asked is None:
        warn(f'the grades are those of "{chosen}". --scorer can choose {listed(others)}.')
    return chosen


def score_of(log: Evaluation, run: SampleRun, scorer: str) -> float | None:
    """Return a run's score from 0 to 1, or None if it has none. Inspect writes that as NaN."""
    value = run.scores.get(scorer)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str):
        value = _LETTERS.get(value, _WORDS.get(value.lower(), value))
    try:
        if not isinstance(value, list | dict) and 0 <= float(value) <= 1:
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise BadInput(
        f'{log.path}: the sample "{run.id}" has {value!r:.60} from "{scorer}", which is no grade from 0 to 1. '
        "Name another scorer (--scorer)."
    )


def _headline(log: Evaluation, names: list[str]) -> str:
    headline = log.header.results.headline if log.header.results else None
    declared = [f"{headline.scorer}/{headline.score}", headline.scorer] if headline else []
    return next((name for name in declared if name and name in names), names[0])
