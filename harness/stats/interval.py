from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """The values that the data leave open, both ends included."""

    low: float
    high: float
