"""The interval type that every estimate shares."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """A range of values, including both ends."""

    low: float
    high: float
